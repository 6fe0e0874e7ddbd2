"""Make an env from its id, its MDP or its factory."""

from collections.abc import Callable
from typing import Any, TypeAlias

from gymnasium.envs.registration import EnvSpec

from auxtasks import Registry, UsageError
from auxtasks_hosts.envs.base import Environment
from auxtasks_hosts.envs.distractors import with_distractors
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import Spaces, UnplayableEnv
from auxtasks_hosts.mdp import MDP

EnvLike: TypeAlias = str | MDP | EnvSpec | Spaces | Callable[[], Any]


def family_of(source: EnvLike) -> str:
    """Which defaults an env takes."""
    if not (isinstance(source, str | MDP | EnvSpec | Spaces) or callable(source)):
        raise UsageError(f"env must be an id, an MDP, or a function that makes a new env, not {source!r}")
    if not isinstance(source, str):
        return "tabular" if isinstance(source, MDP) else "gymnasium"
    by_prefix = {"tabular": "tabular", "gymnax": "minatar" if source.endswith("-MinAtar") else "gymnax", "ALE": "atari"}
    return by_prefix.get(source.partition("/")[0], "gymnasium")


def make_env(source: EnvLike, settings: EnvSettings, registry: Registry | None = None) -> Environment:
    """The env, given settings whose defaults have been filled in."""
    if isinstance(source, Spaces):
        # Any distractors are already part of its observations.
        return UnplayableEnv(source)
    env = _make_plain_env(source, settings, registry)
    return with_distractors(env, settings) if settings.distractors else env


def _make_plain_env(source: EnvLike, settings: EnvSettings, registry: Registry | None) -> Environment:
    """Each family is imported on demand."""
    family = family_of(source)
    name = source.partition("/")[2] if isinstance(source, str) else ""
    if family == "tabular":
        from auxtasks_hosts.envs.finite import FiniteEnv

        return FiniteEnv(source if isinstance(source, MDP) else name, settings, registry)
    if family in ("gymnax", "minatar"):
        from auxtasks_hosts.envs.gymnax_env import GymnaxEnv

        return GymnaxEnv(name, settings)
    if family == "atari":
        from auxtasks_hosts.envs.atari import AtariEnv

        return AtariEnv(f"ALE/{name}", settings)
    from auxtasks_hosts.envs.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(source, settings)  # type: ignore[arg-type]
