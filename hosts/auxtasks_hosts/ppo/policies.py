"""An actor's distributions over actions, for a batch of B states."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Finite, so that a forbidden action's probability of 0 times its logarithm is 0.
_FORBIDDEN = -1e9


class Categorical(NamedTuple):
    """Discrete actions, given ``[B, A]`` log-probabilities."""

    log_probabilities: Array

    @classmethod
    def of(cls, logits: Array, mask: Array | None) -> Categorical:
        return cls(jax.nn.log_softmax(logits if mask is None else jnp.where(mask, logits, _FORBIDDEN)))

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.log_probabilities)

    def mode(self) -> Array:
        return self.log_probabilities.argmax(axis=1)

    def log_probability(self, action: Array) -> Array:
        # A mask, because the gradient of a gather is a scatter, which is slow on CPU.
        taken = action[:, None] == jnp.arange(self.log_probabilities.shape[1])[None]
        return jnp.where(taken, self.log_probabilities, 0).sum(axis=1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probabilities) * self.log_probabilities).sum(axis=1)


class Gaussian(NamedTuple):
    """Continuous actions with independent entries, given ``[B, D]`` means and ``[1, D]`` log standard deviations."""

    mean: Array
    log_std: Array

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_probability(self, action: Array) -> Array:
        standard = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * standard**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(axis=1)

    def entropy(self) -> Array:
        return jnp.full(len(self.mean), (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum())
