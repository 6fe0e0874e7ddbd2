"""PPO's settings, and their defaults for each env family. This module must not import jax."""

from typing import Any

from auxtasks.settings import setting
from auxtasks_hosts.training.settings import TrainingSettings


class Settings(TrainingSettings):
    """The agent. What is left out takes the env family's default. Periods count agent steps, over all envs."""

    rollout_steps: int = setting(128, "Steps that each env takes between updates.", least=1, most=1_000_000)
    epochs: int = setting(4, "Passes over each rollout.", least=1, most=1_000, minatar=2)
    minibatches: int = setting(4, "Gradient steps in one pass.", least=1, minatar=8)
    gae_lambda: float = setting(0.95, "The λ of the advantages: 0 for one step, 1 for the rest of the rollout.", most=1)
    clip_ratio: float = setting(0.2, "How far from 1 an action's probability ratio is worth moving.", atari=0.1)
    entropy_weight: float = setting(0.01, "The weight of the policy's entropy.")
    value_weight: float = setting(0.5, "The weight of the critic's loss.")
    decay_steps: int = setting(0, "Steps over which the learning rate falls to a twentieth; 0 to keep it constant.")
    separate_encoders: bool = setting(False, "Give the actor and the critic an encoder each.")

    # These are inherited, and only their defaults are PPO's own.
    # With smaller rollouts, or without LayerNorm, MinAtar's policies soon stop exploring.
    num_envs: int = setting(8, minatar=64)
    layer_norm: bool = setting(False, minatar=True)
    learning_rate: float = setting(1e-3, minatar=3e-3, atari=2.5e-4)
    optimizer_epsilon: float = setting(1e-5)
    clip_gradient: float = setting(0.5)
    normalize_observations: bool = setting(True, tabular=False, minatar=False, atari=False)
    log_every: int = setting(10_000, minatar=50_000, atari=10_000)

    @property
    def rollout_size(self) -> int:
        return self.rollout_steps * self.num_envs

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        return {"decay_steps": min(self.decay_steps, steps)}
