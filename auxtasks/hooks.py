"""The hooks through which packages add to auxtasks. They serve discovery and nothing else."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

if TYPE_CHECKING:
    from auxtasks.cli import Command
    from auxtasks.host import Host
    from auxtasks.task import AuxTask

hookspec = pluggy.HookspecMarker("auxtasks")
hookimpl = pluggy.HookimplMarker("auxtasks")
_log = logging.getLogger("auxtasks")


class _Hooks:
    @hookspec
    def auxtasks_tasks(self) -> dict[str, type[AuxTask]]:
        """Task classes by name. Found through the entry-point group ``auxtasks``."""
        raise NotImplementedError

    @hookspec
    def auxtasks_encoders(self) -> dict[str, Callable[..., Any]]:
        """Encoders by name: Linen classes, or NNX classes and functions that take ``(obs_shape, rngs)`` first."""
        raise NotImplementedError

    @hookspec
    def auxtasks_mdps(self) -> dict[str, Callable[..., Any]]:
        """Functions that return an ``MDP``, by name."""
        raise NotImplementedError

    @hookspec
    def auxtasks_envs(self) -> dict[str, Any]:
        """Envs by name: functions or classes that make a gymnasium env, a gymnax env or an ``MDP``.

        A gymnax env or an ``MDP`` may also be given as it is. A name may look like a gymnasium id.
        """
        raise NotImplementedError

    @hookspec
    def auxtasks_metrics(self) -> dict[str, Callable[[Any], float]]:
        """Functions from ``[n, K]`` NumPy features to a number, by name."""
        raise NotImplementedError

    @hookspec
    def auxtasks_hosts(self) -> dict[str, Host]:
        """Hosts by name. Each one runs tasks in a way of its own, such as one RL algorithm."""
        raise NotImplementedError

    @hookspec
    def auxtasks_commands(self) -> dict[str, type[Command]]:
        """Subcommands by name. Found through the entry-point group ``auxtasks.commands``."""
        raise NotImplementedError


class Plugins:
    """The plugins of one entry-point group, kept apart so that a broken one hides no other."""

    def __init__(self, group: str) -> None:
        self.broken: dict[str, str] = {}
        self._manager = pluggy.PluginManager("auxtasks")
        self._manager.add_hookspecs(_Hooks)
        # pluggy's own loader stops at the first plugin that raises, and skips a repeated name.
        for entry in sorted(entry_points(group=group), key=lambda entry: entry.value):
            name = f"{entry.dist.name if entry.dist else entry.name} ({entry.value})"
            try:
                self.register(name, entry.load())
            except (Exception, SystemExit) as error:
                self.report(name, error)

    def register(self, name: str, plugin: object) -> None:
        """Add an object or module that has hook implementations."""
        if self._manager.is_registered(plugin):
            return
        self._manager.register(plugin, name)
        try:
            if not self._manager.get_hookcallers(plugin):
                raise TypeError("it has no function marked @auxtasks.hookimpl")
            self._manager.check_pending()
        except Exception:
            self._manager.unregister(plugin)
            raise

    def report(self, name: str, error: BaseException) -> None:
        """Record and log that a plugin cannot be used."""
        if name not in self.broken:
            self.broken[name] = f"{type(error).__name__}: {error}"
            subject = name if name.startswith("metric ") else f"plugin {name}"
            _log.warning("%s is broken and was left out: %s", subject, self.broken[name])

    def collect(self, hook: str, base: type | None = None) -> list[tuple[str, str, Any]]:
        """Call ``hook`` on each plugin, and return ``(plugin, name, entry)`` triples.

        Each entry must be a subclass of ``base``, or an instance if that is a protocol, or else a callable.
        An env takes many forms, so it is checked only when it is used.
        """
        found = []
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            plugin = implementation.plugin_name
            try:
                entries = implementation.function()
                if not isinstance(entries, dict):
                    raise TypeError(f"{hook} must return a dict by name, not {entries!r}")
                for name, entry in entries.items():
                    if hook == "auxtasks_envs":
                        _require_env_name(name)
                    else:
                        _require_fit(name, entry, base)
                found += [(plugin, name, entry) for name, entry in entries.items()]
            except Exception as error:
                self.report(plugin, error)
        return found


def _require_env_name(name: str) -> None:
    if not re.fullmatch(r"([\w-]+/)?[\w.-]+", name) or name.startswith(("tabular/", "gymnax/", "ALE/")):
        raise TypeError(
            f"{name!r} must be a name such as corridor or Corridor-v0, and not begin with tabular/, gymnax/ or ALE/"
        )


def _require_fit(name: str, entry: Any, base: type | None) -> None:
    if base is None:
        fits, wanted = callable(entry), "a function or class"
    elif Protocol in base.__bases__:
        fits, wanted = isinstance(entry, base) and not isinstance(entry, type), f"an instance of {base.__name__}"
    else:
        fits, wanted = isinstance(entry, type) and issubclass(entry, base), f"a subclass of {base.__name__}"
    if not (name.isidentifier() and fits):
        raise TypeError(f"{name!r}: {entry!r} must be an identifier and {wanted}")
