"""Bury an env's observation among inputs that have nothing to do with the task."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree, UsageError
from auxtasks.identity.python_code import Inspection
from auxtasks_hosts.envs.actions import Actions
from auxtasks_hosts.envs.base import Environment, Episodes, JaxEnv, PythonEnv, StepResult, along_rows
from auxtasks_hosts.envs.settings import EnvSettings

# The slowest and the fastest wave turn by so many radians a step.
_FREQUENCIES = (0.05, 0.5)


def with_distractors(env: Environment, settings: EnvSettings) -> Environment:
    if isinstance(env, JaxEnv):
        return _DistractedJaxEnv(env, settings)
    assert isinstance(env, PythonEnv)
    return _DistractedPythonEnv(env, settings)


class _Distracted(Environment):
    """A frame is the inner env's observation as a vector, and then the distractors, each of mean 0 and variance 1.

    Any action mask comes last.

    ``noise`` is drawn afresh at every step. ``waves`` are the cosines and sines of angles that start at random and
    turn at fixed rates, so each step's distractors tell the next step's exactly.
    """

    frame_dtype = np.float32

    def __init__(self, inner: Any, settings: EnvSettings) -> None:
        self.inner = inner
        self.name, self.num_actions, self.first_action = inner.name, inner.num_actions, inner.first_action
        self.action_shape = inner.action_shape
        self.bytes_per_copy = inner.bytes_per_copy
        shape = jax.eval_shape(inner.render, jax.ShapeDtypeStruct((1, *inner.frame_shape), inner.frame_dtype)).shape[1:]
        if len(shape) != 1:
            raise UsageError(f"distractors are appended to a vector, and {inner.name} shows images of shape {shape}")
        self.count = settings.distractors
        self.frame_shape = (shape[0] + self.count,)
        self.part_shapes = (*inner.part_shapes, (self.count,)) if inner.part_shapes else ()
        if inner.masks_actions:
            self.append_mask()
        self.are_waves = settings.distractor_kind == "waves"
        self.frequencies = np.geomspace(*_FREQUENCIES, num=(self.count + 1) // 2, dtype=np.float32)

    @property
    def played_mdp(self) -> Any:
        return self.inner.played_mdp

    @property
    def actions(self) -> Actions:
        return self.inner.actions

    def details(self) -> dict[str, Any]:
        return self.inner.details()

    def render(self, frames: Array) -> Array:
        return self.without_mask(frames).astype(jnp.float32)

    def waves(self, angles: Any) -> Any:
        xp = angles.__array_namespace__()
        return 2**0.5 * xp.concat([xp.cos(angles), xp.sin(angles)], axis=-1)[..., : self.count]


class _DistractedJaxEnv(_Distracted, JaxEnv):
    def reset_one(self, key: Array) -> tuple[PyTree, Array]:
        inner_key, angles_key, noise_key = jax.random.split(key, 3)
        state, frame = self.inner.reset_one(inner_key)
        angles = jax.random.uniform(angles_key, (len(self.frequencies) if self.are_waves else 0,), maxval=2 * np.pi)
        return (state, angles), self._frame(frame, angles, noise_key)

    def step_one(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array, Array, Array]:
        inner_key, noise_key = jax.random.split(key)
        inner_state, angles = state
        inner_state, frame, reward, terminated, truncated = self.inner.step_one(inner_key, inner_state, action)
        if self.are_waves:
            angles = (angles + self.frequencies) % (2 * np.pi)
        return (inner_state, angles), self._frame(frame, angles, noise_key), reward, terminated, truncated

    def _frame(self, inner_frame: Array, angles: Array, key: Array) -> Array:
        distractors = self.waves(angles) if self.are_waves else jax.random.normal(key, (self.count,))
        plain = jnp.concatenate([self.inner.render(inner_frame[None])[0], distractors])
        return self.with_mask(plain, self.inner.action_mask(inner_frame))


class _DistractedPythonEnv(_Distracted, PythonEnv):
    def __init__(self, inner: PythonEnv, settings: EnvSettings) -> None:
        super().__init__(inner, settings)
        # Most envs show a float vector already, and then a call into JAX at every step can be spared.
        is_plain = inner.plain_shape == (self.plain_shape[0] - self.count,) and inner.frame_dtype == np.float32
        self.as_vectors: Any = inner.without_mask if is_plain else jax.jit(inner.render)

    def inspect(self) -> Inspection:
        return self.inner.inspect()

    def start(self, seeds: Sequence[int]) -> Episodes:
        return _DistractedEpisodes(self, self.inner.start(seeds), seeds)


class _DistractedEpisodes(Episodes):
    kind: _DistractedPythonEnv

    def __init__(self, kind: _DistractedPythonEnv, inner: Episodes, seeds: Sequence[int]) -> None:
        self.kind, self._inner = kind, inner
        # Spawned, since with one env the seed alone would repeat that env's own random numbers.
        self._generator = np.random.default_rng(seeds).spawn(2)[1]
        self._angles = self._random_angles(len(seeds))
        self.first = self._frames(inner.first)

    def step(self, actions: np.ndarray) -> StepResult:
        result = self._inner.step(actions)
        self._angles = self._angles + self.kind.frequencies
        current = frame = self._frames(result.frame)
        if result.ended.any():
            self._angles = np.where(result.ended[:, None], self._random_angles(len(frame)), self._angles)
            current = np.where(along_rows(result.ended, frame), self._frames(result.current), frame)
        return result._replace(frame=frame, current=current)

    def close(self) -> None:
        self._inner.close()

    def _random_angles(self, envs: int) -> np.ndarray:
        return self._generator.uniform(0, 2 * np.pi, (envs, len(self.kind.frequencies)))

    def _frames(self, inner_frames: np.ndarray) -> np.ndarray:
        if self.kind.are_waves:
            distractors = self.kind.waves(self._angles)
        else:
            distractors = self._generator.standard_normal((len(inner_frames), self.kind.count), np.float32)
        plain = np.concatenate([self.kind.as_vectors(inner_frames), distractors], axis=1, dtype=np.float32)
        return self.kind.with_mask(plain, self.kind.inner.action_mask(inner_frames))
