"""gymnax's envs, MinAtar among them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree, UsageError
from auxtasks.errors import unknown
from auxtasks_hosts.envs.base import JaxEnv
from auxtasks_hosts.envs.settings import EnvSettings

# Of the original games only Freeway ends by the clock; gymnax cuts the others at 1,000 steps.
_MINATAR_TIME_LIMIT = 27_000


class GymnaxEnv(JaxEnv):
    """A gymnax env with sticky actions, which gymnax leaves out of MinAtar."""

    def __init__(self, name: str, settings: EnvSettings) -> None:
        try:
            import gymnax
        except ImportError:
            raise UsageError(
                f'gymnax/{name} needs the gymnax extra: pip install "gymnax>=1.1". '
                "gymnasium ids and tabular/four_rooms work without it."
            ) from None
        if name not in gymnax.registered_envs:
            raise UsageError(unknown("gymnax env", name, gymnax.registered_envs))
        self.name, minatar = f"gymnax/{name}", name.endswith("-MinAtar")
        options = {"use_minimal_action_set": not settings.full_action_space} if minatar else {}
        self._env, self._params = gymnax.make(name, **options)
        limit = settings.time_limit or (_MINATAR_TIME_LIMIT if minatar and "Freeway" not in name else 0)
        if limit:
            self._params = self._params.replace(max_steps_in_episode=limit)
        actions = self._env.action_space(self._params)
        if not isinstance(actions, gymnax.environments.spaces.Discrete):
            raise UsageError(
                f"gymnax/{name} has continuous actions. DQN needs discrete ones, as in gymnax/CartPole-v1."
            )
        self.num_actions, self._sticky = int(actions.n), settings.sticky_actions
        self.frame_shape = jax.eval_shape(self.reset_one, jax.random.key(0))[1].shape
        self.frame_dtype = np.uint8 if minatar else np.float32

    def reset_one(self, key: Array) -> tuple[PyTree, Array]:
        frame, state = self._env.reset_env(key, self._params)
        return (state, jnp.int32(0)), frame

    def step_one(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array, Array, Array]:
        inner, last_action = state
        if self._sticky:
            key, sticky_key = jax.random.split(key)
            action = jnp.where(jax.random.bernoulli(sticky_key, self._sticky), last_action, action)
        frame, inner, reward, terminated, _ = self._env.step_env(key, inner, action, self._params)
        truncated = self._env.is_truncated(inner, self._params)
        return (inner, action), frame, jnp.reshape(reward, ()), jnp.asarray(terminated, bool), truncated

    def render(self, frames: Array) -> Array:
        frames = frames.astype(jnp.float32)
        return frames if frames.ndim == 4 else frames.reshape(len(frames), -1)
