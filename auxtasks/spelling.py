"""Refuse a task's method that nothing will call, because its name just misses one that would be called."""

import difflib
import dis
import inspect
import itertools
import re
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from auxtasks.errors import TaskError
from auxtasks.task import AuxTask
from auxtasks.value_task import ValueTask

# These are looked up by name, so a base class need not define them.
_OPTIONAL = (
    *("action_values", "action_probabilities", "rescale_state", "refresh_params", "__post_init__"),
    *("intrinsic_reward", "exploration_values", "init_episode", "rewrite_params"),
)
_FILLER_WORDS = ("get", "compute", "make", "fn", "func", "function")
_OTHER_NAMES = {
    "init": ("init_params", "initialize"),
    "update_state": ("update",),
    "action_probabilities": ("action_probs",),
}
_LEAST_SIMILARITY = 0.8


def require_no_misspelt_method(task_class: type) -> None:
    """Raise ``TaskError`` for a method such as ``cumulants``, in whose place the inherited ``cumulant`` would run.

    An option, a private method, a method that the task's own code uses, and one that is defined beside the
    method that it resembles are all left alone.
    """
    core = [base for base in (ValueTask, AuxTask) if issubclass(task_class, base)]
    own = [base for base in task_class.__mro__ if base not in (*core, object)]
    methods = {base: _methods(base) for base in (*own, *core)}
    used = _names_used(own)
    called = {*_OPTIONAL}
    called.update(name for base in core for name in methods[base] if not name.startswith("_"))
    called.update(name for base in own for name in methods[base] if name in used and not name.startswith("_"))
    options = getattr(task_class, "__dataclass_fields__", {})

    overridden: set[str] = set()
    for base in own:
        overridden.update(vars(base))
        for name in methods[base]:
            is_private = name.startswith("_") and not name.endswith("__")
            if is_private or name in called or name in options or hasattr(AuxTask, name):
                continue
            meant = _resembled(name, called)
            if meant is not None and meant not in overridden:
                raise TaskError(
                    f"{base.__name__} defines {name}, which nothing calls. Did you mean {meant!r}? "
                    f"If it is a helper for other code, give it a name less like that one, or call it _{name}."
                )


def _resembled(name: str, known: Collection[str]) -> str | None:
    by_stem = {_stem(spelling): each for each in sorted(known) for spelling in (each, *_OTHER_NAMES.get(each, ()))}
    stem = _stem(name)
    # Two swapped letters are too large a part of a short name for it to count as similar.
    reordered = [other for other in by_stem if sorted(other) == sorted(stem)]
    close = reordered or difflib.get_close_matches(stem, by_stem, n=1, cutoff=_LEAST_SIMILARITY)
    return by_stem[close[0]] if close else None


def _stem(name: str) -> str:
    words = [word for word in name.lower().split("_") if word not in _FILLER_WORDS]
    return re.sub("ies$", "y", "".join(words))


def _methods(base: type) -> dict[str, Any]:
    """What the class itself defines that can be called, with decorators taken off."""
    found = {}
    for name, member in vars(base).items():
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        if not inspect.isclass(function) and (callable(function) or isinstance(function, classmethod)):
            found[name] = inspect.unwrap(function)  # type: ignore[arg-type]
    return found


def _names_used(classes: list[type]) -> set[str]:
    """The attributes that the classes' methods read from the task. A method's use of its own name does not count."""
    used: set[str] = set()
    for base in classes:
        for name, method in _methods(base).items():
            if inspect.isfunction(method):
                code = method.__code__
                owners = {"self", *code.co_varnames[: min(code.co_argcount, 1)], *(each.__name__ for each in classes)}
                used |= set(_attributes_read(code, owners)) - {name}
    return used


def _attributes_read(code: CodeType, owners: set[str]) -> Iterator[str]:
    """From bytecode, since a class typed at a prompt has no source. ``optax.losses`` is no use of ``losses``."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for before, instruction in itertools.pairwise(instructions):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            # One instruction may load two variables, and a call may be super() or type(self).
            loaded = before.argval[-1:] if isinstance(before.argval, tuple) else (before.argval,)
            if before.opname == "CALL" or not owners.isdisjoint(loaded):
                yield instruction.argval
        elif instruction.opname == "LOAD_SUPER_ATTR":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _attributes_read(constant, owners)
        elif isinstance(constant, str) and "getattr" in code.co_names:
            yield constant
