"""Any gymnasium env."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from auxtasks import RunFailed, UsageError
from auxtasks.composition import lasting_repr
from auxtasks.identity.fingerprints import ATTRIBUTE
from auxtasks.identity.python_code import Inspection, inspect_code
from auxtasks_hosts.envs.base import Episodes, PythonEnv
from auxtasks_hosts.envs.checks import OLD_API, describe_exception
from auxtasks_hosts.envs.gymnasium_episodes import GymnasiumEpisodes
from auxtasks_hosts.envs.parts import Part, name_of, parts_of, text_paths
from auxtasks_hosts.envs.random_actions import draw_range, drawn_actions
from auxtasks_hosts.envs.replayed_episodes import ReplayableEpisodes, is_decided_by_its_generator
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import EnvWithSpaces

_TRIAL_STEPS = 200
_log = logging.getLogger("auxtasks")


class GymnasiumEnv(EnvWithSpaces, PythonEnv):
    def __init__(
        self, source: str | EnvSpec | Callable[[], Any], settings: EnvSettings, name: str | None = None
    ) -> None:
        self._source, self._time_limit = source, settings.time_limit or None
        self.name = env_id = name or _name_of(source)
        try:
            with contextlib.closing(self.make()) as env:
                space, actions = env.observation_space, env.action_space
                self._renders = "rgb_array" in env.metadata.get("render_modes", ())
                self.can_be_replayed = is_decided_by_its_generator(env)
                self._made = lasting_repr([str(env), env.spec and env.spec.kwargs, space, actions])
        except (gymnasium.error.Error, ImportError, ValueError) as error:
            raise UsageError(f"cannot make the env {env_id!r}: {error} (CartPole-v1 is one that works.)") from None
        except Exception as error:
            raise UsageError(f"cannot make the env {env_id!r}: {describe_exception(error)}") from error

        # Only play shows whether bytes are codes, and whether infos hold masks. Until then, assume nothing of either.
        plainly = EnvSettings(channel_axis="last", integers="quantities", action_masks=settings.action_masks)
        super().__init__(env_id, space, actions, plainly, parts_of(env_id, space), mask_in_info=True)
        parts, mask_in_info = self._try_out()
        super().__init__(env_id, space, actions, settings, parts, mask_in_info)
        self._give_notes()

    def _try_out(self) -> tuple[list[Part], bool]:
        """Play one copy at random, with every check. Return its parts as seen, and whether any info held a mask."""
        draws = np.random.default_rng(0).integers(draw_range(self), size=(_TRIAL_STEPS, 1), dtype=np.int32)
        try:
            with contextlib.closing(GymnasiumEpisodes(self, [0])) as episodes:
                frames = largest = episodes.first
                for draw in draws:
                    result = episodes.step(drawn_actions(self, draw, frames[:, None]))
                    frames = result.current
                    largest = np.maximum(largest, np.maximum(result.frame, frames))
        except RunFailed as error:
            raise UsageError(str(error)) from error.__cause__
        return self.layout.parts_having_seen(self.without_mask(largest)), episodes.has_seen_a_mask

    def _give_notes(self) -> None:
        for path in text_paths(self.observation_space):
            _log.warning("In %s, %s is text, and is left out.", self.name, name_of(path))
        for view in self.layout.views:
            if view.part.seen_below and view.divisor == 1:
                _log.warning(
                    "In %s, %s showed only small numbers, which are read as codes and not as brightness. "
                    "--integers quantities would divide them by 255.",
                    self.name,
                    view.part.name,
                )

    def make(self, **options: Any) -> gymnasium.Env:
        if not callable(self._source):
            return gymnasium.make(self._source, max_episode_steps=self._time_limit, disable_env_checker=True, **options)
        env = self._source()
        if not isinstance(env, gymnasium.Env):
            is_old = any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__)
            advice = f". {OLD_API}" if is_old else ""
            raise UsageError(f"it must return one gymnasium.Env, not {type(env).__name__}{advice}")
        return gymnasium.wrappers.TimeLimit(env, self._time_limit) if self._time_limit else env

    def details(self) -> dict[str, Any]:
        return super().details() | ({"factory": self._made} if callable(self._source) else {})

    def inspect(self) -> Inspection:
        with contextlib.closing(self.make()) as env:
            layers = [env]
            while isinstance(layers[-1], gymnasium.Wrapper):
                layers.append(layers[-1].env)
            code: list[Any] = [type(layer) for layer in layers]
            values = {
                "its options": env.spec and env.spec.kwargs,
                "its time limit": env.spec and env.spec.max_episode_steps,
            }
            maker = env.spec.entry_point if env.spec and not callable(self._source) else self._source
            if callable(maker):
                code.append(maker)
            # What the constructor read from a file ends up in an attribute.
            attributes = {f"{ATTRIBUTE} {name}": value for name, value in vars(env.unwrapped).items()}
            return inspect_code(*code, values=values | attributes)

    def film(self, seed: int) -> Episodes:
        options = {"render_mode": "rgb_array"} if self._renders and not callable(self._source) else {}
        return GymnasiumEpisodes(self, [seed], **options)

    def start(self, seeds: Sequence[int]) -> Episodes:
        return ReplayableEpisodes(self, seeds) if self.can_be_replayed else GymnasiumEpisodes(self, seeds)

    def resume(self, saved: dict[str, np.ndarray]) -> Episodes | None:
        return ReplayableEpisodes.resumed(self, saved) if self.can_be_replayed else None


def _name_of(source: str | EnvSpec | Callable[[], Any]) -> str:
    if isinstance(source, EnvSpec):
        return source.id
    return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
