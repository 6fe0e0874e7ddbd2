"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (Schulman et al. 2016)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from auxtasks import Batch, PyTree, Tasks, UsageError
from auxtasks_hosts.data.schedule import UpdateRule, rollouts
from auxtasks_hosts.ppo.actor_critic import ActorCritic, drawn_action
from auxtasks_hosts.ppo.policies import Categorical, Gaussian
from auxtasks_hosts.ppo.settings import Settings
from auxtasks_hosts.training.algorithm import Algorithm, LearnerState
from auxtasks_hosts.training.arena import Arena

_LOSS_SETTINGS = ("clip_ratio", "entropy_weight", "value_weight")
# A run can be extended, so the learning rate never falls to 0.
_FINAL_RATE_SHARE = 0.05


class PPO(Algorithm[Settings]):
    """Act by the stochastic policy, and take a few epochs of clipped steps on each rollout."""

    continuous_actions = True
    # PPO clips nearly every gradient, so a head with a large loss would otherwise shrink the agent's own steps.
    clips_heads_apart = True

    def __init__(self, arena: Arena, settings: Settings, main: Tasks, *args: Any, **kwargs: Any) -> None:
        (term,) = main
        if not isinstance(term.task, ActorCritic):
            raise UsageError(
                f"{term} cannot be PPO's main task, which is always its actor and critic. "
                "Leave the main task out and add this one as an auxiliary task, or use --host dqn."
            )
        if settings.rollout_size % settings.minibatches or settings.rollout_size == settings.minibatches:
            raise UsageError(
                f"minibatches is {settings.minibatches}, but must divide a rollout's {settings.rollout_size} "
                "transitions (rollout_steps times num_envs) into parts of two or more."
            )
        term = term.with_options({}, {name: getattr(settings, name) for name in _LOSS_SETTINGS})
        self._label = term.name
        self._task: Any = term.task
        self.separate_encoders = settings.separate_encoders
        super().__init__(arena, settings, Tasks((term,)), *args, **kwargs)

    def update_rule(self) -> UpdateRule:
        return rollouts(steps=self.settings.rollout_steps, num_envs=self.settings.num_envs)

    def learning_rate(self) -> float | optax.Schedule:
        settings = self.settings
        if not settings.decay_steps:
            return settings.learning_rate
        # optax counts gradient steps, and the settings count agent steps.
        gradient_steps = max(settings.decay_steps // settings.rollout_size, 1) * settings.epochs * settings.minibatches
        return optax.linear_schedule(settings.learning_rate, settings.learning_rate * _FINAL_RATE_SHARE, gradient_steps)

    def act(self, params: PyTree, obs: Array, key: Array, mask: Array | None) -> Array:
        return self._policy(params, obs, mask).sample(key)

    def greedy(self, params: PyTree, obs: Array, mask: Array | None = None) -> Array:
        return self._policy(params, obs, mask).mode()

    def prepare(self, params: PyTree, batch: Batch) -> Batch:
        """Compute the advantages once, with the network that collected the rollout. They hold for every epoch."""
        settings, heads = self.settings, params["tasks"][self._label]
        features = self.objective.encode(params["encoder"], batch.obs)
        value = self._task.value(heads, features)
        # At a time limit, next_obs is the episode's true last observation, and its value still counts.
        next_value = self._task.value(heads, self.objective.encode(params["encoder"], batch.next_obs))
        td_error = batch.reward + settings.discount * batch.continues * next_value - value
        decay = settings.discount * settings.gae_lambda * batch.extras["followed"]
        by_time = (settings.rollout_steps, settings.num_envs)
        advantage = advantages(td_error.reshape(by_time), decay.reshape(by_time)).ravel()
        log_probability = self._task.policy(heads, features, batch.action_mask).log_probability(drawn_action(batch))
        extras = {"advantage": advantage, "return": value + advantage, "log_probability": log_probability}
        return dataclasses.replace(batch, extras=batch.extras | extras)

    def update(self, state: LearnerState, batch: Batch) -> LearnerState:
        # For auxiliary tasks, the network that collected the rollout serves as the target network.
        state = state._replace(target=state.params)
        return self.train_epochs(state, batch, self.settings.epochs, self.settings.minibatches)._replace(target=None)

    def _policy(self, params: PyTree, obs: Array, mask: Array | None) -> Categorical | Gaussian:
        return self._task.policy(params["tasks"][self._label], self.objective.encode(params["encoder"], obs), mask)


def advantages(td_error: Array, decay: Array) -> Array:
    """``A_t = δ_t + decay_t A_{t+1}``, for ``[T, N]`` arrays. ``decay`` is 0 where an episode or the rollout ends."""

    def step_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(step_back, jnp.zeros_like(td_error[0]), (td_error, decay), reverse=True)[1]
