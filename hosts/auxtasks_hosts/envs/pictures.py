"""Observations as RGB bytes, for envs that have no renderer of their own."""

import math
from collections.abc import Sequence

import numpy as np

_COLOURS = np.array([(255, 190, 60), (90, 100, 120), (80, 200, 120), (90, 160, 255), (230, 90, 90), (190, 120, 230)])
_BAR_HEIGHT = 41


def draw(obs: np.ndarray, part_shapes: Sequence[tuple[int, ...]] = ()) -> np.ndarray:
    """Grey and RGB images as they are, other images with a colour a channel, and vectors as bars.

    Of a vector that joins several parts, the first image is drawn.
    """
    for shape in part_shapes:
        part, obs = np.split(obs, [math.prod(shape)])
        if len(shape) == 3:
            return draw(part.reshape(shape))
    if obs.ndim == 1:
        heights = np.linspace(1, -1, _BAR_HEIGHT)[:, None]
        bars = (heights * np.tanh(obs) >= 0) & (np.abs(heights) <= np.abs(np.tanh(obs)))
        return planes(bars.repeat(max(_BAR_HEIGHT // len(obs), 1), axis=1)[..., None])
    if obs.shape[-1] in (1, 3):
        return (255 * np.broadcast_to(obs, (*obs.shape[:2], 3)).clip(0, 1)).astype(np.uint8)
    return planes(obs)


def planes(obs: np.ndarray) -> np.ndarray:
    """Each pixel in the colour of its first channel that is on."""
    return (_COLOURS[(obs > 0).argmax(axis=-1) % len(_COLOURS)] * (obs > 0).any(axis=-1, keepdims=True)).astype(
        np.uint8
    )
