import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import At, PyTree, Step, UsageError, ValueTask


class Quantile(ValueTask):
    """The return's distribution, as quantiles.

    QR-DQN (Dabney et al. 2018). Head i estimates the level ``τ_i = (i − ½)/M``. Against each target
    ``r + γ θ̄_j(x′, a*)``, with error u, it pays ``|τ_i − 1{u < 0}| Huber_κ(u)/κ``, averaged over j. As the
    main task it sums the heads' losses and picks ``a*`` with the target network, as Dopamine's quantile agent
    does, and acts on the quantiles' mean. An update costs M² a row.

    Departures: as an auxiliary task it averages the heads' losses, so that M does not set its weight, and ``a*``
    is the main policy's action. Dopamine does not divide by κ, which matters only if κ is not 1. Its Atari
    configuration has 3-step returns and prioritised replay, and Adam at 5e-5 with an epsilon of 3.125e-4. We have
    no prioritised replay, and the rest are the run's settings; the ``qr_dqn`` preset sets those of Adam.

    Attributes:
        kappa: the Huber width κ.
        sum_quantiles: sum the heads' losses, where a value task in DQN averages them. By default the main task does.
    """

    heads: int = 200
    double: bool | None = None
    kappa: float = 1.0
    sum_quantiles: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.kappa > 0:
            raise UsageError(f"kappa must be above 0, such as 1.0, not {self.kappa}")

    def policy(self, step: Step, at: At) -> Array:
        return super().policy(step, at) if self.control else self.main_policy(step, at)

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
        head_losses = jnp.divide(losses, self.heads)
        summed = step.is_main if self.sum_quantiles is None else self.sum_quantiles
        if summed:
            return values.total(head_losses.sum(axis=1, keepdims=True), bellman.weight)
        return values.total(head_losses, bellman.weight)
