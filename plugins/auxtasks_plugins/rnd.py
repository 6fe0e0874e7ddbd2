import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step, UsageError


class RND(AuxTask):
    """A bonus for reaching observations that have seldom been seen.

    Random network distillation (Burda et al. 2019). A predictor g learns the outputs of a frozen random network f.
    Its error ``e(x′) = mean (g(x′) − f(x′))²`` is the loss, and stays large where data is scarce. The main task's
    reward gains ``scale · e(x′) / s``, where s is a running root mean square of the errors. Neither network shares
    anything with the agent, so the encoder gets no gradient.

    Departures, from the source as we recall it: it divides by the spread of the bonus's returns, learns those returns
    with a second value head that ignores the ends of episodes, and has deep convolutional networks. Ours are the
    small ones of ``spec.random_function``. With replay, a transition's bonus is computed each time that it is drawn.

    Attributes:
        scale: the typical size of the bonus.
        outputs: of each network.
        decay: how much of the running mean square each update keeps.
    """

    scale: float = 0.01
    outputs: int = 32
    decay: float = 0.99

    trains_encoder = False

    def __post_init__(self) -> None:
        if not (self.scale >= 0 and self.outputs >= 1 and 0 <= self.decay <= 1):
            raise UsageError("scale must be 0 or more, outputs 1 or more, and decay in [0, 1]")

    def init(self, key: Array, spec: Spec) -> PyTree:
        return spec.random_function(key, self.outputs)

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        # Two independent functions of variance 1 begin with an error of 2.
        return {"target": spec.random_function(key, self.outputs), "mean_square": jnp.asarray(4, spec.dtype)}

    def errors(self, step: Step) -> Array:
        """``[B]``: e(x′)."""
        obs = step.batch.next_obs
        return ((step.params(obs) - step.state["target"](obs)) ** 2).mean(axis=1)

    def intrinsic_reward(self, step: Step) -> Array:
        return self.scale * self.errors(step) * jax.lax.rsqrt(step.state["mean_square"] + 1e-12)

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        return step.batch.mean(self.errors(step)), {"bonus": step.batch.mean(self.intrinsic_reward(step))}

    def update_state(self, step: Step) -> PyTree:
        latest = step.batch.mean(self.errors(step) ** 2)
        return step.state | {"mean_square": self.decay * step.state["mean_square"] + (1 - self.decay) * latest}
