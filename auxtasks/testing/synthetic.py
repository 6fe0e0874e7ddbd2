"""A small, made-up problem of each kind of input, on which a task is tried."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from auxtasks.batch import Batch, Future
from auxtasks.composition import Term
from auxtasks.errors import TaskError, Unsupported
from auxtasks.objective import Objective
from auxtasks.spec import ContinuousSpec, Spec
from auxtasks.task import PyTree
from auxtasks.value_task import ValueTask
from auxtasks.values import ActionValues, PolicyValues, StateValues

CONTINUOUS = "continuous-action"
KINDS: dict[str, tuple[int, ...]] = {"vector": (6,), "image": (84, 84, 4), "tabular": (), CONTINUOUS: (6,)}
"""The shape of an observation, for each kind of input."""
FEATURES_MARK = "auxtasks features"

# No two sizes are equal, so that a wrong axis cannot pass by chance.
ROWS, _ACTIONS, _STATES, _FEATURES, _PATCH = 10, 3, 23, 64, 12


class Inputs(NamedTuple):
    """The arguments of ``Objective.loss``."""

    params: PyTree
    state: PyTree
    batch: Batch
    key: Any
    target: PyTree
    updates: Any


class SyntheticProblem:
    """One task on one kind of input, with the conventions of the host that gives such inputs."""

    def __init__(self, term: Term, kind: str) -> None:
        self.kind, self.tabular = kind, kind == "tabular"
        self._dtype = np.float64 if self.tabular else np.float32
        # How a task joins a sum is not its author's code.
        mixing: Any = {"gradient_share": None, "weight_schedule": None, "stop_gradient": False, "attach": None}
        self.term = Term(dataclasses.replace(term.task, **mixing), term.name)
        make_spec: Callable[..., Spec]
        if kind == CONTINUOUS:
            make_spec = functools.partial(ContinuousSpec, action_shape=(_ACTIONS,), values=PolicyValues("mse"))
        else:
            values = StateValues() if self.tabular else ActionValues("mse")
            make_spec = functools.partial(Spec, num_actions=_ACTIONS, values=values)
        spec = make_spec(
            obs_shape=KINDS[kind],
            feature_dim=_FEATURES,
            discount=0.9,
            dtype=self._dtype,
            exact=self.tabular,
            frame_stack=4 if kind == "image" else 1,
            num_states=_STATES if self.tabular else None,
            sample=jax.tree.map(jnp.asarray, self.batch(0, horizon=1, rows=4 * ROWS)),
        )
        main = _Preference() if self.tabular else Term(ValueTask(control=True), "(main)", weight=0)
        self.objective = Objective(spec, self._encode, self.term, main)

    def batch(self, seed: int, horizon: int | None = None, rows: int = ROWS) -> Batch:
        """Random transitions of unequal weights, some of which terminate and some of which are cut short."""
        generator, steps = np.random.default_rng(seed), horizon or self.objective.horizon
        size = (rows, steps + 1, *KINDS[self.kind])
        obs: Any = generator.integers(_STATES, size=size) if self.tabular else generator.random(size, np.float32)
        continues = (generator.random((rows, steps)) < 0.8).astype(self._dtype)
        goes_on = continues * (generator.random((rows, steps)) < 0.9)
        columns: Any = {
            "action": generator.integers(_ACTIONS, size=(rows, steps), dtype=np.int32),
            "reward": generator.choice([-1, 0, 0, 0.5, 1], (rows, steps)).astype(self._dtype),
            "continues": continues,
        }
        if self.kind == CONTINUOUS:
            columns["action"] = generator.uniform(-1, 1, (rows, steps, _ACTIONS)).astype(self._dtype)
        valid: Any = np.c_[np.ones(rows), goes_on[:, :-1].cumprod(axis=1)].astype(self._dtype)
        first = {name: column[:, 0] for name, column in columns.items()}
        future = Future(obs=obs[:, 1:], valid=valid, **columns) if steps > 1 else None
        unweighted = Batch(obs=obs[:, 0], next_obs=obs[:, 1], weight=valid[:, 0], future=future, **first)
        return self.weighted(unweighted, generator.dirichlet(np.full(rows, 3)))

    def weighted(self, batch: Batch, weight: np.ndarray) -> Batch:
        cast: Any = weight.astype(self._dtype)
        return dataclasses.replace(batch, weight=cast, any_action_weight=cast * _ACTIONS if self.tabular else None)

    def init(self, key: Array) -> tuple[PyTree, PyTree]:
        generator = np.random.default_rng(0)
        shapes = {
            "tabular": {"table": (_STATES, _FEATURES)},
            "vector": {"dense1": (KINDS["vector"][0], 32), "dense2": (32, _FEATURES)},
            "image": {"conv1": (_PATCH * _PATCH * 4, 8), "dense1": ((84 // _PATCH) ** 2 * 8, _FEATURES)},
        }["vector" if self.kind == CONTINUOUS else self.kind]
        spreads = {name: 1 if self.tabular else (2 / shape[0]) ** 0.5 for name, shape in shapes.items()}
        weights = {name: generator.normal(0, spreads[name], shape) for name, shape in shapes.items()}
        started = self.objective.init(key, {name: jnp.asarray(x, self._dtype) for name, x in weights.items()})
        # As the tabular host does, since NNX layers stay float32 unless told otherwise.
        return jax.tree.map(lambda x: x.astype(self._dtype) if x.dtype == np.float32 else x, started)

    def _encode(self, weights: PyTree, obs: Array) -> tuple[Array, dict[str, Array]]:
        if self.tabular:
            return checkpoint_name(weights["table"][obs], FEATURES_MARK), {}
        x, layers = obs, {}
        for name in sorted(weights):
            if name == "conv1":
                side = obs.shape[1] // _PATCH
                x = obs.reshape(-1, side, _PATCH, side, _PATCH * 4).swapaxes(2, 3).reshape(len(obs), side, side, -1)
            else:
                x = x.reshape(len(x), -1)
            x = layers[name] = checkpoint_name(jax.nn.relu(x @ weights[name]), FEATURES_MARK)
        return x, layers

    def loss(self, inputs: Inputs) -> tuple[Array, PyTree]:
        """The task's loss, and the next state."""
        total, report = self.objective.loss(*inputs)
        return total, report.state

    def trace(self, key: Array) -> None:
        """Call all of the task's methods once. This is meant for ``jax.eval_shape``."""
        objective = self.objective
        params, state = self.init(key)
        batch = jax.tree.map(jnp.asarray, self.batch(0))
        objective.loss(params, state, batch, key)
        for label in objective.rewriting:
            objective.rewritten_by(label, params, state, batch, key)


class _Preference:
    """A fixed main policy, as on the tabular host."""

    def at(self, obs: Array, features: Array) -> tuple[Array, Array]:
        values = self.action_values(features)
        return jnp.full_like(values, 1 / _ACTIONS), values

    def action_values(self, features: Array) -> Array:
        return jax.lax.stop_gradient(features[:, :_ACTIONS])


def precision_of(kind: str) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(kind == "tabular")


def accepted_kinds(term: Term) -> list[str]:
    """The kinds of input on which a task does not raise ``Unsupported``."""
    kinds = []
    for kind in KINDS:
        with precision_of(kind), contextlib.suppress(Unsupported):
            if kind == CONTINUOUS:
                require_continuous_actions_work(term)
            else:
                jax.eval_shape(SyntheticProblem(term, kind).init, jax.random.key(0))
            kinds.append(kind)
    return kinds


def require_continuous_actions_work(term: Term) -> None:
    """Raise ``Unsupported`` if they do not. A task may take actions to be whole numbers without saying so."""
    try:
        jax.eval_shape(SyntheticProblem(term, CONTINUOUS).trace, jax.random.key(0))
    except TaskError as error:
        raise Unsupported(str(error).partition("\n")[0]) from error
