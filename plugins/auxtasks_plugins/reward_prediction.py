import jax
import jax.numpy as jnp
import optax
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step


class RewardPrediction(AuxTask):
    """Whether the coming reward is negative, zero or positive.

    From UNREAL (Jaderberg et al. 2017). An MLP g gives three logits, and the loss is the cross-entropy
    ``−log softmax(g(φ(x), a))_sign(r)``, with rows that pay and rows that do not counting for half each.

    Departures: the source draws a batch of its own, half of which pays, where we reweight the shared one.
    It reads three frames and no action; we read one observation, which may be a stack, and the action.

    Attributes:
        width: of g's hidden layer; by default that of the features, or 32 if more.
        rebalance: without it, every row counts as its weight says.
    """

    width: int | None = None
    rebalance: bool = True
    gradient_share: float | None = 0.01

    def init(self, key: Array, spec: Spec) -> PyTree:
        width = max(spec.feature_dim, 32) if self.width is None else self.width
        return spec.mlp(key, spec.feature_dim + spec.action_dim, width, 3)

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch, dtype = step.batch, step.spec.dtype
        action = step.spec.embed_action(batch.action)
        logits, sign = step.params(jnp.concatenate([step.features, action], axis=1)), jnp.sign(batch.reward).astype(int)
        losses = optax.softmax_cross_entropy(logits, jax.nn.one_hot(sign + 1, 3, dtype=dtype))
        counts = jnp.ones_like(losses)
        if self.rebalance:
            counts /= jnp.maximum(jnp.where(sign == 0, batch.mean(sign == 0), batch.mean(sign != 0)), 1e-12)
            counts /= batch.mean(counts)
        return batch.mean(counts * losses), {"accuracy": batch.mean(counts * (logits.argmax(axis=1) == sign + 1))}
