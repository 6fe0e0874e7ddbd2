"""Where the main policy comes from: a task on which the agent acts, or a policy that no task learns."""

from __future__ import annotations

import dataclasses
from typing import Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from auxtasks.composition import Tasks, TasksLike
from auxtasks.errors import UsageError
from auxtasks.registry import Registry, resolve
from auxtasks.spec import Spec
from auxtasks.task import AuxTask


@runtime_checkable
class Policy(Protocol):
    """A main policy that no task learns: the tabular host's fixed one, or an actor of your own."""

    def at(self, obs: Array, features: Array) -> tuple[Array, Array]:
        """The action probabilities and the action values, both ``[B, A]``."""

    def action_values(self, features: Array) -> Array:
        """``[B, A]``: the action values, from features alone."""


def can_be_main(task_type: type[AuxTask]) -> bool:
    """Whether an agent can act on a task of this class."""
    return task_type.can_be_main and getattr(task_type, "action_values", None) is not None


def main_task(main: TasksLike, registry: Registry | None = None) -> Tasks:
    """Resolve ``main``, and check that it is one task that an agent can act on."""
    tasks = resolve(main, registry)
    if len(tasks) != 1 or not can_be_main(type(tasks.terms[0].task)):
        raise UsageError(
            f"{str(tasks)!r} cannot be the main task. That must be a single task that has action_values, "
            "such as q; add the others as auxiliary tasks."
        )
    return tasks


@dataclasses.dataclass(frozen=True)
class UniformPolicy:
    spec: Spec

    def at(self, obs: Array, features: Array) -> tuple[Array, Array]:
        values = self.action_values(features)
        return values + 1 / self.spec.num_choices, values

    def action_values(self, features: Array) -> Array:
        return jnp.zeros((len(features), self.spec.num_choices), self.spec.dtype)
