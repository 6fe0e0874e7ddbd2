"""Independent random streams, all derived from a run's one seed."""

import enum
from typing import Any

import jax
import numpy as np


class Stream(enum.IntEnum):
    """The independent uses of a run's seed."""

    PARAMETERS = 0
    UPDATES = 1
    ENVS = 2
    EXPLORATION = 3
    REPLAY = 4
    EVALUATION = 5
    MEASUREMENT = 6
    SAMPLE = 7
    ACTING = 8


def derive(seed: int, stream: Stream, position: int = 0) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, position))


def key_data(seeds: np.random.SeedSequence) -> np.ndarray:
    return seeds.generate_state(2)


def as_key(data: Any) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def env_seeds(seeds: np.random.SeedSequence, count: int) -> list[int]:
    """Unrelated seeds, below the 2³¹ that Atari takes. With ``seed + i``, neighbouring runs would share envs."""
    return (seeds.generate_state(count) >> 1).tolist()
