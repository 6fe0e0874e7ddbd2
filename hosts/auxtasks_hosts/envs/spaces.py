"""Envs whose observations are described by a gymnasium space."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from auxtasks import UsageError
from auxtasks_hosts.envs.actions import Actions, actions_of
from auxtasks_hosts.envs.base import Environment, Episodes, numbered_frames
from auxtasks_hosts.envs.layout import FrameLayout, Packing
from auxtasks_hosts.envs.masks import all_if_none
from auxtasks_hosts.envs.parts import Part, parts_of
from auxtasks_hosts.envs.settings import EnvSettings


class EnvWithSpaces(Environment):
    """An env whose frames follow a ``FrameLayout``.

    Args:
        parts: those of ``space``, with whatever is known of them beyond it.
        mask_in_info: whether frames need room for a mask. They do not if the observation has its own.
    """

    def __init__(
        self,
        name: str,
        space: spaces.Space,
        actions: spaces.Space,
        settings: EnvSettings,
        parts: Sequence[Part],
        mask_in_info: bool = False,
    ) -> None:
        self.name = name
        self._space = space
        self._actions = actions_of(name, actions)
        self.num_actions = self._actions.count
        self.action_shape = self._actions.shape
        self.first_action = self._actions.first
        if settings.flatten_observations:
            parts = [part.flattened() for part in parts]
        self.layout = FrameLayout(name, parts, settings)
        self.frame_shape = self.layout.shape
        self.frame_dtype = self.layout.dtype
        self.part_shapes = self.layout.part_shapes
        self.appended_mask = None
        self.ignores_masks = settings.action_masks is False or bool(self.action_shape)
        self.masks_actions = not self.ignores_masks and any(part.is_mask for part in parts)
        if self.masks_actions:
            try:
                self._actions.require_mask_size(sum(part.size for part in parts if part.is_mask))
            except UsageError as error:
                raise UsageError(f"cannot use {name}: {error}") from None
        elif mask_in_info and not self.ignores_masks:
            self.append_mask()

    @property
    def actions(self) -> Actions:
        return self._actions

    @property
    def observation_space(self) -> spaces.Space:
        return self._space

    def details(self) -> dict[str, Any]:
        """Whether bytes are codes may depend on what the env showed, and the settings do not record that."""
        views = [view for view in self.layout.views if view.codes or (view.part.seen_below and view.divisor == 1)]
        return {"codes": {view.part.name: view.codes for view in views}} if views else {}

    def stated_mask(self, frames: Any) -> Any:
        """The allowed actions as the env stated them, even if there are none."""
        if self.appended_mask:
            return self.appended_mask.allowed(frames)
        return self.actions.allowed(self.layout.mask(frames))

    def action_mask(self, frames: Any) -> Any:
        return all_if_none(self.stated_mask(frames)) if self.masks_actions else None

    def to_frames(self, obs: Any) -> np.ndarray:
        first = self.layout.parts[0]
        if self.layout.is_state:
            return self.with_mask(numbered_frames(obs, first.starts[0], first.sizes[0]))
        if isinstance(obs, list) and first.path:
            return np.stack([self.to_frames(item) for item in obs])
        plain = np.asarray(obs if self._is_packed(obs) else self.layout.pack(obs), self.frame_dtype)
        self.layout.require_known_codes(plain)
        return self.with_mask(plain)

    def traced_frames(self, obs: Any) -> Array:
        return super().traced_frames(obs if self._is_packed(obs) else self.layout.pack(obs, jnp))

    def _is_packed(self, obs: Any) -> bool:
        """A nested observation may also come flat, as a dataset holds it."""
        if self.layout.is_state or not isinstance(obs, np.ndarray | Array):
            return False
        return self.layout.is_array or obs.shape[-1:] == self.layout.shape

    def render(self, frames: Array) -> Array:
        return self.layout.render(self.without_mask(frames))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spaces:
    """An env's observations and actions, in plain values that a file can hold.

    Attributes:
        kind: an observation is a state's number, an array of bytes or an array of floats.
        least, most: the limits of a state's number, or of a byte.
        action_bounds: if actions are continuous, the lowest and the highest value of each number.
        parts: what the array is made of, where it cannot be read without knowing that.
        mask_in_info: whether a mask comes with each observation.
    """

    name: str = dataclasses.field(compare=False)
    kind: Literal["states", "bytes", "floats"]
    shape: tuple[int, ...] = ()
    least: int = 0
    most: int = 0
    num_actions: int
    first_action: int = 0
    action_bounds: tuple[tuple[float, float], ...] = ()
    parts: tuple[Part, ...] = ()
    mask_in_info: bool = False

    @classmethod
    def of(cls, name: str, parts: Sequence[Part], actions: Actions, mask_in_info: bool = False) -> Spaces:
        make = functools.partial(
            cls,
            name=name,
            num_actions=actions.count,
            first_action=actions.first,
            action_bounds=actions.bounds,
            mask_in_info=mask_in_info,
        )
        packing = Packing(parts)
        first = parts[0]
        if packing.is_state:
            return make(kind="states", least=first.starts[0], most=first.starts[0] + first.sizes[0] - 1)
        may_be_codes = first.seen_below or (first.kind == "integers" and first.is_image)
        if packing.is_mixed or may_be_codes or any(part.is_mask for part in parts):
            make = functools.partial(make, parts=tuple(dataclasses.replace(part, space=None) for part in parts))
        if packing.dtype == np.uint8:
            return make(kind="bytes", shape=packing.shape, most=255 if packing.is_mixed else first.most)
        return make(kind="floats", shape=packing.shape)

    @classmethod
    def of_env(cls, env: Environment) -> Spaces:
        layout = getattr(env, "layout", None)
        parts = layout.parts if isinstance(layout, Packing) else parts_of(env.name, env.observation_space)
        return cls.of(env.name, parts, env.actions, env.appended_mask is not None)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Spaces:
        parts = tuple(map(Part.from_json, stored.get("parts", ())))
        bounds = tuple(map(tuple, stored.get("action_bounds", ())))
        return cls(**{**stored, "shape": tuple(stored["shape"]), "parts": parts, "action_bounds": bounds})

    def to_json(self) -> dict[str, Any]:
        stored = vars(self) | {"shape": list(self.shape), "parts": [part.to_json() for part in self.parts]}
        stored["action_bounds"] = [list(pair) for pair in self.action_bounds]
        optional = ("parts", "mask_in_info", "action_bounds")
        return {name: value for name, value in stored.items() if value or name not in optional}

    def __str__(self) -> str:
        actions = f"{self.num_actions} actions" + (" with a mask" if self.mask_in_info else "")
        if self.action_bounds:
            actions = f"continuous actions within {self.action_bounds}"
        if self.kind == "states":
            return f"{self.most - self.least + 1:,} states and {actions}"
        return f"observations of shape {self.shape} and {actions}"


class UnplayableEnv(EnvWithSpaces):
    """The env behind a dataset, of which only the spaces are known. Its observations can be encoded."""

    def __init__(self, known: Spaces, settings: EnvSettings) -> None:
        self._known = known
        space: spaces.Space
        if known.kind == "states":
            space = spaces.Discrete(known.most - known.least + 1, start=known.least)
        elif known.kind == "bytes":
            space = spaces.Box(0, known.most, known.shape, np.uint8)
        else:
            space = spaces.Box(-np.inf, np.inf, known.shape, np.float32)
        actions: spaces.Space
        if known.action_bounds:
            low, high = np.array(known.action_bounds).T
            actions = spaces.Box(low, high, dtype=np.float64)
        else:
            actions = spaces.Discrete(known.num_actions, start=known.first_action)
        parts = known.parts or parts_of(known.name, space)
        super().__init__(known.name, space, actions, settings, parts, known.mask_in_info)

    def details(self) -> dict[str, Any]:
        return super().details() | {"spaces": self._known.to_json()}

    def film(self, seed: int) -> Episodes:
        raise UsageError(f"{self.name} is known only from a dataset, so it cannot be played")
