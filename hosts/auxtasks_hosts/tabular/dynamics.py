"""One problem's vector field, and what kind of field it is. All that is here must run under ``jax.enable_x64``."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from auxtasks import AuxTask, NonFiniteLoss, PyTree, TaskError, ValueTask, memory
from auxtasks_hosts.compiler import bytes_of, bytes_to_run
from auxtasks_hosts.mdp import MDP
from auxtasks_hosts.tabular import field
from auxtasks_hosts.tabular.field import FlowArrays, Layout, Point
from auxtasks_hosts.tabular.inputs import require_storable
from auxtasks_hosts.tabular.td_system import CHECK_NUMBERS, TDSystem

# The coupling of the features, its symmetric part, its eigenvectors, and LAPACK's room to find them.
_SQUARE_MATRICES = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Dynamics:
    """The field, with the point, task states and key from which its flow starts."""

    layout: Layout
    problem: FlowArrays
    start: Point
    state: PyTree
    key: Array

    def _evaluate(self, problem: FlowArrays, point: Point) -> tuple[Point, np.ndarray]:
        change, _, sound = field.velocity(self.layout, problem, point, self.state, self.key, np.int64(0))
        return jax.tree.map(np.asarray, (change, sound))

    def velocity(self, point: Point) -> Point:
        """The field at the first update."""
        change, sound = self._evaluate(self.problem, point)
        self.require_sound(sound, "at the start")
        return change

    def require_sound(self, sound: Any, when: str) -> None:
        """Raise for the first failure among the flags that ``field.velocity`` gave."""
        for (label, _), (recognised, finite) in zip(self.layout.terms, np.asarray(sound), strict=True):
            if not recognised:
                raise TaskError(
                    f"task {label!r} asked for the main values of features that belong to no state, or to several. "
                    "On the tabular host these values are a table by state, and no function of the features. "
                    "Use step.here.main_values or step.next.main_values, or pass what step.encode returns."
                )
            if not finite:
                raise NonFiniteLoss(label, when)

    def require_room(self) -> None:
        """Refuse a field whose evaluation on every outcome at once would exhaust memory."""
        rows = len(self.problem.outcomes.weight)
        if rows * sum(leaf.size for leaf in jax.tree.leaves(self.start.params)) < 10**7:
            return
        arguments = (self.layout, self.problem, self.start, self.state, self.key, np.int64(0))
        needed = bytes_to_run(field.velocity.jitted().lower(*arguments).compile())
        what = f"evaluating these tasks on {rows:,} transitions"
        memory.require_room(what, needed, memory.device_memory(), "Use fewer heads or features, or a smaller MDP.")

    @functools.cached_property
    def steady(self) -> bool:
        """Whether the field depends on the point alone, and not on state, keys or the count of updates."""
        if any(type(term.task).update_state is not AuxTask.update_state for _, term in self.layout.terms):
            return False
        return not field.reads_key_or_count(self.layout, self.problem, self.start, self.state, self.key)

    def as_matrices(self, mdp: MDP) -> TDSystem | None:
        """The tasks as matrices, if these give the real field. A subclass need not be affine."""
        linear_heads = (_has_linear_heads(term.task, self.start.params[label]) for label, term in self.layout.terms)
        if not (all(linear_heads) and self.steady):
            return None
        system = TDSystem.read(mdp, self.layout, self.problem, self.start, self.state)
        # Large features, so that a loss that is quadratic only near zero shows its other side.
        probe = 30 * np.random.default_rng([0, 4]).normal(size=self.start.features.shape)
        return system if self.matches(system, self.start._replace(features=probe)) else None

    def matches(self, system: TDSystem, point: Point) -> bool:
        parts = field.in_parts(self.layout, self.problem, CHECK_NUMBERS)
        real, sound = self._evaluate(next(parts), point)
        for part in parts:
            more, fine = self._evaluate(part, point)
            real = jax.tree.map(np.add, real, more)
            sound = sound & fine
        # At a fixed point both are rounding error, so the scale is that of the terms that cancel there.
        rest = system.velocity(point._replace(features=np.zeros_like(point.features)))
        floor = np.abs(rest.features).max() + 1e-3 * np.abs(point.features).max()
        pairs = zip(jax.tree.leaves(real), jax.tree.leaves(system.velocity(point)), strict=True)
        close = (np.abs(a - b).max(initial=0) <= 1e-10 * np.abs(a).max(initial=floor) for a, b in pairs)
        return bool(sound.all()) and all(close)


def require_room_to_start(layout: Layout, problem: FlowArrays, key: Array, snapshots: int) -> None:
    """Refuse a flow that is too large to set up or to record, from shapes alone."""
    features = jax.ShapeDtypeStruct((layout.states, layout.features), np.float64)
    params, state = field.initialise.eval_shape(layout, problem, features, key)
    numbers = sum(leaf.size for leaf in jax.tree.leaves((features, params)))
    require_storable(snapshots, numbers)
    what = f"a flow of {layout.features:,} features on {layout.states:,} states"
    advice = "Use fewer features or heads."
    # The field reads the features at both ends of every outcome, and its result is as large as the point.
    gathered = 2 * len(problem.outcomes.weight) * layout.features * features.dtype.itemsize
    needed = gathered + 2 * bytes_of((features, params, state))
    memory.require_room(what, needed, memory.device_memory(), advice)
    if all(_has_linear_heads(term.task, params[label]) for label, term in layout.terms):
        needed = _SQUARE_MATRICES * layout.features**2 * features.dtype.itemsize
        memory.require_room(what, needed, memory.available_memory(), advice)


def _has_linear_heads(task: AuxTask, params: Any) -> bool:
    kernel: Any = params.get("kernel") if isinstance(params, dict) else None
    return isinstance(task, ValueTask) and np.shape(kernel)[1:] == (task.heads,)
