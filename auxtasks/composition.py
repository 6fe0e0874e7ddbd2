"""Weighted sums of tasks."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from auxtasks.errors import UsageError

if TYPE_CHECKING:
    from auxtasks.task import AuxTask

MIXING = ("weight_schedule", "stop_gradient", "gradient_share", "attach")
"""The options that every task has, which say how it joins a sum."""


def lasting_repr(value: object) -> str:
    """A repr without the addresses that differ from one process to the next."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def snake_case(name: str) -> str:
    """``MyIdea`` is ``my_idea``, and ``HLGauss`` is ``hl_gauss``."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@dataclasses.dataclass(frozen=True)
class Term:
    """One task in a sum, with the name that it goes by and its weight."""

    task: AuxTask
    name: str
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.weight < math.inf:
            raise UsageError(f"the weight of {self.name} must be a finite number, zero or more: {self.weight}")
        # Here and not in AuxTask, whose subclasses' own __post_init__ need not call it.
        share, schedule = self.task.gradient_share, self.task.weight_schedule
        if share is not None and not 0 < share < 1:
            raise UsageError(f"{self.name}: gradient_share must lie between 0 and 1, such as 0.2, not {share!r}")
        if self.task.attach not in (None, "actor", "critic", "both"):
            raise UsageError(f"{self.name}: attach must be actor, critic or both, not {self.task.attach!r}")
        if not (schedule is None or callable(schedule) or _is_polyline(schedule)):
            raise UsageError(
                f"{self.name}: weight_schedule must be two or more (update, factor) points, with rising updates "
                f"and factors of zero or more, such as ((0, 1), (5000, 0)), not {schedule!r}"
            )

    @property
    def trains_encoder(self) -> bool:
        """Whether the task is meant to train the encoder."""
        return self.weight > 0 and self.task.trains_encoder and not self.task.stop_gradient

    @property
    def asks_for_a_share(self) -> bool:
        """Whether it has a ``gradient_share`` that is not just a default."""
        return self.task.gradient_share is not None and "gradient_share" not in self.options_at_default

    @property
    def options(self) -> dict[str, Any]:
        """The value of each of the task's options."""
        return {field.name: getattr(self.task, field.name) for field in dataclasses.fields(self.task)}

    @property
    def given_options(self) -> frozenset[str]:
        """The names of the options that were given when the task was made."""
        return vars(self.task)["_given_options"]

    @property
    def options_at_default(self) -> list[str]:
        """The names of the options that were left out, or were given their default value."""
        return [
            field.name
            for field in dataclasses.fields(self.task)
            if field.name not in self.given_options or _equal(getattr(self.task, field.name), field.default)
        ]

    def with_options(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Term:
        """This term with some options ``given``, and with other ``defaults`` for some that were left out."""
        task = dataclasses.replace(self.task, **{**defaults, **given})
        object.__setattr__(task, "_given_options", self.given_options | given.keys())
        return dataclasses.replace(self, task=task)

    def weight_at(self, count: Any) -> Any:
        """The weight after so many updates."""
        schedule = self.task.weight_schedule
        if schedule is None:
            return self.weight
        if callable(schedule):
            return self.weight * schedule(count)
        return self.weight * jnp.interp(jnp.asarray(count, float), *jnp.array(schedule, float).T)

    def __str__(self) -> str:
        changed = [
            f"{field.name}={lasting_repr(getattr(self.task, field.name))}"
            for field in dataclasses.fields(self.task)
            if not _equal(getattr(self.task, field.name), field.default)
        ]
        weight = "" if self.weight == 1 else f"{self.weight:.15g}*"
        return weight + self.name + (f"({', '.join(changed)})" if changed else "")


def _equal(value: Any, default: Any) -> bool:
    return value is default or (not hasattr(value, "shape") and value == default)


def _is_polyline(points: Any) -> bool:
    try:
        updates, factors = np.array(points, float).T
    except TypeError, ValueError:
        return False
    return np.size(updates) > 1 and np.isfinite(points).all() and (np.diff(updates) > 0).all() and factors.min() >= 0


@dataclasses.dataclass(frozen=True)
class Tasks:
    """A weighted sum of tasks: what a spec parses to, and what ``a + 0.5 * b`` gives."""

    terms: tuple[Term, ...] = ()

    def __iter__(self) -> Iterator[Term]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Tasks | AuxTask) -> Tasks:
        added = other.terms if isinstance(other, Tasks) else (Term(other, snake_case(type(other).__name__)),)
        return Tasks(self.terms + added)

    def __mul__(self, weight: float) -> Tasks:
        return Tasks(tuple(dataclasses.replace(term, weight=term.weight * weight) for term in self))

    __rmul__ = __mul__

    def __str__(self) -> str:
        return " + ".join(map(str, self))

    def labelled(self) -> dict[str, Term]:
        """The terms by label: the name, numbered from its second use on (``q``, ``q_2``)."""
        uses: Counter[str] = Counter()
        terms: dict[str, Term] = {}
        for term in self:
            label = term.name
            while label in terms:
                uses[term.name] += 1
                label = f"{term.name}_{uses[term.name] + 1}"
            terms[label] = term
        return terms


type TasksLike = str | AuxTask | Term | Tasks | Iterable[TasksLike]
