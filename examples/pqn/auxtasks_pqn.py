"""PQN (Gallici et al. 2024, "Simplifying Deep Temporal Difference Learning") as the host ``pqn``.

Parallel envs each take a short run of ε-greedy steps. The network regresses on that rollout's Q(λ) returns for a
few epochs, and the rollout is thrown away. LayerNorm and the many envs stand in for a target network and replay.

It departs from the authors' code (github.com/mttga/purejaxql) in these ways:

- A return bootstraps at a time limit, where theirs treats the limit as a termination.
- The schedules go by counts of steps and not by shares of the run, so that a run can be extended. For the same
  reason the learning rate falls to a floor, and not to zero.
- The optimiser is Adam and not RAdam, the squared error is not halved, and rewards are not scaled.
- LayerNorm follows the dense layers only, so a convolutional encoder has it on its last layer alone.
- The defaults were tuned here, on CartPole and Acrobot, with a smaller network and smaller rollouts.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from auxtasks import Batch, PyTree, Step, UsageError, ValueTask, hookimpl, setting
from auxtasks_hosts.training import Algorithm, DeepHost, LearnerState, TrainingSettings, rollouts


class Settings(TrainingSettings):
    """Each setting becomes a flag and a study key. Periods count agent steps, summed over envs."""

    rollout_steps: int = setting(32, "Steps that each env takes between updates.", least=1)
    epochs: int = setting(4, "Passes over each rollout.", least=1)
    minibatches: int = setting(4, "Gradient steps in one pass.", least=1)
    trace: float = setting(0.9, "The λ of the returns: 0 for one step, 1 for the rest of the rollout.", most=1)
    epsilon: float = setting(0.2, "The final rate of random actions.", most=1)
    epsilon_steps: int = setting(25_000, "Steps over which that rate falls from 1.", least=1)
    decay_to: float = setting(0.02, "The final learning rate, as a share of the first.", most=1)
    decay_steps: int = setting(450_000, "Steps over which the learning rate falls.", least=1)

    # These are inherited, and only their defaults are PQN's own.
    num_envs: int = setting(8)
    layer_norm: bool = setting(True)
    learning_rate: float = setting(1e-3)
    clip_gradient: float = setting(10.0)

    @property
    def rollout_size(self) -> int:
        return self.rollout_steps * self.num_envs

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        """A study with ``fit_to_steps`` is never extended, so its schedules may end with it."""
        return {
            "epsilon_steps": min(self.epsilon_steps, max(steps // 2, 1)),
            "decay_steps": min(self.decay_steps, steps),
        }


def lambda_returns(reward: Array, discount: Array, next_value: Array, trace: Array) -> Array:
    """Peng's Q(λ) returns, ``G_t = r_t + γ_t ((1 - λ_t) max_a Q(x_{t+1}, a) + λ_t G_{t+1})``.

    All arrays are ``[T, N]``, for T steps of N envs. ``discount`` is 0 where a step terminates. ``trace`` is 0
    where the next step is not of the same episode or not in the rollout, so the return bootstraps there in full.
    """

    def step_back(next_return: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, next_value, trace = step
        this_return = reward + discount * ((1 - trace) * next_value + trace * next_return)
        return this_return, this_return

    steps = (reward, discount, next_value, trace)
    _, returns = jax.lax.scan(step_back, jnp.zeros_like(next_value[0]), steps, reverse=True)
    return returns


class QLambda(ValueTask):
    """The return, by regression on the λ-returns that ``PQN.prepare`` puts in the batch."""

    def loss(self, step: Step) -> Array:
        values, batch = step.spec.values, step.batch
        prediction = values.taken(self.predict(step.params, step.features), batch)
        errors = batch.extras["lambda_return"][:, None] - prediction
        return batch.mean(values.penalty(errors)).mean()


class PQN(Algorithm[Settings]):
    """Act ε-greedily, and learn from each rollout once it is complete."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, objective = self.settings, self.objective
        if not isinstance(objective.terms[objective.main].task, QLambda):
            raise UsageError(
                f"{objective.main} cannot be PQN's main task, since it would ignore the λ-returns. "
                "Leave the main task out, and add this one as an auxiliary task."
            )
        if settings.rollout_size % settings.minibatches:
            raise UsageError(
                f"minibatches is {settings.minibatches}, but must divide a rollout's {settings.rollout_size} "
                "transitions (rollout_steps times num_envs)."
            )

    def update_rule(self):
        return rollouts(steps=self.settings.rollout_steps, num_envs=self.settings.num_envs)

    def epsilon(self, steps: Any) -> Any:
        return np.interp(steps, [0, self.settings.epsilon_steps], [1, self.settings.epsilon])

    def learning_rate(self) -> optax.Schedule:
        settings = self.settings
        # optax counts gradient steps, and the settings count agent steps.
        rollout_count = max(settings.decay_steps // settings.rollout_size, 1)
        gradient_steps = rollout_count * settings.epochs * settings.minibatches
        return optax.linear_schedule(settings.learning_rate, settings.learning_rate * settings.decay_to, gradient_steps)

    def prepare(self, params: PyTree, batch: Batch) -> Batch:
        """Compute the returns once, with the network that collected the rollout. They hold for every epoch."""
        settings = self.settings

        def by_time(column: Array) -> Array:
            return column.reshape(settings.rollout_steps, settings.num_envs)

        returns = lambda_returns(
            reward=by_time(batch.reward),
            discount=by_time(settings.discount * batch.continues),
            # At a time limit, next_obs is the episode's true last observation and not the next one's first.
            next_value=by_time(self.action_values(params, batch.next_obs, batch.next_action_mask).max(axis=-1)),
            trace=by_time(settings.trace * batch.extras["followed"]),
        )
        return dataclasses.replace(batch, extras=batch.extras | {"lambda_return": returns.ravel()})

    def update(self, state: LearnerState, batch: Batch) -> LearnerState:
        return self.train_epochs(state, batch, self.settings.epochs, self.settings.minibatches)


@hookimpl
def auxtasks_hosts() -> dict[str, DeepHost]:
    return {"pqn": DeepHost(PQN, Settings, default_main=QLambda())}
