import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, Step, UsageError


class Laplacian(AuxTask):
    """Features that change little in a step, while they stay uncorrelated and of unit variance.

    Graph drawing (Wu, Tucker and Nachum 2019, as we recall it). For the K features' covariance C, the loss is
    ``(½ E‖φ(x′) − φ(x)‖² + β ‖C − I‖²) / K``. At its minimum the features span the smoothest eigenvectors of the
    graph Laplacian of the play in the batch. An eigenvector whose eigenvalue is above 2β is left out.

    Departures: the source penalises the second moment, where we centre it, so that ReLU features may be positive
    and none is spent on the constant. It estimates the penalty from independent pairs of states. We take C over
    both ends of the batch's transitions, which needs no pairs, and shrinks the features if the batch is small
    beside K. The loss is on the shared features themselves, so the task has no parameters.

    Attributes:
        beta: β.
    """

    beta: float = 1.0
    gradient_share: float | None = 0.1

    def __post_init__(self) -> None:
        if not self.beta > 0:
            raise UsageError(f"beta must be above 0, such as 1.0, not {self.beta}")

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch = step.batch
        size = step.spec.feature_dim
        roughness = batch.mean(((step.next_features - step.features) ** 2).mean(axis=1)) / 2

        both_ends = jnp.concatenate([step.features, step.next_features])
        weight = jnp.concatenate([batch.weight, batch.weight])[:, None] / 2
        centred = both_ends - (weight * both_ends).sum(axis=0, keepdims=True)
        covariance = centred.T @ (weight * centred)
        penalty = ((covariance - jnp.eye(size, dtype=covariance.dtype)) ** 2).sum() / size
        return roughness + self.beta * penalty, {"roughness": roughness, "covariance_error": penalty}
