"""How an observation is kept as one frame, and what a network sees of that frame."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import UsageError
from auxtasks_hosts.envs.masks import leading_axes
from auxtasks_hosts.envs.parts import Part
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.views import View, view_of


class Packing:
    """Parts as one array, in NumPy or in JAX, and with any leading axes.

    - A ``Discrete`` observation is a state's number, counted from 1 since 0 pads a stack.
    - A ``Box`` keeps its shape, as bytes or as float32.
    - Parts among which is an image lie side by side as bytes, and a float takes four of them.
    - Any others lie side by side as float32, as ``gymnasium.spaces.flatten`` has them.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)
        first = self.parts[0]
        self.is_state = not first.path and first.kind == "choices" and not first.shape
        self.is_array = not first.path and first.is_box
        self.is_mixed = bool(first.path) and any(part.is_image for part in self.parts)
        as_bytes = self.is_mixed or (self.is_array and first.kind == "bytes")
        self.dtype: Any = np.int32 if self.is_state else np.uint8 if as_bytes else np.float32
        self._dtypes = [np.uint8 if self.is_mixed and _fits_in_bytes(part) else np.float32 for part in self.parts]
        widths = [
            part.size * np.dtype(dtype).itemsize // np.dtype(self.dtype).itemsize
            for part, dtype in zip(self.parts, self._dtypes, strict=True)
        ]
        self._slices = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(widths, initial=0))]
        self.shape: tuple[int, ...] = first.shape if self.is_state or self.is_array else (sum(widths),)

    def pack(self, obs: Any, xp: Any = np) -> Any:
        """An observation, or a nest of batches, as frames. Pass ``jax.numpy`` under ``jax.jit``."""
        values = [xp.asarray(part.pick(obs)) for part in self.parts]
        frames = self.pack_values(values, xp)
        if xp is np and not self.is_state:
            self._require_known_choices(frames)
        return frames

    def _require_known_choices(self, frames: np.ndarray) -> None:
        for index, part in enumerate(self.parts):
            if part.kind == "choices" and (self.unpack(frames, index).sum(axis=-1) != len(part.sizes)).any():
                raise UsageError(f"{part.name} is outside its space, {part.space or 'as the dataset states it'}")

    def pack_values(self, values: Sequence[Any], xp: Any = np) -> Any:
        """The same, from an array for each part."""
        if self.is_state:
            return xp.asarray(values[0] - self.parts[0].starts[0] + 1, self.dtype)
        if self.is_array:
            return values[0].astype(self.dtype, copy=False)
        pieces = []
        for part, dtype, value in zip(self.parts, self._dtypes, values, strict=True):
            flat = value.reshape(*leading_axes(value, part.shape, part.name), -1)
            if part.kind == "choices":
                flat = _one_hot(part, flat, xp)
            pieces.append(xp.array(flat, dtype).view(self.dtype))
        return xp.concat(pieces, axis=-1)

    def unpack(self, frames: Any, index: int) -> Any:
        """One part's stored values, flat unless the frame is that part alone."""
        if self.is_state or self.is_array:
            return frames
        return frames[..., self._slices[index]].view(self._dtypes[index])

    def parts_having_seen(self, largest: np.ndarray) -> list[Part]:
        """The parts, given the elementwise maximum of some frames."""
        parts = list(self.parts)
        for index, part in enumerate(parts):
            if part.kind == "bytes" and self.dtype == np.uint8:
                parts[index] = part.having_seen(self.unpack(largest, index).max(initial=0))
        return parts

    def mask(self, frames: Any) -> Any:
        """The flags of the observation's own ``action_mask``, or None if it has none."""
        flags = [self.unpack(frames, index) for index, part in enumerate(self.parts) if part.is_mask]
        return frames.__array_namespace__().concat(flags, axis=-1) if flags else None


class FrameLayout(Packing):
    """A packing, and how its frames are rendered. It needs no running env.

    Attributes:
        views: one for each part.
    """

    def __init__(self, name: str, parts: Sequence[Part], settings: EnvSettings) -> None:
        super().__init__(parts)
        if self.is_array or self.is_mixed or settings.integers == "codes":
            self.views = [view_of(name, part, settings) for part in self.parts]
        else:
            self.views = [View(part=part) for part in self.parts]

    @property
    def part_shapes(self) -> tuple[tuple[int, ...], ...]:
        """If ``render`` joins images and other parts in one vector, the shape of each."""
        return tuple(view.shape for view in self.views) if self.is_mixed and len(self.views) > 1 else ()

    def require_known_codes(self, frames: np.ndarray) -> None:
        """Any other code would silently be rendered as zeros."""
        for index, view in enumerate(self.views):
            if view.codes:
                values = self.unpack(frames, index)
                first, last = view.part.least, view.part.least + view.codes - 1
                if values.size and not first <= values.min() <= values.max() <= last:
                    raise UsageError(
                        f"{view.part.name} is read as codes from {first} to {last}, "
                        f"but holds numbers from {values.min():g} to {values.max():g}"
                    )

    def render(self, frames: Array) -> Array:
        """``[B, *shape]`` frames as float32. A lone image stays an image, and several parts become one vector."""
        if self.is_state:
            return jax.nn.one_hot(frames - 1, self.parts[0].size, dtype=jnp.float32)
        rendered = [view.render(self.unpack(frames, index)) for index, view in enumerate(self.views)]
        if len(rendered) == 1:
            return rendered[0]
        return jnp.concatenate([part.reshape(len(frames), -1) for part in rendered], axis=1)


def _fits_in_bytes(part: Part) -> bool:
    return part.kind != "floats" and part.least >= 0 and part.most <= 255


def _one_hot(part: Part, choices: Any, xp: Any) -> Any:
    options = [np.arange(start, start + size) for start, size in zip(part.starts, part.sizes, strict=True)]
    return xp.concat([choices[..., i : i + 1] == each for i, each in enumerate(options)], axis=-1)
