"""Give an id's options to an env that someone else wrote. Envs and MDPs are both found this way."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from auxtasks.calls import Call, canonical_id, options_of
from auxtasks.errors import UsageError, require_count, unknown

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

TIME_LIMIT_OPTION = "max_episode_steps"


@contextlib.contextmanager
def making(name: str) -> Iterator[None]:
    """Report whatever an env's constructor raises as a mistake in that env or its options."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot make the env {name!r}: {type(error).__name__}: {error}") from error


def without_module(name: str) -> str:
    """``MyEnv-v0`` for ``my_module:MyEnv-v0``, once the module has been imported and has registered its envs."""
    module, _, rest = name.rpartition(":")
    if module:
        with making(name):
            importlib.import_module(module)
    return rest


def gymnasium_spec(name: str) -> EnvSpec | None:
    """What gymnasium has registered under an id. An id without a version stands for the latest one."""
    from gymnasium.envs.registration import registry

    name = without_module(name)
    versions = [spec for spec in registry.values() if spec.id == f"{name}-v{spec.version}"]
    return registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def spec_with_options(spec: EnvSpec, call: Call) -> EnvSpec:
    """A spec with an id's options. As in ``gymnasium.make``, one of them may be the time limit."""
    options = dict(call.options)
    limit = options.pop(TIME_LIMIT_OPTION, spec.max_episode_steps)
    if limit is not None:
        require_count(f"{call.name}: {TIME_LIMIT_OPTION}", limit)
    return dataclasses.replace(spec, kwargs=spec.kwargs | options, max_episode_steps=limit)


def make_from_spec(spec: EnvSpec, call: Call) -> Any:
    """One copy of a registered gymnasium env, with an id's options."""
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    with making(canonical_id(call)):
        factory = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    assert factory is not None
    with checking_options(factory, call, {TIME_LIMIT_OPTION: None}):
        return gymnasium.make(spec_with_options(spec, call), disable_env_checker=True)


def make_with_options(entry: Any, call: Call) -> Any:
    """What a function or class makes, given an id's options. Any other entry is the env already."""
    if not callable(entry):
        require_known_options(call, {})
        return entry
    with checking_options(entry, call):
        return entry(**call.options)


@contextlib.contextmanager
def checking_options(factory: Callable[..., Any], call: Call, others: Mapping[str, Any] = {}) -> Iterator[None]:
    """Check the options around a call to ``factory``. ``others`` are further options, with their defaults."""
    known = {**others, **defaults_of(factory)}
    if takes_any_option(factory):
        require_plausible_values(call, known)
    else:
        require_known_options(call, known)
    with making(canonical_id(call)):
        try:
            yield
        except TypeError as error:
            # It has passed an option on, to something that does not know it.
            if "unexpected keyword" in str(error):
                require_known_options(call, known)
            raise


def takes_any_option(factory: Callable[..., Any]) -> bool:
    owner = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    if not (inspect.isfunction(owner) or owner is factory):
        # A class that has no constructor of its own.
        return False
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(owner).parameters.values())


def defaults_of(factory: Callable[..., Any]) -> dict[str, Any]:
    """The options that a function or class names, with those of the base classes to which it may pass others."""
    defaults: dict[str, Any] = {}
    for owner in factory.__mro__ if isinstance(factory, type) else [factory]:
        for name, parameter in options_of(owner).items():
            # Where text is allowed, the default says nothing about which values make sense.
            defaults.setdefault(name, None if "str" in str(parameter.annotation) else parameter.default)
        if not takes_any_option(owner):
            break
    return defaults


def require_known_options(call: Call, defaults: Mapping[str, Any]) -> None:
    for option in call.options:
        if option not in defaults:
            raise UsageError(f"{call.name}: {unknown('option', option, defaults)}")
    require_plausible_values(call, defaults)


def require_plausible_values(call: Call, defaults: Mapping[str, Any]) -> None:
    """Envs' annotations are often wrong, so we go by the defaults. ``Flase`` would otherwise count as true."""
    for option, value in call.options.items():
        default = defaults.get(option)
        if isinstance(default, bool) and value not in (True, False, None):
            raise UsageError(f"{call.name}: option {option} must be True or False, not {value!r}")
        if isinstance(default, int | float) and isinstance(value, str):
            raise UsageError(f"{call.name}: option {option} must be a number, not {value!r}")
