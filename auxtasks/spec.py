"""What a task may know about the problem before training starts."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from auxtasks.batch import Batch
from auxtasks.errors import UsageError, require_count, require_discount
from auxtasks.mlp import MLP
from auxtasks.random_functions import RandomNetwork, RandomTable
from auxtasks.values import ActionValues, StateValues


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """Shapes and conventions, the same for every task in a run.

    Attributes:
        obs_shape: ``(D,)`` for vectors, ``(H, W, C)`` for images, ``()`` for a state's index.
        num_actions: A.
        feature_dim: K.
        discount: the main task's.
        dtype: of features and parameters. Pass it to NNX layers as ``param_dtype``.
        values: whether a head predicts one value an action or one a state, with the loss that suits.
        exact: the batch is the whole distribution, so a stochastic task may give its expected loss.
        n_step: the length of the returns that value tasks learn from.
        frame_stack: how many frames an observation holds. They are joined along its last axis, oldest first.
        num_states: the number of states, where observations are their indices.
        sample: transitions gathered before training, for setting scales once.
        main_params: the main task's initial parameters, which ``Objective`` fills in for the other tasks'
            ``init`` and ``init_state``. None where the main policy is not learned.
    """

    obs_shape: tuple[int, ...]
    num_actions: int
    feature_dim: int
    discount: float = 0.99
    dtype: Any = jnp.float32
    values: ActionValues | StateValues = dataclasses.field(default_factory=ActionValues)
    exact: bool = False
    n_step: int = 1
    frame_stack: int = 1
    num_states: int | None = None
    sample: Batch | None = None
    main_params: Any = None

    def __post_init__(self) -> None:
        require_discount("discount", self.discount)
        for name in ("num_actions", "feature_dim", "n_step", "frame_stack"):
            require_count(name, getattr(self, name))
        last_axis = self.obs_shape[-1] if self.obs_shape else 1
        if last_axis % self.frame_stack != 0:
            raise UsageError(
                f"frames are joined along the last axis, so frame_stack={self.frame_stack} must divide "
                f"that axis of obs_shape={self.obs_shape}"
            )

    def mlp(self, key: Array, *sizes: int) -> MLP:
        """Dense layers from ``sizes[0]`` inputs to ``sizes[-1]`` outputs, with ReLUs between; two sizes are linear.

        It is a pytree, so return it from ``init`` and call it as ``step.params(x)``.
        """
        return MLP.draw(key, sizes, self.dtype)

    def random_function(self, key: Array, outputs: int) -> RandomTable | RandomNetwork:
        """A frozen random function from observations to ``[B, outputs]``, of mean 0 and variance 1.

        It is a pytree, so return it from ``init_state`` and call it as ``step.state(obs)``.
        """
        if self.num_states is not None:
            return RandomTable.draw(key, self.num_states, outputs, self.dtype)
        sample = None if self.sample is None else self.sample.obs
        return RandomNetwork.draw(key, self.obs_shape, outputs, self.dtype, sample)
