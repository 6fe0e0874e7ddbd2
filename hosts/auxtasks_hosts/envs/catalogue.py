"""Find out what kind of env an id or an object stands for, and make it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from auxtasks import Registry, UsageError
from auxtasks.calls import Call, canonical_id, parse_id
from auxtasks.errors import unknown
from auxtasks_hosts.env_options import (
    defaults_of,
    gymnasium_spec,
    make_from_spec,
    make_with_options,
    spec_with_options,
    takes_any_option,
    without_module,
)
from auxtasks_hosts.envs import atari_ids
from auxtasks_hosts.envs.base import Environment
from auxtasks_hosts.envs.distractors import with_distractors
from auxtasks_hosts.envs.gymnasium_env import GymnasiumEnv
from auxtasks_hosts.envs.gymnax_sources import GymnaxLike, GymnaxSource, is_gymnax, registered_factory
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import Spaces, UnplayableEnv
from auxtasks_hosts.mdp import MDP, load_mdp


@dataclasses.dataclass(frozen=True, eq=False)
class FoundEnv:
    """All that is needed to make an env, even in a process that has not run the user's script.

    Attributes:
        name: what runs and tables call it. An id's options are part of it.
        family: which defaults it takes.
        source: an ``MDP``, a ``GymnaxSource``, an Atari game's ``Call``, an ``EnvSpec``, a factory or ``Spaces``.
        has_id: whether its name is enough to find it again.
    """

    name: str
    family: str
    source: Any
    has_id: bool = True

    @property
    def id(self) -> str | None:
        return self.name if self.has_id else None


type EnvLike = str | MDP | EnvSpec | Spaces | GymnaxLike | Callable[..., Any] | FoundEnv


def family_of(env: EnvLike, registry: Registry | None = None) -> str:
    """Which defaults an env takes."""
    return find_env(env, registry).family


def find_env(env: EnvLike, registry: Registry | None = None) -> FoundEnv:
    """Look an id up, or tell what an object is. A function is called once, to see what it makes."""
    if isinstance(env, FoundEnv):
        return env
    if isinstance(env, str):
        return _find_id(env, registry or Registry())
    if isinstance(env, Spaces):
        return FoundEnv(env.name, "gymnasium", env, has_id=False)
    if isinstance(env, MDP):
        return FoundEnv(f"tabular/{env.name}", "tabular", env, has_id=False)
    if isinstance(env, EnvSpec):
        found = _find_spec(env, Call(1, env.id, {}))
        return dataclasses.replace(found, has_id=found.family == "atari" or gymnasium.registry.get(env.id) == env)
    named = env[0] if isinstance(env, tuple) and env else env
    name = getattr(named, "__name__", type(named).__name__)
    return dataclasses.replace(_find_object(env, Call(1, name, {})), has_id=False)


def env_of_format1(env_id: str) -> EnvLike:
    """Format 1 preprocessed only the ids that begin with ALE/. Its runs of other spellings saw raw screens."""
    spec = None if env_id.startswith(("ALE/", "gymnax/", "tabular/")) else gymnasium_spec(env_id)
    return FoundEnv(env_id, "gymnasium", spec) if spec and atari_ids.shows_raw_screens(spec) else env_id


def _find_id(env_id: str, registry: Registry) -> FoundEnv:
    if env_id.startswith("tabular/"):
        return _find_tabular(env_id, registry)
    call = parse_id(env_id)
    if call.name in registry.envs:
        if call.name in gymnasium.registry:
            raise UsageError(
                f"the env name {call.name!r} is taken by both gymnasium and {registry.envs.plugin_of(call.name)}. "
                "Rename the plugin's env."
            )
        return _find_object(registry.envs[call.name], call)
    name = without_module(call.name)
    if name.startswith("gymnax/"):
        return _find_gymnax(GymnaxSource(registered_factory(name.removeprefix("gymnax/")), call))
    if name.startswith("ALE/"):
        atari_ids.register_games()
    if spec := gymnasium_spec(name):
        return _find_spec(spec, call)
    atari_ids.refuse_if_a_game(call.name)
    raise UsageError(_unknown_env(call.name, name, registry))


def _unknown_env(typed: str, name: str, registry: Registry) -> str:
    namespace = name.rpartition("/")[0]
    alike = [spec.id for spec in gymnasium.registry.values() if (spec.namespace or "") == namespace]
    known = [each for each in alike if namespace or not atari_ids.shows_raw_screens(gymnasium.registry[each])]
    hint = "Other forms are my_module:MyEnv-v0, ALE/Pong-v5, gymnax/Breakout-MinAtar and tabular/four_rooms."
    causes = "".join(f"\nThe plugin {plugin} is broken: {why}" for plugin, why in registry.broken.items())
    kind = "Atari env" if namespace == "ALE" else "env"
    return f"{unknown(kind, typed, [*registry.envs, *(known or gymnasium.registry)])} {hint}{causes}"


def _find_tabular(env_id: str, registry: Registry) -> FoundEnv:
    spec = env_id.removeprefix("tabular/")
    mdp = load_mdp(spec, registry)
    # An MDP's name is its spec, spelt canonically. A file's MDP has only the file's name, which does not locate it.
    is_file = mdp.name == Path(spec).name
    return FoundEnv(env_id if is_file else f"tabular/{mdp.name}", "tabular", mdp)


def _find_spec(registered: EnvSpec, call: Call) -> FoundEnv:
    spec = spec_with_options(registered, call)
    if atari_ids.shows_raw_screens(spec):
        game = atari_ids.game_of(spec)
        return FoundEnv(canonical_id(game), "atari", game)
    if call.options:
        make_from_spec(registered, call).close()
    is_minigrid = isinstance(spec.entry_point, str) and spec.entry_point.startswith("minigrid.")
    return FoundEnv(canonical_id(call), "minigrid" if is_minigrid else "gymnasium", spec)


def _find_gymnax(source: GymnaxSource) -> FoundEnv:
    return FoundEnv(canonical_id(source.call), "minatar" if source.is_minatar() else "gymnax", source)


def _find_object(entry: Any, call: Call) -> FoundEnv:
    """The user's own env, or one that a plugin offers, with any options."""
    name = canonical_id(call)
    if isinstance(entry, EnvSpec):
        return _find_spec(entry, call)
    if is_gymnax(entry):
        return _find_gymnax(GymnaxSource(entry, call))
    if not (callable(entry) or isinstance(entry, MDP)):
        raise UsageError(f"env must be an id, an MDP, a gymnax env, or a function that makes a new env, not {entry!r}")
    factory = functools.partial(entry, **call.options) if callable(entry) and call.options else entry
    if isinstance(entry, type) and issubclass(entry, gymnasium.Env) and not call.options:
        return FoundEnv(name, "gymnasium", factory)
    made = _first_copy(entry, call)
    if is_gymnax(made):
        return _find_gymnax(GymnaxSource(entry, call))
    if isinstance(made, MDP):
        return FoundEnv(name, "tabular", dataclasses.replace(made, name=name))
    if isinstance(made, gymnasium.Env):
        made.close()
    return FoundEnv(name, "gymnasium", factory)


def _first_copy(entry: Any, call: Call) -> Any:
    """What an entry makes. An option that it does not name may be one of a gymnax env's params."""
    if callable(entry) and not takes_any_option(entry) and not call.options.keys() <= defaults_of(entry).keys():
        named = {name: value for name, value in call.options.items() if name in defaults_of(entry)}
        with contextlib.suppress(UsageError):
            made = make_with_options(entry, call._replace(options=named))
            if is_gymnax(made):
                return made
            if isinstance(made, gymnasium.Env):
                made.close()
    return make_with_options(entry, call)


def make_env(env: EnvLike, settings: EnvSettings, registry: Registry | None = None) -> Environment:
    """The env, given settings whose defaults have been filled in."""
    found = find_env(env, registry)
    if isinstance(found.source, Spaces):
        # Any distractors are already part of its observations.
        return UnplayableEnv(found.source, settings)
    made = _make_plain_env(found, settings)
    made.name = found.name
    return with_distractors(made, settings) if settings.distractors else made


def _make_plain_env(found: FoundEnv, settings: EnvSettings) -> Environment:
    """The families that need other packages are imported on demand."""
    if found.family == "tabular":
        from auxtasks_hosts.envs.finite import FiniteEnv

        return FiniteEnv(found.source, settings)
    if found.family in ("gymnax", "minatar"):
        from auxtasks_hosts.envs.gymnax_env import make_gymnax_env

        return make_gymnax_env(found.name, found.source, settings, found.has_id)
    if found.family == "atari":
        from auxtasks_hosts.envs.atari import AtariEnv

        return AtariEnv(found.source.name, atari_ids.with_options(settings, found.source))
    kind = _OfferedEnv if found.has_id else GymnasiumEnv
    env = kind(found.source, settings, name=found.name)
    if not (isinstance(found.source, EnvSpec) and atari_ids.shows_raw_screens(found.source)):
        atari_ids.refuse_raw_screens(found.name, env.observation_space, env.make)
    return env


class _OfferedEnv(GymnasiumEnv):
    """A gymnasium env that its id finds again, so that ``load_run`` need not be given its factory."""

    def details(self) -> dict[str, Any]:
        return {name: value for name, value in super().details().items() if name != "factory"}
