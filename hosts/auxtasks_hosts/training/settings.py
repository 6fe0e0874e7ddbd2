"""The settings that every deep host has. This module must not import jax."""

from typing import Any, Literal

from auxtasks.errors import require_discount
from auxtasks.settings import setting
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.networks.settings import NetworkSettings

Loss = Literal["huber", "mse"]


class TrainingSettings(NetworkSettings, EnvSettings):
    """A host's own settings inherit these, and may give any of them another default."""

    num_envs: int = setting(4, "Envs stepped together.", least=1, most=65_536)
    # At 0.99 the gaps between a small maze's actions are narrower than the network's errors.
    discount: float = setting(0.99, "The main task's discount, in [0, 1).", tabular=0.95)
    loss: Loss = setting("mse", "The loss of a TD error.")
    optimizer: Literal["adam", "rmsprop"] = setting("adam", "Adam, or centred RMSProp with decay 0.95.")
    learning_rate: float = setting(5e-4, "The optimiser's step size.")
    optimizer_epsilon: float = setting(1e-8, "What the optimiser adds to its denominator.")
    clip_gradient: float = setting(0.0, "The largest gradient norm; 0 for no limit.")

    eval_episodes: int = setting(10, "Episodes in an evaluation.", least=1, most=100_000, role="reporting", minatar=30)
    eval_every: int = setting(0, "Steps between evaluations; 0 for one at the end only.", role="reporting")
    log_every: int = setting(
        2_000, "Steps between rows of metrics.jsonl.", least=1, role="reporting", minatar=10_000, atari=10_000
    )
    checkpoint_every: int = setting(250_000, "Steps between checkpoints; 0 for one at the end only.", role="reporting")
    keep_checkpoints: int = setting(2, "How many of the latest checkpoints are kept.", least=1, role="reporting")

    def __post_init__(self) -> None:
        if isinstance(self.discount, int | float):
            require_discount("discount", self.discount)
        super().__post_init__()

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        """Defaults to take the place of these in a study with ``fit_to_steps``, whose runs have so many steps."""
        return {}

    def limits_for(self, steps: int) -> dict[str, Any]:
        """Values that save memory and change nothing else, in a run that will never go past so many steps."""
        return {}


class ReplaySettings(TrainingSettings):
    """The settings of an algorithm that learns from replay, with a target network."""

    batch_size: int = setting(
        128, "Transitions in one update.", least=1, most=65_536, tabular=64, minigrid=32, minatar=32, atari=32
    )
    update_every: int = setting(4, "Steps between updates.", least=1)
    target_every: int = setting(200, "Steps between copies to the target network.", least=1, minatar=1_000, atari=8_000)
    warmup: int = setting(1_000, "Steps of random play before the first update.", minatar=5_000, atari=20_000)
    replay_size: int = setting(50_000, "Transitions kept.", least=1, most=2**30, minatar=100_000, atari=1_000_000)
    n_step: int = setting(1, "Length of the returns that value tasks learn from.", least=1, most=100)
    # At 0.99, one of MiniGrid's actions that do nothing often looks best, and a greedy agent then never moves again.
    discount: float = setting(0.99, tabular=0.95, minigrid=0.95)
    # Under the Huber loss, CartPole's rare failures count for too little, and it is never learned.
    loss: Loss = setting("mse", minatar="huber")
    learning_rate: float = setting(5e-4, atari=6.25e-5)
    optimizer_epsilon: float = setting(1e-8, atari=1.5e-4)

    def shortened_defaults(self, steps: int) -> dict[str, Any]:
        return {
            "warmup": min(self.warmup, max(steps // 4, 1)),
            "target_every": min(self.target_every, max(steps // 10, 1)),
        }

    def limits_for(self, steps: int) -> dict[str, Any]:
        # A longer replay would hold nothing more.
        return {"replay_size": min(self.replay_size, steps)}
