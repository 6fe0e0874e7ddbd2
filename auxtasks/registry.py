"""Find tasks, encoders, envs, MDPs, metrics and hosts by name, in installed packages and in plugin files."""

import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks.calls import construct, parse_sum
from auxtasks.composition import Tasks, TasksLike, Term, snake_case
from auxtasks.errors import UsageError, unknown
from auxtasks.hooks import Plugins, hookimpl
from auxtasks.host import Host
from auxtasks.metrics import summary
from auxtasks.task import AuxTask

PathLike = str | os.PathLike[str]

SOURCE = "__auxtasks_source__"
"""Where a plugin file's module keeps the source that was run."""


class Catalogue(Mapping[str, Any]):
    """All that plugins offer of one kind, by name."""

    def __init__(self, kind: str, plugins: Plugins, base: type | None = None) -> None:
        self.kind, self._broken = kind, plugins.broken
        self._entries: dict[str, dict[str, Any]] = {}
        for plugin, name, entry in plugins.collect(f"auxtasks_{kind.lower()}s", base):
            self._entries.setdefault(name, {})[plugin] = entry

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Any:
        plugin = self.plugin_of(name)
        return self._entries[name][plugin]

    def plugin_of(self, name: str) -> str:
        """The plugin that provides a name."""
        if name not in self._entries:
            causes = "".join(f"\nThe plugin {plugin} is broken: {why}" for plugin, why in self._broken.items())
            raise UsageError(unknown(self.kind, name, self._entries) + causes)
        plugin, *others = self._entries[name]
        if others:
            raise UsageError(
                f"the {self.kind} name {name!r} is taken by both {' and '.join([plugin, *others])}. "
                f"Rename one of the {self.kind}s, or remove one of the plugins."
            )
        return plugin


class Registry:
    """The tasks, encoders, envs, MDPs, metrics and hosts of every installed plugin, and of the given plugin files.

    >>> str(Registry().parse("ensemble + 0.5*random_cumulants(heads=20)"))
    'ensemble + 0.5*random_cumulants(heads=20)'

    Attributes:
        broken: why each unusable plugin was left out, by the plugin's name.
        sources: each plugin file's content by its path, from which another process can make the same registry.
    """

    def __init__(self, files: Iterable[PathLike] | PathLike | Mapping[Path, bytes] = ()) -> None:
        self._plugins = plugins = Plugins("auxtasks")
        self.sources = dict(files) if isinstance(files, Mapping) else _read(files)
        for file, source in self.sources.items():
            try:
                plugins.register(str(file), _load_file(file, source))
            except (Exception, SystemExit) as error:
                plugins.report(str(file), error)
        self.tasks = Catalogue("task", plugins, AuxTask)
        self.broken = plugins.broken

    @functools.cached_property
    def encoders(self) -> Catalogue:
        """For a deep host's ``encoder``."""
        return Catalogue("encoder", self._plugins)

    @functools.cached_property
    def envs(self) -> Catalogue:
        """For ``--env``, and for a study's ``envs``."""
        return Catalogue("env", self._plugins)

    @functools.cached_property
    def mdps(self) -> Catalogue:
        """For ``flow``, and for ``tabular/`` envs."""
        return Catalogue("MDP", self._plugins)

    @functools.cached_property
    def metrics(self) -> Catalogue:
        """Every host measures its features by each of these."""
        return Catalogue("metric", self._plugins)

    @functools.cached_property
    def hosts(self) -> Catalogue:
        """For ``--host``, and for a study's ``hosts``."""
        return Catalogue("host", self._plugins, Host)

    def parse(self, spec: str) -> Tasks:
        """Build the tasks of a spec."""
        calls = parse_sum(spec)
        return Tasks(tuple(Term(construct(self.tasks[call.name], call), call.name, call.weight) for call in calls))

    def measure(self, features: np.ndarray) -> dict[str, float | None]:
        """Every metric of ``[n, K]`` features. One that fails is reported and is None, so that no run is lost."""
        values: dict[str, float | None] = dict(summary(features))
        for name in self.metrics:
            try:
                if name in values:
                    raise UsageError("a built-in metric has that name")
                values[name] = None
                values[name] = float(self.metrics[name](np.array(features, float)))
            except Exception as error:
                self._plugins.report(f"metric {name}", error)
        return values


def resolve(tasks: TasksLike, registry: Registry | None = None) -> Tasks:
    """Turn a spec, a task, a sum or a sequence of these into one weighted sum."""
    if isinstance(tasks, str):
        return (registry or Registry()).parse(tasks)
    if isinstance(tasks, AuxTask | Tasks):
        return Tasks() + tasks
    if isinstance(tasks, Term):
        return Tasks((tasks,))
    if isinstance(tasks, Iterable):
        return sum((resolve(item, registry) for item in tasks), Tasks())
    hint = f"; write {tasks.__name__}()" if isinstance(tasks, type) else ""
    raise UsageError(f"expected a spec, a task or a list of them, not {tasks!r}{hint}")


def _read(files: Iterable[PathLike] | PathLike) -> dict[Path, bytes]:
    paths = [Path(file).expanduser().resolve() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    for path in paths:
        if not path.is_file():
            raise UsageError(f"the plugin file {path} does not exist; give a Python file with task classes")
    return {path: path.read_bytes() for path in paths}


def _load_file(file: Path, source: bytes) -> object:
    # One module for each version of a file, under a name that worker processes arrive at too.
    name = f"auxtasks_file_{re.sub(r'[^A-Za-z0-9]', '_', file.stem)}_"
    name += hashlib.sha256(os.fsencode(file) + source).hexdigest()[:12]
    # It is run afresh for each registry, because it may read other files that have changed since the last time.
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(file)
    vars(module)[SOURCE] = source
    try:
        # Not importlib: its bytecode cache misses an edit of equal length within one second.
        exec(compile(source, file, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    if hasattr(module, "auxtasks_tasks"):
        return module
    classes = {
        snake_case(cls.__name__): cls
        for cls in vars(module).values()
        if isinstance(cls, type) and issubclass(cls, AuxTask) and cls.__module__ == name
        if not cls.__name__.startswith("_")
    }
    hooks = {
        name: hookimpl(hook) for name, hook in vars(module).items() if name.startswith("auxtasks_") and callable(hook)
    }
    if not (classes or hooks):
        raise TypeError("it defines no subclass of AuxTask, and no function marked @auxtasks.hookimpl")
    return types.SimpleNamespace(auxtasks_tasks=hookimpl(lambda: classes), **hooks)
