"""The arrays of which an observation is made, as its space declares them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from auxtasks import UsageError
from auxtasks_hosts.envs.masks import MASK_KEY

Path = tuple[str | int, ...]

MOST_CODES = 32
SMALLEST_SIDE = 3
_SMALLEST_SIDE_OF_A_MATRIX = 17
_SMALLEST_SIDE_OF_A_GREY_PART = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Part:
    """One array of an observation, in plain values that a file can hold.

    Attributes:
        path: the keys that lead to it through any ``Dict`` and ``Tuple``.
        kind: ``choices`` are ``Discrete`` or ``MultiDiscrete``, and ``flags`` are ``MultiBinary``.
            ``bytes`` are of uint8, and ``integers`` of any other whole type.
        least, most: the limits of all its values. Floats have none, unless they are a picture's 0 to 255.
        starts, sizes: of each of its choices.
        seen_below: if bytes that may reach 255 were all small when the env was tried, a round number above them.
        is_flattened: it is to be read as a vector, whatever its shape.
        space: where it is known, the space from which it was read.
    """

    path: Path = ()
    kind: Literal["choices", "flags", "bytes", "integers", "floats"]
    shape: tuple[int, ...]
    least: int = 0
    most: int = 0
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    seen_below: int = 0
    is_flattened: bool = False
    space: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def size(self) -> int:
        """Its length as a vector, in which choices are one-hot."""
        return sum(self.sizes) if self.kind == "choices" else math.prod(self.shape)

    @property
    def is_box(self) -> bool:
        return self.kind not in ("choices", "flags")

    @property
    def is_mask(self) -> bool:
        return MASK_KEY in self.path

    @property
    def is_image(self) -> bool:
        """Whether a convolution would fit it, with its channels first or last."""
        if not self.is_box or self.is_mask or self.is_flattened or len(self.shape) < 2:
            return False
        if len(self.shape) > 2:
            first, middle, last = self.shape[-3:]
            return min(middle, max(first, last)) >= SMALLEST_SIDE
        if self.path and self.kind == "bytes" and self.most == 255:
            return min(self.shape) >= _SMALLEST_SIDE_OF_A_GREY_PART
        return min(self.shape) >= _SMALLEST_SIDE_OF_A_MATRIX

    def pick(self, obs: Any) -> Any:
        """Its value in an observation."""
        try:
            for key in self.path:
                obs = obs[key]
        except LookupError, TypeError:
            raise UsageError(f"{self.name} is missing, though the observation space has it") from None
        return obs if self.space is None or isinstance(self.space, _ARRAYS) else spaces.flatten(self.space, obs)

    def having_seen(self, largest: int) -> Part:
        """The part, given the largest value that it has shown. Many envs declare 0 to 255 for a few small codes."""
        if self.kind != "bytes" or self.most != 255 or not 0 < largest < MOST_CODES:
            return self
        return dataclasses.replace(self, seen_below=next(limit for limit in (2, 16, MOST_CODES) if largest < limit))

    def flattened(self) -> Part:
        """The part as a vector, unless it is a single image that is the whole observation."""
        return dataclasses.replace(self, is_flattened=bool(self.path) or len(self.shape) > 3)

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Part:
        values: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        return cls(**values)


_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def name_of(path: Path) -> str:
    return "the observation" + "".join(f"[{key!r}]" for key in path)


def parts_of(name: str, space: spaces.Space) -> tuple[Part, ...]:
    """The parts of an env's observations, in the space's order and without any text."""
    parts = tuple(_part(name, path, leaf) for path, leaf in _leaves(space) if not _is_text(leaf))
    if not parts:
        raise UsageError(f"{name} observes {space}, which holds no numbers. Wrap it to give a Box.")
    return parts


def text_paths(space: spaces.Space) -> list[Path]:
    return [path for path, leaf in _leaves(space) if _is_text(leaf)]


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, space


def _is_text(space: spaces.Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def _part(name: str, path: Path, space: spaces.Space) -> Part:
    facts: dict[str, Any] = {"path": path, "shape": space.shape, "space": space}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return Part(kind="choices", starts=tuple(np.ravel(space.start).tolist()), sizes=tuple(sizes.tolist()), **facts)
    if isinstance(space, spaces.MultiBinary):
        return Part(kind="flags", most=1, **facts)
    if isinstance(space, spaces.Box):
        if np.issubdtype(space.low.dtype, np.floating):
            is_picture = (space.low == 0).all() and (space.high == 255).all()
            return Part(kind="floats", most=255 if is_picture else 0, **facts)
        limits: Any = {"least": int(space.low.min(initial=0)), "most": int(space.high.max(initial=0))}
        return Part(kind="bytes" if space.dtype == np.uint8 else "integers", **limits, **facts)
    try:
        return Part(kind="floats", path=path, shape=(spaces.flatdim(space),), space=space)
    except ValueError, NotImplementedError:
        raise UsageError(
            f"in {name}, {name_of(path)} is {space}, which has no fixed size. Wrap the env to give a Box."
        ) from None
