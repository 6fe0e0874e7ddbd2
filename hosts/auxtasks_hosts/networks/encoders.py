"""The built-in encoders. Each returns its features and its named activations."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax import Array

from auxtasks_hosts.cpu.convolution import LAYOUT
from auxtasks_hosts.networks.settings import NetworkSettings

Activations = tuple[Array, dict[str, Array]]
Shape = tuple[int, ...]

_MINATAR = [(16, 3, 1)]
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_NATURE_SMALLEST_SIDE = 36


KERNELS = {
    "lecun": jax.nn.initializers.lecun_normal(),
    "torch": jax.nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
}


class Layers(NamedTuple):
    """How an encoder's layers are made."""

    rngs: nnx.Rngs
    layer_norm: bool = False
    initializer: str = "lecun"

    def linear(self, inputs: int, outputs: int) -> nnx.Linear:
        if self.initializer == "lecun":
            return nnx.Linear(inputs, outputs, rngs=self.rngs)

        def draw(key: Array, shape: Any, dtype: Any = None, out_sharding: Any = None) -> Array:
            return jax.random.uniform(key, shape, dtype, -(inputs**-0.5), inputs**-0.5)

        return nnx.Linear(inputs, outputs, kernel_init=draw, bias_init=draw, rngs=self.rngs)


class DenseEncoder(nnx.Module):
    """Dense ReLU layers on the flattened input."""

    def __init__(self, inputs: int, widths: Sequence[int], layers: Layers) -> None:
        self.dense = nnx.List([layers.linear(*sizes) for sizes in itertools.pairwise([inputs, *widths])])
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=layers.rngs) for width in widths if layers.layer_norm])

    def __call__(self, obs: Array) -> Activations:
        x, layers = obs.reshape(len(obs), -1), {}
        for i, dense in enumerate(self.dense):
            x = layers[f"dense{i + 1}"] = jax.nn.relu(self.norms[i](dense(x)) if self.norms else dense(x))
        return x, layers


class Conv(nnx.Module):
    """An unpadded convolution, whose kernel is that of a dense layer on each patch."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int, layers: Layers) -> None:
        self.side, self.stride = side, stride
        # As in Flax's own layer, so that the fast path for a CPU is put in its place in the same way.
        self.conv_general_dilated: Any = jax.lax.conv_general_dilated
        self.dense = layers.linear(side * side * inputs, outputs)

    def __call__(self, images: Array) -> Array:
        kernel = self.dense.kernel[...].reshape(self.side, self.side, images.shape[-1], -1)
        outputs = self.conv_general_dilated(images, kernel, [self.stride] * 2, "VALID", dimension_numbers=LAYOUT)
        # With a row a pixel, the bias's gradient is a sum along one axis, which XLA takes several times as fast.
        rows = outputs.reshape(-1, outputs.shape[-1]) + self.dense.bias[None]  # type: ignore[index]
        return jax.lax.optimization_barrier(rows).reshape(outputs.shape)


class ConvNet(nnx.Module):
    """ReLU convolutions, each given as (channels, side, stride) with no padding, then one dense layer."""

    def __init__(
        self,
        obs_shape: Sequence[int],
        convolutions: Sequence[tuple[int, int, int]],
        width: int,
        layers: Layers,
    ) -> None:
        *sides, channels = obs_shape
        self.convolutions: nnx.List[Conv] = nnx.List()
        for outputs, side, stride in convolutions:
            if len(sides) != 2 or min(sides) < side:
                raise ValueError("its convolutions need a larger image, with channels last")
            self.convolutions.append(Conv(channels, outputs, side, stride, layers))
            sides, channels = [(size - side) // stride + 1 for size in sides], outputs
        self.top = DenseEncoder(math.prod(sides) * channels, [width], layers)

    def __call__(self, obs: Array) -> Activations:
        x, layers = obs, {}
        for i, convolution in enumerate(self.convolutions):
            x = layers[f"conv{i + 1}"] = jax.nn.relu(convolution(x))
        features, top_layers = self.top(x)
        return features, layers | top_layers


def mlp(obs_shape: Shape, rngs: nnx.Rngs, hidden: tuple[int, ...] = (64, 64), layer_norm: bool = False) -> nnx.Module:
    """Dense ReLU layers on the flattened observation."""
    return DenseEncoder(math.prod(obs_shape), hidden, Layers(rngs, layer_norm))


def minatar(obs_shape: Shape, rngs: nnx.Rngs, width: int = 128, layer_norm: bool = False) -> nnx.Module:
    """One 3x3 convolution and a dense layer (Young and Tian 2019)."""
    return ConvNet(obs_shape, _MINATAR, width, Layers(rngs, layer_norm))


def nature(obs_shape: Shape, rngs: nnx.Rngs, width: int = 512, layer_norm: bool = False) -> nnx.Module:
    """Three convolutions and a dense layer (Mnih et al. 2015)."""
    return ConvNet(obs_shape, _NATURE, width, Layers(rngs, layer_norm))


def default_encoder(obs_shape: Shape, rngs: nnx.Rngs, settings: NetworkSettings) -> nnx.Module:
    """An MLP if ``hidden`` is given or the input is no image; else the MinAtar net, or the Nature CNN."""
    layers = Layers(rngs, settings.layer_norm, settings.initializer)
    if settings.hidden or len(obs_shape) != 3 or min(obs_shape[:2]) < 3:
        return DenseEncoder(math.prod(obs_shape), settings.hidden or (64, 64), layers)
    if min(obs_shape[:2]) < _NATURE_SMALLEST_SIDE:
        return ConvNet(obs_shape, _MINATAR, settings.conv_features or 128, layers)
    return ConvNet(obs_shape, _NATURE, settings.conv_features or 512, layers)
