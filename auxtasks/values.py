"""The one thing in which hosts differ: what a value head predicts, and how its errors are counted.

Predictions are ``[B, M, O]``: rows, heads and outputs, where O is the number of actions or 1.
Policies are ``[B, M or 1, A]``.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.nn.initializers import Initializer

if TYPE_CHECKING:
    from auxtasks.batch import Batch
    from auxtasks.spec import Spec
    from auxtasks.step import At


@dataclasses.dataclass(frozen=True)
class ActionValues:
    """One output an action, as in DQN: fan-in variance, a bias, and the mean loss over heads."""

    loss: Literal["huber", "mse"] = "huber"
    initializer: Initializer = dataclasses.field(default_factory=jax.nn.initializers.lecun_normal)

    def init_heads(self, key: Array, spec: Spec, heads: int) -> dict[str, Array]:
        """Linear heads: a ``kernel`` of ``[K, M * O]``, head by head, and perhaps a ``bias``."""
        shape = (spec.feature_dim, heads * spec.num_choices)
        kernel = self.initializer(key, shape, spec.dtype)
        return {"kernel": kernel, "bias": jnp.zeros(shape[1], spec.dtype)}

    def taken(self, predictions: Array, batch: Batch) -> Array:
        """``[B, M]``: the predictions for each row's own action."""
        # A mask, because the gradient of a gather is a scatter, which is slow on CPU.
        chosen = batch.action[:, None, None] == jnp.arange(predictions.shape[-1])
        return jnp.where(chosen, predictions, 0).sum(axis=-1)

    def expected(self, predictions: Array, policy: Array) -> Array:
        """``[B, M]``: the predictions averaged over the policy's actions."""
        return (predictions * policy).sum(axis=-1)

    def sampled(self, predictions: Array, policy: Array, key: Array) -> Array:
        """``[B, M]``: the predictions at one action drawn from the policy, for those that cannot be averaged."""
        draw = 1 - jax.random.uniform(key, (len(predictions), 1, 1), predictions.dtype)
        cumulative = jnp.cumsum(policy, axis=-1)
        action = (cumulative < draw * cumulative[..., -1:]).sum(axis=-1)
        return self.expected(predictions, jax.nn.one_hot(action, policy.shape[-1], dtype=predictions.dtype))

    def greedy(self, predictions: Array, at: At) -> Array:
        """The policy under which each head takes its own best action."""
        return at.greedy(predictions)

    def row_weight(self, batch: Batch, policy: Array) -> Array:
        """``[B, M or 1]``: how much each row counts for each head, given the heads' policy at its start."""
        return batch.weight[:, None]

    def penalty(self, error: Array) -> Array:
        """The loss of each TD error. ``mse`` is the whole square, which published Adam epsilons assume."""
        return optax.huber_loss(error) if self.loss == "huber" else error**2

    def total(self, losses: Array, weight: Array) -> Array:
        """Reduce ``[B, M]`` losses to a scalar, given ``row_weight``."""
        return (weight * losses).sum() / losses.shape[1]


@dataclasses.dataclass(frozen=True)
class PolicyValues(ActionValues):
    """One output a head, for actions that cannot be listed: the state's value under the policy that made the batch.

    That policy also stands in for a greedy one. In all else the heads are those of ``ActionValues``.
    """

    def taken(self, predictions: Array, batch: Batch) -> Array:
        return predictions[..., 0]


@dataclasses.dataclass(frozen=True)
class StateValues:
    """One output a head, as in the theory: variance 1/M, no bias, and squared loss summed over heads.

    The methods mean what those of ``ActionValues`` do. With no actions to choose among, a head's policy
    acts through the weights of the rows, and the main policy stands in for a greedy one.

    Attributes:
        scaling: ``"mean"`` is the theory's other scaling: variance 1, and the loss averaged over heads.
    """

    scaling: Literal["sum", "mean"] = "sum"

    def head_variance(self, heads: int) -> float:
        return 1 / heads if self.scaling == "sum" else 1.0

    def head_weight(self, heads: int) -> float:
        return 1.0 if self.scaling == "sum" else 1 / heads

    def init_heads(self, key: Array, spec: Spec, heads: int) -> dict[str, Array]:
        draws = jax.random.normal(key, (spec.feature_dim, heads), spec.dtype)
        return {"kernel": draws * self.head_variance(heads) ** 0.5}

    def taken(self, predictions: Array, batch: Batch) -> Array:
        return predictions[..., 0]

    def expected(self, predictions: Array, policy: Array) -> Array:
        return predictions[..., 0]

    def sampled(self, predictions: Array, policy: Array, key: Array) -> Array:
        return predictions[..., 0]

    def greedy(self, predictions: Array, at: At) -> Array:
        return at.policy[:, None]

    def row_weight(self, batch: Batch, policy: Array) -> Array:
        if batch.any_action_weight is None:
            return batch.weight[:, None]
        chance = jnp.take_along_axis(policy, batch.action[:, None, None], axis=-1)[..., 0]
        return batch.any_action_weight[:, None] * chance

    def penalty(self, error: Array) -> Array:
        return optax.l2_loss(error)

    def total(self, losses: Array, weight: Array) -> Array:
        return (weight * losses).sum() * self.head_weight(losses.shape[1])
