"""gymnax's envs, MinAtar among them, and the user's own that are written for gymnax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from auxtasks import PyTree, UsageError
from auxtasks_hosts.envs import gymnax_checks
from auxtasks_hosts.envs.actions import Actions, actions_of
from auxtasks_hosts.envs.base import JaxEnv
from auxtasks_hosts.envs.gymnax_sources import TIME_LIMIT_PARAM, GymnaxSource, is_built_in
from auxtasks_hosts.envs.parts import parts_of
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import EnvWithSpaces

# Of the original games only Freeway ends by the clock; gymnax cuts the others at 1,000 steps.
_MINATAR_TIME_LIMIT = 27_000


def make_gymnax_env(name: str, source: GymnaxSource, settings: EnvSettings, has_id: bool) -> JaxEnv:
    minatar = source.is_minatar()
    env, params = _make_minatar(name, source, settings) if minatar else source.make()
    if settings.time_limit:
        if not hasattr(params, TIME_LIMIT_PARAM):
            raise UsageError(f"the params of {name} have no {TIME_LIMIT_PARAM}, so it can be given no time_limit")
        params = params.replace(**{TIME_LIMIT_PARAM: settings.time_limit})
    if is_built_in(env):
        return BuiltInGymnaxEnv(name, env, params, settings, has_id, minatar)
    return OwnGymnaxEnv(name, env, params, settings, has_id)


def _make_minatar(name: str, source: GymnaxSource, settings: EnvSettings) -> tuple[Any, Any]:
    """A game that the user has made already keeps its own actions and time limit."""
    defaults: dict[str, Any] = {}
    if isinstance(source.entry, type):
        defaults["use_minimal_action_set"] = not settings.full_action_space
        if "Freeway" not in source.entry.__name__:
            defaults[TIME_LIMIT_PARAM] = _MINATAR_TIME_LIMIT
    env, params = source.make(**defaults)
    if settings.full_action_space and env.num_actions < len(env.full_action_set):
        raise UsageError(f"{name} is made with its minimal action set, so it cannot take full_action_space")
    return env, params


class GymnaxEnv(JaxEnv):
    """A gymnax env with sticky actions, which gymnax leaves out of MinAtar."""

    def __init__(self, name: str, env: Any, params: Any, settings: EnvSettings, has_id: bool) -> None:
        self.name, self._has_id = name, has_id
        self._env, self._params = env, params
        self._sticky = settings.sticky_actions
        self._whole_steps = gymnax_checks.needs_whole_steps(env)
        self._actions = actions_of(name, gymnax_checks.action_space_of(name, env, params))
        self.num_actions, self.action_shape = self._actions.count, self._actions.shape

    @property
    def actions(self) -> Actions:
        return self._actions

    def details(self) -> dict[str, Any]:
        return {} if self._has_id else {"factory": type(self._env).__name__}

    def reset_one(self, key: Array) -> tuple[PyTree, Array]:
        reset = self._env.reset if self._whole_steps else self._env.reset_env
        obs, state = reset(key, self._params)
        return (state, jnp.zeros(self.action_shape, self.action_dtype)), self._frame_of(obs)

    def step_one(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array, Array, Array]:
        inner, last_action = state
        if self._sticky:
            key, sticky_key = jax.random.split(key)
            action = jnp.where(jax.random.bernoulli(sticky_key, self._sticky), last_action, action)
        taken: Any = action
        if self.action_shape:
            taken = self._actions.to_env(taken)
        if self._whole_steps:
            obs, inner, reward, terminated, truncated, info = self._env.step(key, inner, taken, self._params)
            # After an episode's last step, what it returns is already the next episode's first observation.
            ended = jnp.logical_or(terminated, truncated)
            obs = jax.tree.map(lambda last, first: jnp.where(ended, last, first), info["final_observation"], obs)
        else:
            obs, inner, reward, terminated, _ = self._env.step_env(key, inner, taken, self._params)
            truncated = self._env.is_truncated(inner, self._params)
        reward = jnp.reshape(reward, ())
        return (inner, action), self._frame_of(obs), reward, jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)

    def _frame_of(self, obs: Array) -> Array:
        return obs


class BuiltInGymnaxEnv(GymnaxEnv):
    """One of gymnax's own envs, whose observations need no scaling and have their channels last."""

    def __init__(self, name: str, env: Any, params: Any, settings: EnvSettings, has_id: bool, minatar: bool) -> None:
        super().__init__(name, env, params, settings, has_id)
        for setting in ("channel_axis", "integers"):
            if getattr(settings, setting) not in (None, "auto"):
                raise UsageError(f"{setting} is for your own envs. The observations of {name} are known.")
        self.frame_shape = gymnax_checks.check_interface(name, env, params).shape
        self.frame_dtype = np.uint8 if minatar else np.float32

    def render(self, frames: Array) -> Array:
        frames = frames.astype(jnp.float32)
        return frames if frames.ndim == 4 else frames.reshape(len(frames), -1)


class OwnGymnaxEnv(EnvWithSpaces, GymnaxEnv):
    """The user's own env, whose observations are read as those of a gymnasium env with the same space are."""

    def __init__(self, name: str, env: Any, params: Any, settings: EnvSettings, has_id: bool) -> None:
        GymnaxEnv.__init__(self, name, env, params, settings, has_id)
        space = gymnax_checks.check_own_env(name, env, params)
        EnvWithSpaces.__init__(self, name, space, self._actions.space, settings, parts_of(name, space))
        if isinstance(space, spaces.Discrete):
            gymnax_checks.require_known_states(self, space)

    def _frame_of(self, obs: Array) -> Array:
        return self.traced_frames(obs)
