"""Uniformly random actions, among those that an env allows. The same code runs on NumPy and under ``jax.jit``.

Which actions will be allowed is not known when the random numbers are drawn. So a whole number is drawn first, and is
turned into an action once the env's frame is at hand.
"""

from typing import Any

import numpy as np

from auxtasks_hosts.envs.base import Environment, along_rows

# So large that its remainders are as good as uniform.
_WIDE_RANGE = 2**30


def draw_range(env: Environment) -> int:
    """Draws are whole numbers from 0 up to this."""
    return _WIDE_RANGE if env.masks_actions or env.action_shape else env.num_actions


def drawn_actions(env: Environment, draws: Any, stacks: Any) -> Any:
    """``[N, *action_shape]``: the actions for which the draws stand, in envs that show these stacks."""
    if env.action_shape:
        # Multiplicative hashing: each odd factor wraps the draw around 2³² in its own way.
        factors = np.random.RandomState(0).randint(2**31, size=(1, *env.action_shape), dtype=np.uint32) * 2 + 1
        return (draws.astype(np.uint32)[:, None] * factors).astype(np.float32) / 2.0**31 - 1
    if not env.masks_actions:
        return draws
    allowed_so_far = env.action_mask(stacks[:, -1]).cumsum(axis=1)
    chosen = draws % allowed_so_far[:, -1]
    return (allowed_so_far > chosen[:, None]).argmax(axis=1).astype(draws.dtype)


def exploring(env: Environment, draws: Any, stacks: Any, own_actions: Any) -> Any:
    """The drawn actions, or the agent's own where a draw is negative."""
    xp = stacks.__array_namespace__()
    return xp.where(along_rows(draws < 0, own_actions), own_actions, drawn_actions(env, draws, stacks))
