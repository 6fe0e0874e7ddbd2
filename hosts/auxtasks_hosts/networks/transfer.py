"""An encoder for transfer: perhaps frozen, and perhaps under further layers of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree
from auxtasks.mlp import MLP
from auxtasks_hosts.networks.adapters import Network


class HeadedNetwork:
    """What the tasks take for their encoder: the encoder itself, and then any hidden layers of the head.

    With hidden layers, the parameters are ``{"base": ..., "head": ...}``. Without, they are the encoder's own.
    """

    def __init__(self, base: Network, head_hidden: Sequence[int], frozen: bool) -> None:
        self.base, self._head_hidden, self._frozen = base, head_hidden, frozen
        self.feature_dim = head_hidden[-1] if head_hidden else base.feature_dim

    def init(self, key: Array, base_params: PyTree = None) -> PyTree:
        if base_params is None:
            base_params = self.base.init(key)
        if not self._head_hidden:
            return base_params
        sizes = (self.base.feature_dim, *self._head_hidden)
        return {"base": base_params, "head": MLP.draw(jax.random.fold_in(key, 2**31), sizes, jnp.float32)}

    def base_params(self, params: PyTree) -> PyTree:
        return params["base"] if self._head_hidden else params

    def encoder_activations(self, params: PyTree, obs: Array) -> tuple[Array, dict[str, Array]]:
        """The encoder's own features and named activations, whatever head lies on top."""
        encoded = self.base.apply(self.base_params(params), obs)
        return encoded if isinstance(encoded, tuple) else (encoded, {})

    def apply(self, params: PyTree, obs: Array) -> Any:
        features, layers = self.encoder_activations(params, obs)
        if self._frozen:
            features, layers = jax.lax.stop_gradient((features, layers))
        if self._head_hidden:
            features = jax.nn.relu(params["head"](features))
        return features, layers

    def map_base(self, function: Callable[[PyTree, PyTree], PyTree], params: PyTree, other: PyTree) -> PyTree:
        """``params``, with the encoder's own part replaced by ``function`` of that part and of ``other``'s."""
        base = function(self.base_params(params), self.base_params(other))
        return params | {"base": base} if self._head_hidden else base
