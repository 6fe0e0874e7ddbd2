"""Numerical solvers, for flows with no closed form. They yield the point at each of the given times."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import NonFiniteLoss, PyTree
from auxtasks_hosts.compiler import TunedJit
from auxtasks_hosts.tabular import field
from auxtasks_hosts.tabular.dynamics import Dynamics
from auxtasks_hosts.tabular.field import FlowArrays, Layout, Point
from auxtasks_hosts.tabular.linear import Advance, Diverged

Velocity = Callable[[Point], Point]

LONGEST_STEP = 0.02
_MOST_STEPS = 10**7
_STEPS_BETWEEN_CHECKS = 200
_PATIENCE = 100
_MOST_BY_CHOICE = 100_000
_RETRIES = 3
_GROWTH = 1e12


class Crawling(Exception):
    """The adaptive solver's steps stay tiny, as they do where a ReLU makes the field jump."""


class _Flat:
    """Points as flat vectors."""

    def __init__(self, point: Point) -> None:
        leaves, self._structure = jax.tree.flatten(point)
        self._shapes = [leaf.shape for leaf in leaves]
        ends = np.cumsum([leaf.size for leaf in leaves])
        self._spans = [slice(end - leaf.size, end) for leaf, end in zip(leaves, ends, strict=True)]

    @staticmethod
    def vector(point: Point) -> np.ndarray:
        return np.concatenate([np.asarray(leaf).ravel() for leaf in jax.tree.leaves(point)])

    def point(self, vector: np.ndarray) -> Point:
        leaves = [vector[span].reshape(shape) for span, shape in zip(self._spans, self._shapes, strict=True)]
        return jax.tree.unflatten(self._structure, leaves)

    def scales(self, vector: np.ndarray) -> np.ndarray:
        """For each entry, the size of the array that it belongs to."""
        sizes = np.array([np.abs(vector[span]).mean() if span.stop > span.start else 0 for span in self._spans])
        # An array that is zero, or has died away beside the rest, must not demand endless precision.
        sizes = np.where(sizes > 0, np.maximum(sizes, 1e-100), sizes.max() or 1)
        return np.repeat(sizes, [span.stop - span.start for span in self._spans])


def _require_progress(vector: np.ndarray, bound: float, step: float, now: float, end: float) -> None:
    if not np.abs(vector).max() < bound:
        raise Diverged(f"the flow diverges: it has grown past {bound:.1g} by time {now:.3g}")
    if end - now > step * _MOST_STEPS:
        raise Diverged(
            f"the flow diverges, or is too stiff to follow: at time {now:.3g} it needs steps of {step:.1g}, "
            f"and its largest entry is {np.abs(vector).max():.2g}. Lower the time, the rates or the weights."
        )


def adaptive(
    velocity: Velocity, start: Point, times: np.ndarray, tolerance: float, advance: Advance, patient: bool = True
) -> Iterator[Point]:
    """Dormand-Prince of order 8, with each array's error held relative to its own current size.

    A fixed absolute tolerance would let solver noise take over once the features shrink to it, and that
    noise looks like convergence to the roughest eigenvector. Unless it is ``patient``, it raises ``Crawling``
    once Euler's steps would be far cheaper.
    """
    from scipy.integrate import DOP853

    flat, vector = _Flat(start), _Flat.vector(start)
    failure: NonFiniteLoss | None = None

    def derivative(_: float, vector: np.ndarray) -> np.ndarray:
        nonlocal failure
        try:
            return flat.vector(velocity(flat.point(vector)))
        except NonFiniteLoss as error:
            # Perhaps only a trial step that went too far. NaN makes the solver try a shorter one.
            failure = failure or error
            return np.full_like(vector, np.nan)

    solver = DOP853(derivative, 0, vector, times[-1], rtol=tolerance, atol=tolerance * flat.scales(vector))
    bound, steps, recent = _GROWTH * max(1, np.abs(vector).max(), np.abs(solver.f).max()), 0, 0.0
    marked = 0.0
    for time in times:
        while solver.t < time:
            failure = None
            solver.atol = tolerance * flat.scales(solver.y)
            solver.step()
            if solver.status == "failed":
                if failure:
                    raise NonFiniteLoss(failure.task, f"at time {solver.t:.3g}")
                _require_progress(solver.y, bound, 0, solver.t, times[-1])
            advance(solver.step_size)
            _require_progress(solver.y, bound, math.inf, solver.t, times[-1])
            steps += 1
            if not patient and steps % _PATIENCE == 0:
                if (solver.t - marked) / _PATIENCE < min((times[-1] - solver.t) / _MOST_BY_CHOICE, LONGEST_STEP / 2):
                    raise Crawling
                marked = solver.t
            if steps % _STEPS_BETWEEN_CHECKS == 0:
                _require_progress(solver.y, bound, (solver.t - recent) / _STEPS_BETWEEN_CHECKS, solver.t, times[-1])
                recent = solver.t
        yield flat.point(solver.y.copy() if solver.t == time else solver.dense_output()(time))


def stepped(
    dynamics: Dynamics,
    times: np.ndarray,
    longest_step: float,
    advance: Advance,
) -> Iterator[Point]:
    """Euler steps with fresh keys, each one an update. They shorten as far as stability demands."""
    layout, problem, point, state, key = dynamics.layout, dynamics.problem, dynamics.start, dynamics.state, dynamics.key
    now, count, flat = 0.0, 0, _Flat(point)
    bound = _GROWTH * max(1, np.abs(flat.vector(point)).max())

    def stable_step(point: Point, state: PyTree, count: int) -> float:
        def velocity(vector: np.ndarray) -> np.ndarray:
            return flat.vector(field.velocity(layout, problem, flat.point(vector), state, key, np.int64(count))[0])

        # Euler is unstable from 2/stiffness, and invents rough features well before that.
        return min(longest_step, 0.5 / max(_stiffness(velocity, flat.vector(point)), 1e-300))

    step, retries = stable_step(point, state, count), 0
    for time in times:
        while now < time:
            _require_progress(flat.vector(point), bound, step, now, times[-1])
            end = min(time, now + step * _STEPS_BETWEEN_CHECKS)
            steps = max(math.ceil((end - now) / step - 1e-9), 1)
            *reached, sound = _euler(layout, problem, point, state, key, count, steps, (end - now) / steps)
            next_step = stable_step(reached[0], reached[1], count + steps) if sound.all() else 0
            # The field may have stiffened on the way, and then the steps were too long.
            if next_step < step / 4 and retries < _RETRIES:
                step, retries = step / 4, retries + 1
                continue
            dynamics.require_sound(sound, f"by time {end:.3g}")
            advance(end - now)
            (point, state), now, count, step, retries = reached, end, count + steps, next_step, 0
        yield jax.device_get(point)


def _stiffness(velocity: Callable[[np.ndarray], np.ndarray], vector: np.ndarray) -> float:
    """The Jacobian's spectral radius, roughly. By differences, as autodiff would honour stop-gradients."""
    # A wide nudge, since across a ReLU's kink a narrow one finds a slope without limit.
    here, nudge = velocity(vector), 1e-2 * (np.linalg.norm(vector) or 1)
    direction, size = np.random.default_rng(0).normal(size=vector.shape), 0.0
    for _ in range(8):
        direction = (velocity(vector + nudge * direction / np.linalg.norm(direction)) - here) / nudge
        size = float(np.linalg.norm(direction))
        if not 0 < size < math.inf:
            return 0
    return size


@functools.partial(TunedJit, static_argnums=0)
def _euler(
    layout: Layout, problem: FlowArrays, point: Point, state: PyTree, key: Array, first: int, steps: int, step: float
) -> tuple[Point, PyTree, Array]:
    def update(carry: Any) -> Any:
        count, point, state, _ = carry
        change, state, sound = field.traced_velocity(layout, problem, point, state, key, count)
        return count + 1, jax.tree.map(lambda x, dx: x + step * dx, point, change), state, sound

    start = (first, point, state, jnp.ones((len(layout.terms), 2), bool))
    return jax.lax.while_loop(lambda carry: (carry[0] < first + steps) & carry[3].all(), update, start)[1:]
