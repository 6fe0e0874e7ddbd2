"""Weighted transitions: a minibatch on a deep host, a whole MDP on the tabular host."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Future:
    """The k steps that start with each row's own transition, as ``[B, k, ...]``.

    Step i takes ``action[:, i]``, earns ``reward[:, i]`` and arrives at ``obs[:, i]``, so ``obs[:, 0]``
    is the row's ``next_obs``. ``valid`` is 1 until the episode ends, for any reason, or the data does.
    ``continues`` is 0 only where a step terminates. Invalid steps hold finite filler.
    ``action_mask`` says which actions are allowed at ``obs``, if the env masks any.
    """

    action: Array
    obs: Array
    reward: Array
    continues: Array
    valid: Array
    action_mask: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """B one-step transitions.

    Attributes:
        obs, next_obs: ``[B, *spec.obs_shape]``. At a time limit, ``next_obs`` is the true last one.
        action: ``[B]`` whole numbers, or ``[B, D]`` continuous actions in [-1, 1].
        reward: ``[B]``.
        continues: ``[B]``, 0 at termination and otherwise 1. A time limit is not termination.
        weight: ``[B]``, each row's probability. It sums to 1.
        future: the steps that follow, for a task whose ``horizon`` is above 1.
        any_action_weight: ``[B]``, ``weight`` without the policy's factor, where the batch lists
            every action. It lets a head follow a policy of its own with no importance ratios.
        cumulant: ``[B, M]``, set by a caller who dictates the cumulants of a ``ValueTask``.
        action_mask, next_action_mask: ``[B, A]`` booleans, the actions that are allowed at ``obs`` and at
            ``next_obs``. None if all are.
        extras: any further ``[B, ...]`` columns by name, such as the returns that an algorithm has computed.
    """

    obs: Array
    action: Array
    reward: Array
    continues: Array
    next_obs: Array
    weight: Array
    future: Future | None = None
    any_action_weight: Array | None = None
    cumulant: Array | None = None
    action_mask: Array | None = None
    next_action_mask: Array | None = None
    extras: dict[str, Array] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, obs: Array, action: Array, reward: Array, continues: Array, next_obs: Array, **extras: Array) -> Batch:
        """A minibatch whose rows count equally. Any further columns go into its ``extras``."""
        reward, continues, weight = (jnp.asarray(x, float) for x in (reward, continues, [1 / len(obs)] * len(obs)))
        return cls(
            obs=obs, action=action, reward=reward, continues=continues, next_obs=next_obs, weight=weight, extras=extras
        )

    def mean(self, x: Array) -> Array:
        """The weighted mean over rows: ``[B, ...]`` to ``[...]``."""
        if jnp.shape(x)[:1] != self.weight.shape:
            raise ValueError(f"batch.mean needs one entry a row, {self.weight.shape}, not {jnp.shape(x)}")
        return jnp.sum(jnp.expand_dims(self.weight, range(1, x.ndim)) * x, axis=0)

    def select(self, rows: Array) -> Batch:
        """Some of the rows, with their weights scaled to sum to 1."""
        chosen = jax.tree.map(lambda column: column[rows], self)
        return dataclasses.replace(chosen, weight=chosen.weight / chosen.weight.sum())

    @property
    def ahead(self) -> Future:
        """``future``; or at a horizon of 1, where there is none, each row's own step in the same form."""
        if self.future is not None:
            return self.future
        own_step = Future(
            action=self.action,
            obs=self.next_obs,
            reward=self.reward,
            continues=self.continues,
            valid=jnp.ones_like(self.continues),
            action_mask=self.next_action_mask,
        )
        return jax.tree.map(lambda column: column[:, None], own_step)

    def within(self, horizon: int) -> Batch:
        """This batch as a task with the given horizon sees it, whatever other tasks asked for."""
        future = jax.tree.map(lambda x: x[:, :horizon], self.future) if horizon > 1 else None
        return dataclasses.replace(self, future=future)

    def later(self, i: int) -> Batch:
        """The transitions that come ``i`` steps after each row's own, for i of 1 or more."""
        assert self.future is not None
        step = jax.tree.map(lambda x: x[:, i], self.future)
        return Batch(
            obs=self.future.obs[:, i - 1],
            action=step.action,
            reward=step.reward,
            continues=step.continues,
            next_obs=step.obs,
            weight=self.weight,
            action_mask=None if self.future.action_mask is None else self.future.action_mask[:, i - 1],
            next_action_mask=step.action_mask,
        )
