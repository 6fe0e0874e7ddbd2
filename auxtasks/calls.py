"""Read specs such as ``ensemble + 0.5*random_cumulants(heads=20)``. Nothing is ever evaluated."""

import ast
import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import typeguard

from auxtasks.errors import UsageError, unknown

MAX_LENGTH = 4000
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError)


class Call(NamedTuple):
    """One summand of a spec."""

    weight: float
    name: str
    options: dict[str, Any]


def parse_sum(text: str) -> list[Call]:
    """Split a weighted sum of names, each with optional literal keyword options."""
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a spec may have at most {MAX_LENGTH:,} characters, not {len(text):,}")
    try:
        return _summands(ast.parse(f"({text.strip()}\n)", mode="eval").body, _literal)
    except _UNREADABLE as error:
        raise UsageError(
            f"cannot read the spec {text!r}: {_cause(error)}. "
            "Write name, name(option=value), or a weighted sum such as a + 0.5*b(heads=20)."
        ) from None


def parse_call(text: str, kind: str) -> Call:
    """One name with its options, where a sum or a weight would mean nothing."""
    call, *others = parse_sum(text)
    if others or call.weight != 1:
        raise UsageError(f"{text!r} must name one {kind}, with no sum or weight")
    return call


def parse_id(text: str) -> Call:
    """An id with any options, such as ``FrozenLake-v1(is_slippery=False)``. Its name need not be an identifier."""
    name, bracket, rest = text.partition("(")
    if len(text) > MAX_LENGTH:
        raise UsageError(f"an id may have at most {MAX_LENGTH:,} characters, not {len(text):,}")
    try:
        node = ast.parse(f"env{bracket}{rest.rstrip()}", mode="eval").body
        if isinstance(node, ast.BinOp):
            raise ValueError("nothing may follow the options")
        (call,) = _summands(node, _env_literal)
    except _UNREADABLE as error:
        raise UsageError(
            f"cannot read the id {text!r}: {_cause(error)}. "
            'Write ID(option=value), with text in quotes: FrozenLake-v1(map_name="8x8", is_slippery=False).'
        ) from None
    return call._replace(name=name.strip())


def canonical_id(call: Call) -> str:
    """The one spelling of an id, whatever the order, spacing and quotes with which its options were typed."""
    options = ", ".join(f"{name}={value!r}" for name, value in sorted(call.options.items()))
    return f"{call.name}({options})" if options else call.name


def _cause(error: BaseException) -> object:
    return error.msg if isinstance(error, SyntaxError) else error


def _summands(node: ast.expr, literal: Callable[[ast.expr], Any]) -> list[Call]:
    match node:
        case ast.Name(id=name):
            return [Call(1.0, name, {})]
        case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords):
            options = {keyword.arg or "**": literal(keyword.value) for keyword in keywords}
            if len(options) < len(keywords):
                raise ValueError(f"an option of {name} is given twice")
            return [Call(1.0, name, options)]
        case ast.Call(func=ast.Name(id=name)):
            raise ValueError(f"the options of {name} need names")
        case ast.BinOp(op=ast.Add(), left=left, right=right):
            return _summands(left, literal) + _summands(right, literal)
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            for factor, rest in ((left, right), (right, left)):
                if isinstance(factor, ast.Constant) and isinstance(factor.value, int | float):
                    return [call._replace(weight=call.weight * factor.value) for call in _summands(rest, literal)]
            raise ValueError("a weight must be a number, zero or more")
    raise ValueError(f"{ast.unparse(node)!r} is not a name")


def _literal(node: ast.expr) -> Any:
    match node:
        # Shells eat quotes and people type TOML's booleans, so bare words are accepted.
        case ast.Name(id=word):
            return {"true": True, "false": False, "none": None}.get(word, word)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return tuple(map(_literal, items))
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError(f"the value {ast.unparse(node)!r} is not a number, word or tuple")


def _env_literal(node: ast.expr) -> Any:
    """Envs are other people's code, which may need a real list or a dict."""
    match node:
        case ast.List(elts=items):
            return [_env_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_env_literal(item) for item in items)
        case ast.Dict(keys=keys, values=values):
            if None in keys:
                raise ValueError("each value in a dict needs a key")
            return {_literal(key): _env_literal(value) for key, value in zip(keys, values, strict=True) if key}
    return _literal(node)


def options_of(factory: Callable[..., Any], leading: int = 0) -> dict[str, inspect.Parameter]:
    """A class's or function's parameters that a spec can set: those after the ``leading`` ones."""
    # NNX's metaclass hides a class's own signature.
    owner, skipped = (factory.__init__, leading + 1) if isinstance(factory, type) else (factory, leading)  # type: ignore[misc]
    parameters = list(inspect.signature(owner).parameters.values())[skipped:]
    return {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def check_options(factory: Callable[..., Any], call: Call, leading: int = 0) -> None:
    """Refuse an option that a class or function does not have, or one of the wrong type."""
    parameters, hints = options_of(factory, leading), {}
    if call.options:
        plain_class = isinstance(factory, type) and not dataclasses.is_dataclass(factory)
        hints = typing.get_type_hints(factory.__init__ if plain_class else factory)
    for option, value in call.options.items():
        if option not in parameters:
            raise UsageError(f"{call.name}: {unknown('option', option, parameters)}")
        try:
            typeguard.check_type(value, hints.get(option, Any))
        except typeguard.TypeCheckError:
            wanted = inspect.formatannotation(hints[option])
            raise UsageError(f"{call.name}: option {option} must be {wanted}, not {value!r}") from None


def construct[T](factory: Callable[..., T], call: Call, *leading: Any) -> T:
    """Call a class or function with a spec's options, once their names and types are checked."""
    check_options(factory, call, len(leading))
    for option, parameter in options_of(factory, len(leading)).items():
        if parameter.default is parameter.empty and option not in call.options:
            raise UsageError(f"{call.name} needs the option {option}: write {call.name}({option}=...)")
    try:
        return factory(*leading, **call.options)
    except ValueError as error:
        raise UsageError(f"{call.name}: {error}") from error
