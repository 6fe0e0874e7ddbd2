"""Keep an optimiser's state in step with parameters that a task has rewritten."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from auxtasks.task import PyTree


def restarted_where_changed(
    optimizer: optax.GradientTransformation, optimizer_state: PyTree, old_params: PyTree, new_params: PyTree
) -> PyTree:
    """The optimiser's state, with its initial values at each entry whose parameter has changed.

    An array of the state belongs to the parameter with whose path its own path ends. Counters are left alone.
    """
    changed = dict(jax.tree.leaves_with_path(jax.tree.map(jnp.not_equal, old_params, new_params)))

    def restart(path: Any, current: Array, initial: Array) -> Array:
        for start in range(len(path)):
            if path[start:] in changed and changed[path[start:]].shape == current.shape:
                return jnp.where(changed[path[start:]], initial, current)
        return current

    return jax.tree.map_with_path(restart, optimizer_state, optimizer.init(new_params))


def only_if[T](due: Array, function: Callable[[T], T], value: T) -> T:
    """``function(value)`` if it is due, by a loop of one pass or none. A cond would copy ``value`` every time."""
    return jax.lax.fori_loop(0, due.astype(jnp.int32), lambda _, value: function(value), value)
