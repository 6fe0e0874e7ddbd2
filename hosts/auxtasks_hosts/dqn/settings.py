"""DQN's settings, and their defaults for each env family. This module must not import jax."""

from typing import Any

from auxtasks.settings import setting
from auxtasks_hosts.training.settings import Loss, TrainingSettings

_LARGEST_SHARE_OF_A_RUN = {"warmup": 1 / 4, "epsilon_steps": 1 / 2, "target_every": 1 / 10}


class Settings(TrainingSettings):
    """The agent. What is left out takes the env family's default. Periods count agent steps, over all envs."""

    batch_size: int = setting(128, "Transitions in one update.", least=1, most=65_536, tabular=64, minatar=32, atari=32)
    update_every: int = setting(4, "Steps between updates.", least=1)
    target_every: int = setting(200, "Steps between copies to the target network.", least=1, minatar=1_000, atari=8_000)
    warmup: int = setting(1_000, "Steps of random play before the first update.", minatar=5_000, atari=20_000)
    replay_size: int = setting(50_000, "Transitions kept.", least=1, most=2**30, minatar=100_000, atari=1_000_000)
    n_step: int = setting(1, "Length of the returns that value tasks learn from.", least=1, most=100)
    epsilon: float = setting(0.05, "The final rate of random actions.", most=1, minatar=0.1, atari=0.01)
    epsilon_steps: int = setting(
        20_000, "Steps after the warm-up over which that rate falls from 1.", minatar=100_000, atari=250_000
    )
    # Under the Huber loss, CartPole's rare failures count for too little, and it is never learned.
    loss: Loss = setting("mse", minatar="huber")
    learning_rate: float = setting(5e-4, atari=6.25e-5)
    optimizer_epsilon: float = setting(1e-8, atari=1.5e-4)

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        shares = _LARGEST_SHARE_OF_A_RUN.items()
        return {name: min(getattr(self, name), max(int(steps * share), 1)) for name, share in shares}

    def limits_for(self, steps: int) -> dict[str, Any]:
        # A longer replay would hold nothing more.
        return {"replay_size": min(self.replay_size, steps)}
