"""Describe what a registry holds."""

import inspect
from typing import Any

from auxtasks.calls import options_of
from auxtasks.composition import MIXING, Term
from auxtasks.main_policy import can_be_main
from auxtasks.registry import Catalogue, Registry
from auxtasks.testing.synthetic import accepted_kinds

Entry = dict[str, Any]

# What a host passes to an encoder or a metric, and what Linen adds to every module.
_GIVEN = {"encoder": ("obs_shape", "rngs", "parent", "name"), "metric": ("features",)}


def tasks(registry: Registry) -> list[Entry]:
    """``hosts`` and ``inputs`` are where ``init`` accepts the default options, or None if that cannot be told."""
    entries = []
    for name, cls in registry.tasks.items():
        try:
            kinds = accepted_kinds(Term(cls(), name))
        except Exception:
            # It needs an option, or is broken, which `check` explains.
            kinds = None
        hosts = kinds and [name for name, host in registry.hosts.items() if set(host.inputs) & set(kinds)]
        entries.append(
            _entry(registry.tasks, name) | {"hosts": hosts, "inputs": kinds, "can_be_main": can_be_main(cls)}
        )
    return entries


def others(registry: Registry) -> dict[str, list[Entry]]:
    catalogues = (registry.encoders, registry.envs, registry.mdps, registry.metrics)
    entries = {catalogue.kind: [_entry(catalogue, name) for name in catalogue] for catalogue in catalogues}
    hosts = [{"name": name, "package": _package(registry.hosts, name), "options": {}} for name in registry.hosts]
    return {"host": hosts} | entries


def where(task: Entry, registry: Registry) -> str:
    """The hosts on which a task runs, with the kinds of input that it needs if it does not take them all."""
    if task["hosts"] is None:
        return "unknown"
    hosts = []
    for name in task["hosts"]:
        given = registry.hosts[name].inputs
        accepted = [f"{kind}s" for kind in given if kind in task["inputs"]]
        hosts.append(name if len(accepted) == len(given) else f"{name} ({', '.join(accepted)})")
    return ", ".join(hosts) + ("\nalso as --main" if task["can_be_main"] else "")


def options(entry: Entry) -> str:
    shown = {name: value for name, value in entry["options"].items() if value or name not in MIXING}
    return ", ".join(f"{name}={value!r}" for name, value in shown.items())


def _package(catalogue: Catalogue, name: str) -> str:
    plugin = catalogue.plugin_of(name)
    return plugin.rpartition(" (")[0] if plugin.endswith(")") else plugin


def _entry(catalogue: Catalogue, name: str) -> Entry:
    entry = catalogue[name]
    summary = inspect.cleandoc(entry.__doc__ or "").partition("\n")[0]
    given = _GIVEN.get(catalogue.kind, ())
    parameters = options_of(entry) if callable(entry) else {}
    defaults = {option: each.default for option, each in parameters.items() if option not in given}
    return {
        "name": name,
        "package": _package(catalogue, name),
        "plugin": catalogue.plugin_of(name),
        # dataclasses write the signature where a class has no docstring.
        "summary": "" if summary.startswith(f"{getattr(entry, '__name__', '')}(") else summary,
        "options": {option: None if value is inspect.Parameter.empty else value for option, value in defaults.items()},
    }
