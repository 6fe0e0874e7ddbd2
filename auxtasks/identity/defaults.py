"""Let a stored run keep the defaults that it began with, so that the same command still resumes it."""

from __future__ import annotations

import ast
import json
from collections.abc import Collection
from typing import Any

from auxtasks.composition import Tasks, Term
from auxtasks.identity.descriptions import Description
from auxtasks.output import to_json


def is_built_in(term: Term) -> bool:
    return type(term.task).__module__.partition(".")[0] == "auxtasks_plugins"


def stored_defaults(stored: Description) -> dict[str, Any]:
    """The settings that a stored run had left to their defaults, with the values that these then had."""
    settings = stored.get("agent", {}) | stored.get("reporting", {})
    return {name: settings[name] for name in stored.get("defaults", ()) if name in settings}


def changed_defaults(defaults: dict[str, Any], today: dict[str, Any], given: Collection[str]) -> list[str]:
    """In words, those old defaults that apply and that differ from today's."""
    today = json.loads(to_json(today))
    return [
        f"{name}={value!r} (now {today[name]!r})"
        for name, value in defaults.items()
        if name not in given and today.get(name, value) != value
    ]


def with_stored_task_defaults(main: Tasks, tasks: Tasks, stored: Description) -> tuple[Tasks, Tasks, list[str]]:
    """The main and the auxiliary tasks with a stored run's defaults, and in words, the defaults that were kept.

    Only built-in tasks keep theirs. A new default in a user's own task is an edit, and so makes a new run.
    """
    terms, kept = [], []
    for label, term in (main + tasks).labelled().items():
        before = stored.get("tasks", {}).get(label)
        old = {}
        if before and before["name"] == term.name and is_built_in(term):
            for name, value in term.options.items():
                if name in before["defaults"] and name not in term.given_options:
                    stored_value = ast.literal_eval(before["options"][name])
                    if stored_value != value:
                        old[name] = stored_value
                        kept.append(f"{label}.{name}={stored_value!r} (now {value!r})")
        terms.append(term.with_options({}, old) if old else term)
    return Tasks(tuple(terms[: len(main)])), Tasks(tuple(terms[len(main) :])), kept
