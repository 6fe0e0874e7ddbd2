"""A host's settings. Each one becomes a flag and a study key. This module must not import jax."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import numbers
import typing
from collections.abc import Mapping
from typing import Any, Literal, Self, dataclass_transform

from auxtasks.errors import UsageError, require_count, unknown

Role = Literal["agent", "env", "reporting"]


@dataclasses.dataclass(frozen=True)
class Setting:
    """What ``setting`` declares."""

    default: Any
    help: str = ""
    least: float = 0
    most: float = math.inf
    role: Role = "agent"
    only_for: tuple[str, ...] = ()
    by_family: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def default_for(self, family: str) -> Any:
        return self.by_family.get(family, self.default)


def setting(
    default: Any,
    help: str = "",
    *,
    least: float = 0,
    most: float = math.inf,
    role: Role = "agent",
    only_for: tuple[str, ...] = (),
    **by_family: Any,
) -> Any:
    """Declare a setting: ``batch_size: int = setting(128, "Transitions in one update.", least=1, atari=32)``.

    Args:
        help: what ``--help`` says. Without it, an inherited setting keeps all but its defaults.
        least, most: the limits of a number, or of each number in a tuple.
        role: an ``env`` setting changes the problem, so runs that differ in it are never compared.
            A ``reporting`` setting changes nothing that is learned, so it may change when a run resumes.
        only_for: the env families that it applies to, if not all.
        by_family: the defaults of those env families that differ from ``default``.
    """
    return Setting(default, help, least, most, role, only_for, by_family)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class HostSettings:
    """The base class of a host's settings. A subclass is a frozen, keyword-only dataclass.

    A setting that is left out is None until ``resolved`` fills in its default, which may depend on the env.
    """

    declared: typing.ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls) -> None:
        declared = {name: each for base in cls.__bases__ for name, each in getattr(base, "declared", {}).items()}
        for name in inspect.get_annotations(cls):
            own = vars(cls)[name]
            if not isinstance(own, Setting):
                own = Setting(own)
            if name in declared and not own.help:
                own = dataclasses.replace(declared[name], default=own.default, by_family=own.by_family)
            declared[name] = own
            setattr(cls, name, None)
        cls.declared = declared
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            object.__setattr__(self, name, _checked(name, value, self.types()[name], self.declared[name]))

    @classmethod
    @functools.cache
    def types(cls) -> dict[str, Any]:
        """The type of each setting."""
        hints = typing.get_type_hints(cls)
        return {name: hints[name] for name in cls.declared}

    @classmethod
    def names(cls, *roles: Role) -> list[str]:
        """The names of the settings that have one of these roles."""
        return [name for name, each in cls.declared.items() if each.role in roles]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Settings from a dict, whose keys are checked."""
        for name in values:
            if name not in cls.declared:
                raise UsageError(unknown("setting", name, cls.declared))
        return cls(**values)

    @classmethod
    def defaults(cls, family: str) -> dict[str, Any]:
        """Every setting's default for an env family."""
        return {name: each.default_for(family) for name, each in cls.declared.items()}

    def given(self) -> dict[str, Any]:
        """The settings that were not left out."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def resolved(self, family: str, defaults: Mapping[str, Any] | None = None) -> Self:
        """These settings with nothing left out. Any ``defaults`` given here outrank the env family's."""
        usual = self.defaults(family)
        for name, value in self.given().items():
            families = self.declared[name].only_for
            if families and family not in families and value != usual[name]:
                raise UsageError(f"{name} applies to {' and '.join(families)} envs, and this is a {family} env")
        preferred = {name: value for name, value in (defaults or {}).items() if name in usual}
        return type(self)(**usual | preferred | self.given())


def _checked(name: str, value: Any, kind: Any, declared: Setting) -> Any:
    """A setting's value, in the plain type that is stored with a run."""
    if typing.get_origin(kind) is Literal:
        if value not in typing.get_args(kind):
            raise UsageError(unknown(name, str(value), typing.get_args(kind)))
    elif typing.get_origin(kind) is tuple:
        if isinstance(value, str) or not hasattr(value, "__iter__"):
            raise UsageError(f"{name} must be a list, not {value!r}")
        return tuple(_checked(f"each of {name}", item, typing.get_args(kind)[0], declared) for item in value)
    elif kind is bool:
        if value not in (True, False):
            raise UsageError(f"{name} must be true or false, not {value!r}")
        return bool(value)
    elif kind is int:
        require_count(name, value, int(declared.least), int(min(declared.most, 2**62)))
        return int(value)
    elif kind is float:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        if not (is_number and declared.least <= value <= declared.most):
            span = f"lie in [{declared.least:g}, {declared.most:g}]"
            if declared.most == math.inf:
                span = f"be a finite number of at least {declared.least:g}"
            raise UsageError(f"{name} must {span}, not {value!r}")
    elif kind is str and not isinstance(value, str):
        raise UsageError(f"{name} must be text, not {value!r}")
    return value
