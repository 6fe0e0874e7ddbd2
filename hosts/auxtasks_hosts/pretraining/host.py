"""Pretraining as a host, so that studies can compare tasks by the features that they make alone."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import Batch, HostMetrics, PyTree
from auxtasks_hosts.data.schedule import UpdateRule
from auxtasks_hosts.pretraining.settings import PretrainSettings
from auxtasks_hosts.training.algorithm import Algorithm, LearnerState, replay_of
from auxtasks_hosts.training.host import DeepHost


class Pretraining(Algorithm[PretrainSettings]):
    """Play at random, and learn from replay. No agent acts, so a main task is optional and there are no returns."""

    acts = False
    continuous_actions = True

    def update_rule(self) -> UpdateRule:
        return replay_of(self.settings)

    def epsilon(self, steps: Any) -> Any:
        return np.ones_like(steps, float)

    def act(self, params: PyTree, obs: Array, key: Array, mask: Array | None) -> Array:
        """These actions are never taken, so the encoder is spared a pass."""
        return jnp.zeros((len(obs), *self.env.action_shape), self.env.action_dtype)

    def update(self, state: LearnerState, batch: Batch) -> LearnerState:
        return self.gradient_step(state, batch)


HOST = DeepHost(Pretraining, PretrainSettings)
# It shows tasks just what DQN does, so `list` and `check` need not mention it.
HOST.inputs = ()
HOST.metrics = HostMetrics(
    title="Pretraining",
    score="goal_transfer",
    curve=None,
    columns=("feature_rank", "feature_norm", "ebf_distance", "rsbf_distance"),
    overview=("rsbf_distance", "feature_rank", "feature_norm"),
    setting="random play",
)
