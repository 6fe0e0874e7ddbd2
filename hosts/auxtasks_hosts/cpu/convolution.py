"""Convolutions of ``[B, H, W, C]`` images as matrix products.

On a CPU, XLA multiplies matrices about three times as fast as it takes a convolution's gradient, and inside a loop ten
times. On a GPU, only small images are treated so: there a convolution of several seeds at once is a grouped one,
which is far slower than their products.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from auxtasks_hosts.cpu.compiler_options import on_cpu

LAYOUT = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
_THIN = 8
_SMALL_IMAGE_PIXELS = 1024
_MOST_PATCH_ENTRIES = 1 << 25


def convolve(
    images: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: Any = "VALID",
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = LAYOUT,
    feature_group_count: int = 1,
    **options: Any,
) -> Array:
    """``lax.conv_general_dilated``, as Flax's layers call it, by the fastest form for the layer and the device."""
    dilated = any(step != 1 for step in (*(lhs_dilation or ()), *(rhs_dilation or ())))
    usual = dimension_numbers == LAYOUT and feature_group_count == 1 and not dilated and not any(options.values())
    entries = images.size * math.prod(kernel.shape[:2]) / math.prod(strides)
    is_small = math.prod(images.shape[1:3]) <= _SMALL_IMAGE_PIXELS
    if not (usual and (on_cpu() or is_small) and 0 < entries <= _MOST_PATCH_ENTRIES):
        layout = (lhs_dilation, rhs_dilation, dimension_numbers, feature_group_count)
        return lax.conv_general_dilated(images, kernel, strides, padding, *layout, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    images = lax.pad(images, jnp.zeros((), images.dtype), [(low, high, 0) for low, high in [(0, 0), *padding, (0, 0)]])
    if not on_cpu():
        return _by_shifted_images(images, kernel, strides)
    if strides[0] > 1 and len(kernel) == 2 * strides[0] <= images.shape[1] and images.shape[-1] <= _THIN:
        return _by_half_patches(images, kernel, strides)
    return _by_patches(images, kernel, strides)


def _by_shifted_images(images: Array, kernel: Array, strides: Sequence[int]) -> Array:
    """The patches are slices of the image, so their gradient is a sum of padded arrays and needs no scatter."""
    rows, columns = (images.shape[i + 1] - kernel.shape[i] + 1 for i in range(2))
    shifted = [
        images[:, row : row + rows : strides[0], column : column + columns : strides[1]]
        for row, column in itertools.product(*map(range, kernel.shape[:2]))
    ]
    return jnp.concatenate(shifted, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def _by_half_patches(images: Array, kernel: Array, strides: Sequence[int]) -> Array:
    """A patch's lower half is the upper half of the one below, so on a first layer half the copying will do."""
    halves = _by_patches(images, jnp.concatenate(jnp.split(kernel, 2), axis=-1), strides)
    upper, lower = jnp.split(halves, 2, axis=-1)
    return upper[:, :-1] + lower[:, 1:]


def _by_patches(images: Array, kernel: Array, strides: Sequence[int]) -> Array:
    count, height, width, channels = images.shape
    rows, columns = (max((images.shape[i + 1] - kernel.shape[i]) // strides[i] + 1, 0) for i in range(2))
    image, row, column, line = jnp.ix_(*map(jnp.arange, (count, rows, columns, len(kernel))))
    starts = ((image * height + row * strides[0] + line) * width + column * strides[1]) * channels
    # Merged with the reshape that follows, the copying would go number by number, at a fifth of the speed.
    lines = set_xla_metadata(_runs(images, starts.ravel(), kernel.shape[1] * channels), inlineable="false")
    # Held this way round, the kernel's gradient transposes the outputs' gradient, and not the far larger patches.
    matrix = lax.optimization_barrier(kernel.reshape(-1, kernel.shape[-1]).T)
    return jnp.inner(lines.reshape(-1, matrix.shape[1]), matrix).reshape(count, rows, columns, len(matrix))


@functools.partial(jax.jit, static_argnums=2)
def _runs(images: Array, starts: Array, length: int) -> Array:
    layout = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
    return lax.gather(images.ravel(), starts[:, None], layout, (length,), mode="promise_in_bounds")
