"""Find a study's envs for a host, and give each one a name of its own."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from auxtasks import Host, Registry, UsageError
from auxtasks_benchmarks.study import Env, Study
from auxtasks_hosts.data.loading import load_dataset


def completed_envs(study: Study) -> list[Env]:
    """The study's envs, each with its dataset if it has one. A dataset names an env that is left out."""
    envs = []
    for env in study.env_list:
        data = study.data if env.data is None else env.data
        if env.id is None and data is None:
            raise UsageError("each of a study's envs needs an id, or data that names one")
        envs.append(dataclasses.replace(env, id=load_dataset(data).env() if env.id is None else env.id, data=data))
    labels = [env.label for env in envs if env.label]
    for label in labels:
        if labels.count(label) > 1:
            raise _called_alike(label)
    return envs


def envs_of_host(envs: Sequence[Env], host: Host, registry: Registry) -> dict[str, tuple[Env, Any]]:
    """By name, each env that suits a host, with what its ``find_env`` gave.

    Objects often share a name, as all lambdas do, so they are numbered from the second on.
    """
    if not host.trains_an_agent:
        envs = [_without_the_agent(env) for env in envs if env.data is None]
    found = _find_each_once(envs, host, registry)
    labelled = {env.name or found[_key(env)][0] for env in envs if env.label and _key(env) in found}
    named: dict[str, tuple[Env, Any]] = {}
    for env in envs:
        if _key(env) not in found or any(env.repeats(earlier) for earlier, _ in named.values()):
            continue
        own_name, source = found[_key(env)]
        name = env.name or own_name
        if not env.label:
            numbered = itertools.chain([name], (f"{own_name} #{number}" for number in itertools.count(2)))
            name = next(each for each in numbered if each not in named and each not in labelled)
        elif name in named:
            earlier = named[name][0]
            is_another_spelling = env.name is None and earlier.repeats(dataclasses.replace(env, id=earlier.id))
            if is_another_spelling:
                continue
            raise _called_alike(name)
        named[name] = env, source
    return named


def _find_each_once(envs: Sequence[Env], host: Host, registry: Registry) -> dict[str | int, tuple[str, Any]]:
    """Entries with one id share what is found for it."""
    found = {key: host.find_env(env.id, registry) for key, env in {_key(env): env for env in envs}.items()}
    return {key: each for key, each in found.items() if each}


def _without_the_agent(env: Env) -> Env:
    """An exact host runs once on each id, whatever its entries say of agents. An object needs the name it is given."""
    return Env(env.id, name=None if isinstance(env.id, str) else env.name)


def _key(env: Env) -> str | int:
    return env.id if isinstance(env.id, str) else id(env.id)


def _called_alike(name: str) -> UsageError:
    return UsageError(f"two different envs are both called {name!r}; give one a name")
