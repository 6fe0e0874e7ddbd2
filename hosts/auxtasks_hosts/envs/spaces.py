"""Envs whose observations are described by a gymnasium space."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from auxtasks import UsageError
from auxtasks_hosts.envs.base import Environment, Episodes, numbered_frames

_MOST_CHANNELS = 16


class EnvWithSpaces(Environment):
    """Images stay images, a ``Discrete`` observation becomes one-hot, and all else is flattened."""

    def __init__(self, name: str, space: spaces.Space, actions: spaces.Discrete) -> None:
        self.name, self._space = name, space
        self.num_actions, self.first_action = int(actions.n), int(actions.start)
        self.to_frame: Callable[[Any], Any]
        if isinstance(space, spaces.Discrete):
            self.frame_shape, self.frame_dtype = (), np.int32
            # Counted from 1, since 0 pads a stack.
            self.to_frame = lambda obs: obs - space.start + 1
        elif isinstance(space, spaces.Box):
            self.frame_shape, self.frame_dtype = (space.shape, np.uint8 if space.dtype == np.uint8 else np.float32)
            self.to_frame = lambda obs: obs
        elif space.is_np_flattenable:
            self.frame_shape, self.frame_dtype = (spaces.flatdim(space),), np.float32
            self.to_frame = functools.partial(spaces.flatten, space)
        else:
            raise UsageError(f"{name} observes {space}, which has no fixed size. Wrap it to give a Box.")

    @property
    def observation_space(self) -> spaces.Space:
        return self._space

    def to_frames(self, obs: Any) -> np.ndarray:
        if isinstance(self._space, spaces.Discrete):
            return numbered_frames(obs, int(self._space.start), int(self._space.n))
        if isinstance(obs, list):
            return np.stack([self.to_frames(item) for item in obs])
        return super().to_frames(self.to_frame(obs))

    def traced_frames(self, obs: Any) -> Array:
        is_discrete = isinstance(self._space, spaces.Discrete)
        return jnp.asarray(self.to_frame(jnp.asarray(obs)) if is_discrete else obs)

    def render(self, frames: Array) -> Array:
        space, shape = self._space, self.frame_shape
        if isinstance(space, spaces.Discrete):
            return jax.nn.one_hot(frames - 1, int(space.n), dtype=jnp.float32)
        values = frames.astype(jnp.float32)
        if isinstance(space, spaces.Box) and space.dtype == np.uint8:
            values /= max(int(space.high.max()), 1)
        if len(shape) == 3:
            channels_first = shape[0] < min(shape[1:]) and shape[0] <= _MOST_CHANNELS
            return jnp.moveaxis(values, 1, -1) if channels_first else values
        if len(shape) == 2 and min(shape) > _MOST_CHANNELS:
            return values[..., None]
        return values.reshape(len(values), -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spaces:
    """An env's observations and actions, in plain values that a file can hold.

    Attributes:
        kind: an observation is a state's number, an array of bytes or an array of floats.
        least, most: the limits of a state's number, or of a byte.
    """

    name: str = dataclasses.field(compare=False)
    kind: Literal["states", "bytes", "floats"]
    shape: tuple[int, ...] = ()
    least: int = 0
    most: int = 0
    num_actions: int
    first_action: int = 0

    @classmethod
    def of(cls, name: str, space: spaces.Space, actions: spaces.Discrete) -> Spaces:
        make = functools.partial(cls, name=name, num_actions=int(actions.n), first_action=int(actions.start))
        if isinstance(space, spaces.Discrete):
            return make(kind="states", least=int(space.start), most=int(space.start) + int(space.n) - 1)
        if not isinstance(space, spaces.Box):
            return make(kind="floats", shape=(spaces.flatdim(space),))
        if space.dtype == np.uint8:
            return make(kind="bytes", shape=space.shape, most=int(space.high.max()))
        return make(kind="floats", shape=space.shape)

    @classmethod
    def of_env(cls, env: Environment) -> Spaces:
        return cls.of(env.name, env.observation_space, spaces.Discrete(env.num_actions, start=env.first_action))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Spaces:
        return cls(**{**stored, "shape": tuple(stored["shape"])})

    def __str__(self) -> str:
        if self.kind == "states":
            return f"{self.most - self.least + 1:,} states and {self.num_actions} actions"
        return f"observations of shape {self.shape} and {self.num_actions} actions"


class UnplayableEnv(EnvWithSpaces):
    """The env behind a dataset, of which only the spaces are known. Its observations can be encoded."""

    def __init__(self, known: Spaces) -> None:
        self._known = known
        space: spaces.Space
        if known.kind == "states":
            space = spaces.Discrete(known.most - known.least + 1, start=known.least)
        elif known.kind == "bytes":
            space = spaces.Box(0, known.most, known.shape, np.uint8)
        else:
            space = spaces.Box(-np.inf, np.inf, known.shape, np.float32)
        super().__init__(known.name, space, spaces.Discrete(known.num_actions, start=known.first_action))

    def details(self) -> dict[str, Any]:
        return {"spaces": dataclasses.asdict(self._known) | {"shape": list(self._known.shape)}}

    def film(self, seed: int) -> Episodes:
        raise UsageError(f"{self.name} is known only from a dataset, so it cannot be played")
