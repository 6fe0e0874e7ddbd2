"""Separate encoders for an actor and a critic, which tasks take for one encoder of twice the width."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree
from auxtasks.attachment import SIDES
from auxtasks_hosts.networks.transfer import HeadedNetwork


class SeparateEncoders:
    """Two copies of a network, with parameters ``{"actor": ..., "critic": ...}``.

    The methods are those of ``HeadedNetwork``. Where a run is measured or passes its encoder on, the actor's stands
    for both. A stored encoder starts both.
    """

    def __init__(self, network: HeadedNetwork) -> None:
        self._network = network
        self.feature_dim = 2 * network.feature_dim

    def init(self, key: Array, base_params: PyTree = None) -> PyTree:
        keys = dict(zip(SIDES, jax.random.split(key), strict=True))
        return {side: self._network.init(keys[side], base_params) for side in SIDES}

    def base_params(self, params: PyTree) -> PyTree:
        return self._network.base_params(params["actor"])

    def encoder_activations(self, params: PyTree, obs: Array) -> tuple[Array, dict[str, Array]]:
        features, layers = _of_both(self._network.encoder_activations, params, obs)
        return features[0], layers

    def apply(self, params: PyTree, obs: Array) -> Any:
        features, layers = _of_both(self._network.apply, params, obs)
        return jnp.concatenate(features, axis=1), layers

    def map_base(self, function: Callable[[PyTree, PyTree], PyTree], params: PyTree, other: PyTree) -> PyTree:
        return {side: self._network.map_base(function, params[side], other[side]) for side in SIDES}


def _of_both(apply: Callable[[PyTree, Array], Any], params: PyTree, obs: Array) -> tuple[list[Array], dict[str, Array]]:
    features = []
    layers: dict[str, Array] = {}
    for side in SIDES:
        own_features, own_layers = apply(params[side], obs)
        features.append(own_features)
        layers |= {f"{side}/{name}": layer for name, layer in own_layers.items()}
    return features, layers
