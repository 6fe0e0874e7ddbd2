"""DQN's settings, and their defaults for each env family. This module must not import jax."""

from typing import Any

from auxtasks.settings import setting
from auxtasks_hosts.training.settings import ReplaySettings


class Settings(ReplaySettings):
    """The agent. What is left out takes the env family's default. Periods count agent steps, over all envs."""

    epsilon: float = setting(0.05, "The final rate of random actions.", most=1, minatar=0.1, atari=0.01)
    epsilon_steps: int = setting(
        20_000, "Steps after the warm-up over which that rate falls from 1.", minatar=100_000, atari=250_000
    )

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        return super().shortened_defaults(steps) | {"epsilon_steps": min(self.epsilon_steps, max(steps // 2, 1))}
