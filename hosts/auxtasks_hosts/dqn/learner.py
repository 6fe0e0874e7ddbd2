"""The network, the objective and the update that both loops share. Every method is pure."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from auxtasks import ActionValues, Batch, Future, Objective, PyTree, Spec, Tasks
from auxtasks_hosts.dqn.encoders import KERNELS, default_encoder
from auxtasks_hosts.dqn.envs import Env
from auxtasks_hosts.dqn.networks import EncoderLike, as_network
from auxtasks_hosts.dqn.optimizers import make_optimizer
from auxtasks_hosts.dqn.replay import Windows
from auxtasks_hosts.dqn.schedule import as_key


class LearnerState(NamedTuple):
    """All that updates change.

    Attributes:
        updates, syncs: the updates and the target copies so far.
        key: the data of the key from which each update's is derived.
        totals: the sums since the last log of the scalars in ``Learner.logged``, then their count.
        failed: for each task, whether its loss was non-finite at the first update where any was.
    """

    params: PyTree
    target: PyTree
    optimizer: PyTree
    tasks: PyTree
    updates: Array
    syncs: Array
    key: Array
    totals: Any
    failed: Array


class Learner:
    """An ``Objective`` on an env's observations, with its optimiser.

    Args:
        sample: transitions of random play, from which tasks may set their scales.

    Attributes:
        logged: the names of the scalars that updates add up.
    """

    def __init__(
        self,
        env: Env,
        settings: Any,
        main: Tasks,
        tasks: Tasks,
        sample: Windows,
        encoder: EncoderLike | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        self._env, self._settings = env, settings
        batch = jax.jit(self.batch)(sample)
        if encoder is None:
            encoder = functools.partial(default_encoder, settings=settings)
        self._network = as_network(encoder, batch.obs)
        spec = Spec(
            obs_shape=batch.obs.shape[1:],
            num_actions=env.num_actions,
            feature_dim=self._network.feature_dim,
            discount=settings.discount,
            values=ActionValues(settings.loss, KERNELS[settings.initializer]),
            n_step=settings.n_step,
            frame_stack=settings.frame_stack,
            sample=batch,
        )
        self.objective = Objective(spec, self._network.apply, tasks, main=main)
        self._optimizer = make_optimizer(settings, optimizer)
        self.param_shapes, report = self._trace(sample)
        self.logged = [f"{label}/loss" for label in self.objective.terms] + sorted(report.metrics)

    def _init_objective(self, key: Array) -> tuple[PyTree, PyTree]:
        encoder_key, tasks_key = jax.random.split(key)
        return self.objective.init(tasks_key, self._network.init(encoder_key))

    def _trace(self, sample: Windows) -> tuple[PyTree, Any]:
        """Run every task on shapes alone, so that its mistakes show before training."""

        def run(key: Array) -> Any:
            rows, extra = self._settings.batch_size, self.objective.horizon - 1
            windows = [jnp.zeros((rows, x.shape[1] + extra, *x.shape[2:]), x.dtype) for x in sample]
            params, state = self._init_objective(key)
            return params, self.objective.loss(params, state, self.batch(Windows(*windows)), key)[1]

        return jax.eval_shape(run, jax.random.key(0))

    def init(self, parameters_key: Array, updates_key: Array) -> LearnerState:
        params, task_states = self._init_objective(as_key(parameters_key))
        state = LearnerState(
            params=params,
            target=params,
            optimizer=self._optimizer.init(params),
            tasks=task_states,
            updates=jnp.int32(0),
            syncs=jnp.int32(0),
            key=updates_key,
            totals=jnp.zeros(len(self.logged) + 1),
            failed=jnp.zeros(len(self.objective.terms), bool),
        )
        return _strongly_typed(state)

    def batch(self, windows: Windows) -> Batch:
        """What tasks see of sampled windows."""
        depth, (rows, length) = self._settings.frame_stack, windows.action.shape
        stacks = [self._env.observe(windows.frames[:, i : i + depth]) for i in range(length + 1)]
        reward = jnp.clip(windows.reward, -1, 1) if self._settings.clip_rewards else windows.reward
        future = Future(
            action=windows.action,
            obs=jnp.stack(stacks[1:], axis=1),
            reward=jnp.maximum(reward, 0) if self._settings.sparse_rewards else reward,
            continues=1 - windows.terminated.astype(jnp.float32),
            valid=windows.valid.astype(jnp.float32),
        )
        return Batch(
            obs=stacks[0],
            action=future.action[:, 0],
            reward=future.reward[:, 0],
            continues=future.continues[:, 0],
            next_obs=stacks[1],
            weight=jnp.full(rows, 1 / rows, jnp.float32),
            future=future if length > 1 else None,
        )

    def greedy(self, params: PyTree, stacks: Array) -> Array:
        features = self.objective.encode(params["encoder"], self._env.observe(stacks))
        return self.objective.main_values(params, features).argmax(axis=-1).astype(jnp.int32)

    def update(self, state: LearnerState, windows: Windows) -> LearnerState:
        grads, report = jax.grad(self.objective.loss, has_aux=True)(*self._arguments(state, windows))
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        losses = [report.losses[label] for label in self.objective.terms]
        scalars = jnp.stack([*losses, *(report.metrics[name] for name in sorted(report.metrics)), 1.0])
        return state._replace(
            params=self.objective.refresh_params(optax.apply_updates(state.params, updates), report.state),
            optimizer=optimizer,
            tasks=_strongly_typed(report.state),
            updates=state.updates + 1,
            totals=state.totals + scalars,
            failed=jnp.where(state.failed.any(), state.failed, ~jnp.isfinite(scalars[: len(losses)])),
        )

    def sync(self, state: LearnerState) -> LearnerState:
        return state._replace(target=state.params, syncs=state.syncs + 1)

    def gradient_shares(self, state: LearnerState, windows: Windows) -> dict[str, dict[str, Array]]:
        return self.objective.gradient_shares(*self._arguments(state, windows))

    def _arguments(self, state: LearnerState, windows: Windows) -> tuple[Any, ...]:
        key = jax.random.fold_in(as_key(state.key), state.updates)
        return state.params, state.tasks, self.batch(windows), key, state.target, state.updates


def _strongly_typed(tree: PyTree) -> PyTree:
    """A weakly typed leaf, such as a task's ``0.0``, would change type on its way through a checkpoint."""
    return jax.tree.map(
        lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, jax.tree.map(jnp.asarray, tree)
    )
