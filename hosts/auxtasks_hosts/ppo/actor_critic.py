"""PPO's own loss, as the main task."""

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, Batch, PyTree, Spec, Step
from auxtasks_hosts.ppo.policies import Categorical, Gaussian

# A nearly uniform first policy, whatever the features are.
_ACTOR_SCALE = 0.01
_FIRST_LOG_STD = -0.5
_RETURNS_DECAY = 0.99
# Until a reward is found the returns hardly vary, and their noise must not be blown up.
_LEAST_RETURN_VARIANCE = 1e-2


class ActorCritic(AuxTask):
    """The clipped surrogate, the critic's error and an entropy bonus, on linear heads.

    It reads ``advantage``, ``return`` and ``log_probability`` from the batch's extras. The critic's head predicts
    returns that are standardised by their running mean and variance. Otherwise the size of the env's rewards would
    decide how much of a shared encoder is left for the actor. The attributes are the host's settings of those names.
    """

    clip_ratio: float = 0.2
    entropy_weight: float = 0.01
    value_weight: float = 0.5

    def init(self, key: Array, spec: Spec) -> PyTree:
        actor_key, critic_key = jax.random.split(key)
        inputs = spec.feature_dim // 2 if spec.separate_encoders else spec.feature_dim
        params = {
            "actor": jax.tree.map(lambda weights: _ACTOR_SCALE * weights, spec.mlp(actor_key, inputs, spec.action_dim)),
            "critic": spec.mlp(critic_key, inputs, 1),
            "returns": {"mean": jnp.zeros(()), "spread": jnp.ones(())},
        }
        if spec.continuous:
            params["log_std"] = jnp.full((1, spec.action_dim), _FIRST_LOG_STD, spec.dtype)
        return params

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        """Moving averages of 1, of the returns and of their squares. The first corrects the others' start at 0."""
        return jnp.zeros(3, spec.dtype)

    def update_state(self, step: Step) -> PyTree:
        returns = step.batch.extras["return"]
        moments = step.batch.mean(jnp.stack([jnp.ones_like(returns), returns, returns**2], axis=1))
        return _RETURNS_DECAY * step.state + (1 - _RETURNS_DECAY) * moments

    def refresh_params(self, params: PyTree, state: PyTree) -> PyTree:
        mean, mean_square = state[1:] / state[0]
        spread = jnp.sqrt(jnp.maximum(mean_square - mean**2, _LEAST_RETURN_VARIANCE))
        return params | {"returns": {"mean": mean, "spread": spread}}

    def action_values(self, params: PyTree, features: Array) -> Array:
        """``[B, A]`` logits, or the ``[B, D]`` means of continuous actions. The actor's features come first."""
        return params["actor"](features[:, : _width(params)])

    def action_probabilities(self, params: PyTree, features: Array) -> Array:
        return jax.nn.softmax(self.action_values(params, features))

    def policy(self, params: PyTree, features: Array, mask: Array | None) -> Categorical | Gaussian:
        outputs = self.action_values(params, features)
        return Gaussian(outputs, params["log_std"]) if "log_std" in params else Categorical.of(outputs, mask)

    def value(self, params: PyTree, features: Array) -> Array:
        """``[B]``, in the units of the rewards. The critic's features come last."""
        returns = jax.lax.stop_gradient(params["returns"])
        return returns["mean"] + returns["spread"] * params["critic"](features[:, -_width(params) :])[:, 0]

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch, params = step.batch, step.params
        # One split has a cheaper gradient than two slices, each of which would be padded to the full width.
        sides = jnp.split(step.features, 2 if step.spec.separate_encoders else 1, axis=1)
        policy = self.policy(params, sides[0], batch.action_mask)
        log_ratio = policy.log_probability(drawn_action(batch)) - batch.extras["log_probability"]
        ratio = jnp.exp(log_ratio)

        advantage = batch.extras["advantage"] - batch.mean(batch.extras["advantage"])
        advantage /= jnp.sqrt(batch.mean(advantage**2)) + 1e-8
        clipped = jnp.clip(ratio, 1 - self.clip_ratio, 1 + self.clip_ratio)
        policy_loss = -batch.mean(jnp.minimum(ratio * advantage, clipped * advantage))

        error = batch.extras["return"] - self.value(params, sides[-1])
        value_loss = batch.mean(step.spec.values.penalty(error / jax.lax.stop_gradient(params["returns"]["spread"])))
        entropy = batch.mean(policy.entropy())
        return policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approximate_kl": batch.mean(ratio - 1 - log_ratio),
            "clipped_share": batch.mean(ratio != clipped),
        }


def drawn_action(batch: Batch) -> Array:
    """The actions as the policy drew them, before the env clipped them."""
    return batch.extras.get("unclipped_action", batch.action)


def _width(params: PyTree) -> int:
    return len(params["critic"].kernels[0])
