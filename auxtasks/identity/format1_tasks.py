"""Tell whether a task is still the one that a run of format 1 was made with.

Format 1 stored no fingerprints. It knew a user's task by its source text, and a built-in one by its name alone.
So ``format1.json`` records what each built-in task then computed, on the small problems below.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from auxtasks.composition import MIXING, Term, lasting_repr
from auxtasks.errors import Unsupported
from auxtasks.identity.defaults import is_built_in
from auxtasks.identity.descriptions import Description
from auxtasks.identity.fingerprints import Numbers, numbers_agree
from auxtasks.identity.format1 import recorded
from auxtasks.identity.format1_source import source_digest
from auxtasks.identity.traced import task_fingerprints
from auxtasks.objective import Objective
from auxtasks.registry import Registry
from auxtasks.spec import Spec
from auxtasks.task import AuxTask
from auxtasks.value_task import ValueTask
from auxtasks.values import ActionValues, StateValues

Problem = Literal["flow", "frame", "stack", "main"]

_SCHEDULE_PROBES = (0, *(2**power for power in range(31)))


def task_changes(stored: Description, terms: Mapping[str, Term]) -> list[str]:
    """In words, the tasks whose code has changed since a run of format 1 was made."""
    changes = []
    for label, term in terms.items():
        before = stored["format1"]["tasks"][label]
        options = _options(term)
        task_type: Any = type(term.task)
        if before["code"] != source_digest(term.task):
            changes.append(f"the source of the task {label} has changed")
        elif any(options.get(name, text) != text for name, text in before["options"].items()):
            changes.append(f"an option of the task {label} has changed")
        elif is_built_in(term) and not still_computes_the_same(task_type, problem_of(stored, label)):
            changes.append(f"the built-in task {label} has been corrected or edited since")
    return changes


def problem_of(stored: Description, label: str) -> Problem:
    """The small problem that is most like the one that a stored run's task had."""
    if "agent" not in stored:
        return "flow"
    if label == stored["main"]:
        return "main"
    return "stack" if stored["agent"]["frame_stack"] > 1 else "frame"


@functools.cache
def built_in_is_unchanged(name: str, problem: Problem) -> bool:
    return name in recorded()["tasks"] and still_computes_the_same(Registry().tasks[name], problem)


@functools.cache
def still_computes_the_same(task_type: Any, problem: Problem) -> bool:
    record = next(each for each in recorded()["tasks"].values() if each["class"] == task_type.__name__)
    task = task_type(**{option: ast.literal_eval(text) for option, text in record["options"].items()})
    return numbers_agree(
        reference_numbers(task, problem), record["numbers"]["frame" if problem == "stack" else problem]
    )


def reference_numbers(task: AuxTask, problem: Problem) -> Numbers:
    """What a task computes on a small problem, or nothing if it does not run there."""
    sizes: Any = {"num_actions": 3, "feature_dim": 8, "discount": 0.9}
    main = None
    if problem == "flow":
        spec = Spec(obs_shape=(), num_states=11, dtype=np.float64, values=StateValues(), exact=True, **sizes)
        encoder = jax.ShapeDtypeStruct((11, 8), np.float64)
    else:
        spec = Spec(obs_shape=(4, 4, 2), values=ActionValues("mse"), **sizes)
        spec = dataclasses.replace(spec, frame_stack=2 if problem == "stack" else 1)
        encoder = jax.ShapeDtypeStruct((32, 8), np.float32)
        main = Term(ValueTask(control=True), "main")

    def encode(weights: jax.Array, obs: jax.Array) -> jax.Array:
        return weights[obs] if problem == "flow" else jnp.tanh(obs.reshape(len(obs), -1) @ weights)

    with jax.enable_x64(problem == "flow"):
        try:
            term = Term(task, "it")
            objective = Objective(spec, encode, main=term) if problem == "main" else Objective(spec, encode, term, main)
            return task_fingerprints(objective, encoder, rows=16, sample_rows=32)["task it"].computed_numbers() or []
        except Unsupported:
            return []


def _options(term: Term) -> dict[str, str]:
    options = {name: lasting_repr(value) for name, value in term.options.items()}
    if callable(schedule := term.task.weight_schedule):
        options["weight_schedule"] = repr(tuple((n, round(float(schedule(n)), 6)) for n in _SCHEDULE_PROBES))
    return {name: text for name, text in options.items() if name not in MIXING or term.options[name]}
