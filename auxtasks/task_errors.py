"""Hold a task to the interface, and name it in whatever goes wrong."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks.composition import Term
from auxtasks.errors import TaskError, UsageError
from auxtasks.task import PyTree


class NotScalar(TypeError):
    """A loss or a logged metric has axes."""


class StateDrift(TypeError):
    """A state changed its structure, a shape or a dtype."""


def checked_loss(result: Any) -> tuple[Array, dict[str, Array]]:
    loss, metrics = result if isinstance(result, tuple) else (result, {})
    for name, value in [("the loss", loss), *metrics.items()]:
        if value is None or jnp.shape(value) != ():
            found = "is None" if value is None else f"has shape {jnp.shape(value)}"
            raise NotScalar(f"{name} must be a scalar, but {found}. batch.mean averages over rows alone")
    return jnp.asarray(loss, float), {name: jnp.asarray(value, float) for name, value in metrics.items()}


def checked_shape(method: str, value: Any, shape: tuple[int, ...]) -> Array:
    if value is None or jnp.shape(value) != shape:
        raise ValueError(
            f"{method} must give an array of shape {shape}, not {None if value is None else jnp.shape(value)}"
        )
    return value


def checked_state(old: PyTree, new: PyTree, method: str = "update_state") -> PyTree:
    def layout(state: PyTree) -> Any:
        leaves, structure = jax.tree.flatten(state)
        return structure, [f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}" for leaf in leaves]

    if layout(old) != layout(new):
        raise StateDrift(f"{method} must keep the layout of what it renews, {layout(old)}, but gave {layout(new)}")
    return new


@contextlib.contextmanager
def naming_task(label: str, term: Term) -> Iterator[None]:
    """Name the task, and the line in its own file, in whatever its code raises."""
    try:
        yield
    except UsageError as error:
        raise type(error)(f"task {label!r}: {error}") from error
    except Exception as error:
        methods = [method for _, method in inspect.getmembers(type(term.task), inspect.isfunction)]
        files = {method.__code__.co_filename for method in methods if method.__module__ == term.task.__module__}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise TaskError(f"task {label!r} raised {type(error).__name__}{where}: {error}") from error
