"""What a task may know about the problem before training starts."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks.batch import Batch
from auxtasks.errors import Unsupported, UsageError, require_count, require_discount
from auxtasks.mlp import MLP
from auxtasks.random_functions import RandomNetwork, RandomTable
from auxtasks.values import ActionValues, PolicyValues, StateValues


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """Shapes and conventions, the same for every task in a run.

    Attributes:
        obs_shape: ``(D,)`` for vectors, ``(H, W, C)`` for images, ``()`` for a state's index.
        num_actions: A. Where actions are continuous, reading it raises ``Unsupported``.
        action_shape: that of one action: ``()`` for a discrete one, and ``(D,)`` for a continuous one.
        feature_dim: K.
        discount: the main task's.
        dtype: of features and parameters. Pass it to NNX layers as ``param_dtype``.
        values: whether a head predicts one value an action or one a state, with the loss that suits.
        exact: the batch is the whole distribution, so a stochastic task may give its expected loss.
        n_step: the length of the returns that value tasks learn from.
        frame_stack: how many frames an observation holds. They are joined along its last axis, oldest first.
        separate_encoders: the features are those of the actor's encoder, and then as many of the critic's.
        num_states: the number of states, where observations are their indices.
        sample: transitions gathered before training, for setting scales once.
        main_params: the main task's initial parameters, which ``Objective`` fills in for the other tasks'
            ``init`` and ``init_state``. None where the main policy is not learned.
    """

    obs_shape: tuple[int, ...]
    num_actions: int
    action_shape: tuple[int, ...] = dataclasses.field(default=(), init=False)
    feature_dim: int
    discount: float = 0.99
    dtype: Any = jnp.float32
    values: ActionValues | StateValues = dataclasses.field(default_factory=ActionValues)
    exact: bool = False
    n_step: int = 1
    frame_stack: int = 1
    separate_encoders: bool = False
    num_states: int | None = None
    sample: Batch | None = None
    main_params: Any = None

    def __post_init__(self) -> None:
        require_discount("discount", self.discount)
        for name in ("action_dim" if self.continuous else "num_actions", "feature_dim", "n_step", "frame_stack"):
            require_count(name, getattr(self, name))
        last_axis = self.obs_shape[-1] if self.obs_shape else 1
        if last_axis % self.frame_stack != 0:
            raise UsageError(
                f"frames are joined along the last axis, so frame_stack={self.frame_stack} must divide "
                f"that axis of obs_shape={self.obs_shape}"
            )

    @property
    def continuous(self) -> bool:
        """Whether an action is a vector in [-1, 1]^D, and not one of a list."""
        return bool(self.action_shape)

    @property
    def action_dim(self) -> int:
        """The length of an embedded action."""
        return self.action_shape[0] if self.continuous else self.num_actions

    @property
    def num_choices(self) -> int:
        """The length of a policy's last axis. Continuous actions count as one choice, which is the policy's own."""
        return 1 if self.continuous else self.num_actions

    def embed_action(self, action: Array) -> Array:
        """``[..., action_dim]``: actions as inputs of a network. A discrete one is one-hot."""
        if self.continuous:
            return jnp.asarray(action, self.dtype)
        return jax.nn.one_hot(action, self.num_actions, dtype=self.dtype)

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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ContinuousSpec(Spec):
    """The ``Spec`` of a problem with continuous actions. It takes ``action_shape`` in place of ``num_actions``."""

    num_actions: int = dataclasses.field(init=False, repr=False)
    action_shape: tuple[int, ...] = dataclasses.field()
    values: ActionValues | StateValues = dataclasses.field(default_factory=PolicyValues)

    def __post_init__(self) -> None:
        if len(self.action_shape) != 1:
            raise UsageError(f"a continuous action is a vector, so action_shape is (D,), not {self.action_shape}")
        super().__post_init__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # So a task that was written for discrete actions needs no line of its own to refuse these.
            if name == "num_actions":
                raise Unsupported(
                    "it needs discrete actions, and these are continuous. "
                    "A task can take both kinds through spec.embed_action and spec.action_dim."
                )
            raise AttributeError(f"a Spec has no {name!r}")
