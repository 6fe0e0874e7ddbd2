import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree, Step, UsageError, ValueTask


class Quantile(ValueTask):
    """The return's distribution, as quantiles.

    QR-DQN (Dabney et al. 2018). Head i estimates the level ``τ_i = (i − ½)/M``. Against each target
    ``r + γ θ̄_j(x′, a*)``, with error u, it pays ``|τ_i − 1{u < 0}| Huber_κ(u)/κ``, averaged over j. With
    action values the heads are averaged, where the source sums them, so that M does not set the task's
    weight. As the main task it acts on the quantiles' mean. An update costs M² a row.

    Attributes:
        kappa: the Huber width κ.
    """

    heads: int = 200
    kappa: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.kappa > 0:
            raise UsageError(f"kappa must be above 0, such as 1.0, not {self.kappa}")

    def head_values(self, params: PyTree, features: Array) -> Array:
        return self.predict(params, features).mean(axis=1, keepdims=True)

    def loss(self, step: Step) -> Array:
        values, bellman = step.spec.values, self.bellman(step)
        quantiles = values.taken(self.predict(step.params, step.features), step.batch)
        # Averaging quantiles over a stochastic policy's actions would not mix their distributions.
        ahead = values.sampled(self.predict(step.target_params, step.end.target_features), bellman.policy, step.key)
        targets = jax.lax.stop_gradient(bellman.cumulant + bellman.discount * ahead)

        levels = (jnp.arange(self.heads, dtype=targets.dtype)[None, None] + 0.5) / self.heads

        def against(some_targets: Array) -> Array:
            errors = some_targets[:, :, None] - quantiles[:, None, :]
            slopes = jax.lax.stop_gradient(jnp.clip(errors / self.kappa, -1, 1))
            huber = slopes * (errors - self.kappa * slopes / 2)
            return (jnp.where(errors < 0, 1 - levels, levels) * huber).sum(axis=1)

        # In parts, since XLA writes out every term of a sum of over 32.
        losses = sum(against(targets[:, first : first + 32]) for first in range(0, self.heads, 32))
        return values.total(jnp.divide(losses, self.heads), bellman.weight)
