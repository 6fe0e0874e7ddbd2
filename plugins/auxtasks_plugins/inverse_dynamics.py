import jax.numpy as jnp
import optax
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step


class InverseDynamics(AuxTask):
    """Which action led from one state to the next.

    The inverse model of Pathak et al. 2017. An MLP g reads both states' features, and the loss is the
    cross-entropy ``−log softmax(g(φ(x), φ(x′)))_a``. For a continuous action it is the mean squared error.
    Both features are trained.

    Departures: the encoder is the agent's and not a separate one, and there is no forward model or curiosity bonus.

    Attributes:
        width: of g's hidden layer; by default that of the features, or 32 if more. The source has 256.
    """

    width: int | None = None
    gradient_share: float | None = 0.1

    def init(self, key: Array, spec: Spec) -> PyTree:
        width = max(spec.feature_dim, 32) if self.width is None else self.width
        return spec.mlp(key, 2 * spec.feature_dim, width, spec.action_dim)

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch = step.batch
        guess = step.params(jnp.concatenate([step.features, step.next_features], axis=1))
        action = step.spec.embed_action(batch.action)
        if step.spec.continuous:
            return batch.mean(((guess - action) ** 2).mean(axis=1)), {}
        losses = optax.softmax_cross_entropy(guess, action)
        return batch.mean(losses), {"accuracy": batch.mean(guess.argmax(axis=1) == batch.action)}
