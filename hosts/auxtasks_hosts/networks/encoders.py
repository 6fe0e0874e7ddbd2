"""The built-in encoders. Each returns its features and its named activations."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from auxtasks_hosts.cpu.convolution import LAYOUT
from auxtasks_hosts.networks.settings import NetworkSettings

Activations = tuple[Array, dict[str, Array]]
Shape = tuple[int, ...]

_MINATAR = [(16, 3, 1)]
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
NATURE_SMALLEST_SIDE = 36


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
        self.convolutions, outputs = _make_convolutions(obs_shape, convolutions, layers)
        self.top = DenseEncoder(outputs, [width], layers)

    def __call__(self, obs: Array) -> Activations:
        x, layers = _convolve(self.convolutions, obs)
        features, top_layers = self.top(x)
        return features, layers | top_layers


class MixedNet(nnx.Module):
    """Convolutions for each image among the parts, then one dense layer on their outputs and the other parts.

    Its input is ``depth`` frames side by side, in each of which the flattened parts lie side by side.
    """

    def __init__(self, part_shapes: Sequence[Shape], depth: int, width: int, layers: Layers) -> None:
        self.part_shapes = tuple(part_shapes)
        self.depth = depth
        self.towers: nnx.List[nnx.List[Conv]] = nnx.List()
        joined = 0
        for *sides, channels in part_shapes:
            tower, outputs = _make_convolutions((*sides, depth * channels), _convolutions_for(sides), layers)
            self.towers.append(tower)
            joined += outputs
        self.top = DenseEncoder(joined, [width], layers)

    def __call__(self, obs: Array) -> Activations:
        ends = list(itertools.accumulate(map(math.prod, self.part_shapes)))
        parts = jnp.split(obs.reshape(len(obs), self.depth, -1), ends[:-1], axis=-1)
        outputs = []
        layers: dict[str, Array] = {}
        for i, (part, shape, tower) in enumerate(zip(parts, self.part_shapes, self.towers, strict=True)):
            stacked = jnp.moveaxis(part.reshape(len(obs), self.depth, *shape), 1, -2)
            x, own_layers = _convolve(tower, stacked.reshape(*stacked.shape[:-2], -1))
            outputs.append(x.reshape(len(obs), -1))
            layers |= {f"part{i + 1}_{name}": layer for name, layer in own_layers.items()}
        features, top_layers = self.top(jnp.concatenate(outputs, axis=1))
        return features, layers | top_layers


def _make_convolutions(
    shape: Sequence[int], convolutions: Sequence[tuple[int, int, int]], layers: Layers
) -> tuple[nnx.List[Conv], int]:
    """The layers, and the size of their flattened output."""
    *sides, channels = shape
    made: nnx.List[Conv] = nnx.List()
    for outputs, side, stride in convolutions:
        if len(sides) != 2 or min(sides) < side:
            raise ValueError("its convolutions need a larger image, with channels last")
        made.append(Conv(channels, outputs, side, stride, layers))
        sides, channels = [(size - side) // stride + 1 for size in sides], outputs
    return made, math.prod(sides) * channels


def _convolve(convolutions: Iterable[Conv], x: Array) -> Activations:
    layers = {}
    for i, convolution in enumerate(convolutions):
        x = layers[f"conv{i + 1}"] = jax.nn.relu(convolution(x))
    return x, layers


def _convolutions_for(sides: Sequence[int]) -> list[tuple[int, int, int]]:
    """None at all for a vector or a tiny image."""
    if len(sides) != 2 or min(sides) < 3:
        return []
    return _MINATAR if min(sides) < NATURE_SMALLEST_SIDE else _NATURE


def mlp(obs_shape: Shape, rngs: nnx.Rngs, hidden: tuple[int, ...] = (64, 64), layer_norm: bool = False) -> nnx.Module:
    """Dense ReLU layers on the flattened observation."""
    return DenseEncoder(math.prod(obs_shape), hidden, Layers(rngs, layer_norm))


def minatar(obs_shape: Shape, rngs: nnx.Rngs, width: int = 128, layer_norm: bool = False) -> nnx.Module:
    """One 3x3 convolution and a dense layer (Young and Tian 2019)."""
    return ConvNet(obs_shape, _MINATAR, width, Layers(rngs, layer_norm))


def nature(obs_shape: Shape, rngs: nnx.Rngs, width: int = 512, layer_norm: bool = False) -> nnx.Module:
    """Three convolutions and a dense layer (Mnih et al. 2015)."""
    return ConvNet(obs_shape, _NATURE, width, Layers(rngs, layer_norm))


def default_encoder(
    obs_shape: Shape, rngs: nnx.Rngs, settings: NetworkSettings, part_shapes: Sequence[Shape] = ()
) -> nnx.Module:
    """An MLP if ``hidden`` is given or the input has no image. Else each image gets the MinAtar or the Nature CNN."""
    layers = Layers(rngs, settings.layer_norm, settings.initializer)
    towers = [_convolutions_for(shape[:-1]) for shape in part_shapes or [obs_shape]]
    if settings.hidden or not any(towers):
        return DenseEncoder(math.prod(obs_shape), settings.hidden or (64, 64), layers)
    width = settings.conv_features or (512 if _NATURE in towers else 128)
    if part_shapes:
        depth = obs_shape[0] // sum(map(math.prod, part_shapes))
        return MixedNet(part_shapes, depth, width, layers)
    return ConvNet(obs_shape, towers[0], width, layers)
