"""When a GPU is faster than the CPU."""

import math
from typing import Any

from auxtasks_hosts.envs.base import JaxEnv
from auxtasks_hosts.networks.encoders import NATURE_SMALLEST_SIDE
from auxtasks_hosts.training.loop import Loop, WholeLoop

# A GPU takes longer than one core over a small network's step, but hardly longer over many seeds' steps.
_SEEDS_A_CORE_ON_SMALL_IMAGES = 2
_SEEDS_A_CORE_ON_VECTORS = 8


def seeds_a_core_for_gpu(loop: Loop[Any]) -> float:
    """How many seeds there must be for each CPU core, before a GPU finishes them sooner. At 0 it always does."""
    shapes = loop.env.part_shapes or [loop.algorithm.objective.spec.obs_shape]
    side = max((min(shape[:2]) for shape in shapes if len(shape) == 3), default=0)
    if side >= NATURE_SMALLEST_SIDE and not isinstance(loop.env, JaxEnv):
        return 0
    if not isinstance(loop, WholeLoop):
        return math.inf
    return _SEEDS_A_CORE_ON_SMALL_IMAGES if side else _SEEDS_A_CORE_ON_VECTORS
