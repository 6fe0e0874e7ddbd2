"""The flow's vector field: minus n times the gradient of the tasks' own losses, on every transition at once.

All that is here must run under ``jax.enable_x64``. The compiled functions take the problem's arrays as
arguments, so a second problem of the same shape does not compile again.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from auxtasks import Batch, Future, Objective, PyTree, Spec, StateValues, Term, ValueTask
from auxtasks.task_errors import naming_task
from auxtasks_hosts.compiler import TunedJit
from auxtasks_hosts.mdp.sampling import Sampler


@dataclasses.dataclass(frozen=True)
class Layout:
    """What is fixed when the field compiles.

    Attributes:
        code: a digest of the tasks' code and of what it reads. Without it, a task whose global had been
            changed in a notebook would be given the program that was compiled before the change.
    """

    terms: tuple[tuple[str, Term], ...]
    states: int
    actions: int
    features: int
    discount: float
    values: StateValues
    code: str

    def __hash__(self) -> int:
        # Not the tasks' own hashes, since a setting may be a list.
        return hash((tuple(label for label, _ in self.terms), self.states, self.features))

    def spec(self, sample: Batch | None = None) -> Spec:
        return Spec(
            obs_shape=(),
            num_actions=self.actions,
            feature_dim=self.features,
            discount=self.discount,
            dtype=jnp.float64,
            values=self.values,
            exact=True,
            num_states=self.states,
            sample=sample,
        )


class View(NamedTuple):
    """One task's main policy, that policy's exact action values, and any cumulants dictated to it."""

    policy: Any
    action_values: Any
    cumulants: Array | None


class FlowArrays(NamedTuple):
    """The arrays of a flow.

    Attributes:
        outcomes: every outcome of every action, weighted by its probability given the action.
        weighting: ``[n]``, each state's share of the updates.
        rates: by label, the learning rate β of each task's parameters.
    """

    outcomes: Batch
    weighting: Array
    views: dict[str, View]
    sampler: Sampler | None
    alpha: Array
    rates: dict[str, Array]


def in_parts(layout: Layout, problem: FlowArrays, numbers: int) -> Iterator[FlowArrays]:
    """The problem, cut into runs of outcomes of one length that each make about so many head outputs."""
    rows = len(problem.outcomes.weight)
    length = max(numbers // sum(getattr(term.task, "heads", 1) for _, term in layout.terms), 1)
    if rows <= length:
        yield problem
        return
    outcomes = jax.tree.map(np.asarray, problem.outcomes)
    for first in range(0, rows, length):
        wanted = np.arange(first, first + length)
        part = jax.tree.map(operator.itemgetter(np.minimum(wanted, rows - 1)), outcomes)
        yield problem._replace(outcomes=dataclasses.replace(part, weight=part.weight * (wanted < rows)))


class Point(NamedTuple):
    """What flows: the ``[n, K]`` features, and each task's parameters by label."""

    features: Any
    params: dict[str, PyTree]


class _FixedPolicy:
    """The main policy and its exact action values, in place of a greedy policy and learned ones.

    These values belong to states, so features have them only if it is known whose features they are.

    Attributes:
        searched: whether any features had to be looked up in the table, which can fail.
    """

    def __init__(self, view: View, table: Array) -> None:
        self._view, self._table = view, jax.lax.stop_gradient(table)
        self._encoded: list[tuple[Array, Array]] = []
        self.searched = False

    def encode(self, table: Array, obs: Array) -> Array:
        """The rows of any table, such as a task's older copy, remembered with their states."""
        features = table[obs]
        self._encoded.append((features, obs))
        return features

    def at(self, obs: Array, features: Array) -> tuple[Array, Array]:
        return self._view.policy[obs], self._view.action_values[obs]

    def action_values(self, features: Array) -> Array:
        for encoded, obs in self._encoded:
            if encoded is features:
                return self._view.action_values[obs]
        self.searched = True
        values, found = _look_up(jax.lax.stop_gradient(features), self._table, self._view.action_values)
        checkify.debug_check(found.all(), "the features are those of no one state")
        return jnp.where(found[..., None], values, jnp.nan)


def _look_up(features: Array, table: Array, values: Array) -> tuple[Array, Array]:
    """The values of the states that have exactly these features, and whether such states exist and agree."""
    # Sorted hashes spare an n by B comparison.
    hashes = _row_hashes(table)
    order = jnp.argsort(hashes)

    def first_state_with(wanted: Array) -> Array:
        return order[jnp.minimum(jnp.searchsorted(hashes[order], wanted), len(table) - 1)]

    twins = first_state_with(hashes)
    disagrees = ~jnp.isclose(values, values[twins], rtol=1e-9, atol=1e-12).all(axis=-1)
    ambiguous = jnp.zeros(len(table), bool).at[twins].max(disagrees)
    states = first_state_with(_row_hashes(features))
    found = (table[states] == features).all(axis=-1) & ~ambiguous[states]
    # A flow that has turned NaN is reported as that.
    return values[states], found | ~jnp.isfinite(table).all()


def _row_hashes(rows: Array) -> Array:
    """In integers, since a sum of floats depends on its order."""
    without_negative_zeros = jnp.where(rows == 0, 0, rows).astype(jnp.float64)
    bits = jax.lax.bitcast_convert_type(without_negative_zeros, jnp.uint64)
    odd_factors = np.random.default_rng(0).integers(2**64, size=rows.shape[-1], dtype=np.uint64) | np.uint64(1)
    return ((bits ^ (bits >> 32)) * jnp.broadcast_to(odd_factors, bits.shape)).sum(axis=-1)


def _batch(problem: FlowArrays, label: str, horizon: int, key: Array) -> Batch:
    outcomes, view = problem.outcomes, problem.views[label]
    any_action = outcomes.weight * problem.weighting[outcomes.obs]
    return dataclasses.replace(
        outcomes,
        weight=any_action * view.policy[outcomes.obs, outcomes.action],
        any_action_weight=any_action,
        cumulant=None if view.cumulants is None else view.cumulants[outcomes.obs],
        future=_future(problem, view.policy, horizon, key) if horizon > 1 else None,
    )


def _future(problem: FlowArrays, policy: Array, horizon: int, key: Array) -> Future:
    """One sampled continuation of each outcome. Listing them all would grow exponentially."""

    def follow(last: Future, key: Array) -> tuple[Future, Future]:
        assert problem.sampler is not None
        action_key, outcome_key = jax.random.split(key)
        action = jax.random.categorical(action_key, jnp.log(policy[last.obs]))
        obs, reward, continues = problem.sampler(outcome_key, last.obs, action)
        valid = last.valid * last.continues
        return Future(action=action, obs=obs, reward=reward, continues=continues.astype(float), valid=valid), last

    rows = problem.outcomes
    first = Future(
        action=rows.action, obs=rows.next_obs, reward=rows.reward, continues=rows.continues, valid=rows.weight**0
    )
    return jax.tree.map(jnp.transpose, jax.lax.scan(follow, first, jax.random.split(key, horizon))[1])


def _objective(layout: Layout, problem: FlowArrays, label: str, term: Term, policy: _FixedPolicy) -> Objective:
    # One objective a task, because each may be given a policy, and so row weights, of its own.
    sample = _batch(problem, label, 1, jax.random.key(0))
    return Objective(layout.spec(sample), policy.encode, dataclasses.replace(term, name=label), policy)


@functools.partial(jax.jit, static_argnums=0)
def initialise(layout: Layout, problem: FlowArrays, features: Array, key: Array) -> tuple[PyTree, PyTree]:
    """The tasks' parameters and states, by label."""
    params: dict[str, PyTree] = {}
    state: dict[str, PyTree] = {}
    for label, term in layout.terms:
        policy = _FixedPolicy(problem.views[label], features)
        own_params, own_state = _objective(layout, problem, label, term, policy).init(key, features)
        params |= own_params["tasks"]
        state |= own_state

    def widened(leaf: Array) -> Array:
        return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    # NNX layers stay float32 unless told otherwise.
    return jax.tree.map(widened, (params, state))


def traced_velocity(
    layout: Layout, problem: FlowArrays, point: Point, state: PyTree, key: Array, count: Array
) -> tuple[Point, PyTree, Array]:
    """The point's rate of change, the tasks' next states, and ``[tasks, 2]`` booleans that are true if all is sound.

    These say whether all features whose main values a task asked for were recognised, and whether its loss
    and gradient are finite. ``count`` numbers the update, and makes its key from the run's.
    """
    key = jax.random.fold_in(key, count)
    features, params, sound = jnp.zeros_like(point.features), {}, []
    next_state: dict[str, PyTree] = {}
    for label, term in layout.terms:
        policy = _FixedPolicy(problem.views[label], point.features)
        objective = _objective(layout, problem, label, term, policy)
        batch = _batch(problem, label, term.task.horizon, jax.random.fold_in(key, 0))
        own = {"encoder": point.features, "tasks": {label: point.params[label]}}
        arguments = (own, state, batch, key, None, count)
        grads, report = jax.grad(objective.loss, has_aux=True)(*arguments)
        # The loss itself is checked, since differentiating a scan drops the checks inside it.
        recognised = _passes_checks(functools.partial(objective.loss, *arguments)) if policy.searched else True
        features -= problem.alpha * layout.states * grads["encoder"]
        scale = functools.partial(jnp.multiply, -problem.rates[label] * layout.states)
        params[label] = jax.tree.map(scale, grads["tasks"][label])
        next_state |= report.state
        finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves((grads, report.losses))))
        sound.append(jnp.array([recognised, finite]))
    return Point(features, params), next_state, jnp.stack(sound)


def _passes_checks(function: Callable[[], Any]) -> Array:
    """checkify carries a failure out of a task's own scans. XLA drops the rest of this second pass."""
    error, _ = checkify.checkify(function)()
    failures = [leaf.any() for leaf in jax.tree.leaves(error) if leaf.dtype == bool]
    return ~jnp.array(failures, bool).any()


velocity = TunedJit(traced_velocity, static_argnums=0)


def reads_key_or_count(layout: Layout, problem: FlowArrays, point: Point, state: PyTree, key: Array) -> bool:
    """Whether the velocity is computed from either. Trying a few values would miss a rare event."""
    program = velocity.jitted().trace(layout, problem, point, state, key, np.int64(0)).jaxpr.jaxpr
    touched = set(map(id, program.invars[-2:]))
    for equation in program.eqns:
        if not touched.isdisjoint(map(id, equation.invars)):
            touched.update(map(id, equation.outvars))
    return not touched.isdisjoint(map(id, program.outvars[: len(jax.tree.leaves(point))]))


@functools.partial(jax.jit, static_argnums=0)
def bellman_arrays(layout: Layout, problem: FlowArrays, point: Point, state: PyTree) -> dict[str, tuple[Array, Array]]:
    """For each ``ValueTask``: each outcome's entry in γP, and the expected cumulants; a column a head, or one.

    The cumulants' rows begin with the first outcome's state.
    """
    arrays, key = {}, jax.random.key(0)
    problem = problem._replace(weighting=jnp.ones(layout.states))
    for label, term in layout.terms:
        assert isinstance(term.task, ValueTask)
        own = {"encoder": point.features, "tasks": {label: point.params[label]}}
        batch = _batch(problem, label, term.task.horizon, key)
        policy = _FixedPolicy(problem.views[label], point.features)
        step = _objective(layout, problem, label, term, policy).steps(own, state, batch, key)[label]
        with naming_task(label, term):
            bellman = term.task.bellman(step)
        spanned = min(layout.states, len(batch.obs))
        cumulants = jax.ops.segment_sum(bellman.weight * bellman.cumulant, batch.obs - batch.obs[0], spanned)
        arrays[label] = bellman.weight * bellman.discount, cumulants
    return arrays
