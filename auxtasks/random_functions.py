"""Frozen random functions of observations, each suited to one kind of input."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_WIDTH = 64
_PATCH_CHANNELS = 8
_PATCHES_PER_SIDE = 12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomTable:
    """An independent standard normal for each state and output."""

    table: Array

    @classmethod
    def draw(cls, key: Array, states: int, outputs: int, dtype: Any) -> RandomTable:
        return cls(jax.random.normal(key, (states, outputs), dtype))

    def __call__(self, obs: Array) -> Array:
        return self.table[obs]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomNetwork:
    """A tanh MLP, behind one strided convolution if the input is a large image.

    tanh keeps the outputs bounded when a trained agent reaches states unlike those of the sample.
    """

    patch_kernel: Array | None
    hidden: tuple[Array, Array]
    output: tuple[Array, Array]

    @classmethod
    def draw(
        cls, key: Array, obs_shape: tuple[int, ...], outputs: int, dtype: Any, sample: Array | None
    ) -> RandomNetwork:
        """Draw weights, scaled so that each layer is standardised on ``sample``, or on noise without one."""
        patch_key, hidden_key, output_key, noise_key = jax.random.split(key, 4)
        if sample is None:
            sample = jax.random.normal(noise_key, (128, *obs_shape), dtype)
        side = min(obs_shape[:2]) // _PATCHES_PER_SIDE if len(obs_shape) == 3 else 1
        patch_kernel = None
        if side > 1:
            shape = (side, side, obs_shape[2], _PATCH_CHANNELS)
            patch_kernel = jax.nn.initializers.lecun_normal()(patch_key, shape, dtype)
        # Without the barrier, XLA would sum over the sample while it compiles, which is far slower.
        inputs = _flatten(patch_kernel, jax.lax.optimization_barrier(sample.astype(dtype)))

        kernel = jax.random.normal(hidden_key, (inputs.shape[1], _WIDTH), dtype)
        if len(obs_shape) == 1:
            # A vector's entries have units of their own: a velocity may be a hundredth of a position.
            kernel /= _or_one(jnp.ptp(inputs, axis=0))[:, None]
        # One scale for the layer. Unit by unit, those that the sample barely moves would saturate.
        hidden = _standardised(kernel, inputs, jnp.std(inputs @ kernel, axis=0).mean())
        activations = jnp.tanh(inputs @ hidden[0] + hidden[1])
        kernel = jax.random.normal(output_key, (_WIDTH, outputs), dtype) / _WIDTH**0.5
        output = _standardised(kernel, activations, jnp.std(activations @ kernel, axis=0))
        return cls(patch_kernel, hidden, output)

    def __call__(self, obs: Array) -> Array:
        activations = jnp.tanh(_flatten(self.patch_kernel, obs) @ self.hidden[0] + self.hidden[1])
        return activations @ self.output[0] + self.output[1]


def _flatten(patch_kernel: Array | None, obs: Array) -> Array:
    if patch_kernel is not None:
        layout = ("NHWC", "HWIO", "NHWC")
        stride = patch_kernel.shape[:2]
        obs = jnp.tanh(jax.lax.conv_general_dilated(obs, patch_kernel, stride, "VALID", None, None, layout))
    return obs.reshape(len(obs), -1)


def _standardised(kernel: Array, inputs: Array, spread: Array) -> tuple[Array, Array]:
    kernel = kernel / _or_one(spread)
    return kernel, -inputs.mean(axis=0) @ kernel


def _or_one(spread: Array) -> Array:
    return jnp.where(spread > 1e-5, spread, 1)
