"""Resume gymnasium's own envs exactly.

An env cannot be saved without pickling it. But an episode of one of gymnasium's own is decided by the env's random
generator and by the actions. So a checkpoint holds those, and a resume plays the episode again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding

from auxtasks_hosts.envs.base import StepResult
from auxtasks_hosts.envs.gymnasium_episodes import GymnasiumEpisodes

if TYPE_CHECKING:
    from auxtasks_hosts.envs.gymnasium_env import GymnasiumEnv

_FAMILIES = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")
_WRAPPERS = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing)


def is_decided_by_its_generator(env: gymnasium.Env) -> bool:
    """Any other env may remember earlier episodes, or drive something real that must not be driven twice."""
    while type(env) in _WRAPPERS:
        assert isinstance(env, gymnasium.Wrapper)
        env = env.env
    return type(env).__module__.startswith(_FAMILIES)


class ReplayableEpisodes(GymnasiumEpisodes):
    def __init__(self, kind: GymnasiumEnv, seeds: Sequence[int]) -> None:
        # For each copy, its generator's state before its latest reset, and its actions since.
        self._generators: list[Any] = [None] * len(seeds)
        self._actions: list[list[Any]] = [[] for _ in seeds]
        super().__init__(kind, seeds)
        self._current = self.first

    def _reset(self, copy: int, **options: Any) -> tuple[Any, Any]:
        generator = seeding.np_random(options["seed"])[0] if options else self._envs[copy].np_random
        self._generators[copy] = generator.bit_generator.state
        self._actions[copy] = []
        return super()._reset(copy, **options)

    def step(self, actions: np.ndarray) -> StepResult:
        for taken, action in zip(self._actions, actions.tolist(), strict=True):
            taken.append(action)
        result = super().step(actions)
        self._current = result.current
        return result

    def save(self) -> dict[str, np.ndarray]:
        history = json.dumps([self._generators, self._actions])
        return {"history": np.frombuffer(history.encode(), np.uint8), "frames": self._current}

    @classmethod
    def resumed(cls, kind: GymnasiumEnv, saved: dict[str, np.ndarray]) -> ReplayableEpisodes | None:
        """New copies that stand where the saved ones stood, or None if they come out differently."""
        generators, actions = json.loads(saved["history"].tobytes())
        episodes = cls(kind, [0] * len(actions))
        for copy, env in enumerate(episodes._envs):
            env.np_random.bit_generator.state = generators[copy]
            obs, info = episodes._reset(copy)
            taken = np.array(actions[copy], kind.action_dtype).reshape(-1, *kind.action_shape)
            for action in kind.actions.for_each_env(taken):
                obs, *_, info = env.step(action)
            episodes._frames.write(copy, obs, info)
        episodes._actions = actions
        episodes._current = episodes._frames.read()
        if np.array_equal(episodes._current, saved["frames"]):
            return episodes
        episodes.close()
        return None
