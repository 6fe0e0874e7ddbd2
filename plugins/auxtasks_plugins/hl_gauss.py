import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from auxtasks import Bellman, Step, UsageError
from auxtasks_plugins.categorical import Categorical


class HLGauss(Categorical):
    """The return, as a classification over bins.

    HL-Gauss (Imani and White 2018; Farebrother et al. 2024). The scalar target ``y = r + γ Q̄(x′, a*)`` is
    smeared into a Gaussian, whose mass in each bin is fitted by cross-entropy. Q is the mean of the bins'
    centres. As the main task it acts on that mean, and picks ``a*`` with the target network, as we recall the
    paper's DQN does.

    Departures: ``low`` and ``high`` are the outer bins' centres, not their edges, and grow as ``categorical``'s
    do, where the source's are fixed. The target is clipped to them, since one far outside would leave no mass to
    normalise. As an auxiliary task, ``a*`` is the main policy's action.

    Attributes:
        smoothing: the Gaussian's standard deviation, in bins.
    """

    smoothing: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.smoothing > 0:
            raise UsageError(f"smoothing must be above 0, such as 0.75, not {self.smoothing}")

    def target(self, step: Step, bellman: Bellman) -> Array:
        centres = self.atoms(step)
        wanted = jnp.clip(self.target_mean(step, bellman), centres[0], centres[-1])
        place = (wanted - centres[0]) / (centres[1] - centres[0])
        edges = jnp.arange(self.heads + 1, dtype=place.dtype)[None] - 0.5
        below = ndtr((edges - place) / self.smoothing)
        return jnp.diff(below, axis=1) / (below[:, -1:] - below[:, :1])
