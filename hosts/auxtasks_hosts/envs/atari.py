"""Atari, on ale-py's native vector env."""

from collections.abc import Sequence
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

FRAME_SKIP = 4
_TIME_LIMIT = 27_000


class AtariEnv(PythonEnv):
    """84x84 grey frames, four emulator frames a step, whole games and raw scores."""

    frame_shape = (84, 84)
    frame_dtype = np.uint8
    bytes_per_copy = 500_000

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
        self.kind, self._time_limit, self._ages = kind, kind.time_limit, np.zeros(len(seeds), int)
        self._emulator = ale_py.AtariVectorEnv(num_envs=len(seeds), **options)
        self.first = self._emulator.reset(seed=np.asarray(seeds))[0][:, 0]

    def step(self, actions: np.ndarray) -> StepResult:
        if actions.min() < 0 or actions.max() >= self.kind.num_actions:
            raise ValueError(f"actions must lie from 0 to {self.kind.num_actions - 1}; others hang the emulator")
        stacks, reward, terminated, truncated, info = self._emulator.step(actions)
        current, ended = stacks[:, 0], terminated | truncated
        frame = np.where(along_rows(ended, current), info["final_obs"][:, 0], current) if ended.any() else current
        self._ages = (self._ages + 1) * ~ended
        if (cut := self._ages >= self._time_limit).any():
            fresh = self._emulator.reset(options={"reset_mask": cut})[0][:, 0]
            current, self._ages = np.where(along_rows(cut, current), fresh, current), self._ages * ~cut
        return StepResult(frame, reward.astype(np.float32), terminated, ended | cut, current)

    def close(self) -> None:
        self._emulator.close()
