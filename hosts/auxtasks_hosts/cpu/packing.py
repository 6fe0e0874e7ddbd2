"""A pytree with its small float arrays in one buffer. Each buffer adds to the cost of calling a compiled program."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from auxtasks import PyTree

_SMALL = 1 << 13

Packed = tuple[Array, list[Array | None]]


class Packing:
    """Packs trees that are laid out as the one that it last packed. For use under ``jax.jit``."""

    def pack(self, tree: PyTree) -> Packed:
        leaves, self._structure = jax.tree.flatten(tree)
        small = [leaf if leaf.dtype == jnp.float32 and leaf.size <= _SMALL else None for leaf in leaves]
        vector, self._unravel = ravel_pytree(small)
        return vector, [leaf if inside is None else None for leaf, inside in zip(leaves, small, strict=True)]

    def unpack(self, packed: Packed) -> PyTree:
        vector, others = packed
        pairs = zip(self._unravel(vector), others, strict=True)
        return jax.tree.unflatten(self._structure, [other if inside is None else inside for inside, other in pairs])
