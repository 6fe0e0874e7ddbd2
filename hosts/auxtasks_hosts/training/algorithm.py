"""The base class of an RL algorithm: a network, an objective and an optimiser, with pure methods."""

from __future__ import annotations

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from auxtasks import (
    ActionValues,
    Batch,
    ContinuousSpec,
    Objective,
    PolicyValues,
    PyTree,
    Spec,
    Tasks,
    Unsupported,
    UsageError,
)
from auxtasks.masks import best_action
from auxtasks_hosts.data.batches import as_batch
from auxtasks_hosts.data.replay import ReplayBuffer, Sequences
from auxtasks_hosts.data.schedule import UpdateRule, replay, rollouts
from auxtasks_hosts.envs.base import along_rows
from auxtasks_hosts.networks.adapters import EncoderLike, as_network
from auxtasks_hosts.networks.encoders import KERNELS, default_encoder
from auxtasks_hosts.networks.normalization import normalizing, with_observations
from auxtasks_hosts.networks.separate import SeparateEncoders
from auxtasks_hosts.networks.transfer import HeadedNetwork
from auxtasks_hosts.seeds import as_key
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.optimizers import make_optimizer
from auxtasks_hosts.training.settings import ReplaySettings, TrainingSettings

__all__ = ["Algorithm", "LearnerState", "replay", "rollouts"]


class LearnerState(NamedTuple):
    """All that updates change.

    Attributes:
        params: ``{"encoder": ..., "tasks": {label: ...}}``.
        target: the target network's copy of them, or None if there is no target network.
        tasks: each task's own state, by label.
        updates, syncs: the gradient steps and the target copies so far.
        key: the data of the key from which each gradient step's is derived.
        totals: the sums since the last log row of the scalars in ``Algorithm.logged``, and then their count.
        failed: for each task, whether its loss was non-finite at the first gradient step where any was.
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


class Algorithm[S: TrainingSettings](abc.ABC):
    """An RL algorithm. ``DeepHost`` turns a subclass into a host.

    A subclass defines ``update_rule`` and ``update``. It may override ``epsilon``, ``act``, ``prepare`` and
    ``learning_rate``. All but the first two run under ``jax.jit``, apart from ``epsilon``, which is given NumPy.

    Attributes:
        settings: with every default filled in.
        objective: the main and the auxiliary tasks, on the encoder.
        data: the dataset that takes replay's place, if there is one.
        logged: the names of the scalars that gradient steps add up.
        acts: whether its own actions are ever taken. If not, it needs no main task and has no returns.
        continuous_actions: whether it can take them. If it does, ``act`` and ``greedy`` give ``[N, D]`` numbers,
            which the env clips to [-1, 1].
        separate_encoders: whether the actor and the critic each have an encoder. Set it before ``__init__`` runs.
        clips_heads_apart: whether ``clip_gradient`` leaves the auxiliary tasks' own parameters out of the agent's norm.
    """

    acts = True
    continuous_actions = False
    separate_encoders = False
    clips_heads_apart = False

    def __init__(
        self,
        arena: Arena,
        settings: S,
        main: Tasks,
        tasks: Tasks,
        encoder: EncoderLike | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        self.env = arena.env
        self.settings = settings
        if self.env.action_shape and not self.continuous_actions:
            raise UsageError(
                f"{self.env.name} has continuous actions, and {type(self).__name__} needs discrete ones, as in "
                "CartPole-v1. Use --host ppo."
            )
        self.rule = self.update_rule()
        self.buffer = ReplayBuffer(self.rule.size, settings.num_envs, settings.frame_stack, self.rule.in_order)
        self.data = arena.data
        if self.data:
            if self.rule.in_order:
                raise UsageError(f"{type(self).__name__} learns from its own latest steps, so it cannot use a dataset")
            self.buffer = self.data.buffer
            self.rule = dataclasses.replace(self.rule, size=self.buffer.size, warmup=0)
        if encoder is None:
            encoder = functools.partial(default_encoder, settings=settings, part_shapes=self.env.part_shapes)
        base = as_network(encoder, arena.sample.obs, settings.fast_convolutions)
        self._normalizes = settings.normalize_observations and arena.sample.obs.ndim == 2
        if self._normalizes:
            base = normalizing(base, arena.sample.obs.shape[1:])
        network = HeadedNetwork(base, settings.head_hidden, settings.freeze_encoder)
        self.network = SeparateEncoders(network) if self.separate_encoders else network
        self.objective = Objective(self._spec(arena.sample), self.network.apply, tasks, main=main or None)
        if self.rule.in_order and self.objective.horizon > self.buffer.vector_steps:
            raise Unsupported(
                f"a task looks {self.objective.horizon} steps ahead, but a rollout holds only "
                f"{self.buffer.vector_steps}. Raise rollout_steps to at least {self.objective.horizon}."
            )
        apart = [label for label in self.objective.terms if self.clips_heads_apart and label != self.objective.main]
        self.optimizer = make_optimizer(settings, self.learning_rate(), optimizer, apart)
        self.param_shapes, self.batch_shapes, report = jax.eval_shape(self._try_the_tasks, jax.random.key(0))
        self.logged = [f"{label}/loss" for label in self.objective.terms] + sorted(report.metrics)

    # What a subclass says.

    @abc.abstractmethod
    def update_rule(self) -> UpdateRule:
        """When to update, and on what: ``replay(...)`` or ``rollouts(...)``."""

    @abc.abstractmethod
    def update(self, state: LearnerState, batch: Batch) -> LearnerState:
        """Learn from a batch, usually by ``gradient_step`` or ``train_epochs``."""

    def prepare(self, params: PyTree, batch: Batch) -> Batch:
        """The batch that ``update`` is given. Put anything that the main task needs in its ``extras``.

        Here, and nowhere else, ``batch.reward`` includes any intrinsic reward.
        """
        return batch

    def act(self, params: PyTree, obs: Array, key: Array, mask: Array | None) -> Array:
        """``[N]``: the actions to take in training, where they are not random. Any ``mask`` holds those allowed."""
        return self.greedy(params, obs, mask)

    def epsilon(self, steps: Any) -> Any:
        """The rate of uniformly random actions, after each of these numbers of agent steps."""
        return np.zeros_like(steps, float)

    def learning_rate(self) -> float | optax.Schedule:
        """A number, or a function of the count of gradient steps."""
        return self.settings.learning_rate

    # What a subclass may call.

    def action_values(self, params: PyTree, obs: Array, mask: Array | None = None) -> Array:
        """``[N, A]``: the main task's, with minus infinity for the actions that a ``mask`` forbids."""
        values = self.objective.main_values(params, self.objective.encode(params["encoder"], obs))
        return values if mask is None else jnp.where(mask, values, -jnp.inf)

    def greedy(self, params: PyTree, obs: Array, mask: Array | None = None) -> Array:
        """``[N]``: the actions of the highest value, which are also those of an evaluation."""
        return best_action(self.action_values(params, obs), mask)

    def gradient_step(self, state: LearnerState, batch: Batch) -> LearnerState:
        """One step of the optimiser on the sum of the tasks' losses."""
        arguments = self._loss_arguments(state, batch)
        grads, report = jax.grad(self.objective.loss, has_aux=True)(*arguments)
        changes, optimizer_state = self.optimizer.update(grads, state.optimizer, state.params)
        losses = [report.losses[label] for label in self.objective.terms]
        scalars = jnp.stack([*losses, *(report.metrics[name] for name in sorted(report.metrics)), 1.0])
        params = optax.apply_updates(state.params, changes)
        params, optimizer_state = self.objective.rewrite(self.optimizer, optimizer_state, params, *arguments[1:])
        if self.settings.freeze_encoder:
            # It has no gradient, but an optimiser with weight decay would still move it.
            params["encoder"] = self.network.map_base(lambda _, old: old, params["encoder"], state.params["encoder"])
        return state._replace(
            params=self.objective.refresh_params(params, report.state),
            optimizer=optimizer_state,
            tasks=_strongly_typed(report.state),
            updates=state.updates + 1,
            totals=state.totals + scalars,
            failed=jnp.where(state.failed.any(), state.failed, ~jnp.isfinite(scalars[: len(losses)])),
        )

    def train_epochs(self, state: LearnerState, batch: Batch, epochs: int, minibatches: int) -> LearnerState:
        """For each epoch, shuffle the batch, cut it into minibatches, and take a gradient step on each."""
        rows = len(batch.weight)
        keys = jax.random.split(jax.random.fold_in(self._key(state), 0), epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, rows))(keys)

        def step(state: LearnerState, chosen: Array) -> tuple[LearnerState, None]:
            return self.gradient_step(state, batch.select(chosen)), None

        return jax.lax.scan(step, state, orders.reshape(epochs * minibatches, rows // minibatches))[0]

    # What the loops call.

    def init(self, parameters_key: Array, updates_key: Array, encoder_params: PyTree = None) -> LearnerState:
        params, task_states = self._init_objective(as_key(parameters_key), encoder_params)
        state = LearnerState(
            params=params,
            target=params if self.rule.target_every else None,
            optimizer=self.optimizer.init(params),
            tasks=task_states,
            updates=jnp.int32(0),
            syncs=jnp.int32(0),
            key=updates_key,
            totals=jnp.zeros(len(self.logged) + 1),
            failed=jnp.zeros(len(self.objective.terms), bool),
        )
        return _strongly_typed(state)

    def learn(self, state: LearnerState, sequences: Sequences) -> LearnerState:
        batch = self._batch(state, sequences)
        updated = self.update(state, batch)
        if not self._normalizes or self.settings.freeze_encoder:
            return updated

        # This comes last, so that an update sees the observations as the policy that acted on them did.
        def with_statistics(new: PyTree, old: PyTree) -> PyTree:
            return new | {"observations": with_observations(old["observations"], batch.obs)}

        encoder = self.network.map_base(with_statistics, updated.params["encoder"], state.params["encoder"])
        return updated._replace(params=updated.params | {"encoder": encoder})

    def behave(
        self, state: LearnerState, obs: Array, key: Array, mask: Array | None, episodes: PyTree, age: Array | None
    ) -> tuple[Array, PyTree]:
        """``act``, unless the main task explores in its own way. Then its state for each episode is renewed too."""
        if not self.objective.explores:
            return self.act(state.params, obs, key, mask), episodes
        starts_key, key = jax.random.split(key)
        if age is not None:
            fresh = self.objective.init_episodes(jax.random.split(starts_key, len(obs)))
            episodes = jax.tree.map(lambda new, old: jnp.where(along_rows(age == 0, new), new, old), fresh, episodes)
        values, episodes = self.objective.exploration_values(state.params, state.tasks, obs, episodes, key)
        return best_action(values, mask), episodes

    def blank_episodes(self, envs: int) -> PyTree:
        """Zeros in the place of the main task's state for each env's episode. None if it keeps none."""
        if not self.objective.explores:
            return None
        shapes = jax.eval_shape(lambda: self.objective.init_episodes(jax.random.split(jax.random.key(0), envs)))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def sync_target(self, state: LearnerState) -> LearnerState:
        return state._replace(target=state.params, syncs=state.syncs + 1)

    def gradient_statistics(self, state: LearnerState, sequences: Sequences) -> dict[str, dict[str, Array]]:
        return self.objective.gradient_shares(*self._loss_arguments(state, self._batch(state, sequences)))

    def _spec(self, sample: Batch) -> Spec:
        settings = self.settings
        shared: dict[str, Any] = {
            "obs_shape": sample.obs.shape[1:],
            "feature_dim": self.network.feature_dim,
            "discount": settings.discount,
            "n_step": self.rule.n_step,
            "frame_stack": settings.frame_stack,
            "separate_encoders": self.separate_encoders,
            "sample": sample,
        }
        heads = (settings.loss, KERNELS[settings.initializer])
        if self.env.action_shape:
            return ContinuousSpec(action_shape=self.env.action_shape, values=PolicyValues(*heads), **shared)
        return Spec(num_actions=self.env.num_actions, values=ActionValues(*heads), **shared)

    def _batch(self, state: LearnerState, sequences: Sequences) -> Batch:
        batch = as_batch(self.env, self.settings, sequences)
        if not self.objective.rewarding:
            return self.prepare(state.params, batch)
        rewarded = dataclasses.replace(batch, reward=self.objective.main_reward(*self._loss_arguments(state, batch)))
        return dataclasses.replace(self.prepare(state.params, rewarded), reward=batch.reward)

    def _key(self, state: LearnerState) -> Array:
        return jax.random.fold_in(as_key(state.key), state.updates)

    def _loss_arguments(self, state: LearnerState, batch: Batch) -> tuple[Any, ...]:
        return state.params, state.tasks, batch, self._key(state), state.target, state.updates

    def _init_objective(self, key: Array, encoder_params: PyTree = None) -> tuple[PyTree, PyTree]:
        encoder_key, tasks_key = jax.random.split(key)
        return self.objective.init(tasks_key, self.network.init(encoder_key, encoder_params))

    def _try_the_tasks(self, key: Array) -> Any:
        """Run every task once. This is done on shapes alone, so that its mistakes show before training."""
        params, task_states = self._init_objective(key)
        unused: Any = dict.fromkeys(LearnerState._fields)
        state = LearnerState(**unused)._replace(
            params=params, tasks=task_states, updates=jnp.int32(0), key=jax.random.key_data(key)
        )
        batch = self._batch(state, self.buffer.blank(self.env, self.rule.batch_size, self.objective.horizon))
        arguments = self._loss_arguments(state, batch)
        for label in self.objective.rewriting:
            self.objective.rewritten_by(label, *arguments)
        if self.objective.explores:
            self.behave(state, batch.obs, key, None, self.blank_episodes(len(batch.obs)), None)
        return params, batch, self.objective.loss(*arguments)[1]


def replay_of(settings: ReplaySettings) -> UpdateRule:
    return replay(
        size=settings.replay_size,
        batch_size=settings.batch_size,
        update_every=settings.update_every,
        warmup=settings.warmup,
        target_every=settings.target_every,
        n_step=settings.n_step,
    )


def _strongly_typed(tree: PyTree) -> PyTree:
    """A weakly typed leaf, such as a task's ``0.0``, would change type on its way through a checkpoint."""
    return jax.tree.map(
        lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, jax.tree.map(jnp.asarray, tree)
    )
