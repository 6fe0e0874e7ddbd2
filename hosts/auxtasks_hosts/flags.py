"""Give a command a flag for each setting of the hosts that it will run on. This module must not import jax."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Self

import tyro

from auxtasks.cli import Command
from auxtasks.settings import HostSettings
from auxtasks_hosts.defaults import PRETRAINING_HOST, TRAINING_HOST
from auxtasks_hosts.dqn.settings import Settings as DefaultSettings
from auxtasks_hosts.pretraining.settings import PretrainSettings
from auxtasks_hosts.tabular.settings import FlowSettings

_BUILT_IN: dict[str, type[HostSettings]] = {
    TRAINING_HOST: DefaultSettings,
    PRETRAINING_HOST: PretrainSettings,
    "tabular": FlowSettings,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandWithSettings(Command):
    """A command whose flags include the settings of its hosts."""

    settings: tyro.conf.Suppress[Any] = None

    @classmethod
    def hosts_of(cls, arguments: Sequence[str]) -> Sequence[str]:
        """The hosts that the command will run on, if no ``--host`` is given."""
        return [TRAINING_HOST]

    @classmethod
    def for_arguments(cls, arguments: Sequence[str]) -> type[Self]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag in ("--host", "--plugin"):
            parser.add_argument(flag, action="append", nargs="?", default=[])
        chosen, _ = parser.parse_known_args(arguments)
        names = [name for name in chosen.host if name] or cls.hosts_of(arguments)
        flags = _flags(_settings_classes(names, [file for file in chosen.plugin if file]))
        unprefixed = Annotated[flags, tyro.conf.OmitArgPrefixes, tyro.conf.arg(prefix_name=False)]  # type: ignore[valid-type]
        field = ("settings", unprefixed, dataclasses.field(default_factory=flags))
        namespace = {"__doc__": cls.__doc__}
        return dataclasses.make_dataclass(
            cls.__name__, [field], bases=(cls,), namespace=namespace, frozen=True, kw_only=True
        )

    @property
    def given_settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.settings).items() if value is not None}


def _settings_classes(hosts: Sequence[str], plugins: Sequence[str]) -> list[type[HostSettings]]:
    if set(hosts) <= _BUILT_IN.keys():
        # Looking hosts up imports jax, which --help should not wait for.
        return [_BUILT_IN[name] for name in hosts]
    from auxtasks import Registry

    registry = Registry(plugins)
    return [registry.hosts[name].settings for name in hosts]


def _flags(classes: Sequence[type[HostSettings]]) -> type:
    fields = {}
    for settings in classes:
        for name, declared in settings.declared.items():
            defaults = [f"{value} on {family}" for family, value in declared.by_family.items()]
            hint = f"(default: {'; '.join([str(declared.default), *defaults])})"
            flag = tyro.conf.arg(help=declared.help, help_behavior_hint=hint)
            fields[name] = (name, Annotated[settings.types()[name] | None, flag], None)
    documentation = "What is left out takes the env family's default. Periods count agent steps, over all envs."
    return dataclasses.make_dataclass("Settings", fields.values(), namespace={"__doc__": documentation}, frozen=True)
