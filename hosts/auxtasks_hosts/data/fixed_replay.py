"""A dataset in replay's place: fitted to an env, and read by the same rules."""

import functools
import logging
from typing import Any

import numpy as np
from gymnasium import spaces

from auxtasks import UsageError
from auxtasks.identity.digests import digest
from auxtasks_hosts.data.columns import pieces, require_room, require_whole_numbers
from auxtasks_hosts.data.dataset import Dataset, blaming
from auxtasks_hosts.data.replay import DeviceStorage, ReplayBuffer, Sequences, Steps
from auxtasks_hosts.envs.base import Environment, numbered_frames
from auxtasks_hosts.envs.spaces import EnvWithSpaces

_BOUNDS_TOLERANCE = 1e-3
_log = logging.getLogger("auxtasks")


class FixedBuffer(ReplayBuffer):
    """A ring of one env that is full from the start, and is never written to."""

    @property
    def slots(self) -> int:
        return self.size

    def choose(self, written: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        return super().choose(np.asarray(self.size), uniforms)


class FixedReplay:
    """A dataset's steps, as frames and actions of an env. They stay in main memory."""

    def __init__(self, dataset: Dataset, env: Environment, depth: int) -> None:
        self.dataset = dataset
        self.buffer = FixedBuffer(len(dataset), 1, depth)
        columns = dataset.columns
        with blaming(dataset.name):
            actions = _actions(columns.actions, env)
            before = _frames("observations", columns.observations, env)
            after = _frames("next_observations", columns.next_observations, env)
            masks = _masks(dataset, env)
            before = env.with_mask(before, masks[0])
            after = env.with_mask(after, masks[1])
        steps = Steps(actions, columns.rewards, columns.terminals, _ages(dataset.ends), after)
        self._storage = DeviceStorage(steps, before)

    def read(self, chosen: np.ndarray, length: int) -> Sequences:
        return self.buffer.read(self._storage, chosen, length)

    def sample(self, seeds: np.random.SeedSequence, rows: int) -> Sequences:
        return self.read(self.buffer.choose(np.zeros(()), np.random.default_rng(seeds).random(rows)), 1)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """Its part of a run's identity, which does not depend on the file's name or format."""
        columns = (*self._storage.steps, self._storage.before)
        content = digest(*(column[piece] for column in columns for piece in pieces(column)))
        return {"transitions": len(self.dataset), "content": content}


def _actions(actions: np.ndarray, env: Environment) -> np.ndarray:
    """A column of actions as the agent's own."""
    width = actions.size // len(actions)
    if env.action_shape:
        if (width,) != env.action_shape:
            raise UsageError(f"actions has {width} numbers for each step, but {env.name} takes {env.actions.space}")
        scaled = env.actions.from_env(actions)
        if (beyond := (np.abs(scaled) > 1 + _BOUNDS_TOLERANCE).any(axis=1)).any():
            row = beyond.argmax()
            raise UsageError(f"actions holds {actions[row]} in row {row:,}, but {env.name} takes {env.actions.space}")
        return scaled
    last = env.first_action + env.num_actions - 1
    why = f"{env.name} has the discrete actions {env.first_action} to {last}"
    if width != 1:
        raise UsageError(f"actions has shape {actions.shape}, but {why}")
    require_whole_numbers("actions", actions, env.first_action, last, why)
    return actions - env.first_action


def _ages(ends: np.ndarray) -> np.ndarray:
    """For each step, the steps since its episode began."""
    rows = np.arange(len(ends), dtype=np.int32)
    begins = np.r_[True, ends[:-1]]
    return rows - np.maximum.accumulate(np.where(begins, rows, 0))


def _masks(dataset: Dataset, env: Environment) -> list[np.ndarray | None]:
    """The allowed actions before and after each step, where the env's frames need them."""
    if not env.appended_mask:
        return [None, None]
    if dataset.masks is None:
        _log.warning("%s masks actions, but %s holds no masks, so targets use every action.", env.name, dataset.name)
        return [None, None]
    return [env.actions.allowed(mask) for mask in dataset.masks]


def _frames(key: str, obs: np.ndarray, env: Environment) -> np.ndarray:
    """A column of observations as frames without any appended mask."""
    space = env.observation_space
    if obs.size == len(obs) and env.plain_shape in ((), (1,)):
        obs = obs.reshape(len(obs), *env.plain_shape)
    if obs.shape[1:] == _shape_of_discrete_values(space):
        obs = _flattened(key, obs, env)
    if obs.shape[1:] != env.plain_shape:
        gives = "is a state's number" if isinstance(space, spaces.Discrete) else f"has shape {env.plain_shape}"
        raise UsageError(
            f"each row of {key} has shape {obs.shape[1:]}, but an observation of {env.name} {gives}. "
            "Check the env and its --distractors."
        )
    if isinstance(space, spaces.Discrete):
        first, last = int(space.start), int(space.start) + int(space.n) - 1
        require_whole_numbers(key, obs, first, last, f"{env.name} has the states {first} to {last}")
        return numbered_frames(obs.astype(np.int64), first, int(space.n))
    if obs.dtype != env.frame_dtype:
        if env.frame_dtype == np.uint8:
            require_whole_numbers(key, obs, 0, 255, f"{env.name} shows whole numbers from 0 to 255")
        require_room(f"converting {key}", obs.size * np.dtype(env.frame_dtype).itemsize)
    frames = obs.astype(env.frame_dtype, copy=False)
    if isinstance(env, EnvWithSpaces):
        env.layout.require_known_codes(frames)
    return frames


def _shape_of_discrete_values(space: spaces.Space) -> tuple[int, ...] | None:
    """The shape of an observation that is several discrete values, as Blackjack's is. None for any other."""
    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return (len(space),)
    return space.shape if isinstance(space, spaces.MultiDiscrete) else None


def _flattened(key: str, obs: np.ndarray, env: Environment) -> np.ndarray:
    """Rows that each hold a few discrete values, as one-hot vectors side by side."""
    space = env.observation_space
    rows = obs.astype(np.int64)
    for number, row in enumerate(rows):
        if not (space.contains(row) and np.array_equal(row, obs[number])):
            raise UsageError(f"{key} holds {obs[number]} in row {number:,}, but {env.name} observes {space}")
    return np.array([spaces.flatten(space, row) for row in rows])
