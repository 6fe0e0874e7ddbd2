import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from auxtasks import At, PyTree, Spec, Step, UsageError, ValueTask


class ProtoValue(ValueTask):
    """How often a random walk will visit each of some small random sets of states.

    Proto-value networks (Farebrother et al. 2023). Head m's target is ``1{f_m(x) ≥ b_m} + γ mean_a Q̄_m(x′, a)``,
    for a frozen random network f, with each threshold set so that the set holds a given proportion of states.

    Departures: the source pre-trains on stored play, and tunes the thresholds throughout by quantile regression.
    Here the task trains beside the agent, each threshold is set once, to its quantile under random play, and f
    is one small network for all heads. Each set holds a tenth of the states, where we recall a hundredth in the
    source: such rare cumulants leave the values so near 0 that ReLU features die.

    Attributes:
        proportion: of the states, in each set.
    """

    heads: int = 100
    proportion: float = 0.1
    gradient_share: float | None = 0.03

    # Random rewards are nothing to act on.
    can_be_main = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.proportion < 1:
            raise UsageError(f"proportion must lie between 0 and 1, such as 0.1, not {self.proportion}")

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        function = spec.random_function(key, self.heads)
        if spec.sample is None:
            return {"function": function, "thresholds": jnp.full(self.heads, -ndtri(self.proportion), spec.dtype)}
        scores = function(spec.sample.obs)
        order = jnp.argsort(-scores, axis=0)
        inside = (jnp.cumsum(spec.sample.weight[order], axis=0) < self.proportion).sum(axis=0, keepdims=True)
        edge = jnp.take_along_axis(scores, jnp.take_along_axis(order, inside, axis=0, mode="clip"), axis=0)[0]
        # Just below, so that rounding cannot leave out the state that sets a threshold.
        return {"function": function, "thresholds": edge - 1e-4}

    def cumulant(self, step: Step) -> Array:
        return step.state["function"](step.batch.obs) >= step.state["thresholds"][None]

    def policy(self, step: Step, at: At) -> Array:
        if self.control:
            return super().policy(step, at)
        return at.uniform_policy[:, None]
