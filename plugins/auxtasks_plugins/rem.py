import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import At, Spec, Step, ValueTask


class REM(ValueTask):
    """The return, by a fresh random mixture of the heads at each update.

    Random ensemble mixtures (Agarwal et al. 2020): one draw ``a`` from the simplex mixes the online and
    the target heads, before the argmax, and ``Σ a_m Q_m`` takes the TD loss. Where the batch is exact,
    the loss is its expectation over ``a``: ``½ δᵀSδ`` for the heads' TD errors δ, with ``S = E[aaᵀ]``.
    As the main task it picks the next action with the target network, as the authors' ``batch_rl`` does.

    Departures: as an auxiliary task it picks that action with the online network, like the Double DQN beside it;
    ``double=False`` gives the source's choice. The source's offline Atari agent has 200 heads, the Huber loss, and
    Adam at 5e-5 with an epsilon of 3.125e-4. We have 10 heads, and the run's loss and optimiser.

    Attributes:
        mixture: ``"uniform"`` divides uniform draws by their sum, as the source does. ``"dirichlet"`` is
            uniform on the simplex, which trains the heads' differences about three times as fast. The
            default is the first when ``a`` is drawn, and the second in expectation.
    """

    heads: int = 10
    control: bool = True
    double: bool | None = None
    mixture: Literal["uniform", "dirichlet"] | None = None

    def policy(self, step: Step, at: At) -> Array:
        if not self.control:
            return self.main_policy(step, at)
        values = self.greedy_values(step, at)
        return step.spec.values.greedy((self._draw(step)[None, :, None] * values).sum(axis=1, keepdims=True), at)

    def loss(self, step: Step) -> Array:
        values, bellman = step.spec.values, self.bellman(step)
        errors = self.td_errors(step, bellman)
        if step.spec.exact:
            # The loss of a unit error is the factor before the square.
            unit = values.penalty(jnp.ones((), errors.dtype))
            expected = unit * (errors * (errors @ self.coupling(step.spec))).sum(axis=1, keepdims=True)
            return values.total(expected, bellman.weight)
        return values.total(values.penalty(errors @ self._draw(step)[:, None]), bellman.weight)

    def coupling(self, spec: Spec) -> np.ndarray:
        m = self.heads
        diagonal = _mean_square_of_uniform_share(m) if self.mixture == "uniform" else 2 / (m * (m + 1))
        # The weights sum to 1, so each row of S sums to 1/M.
        off_diagonal = (1 / m - diagonal) / max(m - 1, 1)
        return off_diagonal + (diagonal - off_diagonal) * np.eye(m)

    def _draw(self, step: Step) -> Array:
        shape, dtype = (self.heads,), step.spec.dtype
        uniforms = jax.random.uniform(step.key, shape, dtype, minval=1e-7)
        draws = -jnp.log(uniforms) if self.mixture == "dirichlet" else uniforms
        return draws / draws.sum()


def _mean_square_of_uniform_share(count: int) -> float:
    """E[(u₁/Σu)²] for uniform u. As 1/s² = ∫ t e^(−ts) dt, it is ∫ t E[u² e^(−tu)] E[e^(−tu)]^(M−1) dt."""
    from scipy import integrate, special

    def integrand(scaled: float) -> float:
        t = scaled / count
        return 2 * special.gammainc(3, t) / t**2 * (-math.expm1(-t) / t) ** (count - 1) / count

    return integrate.quad(integrand, 0, math.inf, epsabs=0, epsrel=1e-11)[0]
