"""Read a loss's traced program for mistakes that no value of the loss gives away.

Inverse dynamics rightly trains the next features, and rightly reads them at a terminal step. A TD loss that
does either is wrong. Only how the next features are *used* tells the two apart, so each value in the program
is marked with where it came from. The rules are narrow: they may miss a mistake, and should not invent one.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from auxtasks.testing.synthetic import FEATURES_MARK, Inputs, SyntheticProblem


class Mark(enum.Flag):
    """What a value was computed from."""

    NONE = 0
    OBS = enum.auto()
    NEXT_OBS = enum.auto()
    REWARD = enum.auto()
    HEAD = enum.auto()
    """A task's parameters, online or target."""
    NEXT_FEATURES = enum.auto()
    BOOTSTRAP = enum.auto()
    """A discounted estimate at x′, added to something."""
    DISCOUNTED = enum.auto()
    """An estimate at x′ times a constant. Unlike the others it lasts only through linear steps."""
    # The rest follow gradients, and so end at a stop_gradient.
    TRAINS_ENCODER = enum.auto()
    TRAINS_HEAD = enum.auto()
    TRAINS_HERE = enum.auto()
    TRAINS_NEXT = enum.auto()
    LIVE_TARGET = enum.auto()
    """A prediction from x, compared with a trainable value at x′."""
    REUSED = enum.auto()
    """Such a comparison, fed to a layer or a softmax: it was an input or a logit, and not an error."""
    NARROWED = enum.auto()
    """A trainable value, cast to float32."""


_TRAINS = Mark.TRAINS_ENCODER | Mark.TRAINS_HEAD | Mark.TRAINS_HERE | Mark.TRAINS_NEXT
_GRADIENT = _TRAINS | Mark.LIVE_TARGET | Mark.NARROWED
_ENDS = Mark.TRAINS_HERE | Mark.TRAINS_NEXT
_KEEPS_DISCOUNT = ("mul", "neg", "select_n", "broadcast_in_dim", "reshape", "squeeze", "stop_gradient", "reduce_sum")
_MAKES_LOGITS = ("exp", "logistic")


def marks_of_loss(problem: SyntheticProblem, inputs: Inputs) -> Mark:
    def marked(tree: Any, mark: Mark) -> Any:
        return jax.tree.map(lambda _: mark, tree)

    blank = marked(inputs, Mark.NONE)
    future = blank.batch.future and dataclasses.replace(blank.batch.future, obs=Mark.NEXT_OBS, reward=Mark.REWARD)
    marks = blank._replace(
        params={
            "encoder": marked(inputs.params["encoder"], Mark.TRAINS_ENCODER),
            "tasks": marked(inputs.params["tasks"], Mark.HEAD | Mark.TRAINS_HEAD),
        },
        target=blank.target | {"tasks": marked(inputs.target["tasks"], Mark.HEAD)},
        batch=dataclasses.replace(blank.batch, obs=Mark.OBS, next_obs=Mark.NEXT_OBS, reward=Mark.REWARD, future=future),
    )
    program = jax.make_jaxpr(lambda inputs: problem.loss(inputs)[0])(inputs)
    return _through(program.jaxpr, jax.tree.leaves(marks))[0]


def _through(program: Any, inputs: Sequence[Mark]) -> list[Mark]:
    marks = dict(zip(program.invars, inputs, strict=True))

    def read(variables: Sequence[Any]) -> list[Mark]:
        return [Mark.NONE if isinstance(each, core.Literal) else marks.get(each, Mark.NONE) for each in variables]

    for equation in program.eqns:
        operands, inner = read(equation.invars), list(core.jaxprs_in_params(equation.params))
        if len(inner) == 1 and (len(inner[0].invars), len(inner[0].outvars)) == (len(operands), len(equation.outvars)):
            results = _through(inner[0], operands)
        else:
            results = [_apply(equation, operands)] * len(equation.outvars)
        for variable, mark in zip(equation.outvars, results, strict=True):
            smooth = jax.dtypes.issubdtype(getattr(variable.aval, "dtype", bool), np.floating)
            marks[variable] = mark if smooth else mark & ~_GRADIENT
    return read(program.outvars)


def _apply(equation: Any, operands: list[Mark]) -> Mark:
    name, mark = equation.primitive.name, Mark.NONE
    for operand in operands:
        mark |= operand
    if name not in _KEEPS_DISCOUNT:
        mark &= ~Mark.DISCOUNTED
    if name == "stop_gradient":
        return mark & ~_GRADIENT
    if name == "name" and equation.params["name"] == FEATURES_MARK:
        trains = Mark.TRAINS_ENCODER in mark
        if mark & (Mark.OBS | Mark.NEXT_OBS) == Mark.NEXT_OBS:
            return mark | Mark.NEXT_FEATURES | (Mark.TRAINS_NEXT if trains else Mark.NONE)
        return mark | (Mark.TRAINS_HERE if trains else Mark.NONE)
    if name == "convert_element_type" and equation.params["new_dtype"] == np.float32 and mark & _TRAINS:
        return mark | Mark.NARROWED
    is_layer = name == "dot_general" and Mark.TRAINS_HEAD in [operand & _TRAINS for operand in operands]
    if Mark.LIVE_TARGET in mark and (is_layer or name in _MAKES_LOGITS):
        return mark | Mark.REUSED
    if len(operands) == 2:
        return mark | _of_pair(name, *operands) | _of_pair(name, *reversed(operands))
    return mark


def _of_pair(name: str, ahead: Mark, other: Mark) -> Mark:
    mark = Mark.NONE
    predicts = other & _ENDS == Mark.TRAINS_HERE and Mark.TRAINS_HEAD in other
    if name in ("sub", "mul", "dot_general") and predicts and ahead & _ENDS == Mark.TRAINS_NEXT:
        mark |= Mark.LIVE_TARGET
    if name == "mul" and Mark.NEXT_FEATURES in ahead and Mark.OBS not in ahead and not other:
        mark |= Mark.DISCOUNTED
    is_value = Mark.HEAD in ahead and Mark.NEXT_FEATURES | Mark.HEAD not in other
    if name in ("add", "sub") and Mark.DISCOUNTED in ahead and (Mark.REWARD in other or is_value):
        mark |= Mark.BOOTSTRAP
    return mark
