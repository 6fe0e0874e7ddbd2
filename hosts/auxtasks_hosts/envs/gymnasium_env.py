"""Any gymnasium env with discrete actions."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from auxtasks import UsageError
from auxtasks.composition import lasting_repr
from auxtasks.errors import unknown
from auxtasks.identity.fingerprints import ATTRIBUTE
from auxtasks.identity.python_code import Inspection, inspect_code
from auxtasks_hosts.envs.base import Episodes, PythonEnv, StepResult
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import EnvWithSpaces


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
                self._made = lasting_repr([str(env), env.spec and env.spec.kwargs, space, actions])
        except gymnasium.error.NameNotFound:
            usual = [name for name in gymnasium.registry if "/" not in name]
            hint = "Other forms are my_module:MyEnv-v0, ALE/Pong-v5, gymnax/Breakout-MinAtar and tabular/four_rooms."
            raise UsageError(f"{unknown('env', env_id, usual)} {hint}") from None
        except (gymnasium.error.Error, ImportError, ValueError) as error:
            raise UsageError(f"cannot make the env {env_id!r}: {error} (CartPole-v1 is one that works.)") from None
        if not isinstance(actions, spaces.Discrete):
            kind = "continuous actions" if isinstance(actions, spaces.Box) else "actions"
            raise UsageError(f"{env_id} has {kind}, {actions}. DQN needs a Discrete action space, as in CartPole-v1.")
        super().__init__(env_id, space, actions)

    def make(self, **options: Any) -> gymnasium.Env:
        if not callable(self._source):
            return gymnasium.make(self._source, max_episode_steps=self._time_limit, disable_env_checker=True, **options)
        env = self._source()
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"it must return one gymnasium.Env, not {type(env).__name__}")
        return gymnasium.wrappers.TimeLimit(env, self._time_limit) if self._time_limit else env

    def details(self) -> dict[str, Any]:
        return {"factory": self._made} if callable(self._source) else {}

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
        return _Episodes(self, [seed], **options)

    def start(self, seeds: Sequence[int]) -> Episodes:
        return _Episodes(self, seeds)


def _name_of(source: str | EnvSpec | Callable[[], Any]) -> str:
    if isinstance(source, EnvSpec):
        return source.id
    return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)


class _Episodes(Episodes):
    """A plain loop over envs. It is faster than gymnasium's vector env, and has no autoreset modes."""

    kind: GymnasiumEnv

    def __init__(self, kind: GymnasiumEnv, seeds: Sequence[int], **options: Any) -> None:
        self.kind = kind
        self._envs = [kind.make(**options) for _ in seeds]
        if len({id(env.unwrapped) for env in self._envs}) < len(seeds):
            raise UsageError(f"{kind.name} gave the same env twice. It must make a new one at each call.")
        self.first = np.empty((len(seeds), *kind.frame_shape), kind.frame_dtype)
        for i, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            self.first[i] = kind.to_frame(env.reset(seed=int(seed))[0])

    def step(self, actions: np.ndarray) -> StepResult:
        to_frame, count = self.kind.to_frame, len(self._envs)
        frame, current = np.empty_like(self.first), np.empty_like(self.first)
        reward, terminated, ended = np.empty(count, np.float32), np.empty(count, bool), np.empty(count, bool)
        for i, (env, action) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            obs, reward[i], terminal, truncated, _ = env.step(action + self.kind.first_action)
            current[i] = frame[i] = to_frame(obs)
            terminated[i], ended[i] = terminal, terminal or truncated
            if terminal or truncated:
                current[i] = to_frame(env.reset()[0])
        return StepResult(frame, reward, terminated, ended, current)

    def picture(self, frame: np.ndarray) -> np.ndarray:
        if self._envs[0].render_mode != "rgb_array":
            return super().picture(frame)
        try:
            return np.asarray(self._envs[0].render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"cannot draw {self.kind.name}: {error}") from None

    def close(self) -> None:
        for env in self._envs:
            env.close()
