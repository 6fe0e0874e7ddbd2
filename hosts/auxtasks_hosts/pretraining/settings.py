"""The settings of pretraining. This module must not import jax."""

from auxtasks.settings import setting
from auxtasks_hosts.training.settings import ReplaySettings


class PretrainSettings(ReplaySettings):
    """Pretraining's settings are DQN's, less those of exploration."""

    learning_rate: float = setting(1e-3, atari=6.25e-5)
    replay_size: int = setting(100_000, atari=1_000_000)
