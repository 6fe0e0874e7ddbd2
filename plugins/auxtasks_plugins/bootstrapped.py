import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import At, Bellman, Moment, PyTree, Spec, Step, Unsupported, UsageError, ValueTask


class Bootstrapped(ValueTask):
    """The return, by an ensemble with fixed random priors. As the main task, it follows one head an episode.

    Bootstrapped DQN (Osband et al. 2016) with randomised prior functions (Osband, Aslanides and Cassirer 2018).
    Head m's values are ``Q_m(x, ·) = h_m(φ(x)) + β p_m(x)``, for a frozen random function p of the observation, and
    its target is ``r + γ Q̄_m(x′, argmax Q_m(x′, ·))``. Where data is scarce the priors keep the heads apart, so
    some head hopes for reward there, and the agent that follows it goes to look. Evaluations act on the heads' mean.

    Departures, from the sources as we recall them: in the second, each member is a whole network, where ours share
    the encoder. Every head learns from every transition. The priors are centred across the heads, so that their mean
    needs only the features. The host's ε-greedy exploration stays on.

    Attributes:
        prior_scale: β. Each prior has a variance of about 1.
    """

    heads: int = 10
    control: bool = True
    prior_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.prior_scale >= 0:
            raise UsageError(f"prior_scale must be 0 or more, such as 1.0, not {self.prior_scale}")

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        if spec.exact:
            raise Unsupported("its priors stand for a lack of data, and an exact batch lacks none")
        return spec.random_function(key, params["kernel"].shape[1])

    def priors(self, function: PyTree, obs: Array) -> Array:
        """``[B, M, A]``: β p."""
        outputs = function(obs).reshape(len(obs), self.heads, -1)
        return self.prior_scale * (outputs - outputs.mean(axis=1, keepdims=True))

    def greedy_values(self, step: Step, at: At) -> Array:
        return super().greedy_values(step, at) + self.priors(step.state, at.obs)

    def td_errors(self, step: Step, bellman: Bellman) -> Array:
        values = step.spec.values
        prior_here = values.taken(self.priors(step.state, step.batch.obs), step.batch)
        prior_ahead = values.expected(self.priors(step.state, step.end.obs), bellman.policy)
        return super().td_errors(step, bellman) + bellman.discount * prior_ahead - prior_here

    def init_episode(self, key: Array) -> Array:
        """The head to follow."""
        return jax.random.randint(key, (), 0, self.heads)

    def exploration_values(self, moment: Moment) -> tuple[Array, Array]:
        values = self.predict(moment.params, moment.features) + self.priors(moment.state, moment.obs)
        return values[jnp.arange(len(values)), moment.episode], moment.episode
