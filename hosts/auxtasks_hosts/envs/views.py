"""How a network sees one part of an observation: which axis holds its channels, and what its numbers mean."""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import UsageError
from auxtasks_hosts.envs.parts import MOST_CODES, Part
from auxtasks_hosts.envs.settings import EnvSettings

_MOST_COLOURS = 4
_MOST_SHORT_CHANNELS = 16
_MOST_CODES_ON_REQUEST = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class View:
    """The way from a part's stored values to a float vector, or to an image with channels last.

    Attributes:
        sides: an image's height and width, or none for a vector.
        codes: the number of codes, each of which gets a channel or an entry of its own; 0 for quantities.
        divisor: what quantities are divided by.
    """

    part: Part
    sides: tuple[int, ...] = ()
    channels_first: bool = False
    codes: int = 0
    divisor: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sides, self.part.size * max(self.codes, 1) // math.prod(self.sides))

    def render(self, values: Array) -> Array:
        """``[B, ...]`` stored values as ``[B, *shape]`` floats."""
        if len(self.part.shape) > 2 and self.sides:
            values = values.reshape(len(values), -1, *self.part.shape[-3:])
            if self.channels_first:
                values = jnp.moveaxis(values, 2, -1)
            # Stacked frames are joined along the channels, oldest first.
            values = jnp.moveaxis(values, 1, -2)
        if self.codes:
            values = jax.nn.one_hot(values.astype(jnp.int32) - self.part.least, self.codes, dtype=jnp.float32)
        values = values.astype(jnp.float32).reshape(len(values), *self.shape)
        return values if self.divisor == 1 else values / self.divisor


def view_of(name: str, part: Part, settings: EnvSettings) -> View:
    """The view of a part that is the whole observation, or an image within it, or that stands beside an image."""
    sides: tuple[int, ...] = part.shape if part.is_image else ()
    channels_first = False
    if part.is_box and ((len(part.shape) == 3 and not part.path) or len(sides) > 2):
        channels_first = _has_channels_first(name, part, settings.channel_axis)
        sides = part.shape[-2:] if channels_first else part.shape[-3:-1]
    codes = _number_of_codes(name, part, settings.integers)
    divisor = 1 if codes else _divisor(part, settings.integers)
    return View(part=part, sides=sides, channels_first=channels_first, codes=codes, divisor=divisor)


def _has_channels_first(name: str, part: Part, choice: str) -> bool:
    first, middle, last = part.shape[-3:]
    if choice in ("first", "last"):
        return choice == "first"
    if choice == "shortest" or not part.is_image:
        return first < min(middle, last) and first <= _MOST_SHORT_CHANNELS
    could_be_first = _looks_like_channels(first, middle, last)
    if could_be_first != _looks_like_channels(last, middle, first):
        return could_be_first
    raise UsageError(
        f"in {name}, {part.name} has shape {part.shape}, so its channel axis is ambiguous: it could be {first} "
        f"channels of {middle}x{last}, or {last} channels of {first}x{middle}. Say which with the setting "
        "channel_axis: --channel-axis first or --channel-axis last."
    )


def _looks_like_channels(axis: int, middle: int, other_end: int) -> bool:
    leaves_a_square = middle == other_end != axis
    could_be_colours = axis <= _MOST_COLOURS < other_end
    is_much_shorter = 4 * axis <= min(middle, other_end)
    return leaves_a_square or could_be_colours or is_much_shorter


def _number_of_codes(name: str, part: Part, integers: str) -> int:
    if part.kind not in ("bytes", "integers") or part.is_mask or integers == "quantities":
        return 0
    count = part.most - part.least + 1
    if integers == "auto":
        count = part.seen_below or count
        # Two values are one-hot as they stand.
        return count if part.is_image and 2 < count <= MOST_CODES else 0
    if count > _MOST_CODES_ON_REQUEST:
        raise UsageError(
            f"in {name}, {part.name} may hold {count:,} values, and at most {_MOST_CODES_ON_REQUEST} can be read as "
            "codes. Give its Box the true limits, or leave out the setting integers."
        )
    return count if count > 2 else 0


def _divisor(part: Part, integers: str) -> int:
    if part.seen_below and integers == "auto":
        return 1
    is_nested_picture = bool(part.path) and part.is_image and part.most == 255
    return max(part.most, 1) if part.kind == "bytes" or is_nested_picture else 1
