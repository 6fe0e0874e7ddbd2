"""Any finite MDP as an env."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from auxtasks import PyTree, Registry, UsageError
from auxtasks_hosts.envs import pictures
from auxtasks_hosts.envs.base import JaxEnv, numbered_frames
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.mdp import MDP, load_mdp
from auxtasks_hosts.mdp.sampling import Sampler

_CODE_LENGTH = 32

MOST_OBSERVED = 2**18
"""The most numbers in an observation. At this size the sample that tasks are shown takes 1 GB."""


class FiniteEnv(JaxEnv):
    """Plays ``mdp.episodic()``. A frame is the state's index plus 1, since 0 pads a stack."""

    frame_shape = ()
    frame_dtype = np.int32
    mdp: MDP

    def __init__(self, source: MDP | str, settings: EnvSettings, registry: Registry | None = None) -> None:
        self.mdp = load_mdp(source, registry)
        self.name = f"tabular/{source if isinstance(source, str) else source.name}"
        self.num_actions = self.mdp.num_actions
        self._observation = settings.observation
        if self._observation in ("coordinates", "pixels") and self.mdp.cells is None:
            raise UsageError(
                f"the states of {self.mdp.name} lie on no grid, so its observation must be one_hot or code"
            )
        self._require_small_observations(settings.frame_stack)
        self._time_limit = settings.time_limit or self.mdp.time_limit
        self._sampler = Sampler.of(self.mdp.episodic())
        self._starts = np.flatnonzero(self.mdp.start)

    def _require_small_observations(self, frame_stack: int) -> None:
        """An MDP is stored sparsely, but these observations are dense, and grow with it."""
        numbers = frame_stack * jax.eval_shape(self.render, jax.ShapeDtypeStruct((1,), self.frame_dtype)).size
        if numbers <= MOST_OBSERVED:
            return
        remedies = ["a smaller MDP"]
        if frame_stack > 1:
            remedies.insert(0, "a lower --frame-stack")
        if self.mdp.cells is not None:
            remedies.insert(0, "--observation coordinates")
        raise UsageError(
            f"a {self._observation} observation of {self.mdp.name} holds {numbers:,} numbers, and the limit is "
            f"{MOST_OBSERVED:,}. Use {', or '.join(remedies)}."
        )

    def reset_one(self, key: Array) -> tuple[PyTree, Array]:
        state = jax.random.choice(key, self._starts, p=self.mdp.start[self._starts])
        return (state, jnp.int32(0)), state + 1

    def step_one(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array, Array, Array]:
        place, time = state
        place, reward, continues = self._sampler(key, place, action)
        return (place, time + 1), place + 1, reward, ~continues, time + 1 >= self._time_limit

    @property
    def observation_space(self) -> spaces.Space:
        return spaces.Discrete(self.mdp.num_states)

    def details(self) -> dict[str, Any]:
        return {"mdp": self.mdp.digest()}

    def to_frames(self, obs: Any) -> np.ndarray:
        return numbered_frames(obs, 0, self.mdp.num_states)

    def traced_frames(self, obs: Any) -> Array:
        return jnp.asarray(obs) + 1

    def picture(self, frame: np.ndarray) -> np.ndarray:
        if self.mdp.cells is None:
            return super().picture(frame)
        return pictures.planes(np.asarray(self._render(jnp.asarray(frame[None]), "pixels")[0]))

    def render(self, frames: Array) -> Array:
        return self._render(frames, self._observation)

    def _render(self, frames: Array, observation: str) -> Array:
        mdp = self.mdp
        if observation == "one_hot":
            return jax.nn.one_hot(frames - 1, mdp.num_states, dtype=jnp.float32)
        if observation == "code":
            codes = np.random.RandomState(0).choice([-1.0, 1.0], (mdp.num_states, _CODE_LENGTH))
            return jnp.asarray(np.r_[np.zeros((1, _CODE_LENGTH)), codes], jnp.float32)[frames]
        assert mdp.cells is not None
        if observation == "coordinates":
            scaled = 2 * mdp.cells / np.maximum(mdp.cells.max(axis=0), 1) - 1
            return jnp.asarray(np.r_[[[0, 0]], scaled], jnp.float32)[frames]
        numbers = mdp.on_grid(np.arange(mdp.num_states) + 1, fill=-1)
        exits = mdp.on_grid(np.zeros(mdp.num_states) if mdp.exits is None else mdp.exits, fill=0)
        planes = jnp.broadcast_arrays(frames[:, None, None] == numbers[None].astype(np.int32), numbers < 0, exits > 0)
        return jnp.stack(planes, axis=-1).astype(jnp.float32)
