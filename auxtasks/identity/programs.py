"""A digest of what a traced JAX program computes.

Each value is named by the operation that made it and by the names of its operands. So the digest ignores comments,
variable names, the order of independent lines, helper functions and anything that no output depends on. Multiplying
by one and adding zero are ignored too, so that a new option at its neutral value changes nothing.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from auxtasks.identity.digests import digest
from auxtasks.identity.python_code import inspect_code

# Custom derivatives can be ignored here, because the programs that we trace already include their gradients.
_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_UNCHANGED = ("stop_gradient", "copy", "name", "optimization_barrier")
_REARRANGING = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice")
_ZERO_IF_FIRST_IS = ("neg", "div", "reduce_sum", "gather", "dynamic_slice", "rev", "cumsum", "split")
_ZERO_IF_ANY_IS = ("mul", "dot_general", "conv_general_dilated")
_ZERO_IF_ALL_ARE = ("add", "sub", "concatenate", "pad")
# For each operation, the second operand that leaves the first one as it is.
_NEUTRAL_OPERAND = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "max": -np.inf, "min": np.inf}
_COMMUTATIVE = ("add", "mul", "max", "min")


class _Value(NamedTuple):
    """An array in a program. ``fill`` is its one value, if it is known to have the same value everywhere."""

    name: str
    fill: Any = None


def program_digest(program: Any) -> str:
    """A digest of the outputs of a jaxpr, as functions of its inputs."""
    inputs = [_Value(digest("input", i, _type_of(variable))) for i, variable in enumerate(_opened(program).invars)]
    return digest([value.name for value in _outputs(program, inputs)])


def _opened(program: Any) -> Any:
    return getattr(program, "jaxpr", program)


def _type_of(variable: Any) -> str:
    return f"{getattr(variable.aval, 'dtype', '')}{getattr(variable.aval, 'shape', '')}"


def _outputs(program: Any, inputs: Sequence[_Value]) -> list[_Value]:
    jaxpr = _opened(program)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, constant in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        values[variable] = _constant(constant, variable)

    def read(variable: Any) -> _Value:
        return _constant(variable.val, variable) if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        values.update(zip(equation.outvars, _apply(equation, operands), strict=True))
        for variable in equation.invars:
            if hasattr(variable.aval, "inner_aval"):
                # This is a mutable array, which the operation may have written to.
                values[variable] = _Value(digest(equation.primitive.name, [operand.name for operand in operands]))
    return [read(variable) for variable in jaxpr.outvars]


def _constant(constant: Any, variable: Any) -> _Value:
    if jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
        return _Value(digest("key", np.asarray(jax.random.key_data(constant))))
    array = np.asarray(constant, variable.aval.dtype)
    if array.size and (array == array.flat[0]).all():
        return _filled(array.flat[0], variable)
    return _Value(digest(array))


def _filled(fill: Any, variable: Any) -> _Value:
    fill = np.asarray(fill).astype(variable.aval.dtype).item()
    return _Value(digest("filled", repr(fill), _type_of(variable)), fill)


def _apply(equation: Any, operands: list[_Value]) -> list[_Value]:
    name = "add" if equation.primitive.name == "add_any" else equation.primitive.name
    if name in _CALLS:
        return _outputs(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)
    if name in _UNCHANGED:
        return operands
    if _gives_zero(name, operands):
        return [_filled(0, variable) for variable in equation.outvars]
    if len(equation.outvars) == 1 and (simpler := _simplified(name, equation, operands)):
        return [simpler]
    names = [operand.name for operand in operands]
    if name in _COMMUTATIVE:
        names.sort()
    options = {option: _option(value) for option, value in sorted(equation.params.items()) if option != "weak_type"}
    return [_Value(digest(name, options, names, i, _type_of(variable))) for i, variable in enumerate(equation.outvars)]


def _gives_zero(name: str, operands: list[_Value]) -> bool:
    zeros = [operand.fill == 0 for operand in operands]
    if name in _ZERO_IF_FIRST_IS:
        return zeros[0]
    if name in _ZERO_IF_ANY_IS:
        return any(zeros)
    if name == "select_n":
        return all(zeros[1:])
    return name in _ZERO_IF_ALL_ARE and all(zeros)


def _simplified(name: str, equation: Any, operands: list[_Value]) -> _Value | None:
    """The result, if it is one of the operands or a known constant."""
    (result,) = equation.outvars
    fits = [_type_of(variable) == _type_of(result) for variable in equation.invars]
    if name in (*_REARRANGING, "convert_element_type") and operands[0].fill is not None:
        return _filled(operands[0].fill, result)
    if name == "convert_element_type" or (name == "integer_pow" and equation.params["y"] == 1):
        return operands[0] if fits[0] else None
    if name == "select_n" and operands[0].fill is not None:
        return operands[1 + int(operands[0].fill)]
    if name in _NEUTRAL_OPERAND:
        if operands[1].fill == _NEUTRAL_OPERAND[name] and fits[0]:
            return operands[0]
        if name in _COMMUTATIVE and operands[0].fill == _NEUTRAL_OPERAND[name] and fits[1]:
            return operands[1]
    return None


def _option(value: Any) -> Any:
    """An operation's option, in a form that is the same in every process."""
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return program_digest(value)
    if isinstance(value, tuple | list):
        return [_option(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return digest(value)
    if hasattr(value, "callback_func"):
        return inspect_code(value.callback_func)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
