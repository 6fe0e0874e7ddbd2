import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step, UsageError


class Contrastive(AuxTask):
    """Which of the batch's next states follows from a state and an action.

    InfoNCE (van den Oord, Li and Vinyals 2018), one step ahead and given the action. Row i's guess is
    ``h(φ(x_i), a_i)``, for an MLP h, and row j's candidate is ``g(φ(x′_j))``, for a linear g. With ``s_ij`` their
    cosine over a temperature, row i's loss is ``log Σ_j w_j exp(s_ij) − s_ii``, where w is the rows' weights.
    Both features are trained. The loss is 0 at chance, and minus it estimates a mutual information.

    Departures, from the source as we recall it: it predicts several steps ahead from a recurrent summary, without
    actions, and scores by a bilinear form. Its sum over candidates is not weighted, which adds ``log B`` to the loss.

    Attributes:
        temperature: what the cosines are divided by.
        width: of h's hidden layer, the guesses and the candidates; by default that of the features, or 32 if more.
    """

    temperature: float = 0.2
    width: int | None = None
    gradient_share: float | None = 0.2

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise UsageError(f"temperature must be above 0, such as 0.2, not {self.temperature}")

    def init(self, key: Array, spec: Spec) -> PyTree:
        predictor_key, projection_key = jax.random.split(key)
        width = max(spec.feature_dim, 32) if self.width is None else self.width
        return {
            "predictor": spec.mlp(predictor_key, spec.feature_dim + spec.action_dim, width, width),
            "projection": spec.mlp(projection_key, spec.feature_dim, width),
        }

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch = step.batch
        action = step.spec.embed_action(batch.action)
        guesses = _unit(step.params["predictor"](jnp.concatenate([step.features, action], axis=1)))
        outcomes = _unit(step.params["projection"](step.next_features))
        cosines = (guesses * outcomes).sum(axis=1)

        candidates, weight = _candidates(step, outcomes)
        scores = guesses @ candidates.T / self.temperature + jnp.log(weight)[None]
        losses = jax.nn.logsumexp(scores, axis=1) - cosines / self.temperature
        return batch.mean(losses), {"cosine": batch.mean(cosines)}


def _candidates(step: Step, outcomes: Array) -> tuple[Array, Array]:
    """The candidates and their weights. Rows that reach one state are merged, as the flow has many for each."""
    batch = step.batch
    states = step.spec.num_states
    if states is None or states >= len(outcomes):
        return outcomes, batch.weight
    features = step.encode(step.encoder_params, jnp.arange(states))
    return _unit(step.params["projection"](features)), jax.ops.segment_sum(batch.weight, batch.next_obs, states)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt((x**2).sum(axis=-1, keepdims=True) + 1e-6)
