"""Standardise an encoder's inputs by running statistics.

The statistics lie among the encoder's parameters, though no gradient reaches them. So they are saved with the run, and
go wherever the encoder's weights go: to a target network, a task's moving average, or another run.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree
from auxtasks_hosts.networks.adapters import Network

# An input that has hardly varied so far would otherwise become huge when it first does.
_MOST_DEVIATIONS = 10.0


def normalizing(network: Network, obs_shape: tuple[int, ...]) -> Network:
    """The network, with parameters ``{"network": ..., "observations": ...}``."""

    def init(key: Array) -> PyTree:
        size = math.prod(obs_shape)
        statistics = {"mean": jnp.zeros(size), "variance": jnp.ones(size), "count": jnp.zeros(())}
        return {"network": network.init(key), "observations": statistics}

    def apply(params: PyTree, obs: Array) -> PyTree:
        statistics = jax.lax.stop_gradient(params["observations"])
        # The absolute value matters only to a fingerprint, which tries made-up parameters.
        scale = jax.lax.rsqrt(jnp.abs(statistics["variance"]) + 1e-8)
        standard = (obs - statistics["mean"][None]) * scale[None]
        return network.apply(params["network"], jnp.clip(standard, -_MOST_DEVIATIONS, _MOST_DEVIATIONS))

    return Network(init, apply, network.feature_dim)


def with_observations(statistics: dict[str, Array], obs: Array) -> dict[str, Array]:
    """The mean, variance and count of all the observations so far, and of these ``[B, D]`` ones."""
    count = statistics["count"] + len(obs)
    share = len(obs) / count
    gap = obs.mean(axis=0) - statistics["mean"]
    variance = (1 - share) * statistics["variance"] + share * obs.var(axis=0) + share * (1 - share) * gap**2
    return {"mean": statistics["mean"] + share * gap, "variance": variance, "count": count}
