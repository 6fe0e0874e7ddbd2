"""Atari, on ale-py's native vector env.

That env cannot save its state, but its seed and its actions decide all that it does, sticky actions included.
So a checkpoint holds those, and a resume plays them again.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import ale_py
import gymnasium
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import UsageError
from auxtasks.errors import unknown
from auxtasks_hosts.envs.base import Episodes, PythonEnv, StepResult, along_rows
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.seeds import env_seeds

_log = logging.getLogger("auxtasks")

FRAME_SKIP = 4
_TIME_LIMIT = 27_000

RESEED_EVERY = 10_000
"""After each multiple of this many steps, a copy's next episode gets a new seed, and a resume replays from there.

Seeding reloads the ROM, which takes as long as 250 steps, so it cannot be done for every episode.
"""


class AtariEnv(PythonEnv):
    """84x84 grey frames, four emulator frames a step, whole games and raw scores."""

    frame_shape = (84, 84)
    frame_dtype = np.uint8
    bytes_per_copy = 500_000
    allows_many_copies = True

    def __init__(self, env_id: str, settings: EnvSettings) -> None:
        games = {name: spec for name, spec in gymnasium.registry.items() if name.startswith("ALE/")}
        if env_id not in games:
            raise UsageError(unknown("Atari env", env_id, games))
        self.name, self.time_limit = env_id, settings.time_limit or _TIME_LIMIT
        self._eval_noops = settings.eval_noops
        # Every option is explicit, because the emulator's defaults follow no published protocol.
        self.options: dict[str, Any] = {
            "game": games[env_id].kwargs["game"],
            "frameskip": FRAME_SKIP,
            "grayscale": True,
            "stack_num": 1,
            "img_height": self.frame_shape[0],
            "img_width": self.frame_shape[1],
            "maxpool": True,
            "noop_max": 0,
            "use_fire_reset": False,
            "episodic_life": False,
            "life_loss_info": False,
            "reward_clipping": False,
            # Never reached. At the emulator's own limit the last frame is stale, so we cut episodes ourselves.
            "max_num_frames_per_episode": FRAME_SKIP * (self.time_limit + 1),
            "repeat_action_probability": settings.sticky_actions,
            "full_action_space": settings.full_action_space,
            "autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP.value,
        }
        emulator = ale_py.AtariVectorEnv(num_envs=1, **self.options)
        self.num_actions = int(emulator.single_action_space.n)
        emulator.close()

    def details(self) -> dict[str, Any]:
        return self.options

    def render(self, frames: Array) -> Array:
        return frames[..., None].astype(jnp.float32) / 255

    def start(self, seeds: Sequence[int]) -> Episodes:
        return _Episodes(self, seeds, self.options)

    def resume(self, saved: dict[str, np.ndarray]) -> Episodes | None:
        episodes = _Episodes(self, saved["seeds"].tolist(), self.options)
        if episodes.replay(saved):
            return episodes
        episodes.close()
        _log.warning("%s played its saved actions differently this time, so its episodes start afresh.", self.name)
        return None

    def start_evaluation(self, seeds: Sequence[int]) -> Episodes:
        if not self._eval_noops:
            return self.start(seeds)
        noop_starts = {
            # The emulator draws a number of frames below this, from the episode's seed.
            "noop_max": self._eval_noops + 1,
            "max_num_frames_per_episode": self.options["max_num_frames_per_episode"] + self._eval_noops,
        }
        return _Episodes(self, seeds, self.options | noop_starts)


class _Episodes(Episodes):
    def __init__(self, kind: AtariEnv, seeds: Sequence[int], options: dict[str, Any]) -> None:
        self.kind = kind
        self._time_limit = kind.time_limit
        self._ages = np.zeros(len(seeds), int)
        self._vector_step = 0
        # Each copy's latest seed, and the vector step at which it was given.
        self._seeds = np.array(seeds)
        self._seeded_at = np.zeros(len(seeds), int)
        # One byte a copy for each vector step since the earliest of those.
        self._actions = bytearray()
        self._emulator = ale_py.AtariVectorEnv(num_envs=len(seeds), **options)
        self.first = self._emulator.reset(seed=self._seeds)[0][:, 0]
        self._current = self.first

    def step(self, actions: np.ndarray) -> StepResult:
        return self.step_during(actions, lambda: None)

    def step_during(self, actions: np.ndarray, work: Callable[[], None]) -> StepResult:
        result = self._play(actions, work)
        self._vector_step += 1
        self._actions += actions.astype(np.uint8).tobytes()
        if result.ended.any():
            has_old_seed = self._seeded_at // RESEED_EVERY < self._vector_step // RESEED_EVERY
            if (due := result.ended & has_old_seed).any():
                self._reseed(due)
                return result._replace(current=self._current)
        return result

    def _play(self, actions: np.ndarray, work: Callable[[], None] = lambda: None) -> StepResult:
        if actions.min() < 0 or actions.max() >= self.kind.num_actions:
            raise ValueError(f"actions must lie from 0 to {self.kind.num_actions - 1}; others hang the emulator")
        self._emulator.send(actions)
        work()
        stacks, reward, terminated, truncated, info = self._emulator.recv()
        current, ended = stacks[:, 0], terminated | truncated
        frame = np.where(along_rows(ended, current), info["final_obs"][:, 0], current) if ended.any() else current
        self._current = current
        self._ages = (self._ages + 1) * ~ended
        if (cut := self._ages >= self._time_limit).any():
            self._reset(cut)
        return StepResult(frame, reward.astype(np.float32), terminated, ended | cut, self._current)

    def _reset(self, copies: np.ndarray, seeds: np.ndarray | None = None) -> None:
        """Begin a new episode in the copies of a mask. A seed also erases all that a copy has been through."""
        fresh = self._emulator.reset(seed=seeds, options={"reset_mask": copies})[0][:, 0]
        self._current = np.where(along_rows(copies, fresh), fresh, self._current)
        self._ages = self._ages * ~copies

    def _reseed(self, copies: np.ndarray) -> None:
        """Give these copies new seeds, and forget the actions that no resume will need."""
        for copy in np.flatnonzero(copies):
            derived = np.random.SeedSequence(int(self._seeds[copy]), spawn_key=(self._vector_step,))
            self._seeds[copy] = env_seeds(derived, 1)[0]
        self._reset(copies, self._seeds[copies])
        earliest = self._seeded_at.min()
        self._seeded_at[copies] = self._vector_step
        del self._actions[: (self._seeded_at.min() - earliest) * len(copies)]

    def save(self) -> dict[str, np.ndarray]:
        saved = {
            "seeds": self._seeds.copy(),
            "seeded_at": self._seeded_at.copy(),
            "ages": self._ages,
            "frames": self._current,
        }
        # A checkpoint cannot hold an empty array.
        if self._actions:
            saved["actions"] = np.array(self._actions, np.uint8).reshape(-1, len(self._seeds))
        return saved

    def replay(self, saved: dict[str, np.ndarray]) -> bool:
        """Bring new copies to where the saved ones were, and say whether they came out the same."""
        recorded = saved.get("actions", np.zeros(0, np.uint8))
        self._actions = bytearray(recorded.tobytes())
        self._seeded_at = saved["seeded_at"].copy()
        self._vector_step = int(self._seeded_at.min())
        # The emulator steps all copies together. What one plays before its own seeding is erased by it.
        for actions in recorded:
            self._play(actions.astype(np.int32))
            self._vector_step += 1
            if (seeded := self._seeded_at == self._vector_step).any():
                self._reset(seeded, self._seeds[seeded])
        return np.array_equal(self._current, saved["frames"]) and np.array_equal(self._ages, saved["ages"])

    def close(self) -> None:
        self._emulator.close()
