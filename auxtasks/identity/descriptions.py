"""A run's identity, and the description of it that its folder stores.

A description is a dict of plain values. Beside whatever else a host puts there, it may hold:

- ``tasks``: by label, each task's name, weight and options, and the names of the options at their defaults;
- ``agent`` and ``reporting``: the host's settings;
- ``defaults``: the names of the settings that are at their defaults;
- ``env_settings``: the names of the settings that change the problem, and not the agent;
- ``fingerprints``: by name, the fingerprint of each part of the run.
"""

from __future__ import annotations

import ast
import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from auxtasks.folders import differences
from auxtasks.identity.fingerprints import Fingerprint
from auxtasks.output import to_json

if TYPE_CHECKING:
    from auxtasks.composition import Term

Description = dict[str, Any]

_COMPARED_APART = ("agent", "reporting", "tasks", "defaults", "env_settings", "fingerprints", "format1")
# An edit to one of these shows in the fingerprint of every task, which is then no news.
_UNDER_EVERY_TASK = ("env", "encoder")


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a run computes.

    Attributes:
        settings: all that can be written down as plain values.
        fingerprints: by name, such as ``env`` or ``task q``, one for each part that is code.
        format1_changes: for a description of format 1, which has no fingerprints, the changes to its code.
    """

    settings: Description
    fingerprints: dict[str, Fingerprint]
    format1_changes: Callable[[Description], list[str]] = lambda _: []

    @classmethod
    def of(cls, description: Description) -> Identity:
        """The identity that a folder has stored."""
        settings = {key: value for key, value in description.items() if key != "fingerprints"}
        return cls(settings, {part: Fingerprint(**each) for part, each in description.get("fingerprints", {}).items()})

    def description(self, with_numbers: bool = True) -> Description:
        fingerprints = {part: each.to_json(with_numbers) for part, each in self.fingerprints.items()}
        return json.loads(to_json(self.settings | {"fingerprints": fingerprints}))

    def with_settings(self, **settings: Any) -> Identity:
        return dataclasses.replace(self, settings=self.settings | settings)

    def changes_since(self, stored: Description) -> list[str]:
        """In words, how this run differs from a stored one. The list is empty if they are the same run."""
        return settings_changes(stored, self.settings) or self.code_changes_since(stored)

    def code_changes_since(self, stored: Description) -> list[str]:
        if "format1" in stored:
            return self.format1_changes(stored)
        earlier = Identity.of(stored).fingerprints
        changes = []
        for part, fingerprint in self.fingerprints.items():
            # A part that only one side has, such as a newly installed metric, changes nothing that was stored.
            if part in earlier and (change := fingerprint.change_since(earlier[part])):
                changes.append(f"the {part} {change}")
                if part in (*_UNDER_EVERY_TASK, f"task {self.settings.get('main')}"):
                    break
        return changes


def describe_tasks(terms: Mapping[str, Term]) -> Description:
    """The ``tasks`` of a description."""
    return {
        label: {
            "name": term.name,
            "weight": term.weight,
            "options": {name: option_text(repr(value)) for name, value in term.options.items()},
            "defaults": term.options_at_default,
        }
        for label, term in terms.items()
    }


def option_text(text: str) -> str:
    """An option's repr if it is a literal. Functions and arrays are told apart by the task's fingerprint."""
    try:
        ast.literal_eval(text)
    except ValueError, SyntaxError, MemoryError, RecursionError:
        return "..."
    return text


def settings_changes(stored: Description, asked: Description) -> list[str]:
    """Where the plain values of two descriptions disagree."""
    asked = json.loads(to_json(asked))
    plain = [{key: value for key, value in each.items() if key not in _COMPARED_APART} for each in (stored, asked)]
    changes = differences(plain[0], plain[1])
    return changes + group_changes("agent", stored, asked) + task_changes(stored, asked)


def task_changes(stored: Description, asked: Description, ignore_defaults: bool = False) -> list[str]:
    """Where the tasks' names, weights and options disagree. Options that neither side chose may be ignored."""
    stored_tasks, asked_tasks = stored.get("tasks", {}), asked.get("tasks", {})
    changes = []
    for label in stored_tasks | asked_tasks:
        before, now = stored_tasks.get(label), asked_tasks.get(label)
        if before is None or now is None:
            changes += differences(before, now, f".tasks.{label}")
            continue
        for key in ("name", "weight"):
            changes += differences(before[key], now[key], f".tasks.{label}.{key}")
        options = now["options"]
        if ignore_defaults:
            unchosen = {*before["defaults"]} & {*now["defaults"]}
            options = options | {name: before["options"][name] for name in unchosen}
        at_default = {*before["defaults"], *now["defaults"]}
        changes += _changed_values(before["options"], options, at_default, f".tasks.{label}.options")
    return changes


def group_changes(group: str, stored: Description, asked: Description) -> list[str]:
    """Where the ``agent`` or the ``reporting`` settings of two descriptions disagree."""
    at_default = {*stored.get("defaults", ()), *asked.get("defaults", ())}
    return _changed_values(stored.get(group, {}), asked.get(group, {}), at_default, f".{group}")


def _changed_values(stored: Description, asked: Description, at_default: Collection[str], path: str) -> list[str]:
    """A setting that only one side has was added or removed in between. At its default, it changes nothing."""
    ignored = {name for name in stored.keys() ^ asked.keys() if name in at_default}
    compared = [{name: value for name, value in each.items() if name not in ignored} for each in (stored, asked)]
    return differences(compared[0], compared[1], path)
