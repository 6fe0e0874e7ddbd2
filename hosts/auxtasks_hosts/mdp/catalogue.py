"""Find an MDP from what a user typed: a generator's spec, a file, or a gymnasium id."""

import dataclasses
import os
from typing import Any

import numpy as np

from auxtasks.calls import canonical_id, construct, parse_call, parse_id
from auxtasks.errors import UsageError, unknown
from auxtasks.registry import Registry
from auxtasks_hosts.env_options import gymnasium_spec, make_from_spec, make_with_options
from auxtasks_hosts.mdp.files import from_file
from auxtasks_hosts.mdp.finite import MDP

_TOY_TEXT = ("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1", "Taxi-v4")


def load_mdp(source: MDP | str | os.PathLike[str] | Any, registry: Registry | None = None) -> MDP:
    """An MDP from a spec (``chain(slip=0.2)``), a ``.npz`` file, a map file, or a toy-text env or its id."""
    if isinstance(source, MDP):
        return source
    if hasattr(source, "unwrapped"):
        return _from_env(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected an MDP, its name or a file, not {type(source).__name__}; see MDP.from_arrays")
    registry = registry or Registry()
    generators = registry.mdps
    if isinstance(source, str) and source.partition("(")[0].strip() in generators:
        call = parse_call(source, "MDP")
        mdp = construct(generators[call.name], call)
        if not isinstance(mdp, MDP):
            raise UsageError(f"{call.name}, of {generators.plugin_of(call.name)}, must return an MDP, not {mdp!r}")
        return dataclasses.replace(mdp, name=source.strip())
    if (from_disk := from_file(source)) is not None:
        return from_disk
    if isinstance(source, str) and (found := _from_id(source, registry)):
        return found
    raise UsageError(unknown("MDP", str(source), [*generators, *_TOY_TEXT]) + " Or give an existing .npz or map file.")


def _from_id(env_id: str, registry: Registry) -> MDP | None:
    """The MDP of a plugin's env or of a gymnasium env, if there is one with this id."""
    name = env_id.partition("(")[0].strip()
    if name in registry.envs:
        made = make_with_options(registry.envs[name], parse_id(env_id))
    elif spec := gymnasium_spec(name):
        made = make_from_spec(spec, parse_id(env_id))
    else:
        return None
    name = canonical_id(parse_id(env_id))
    if isinstance(made, MDP):
        return dataclasses.replace(made, name=name)
    if not hasattr(made, "unwrapped"):
        raise UsageError(f"{name} is neither an MDP nor a gymnasium env that lists its transitions")
    with made:
        return dataclasses.replace(_from_env(made), name=name)


def _from_env(env: Any) -> MDP:
    name, model = (env.spec.id if env.spec else type(env).__name__), env.unwrapped
    if not (hasattr(model, "P") and hasattr(model, "initial_state_distrib")):
        raise UsageError(f"{name} does not list its transitions. These envs do: {', '.join(_TOY_TEXT)}")
    listed = [(x, a, *outcome) for x, row in model.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, done = np.array(listed, float).T
    shape = (model.nrow, model.ncol) if hasattr(model, "nrow") else getattr(model, "shape", None)
    return MDP(
        num_states=len(model.P),
        num_actions=int(env.action_space.n),
        state=state,
        action=action,
        next_state=next_state,
        probability=probability,
        reward=reward,
        # By transition, not by state: Taxi also enters its final states without ending.
        continues=done == 0,
        start=model.initial_state_distrib,
        cells=None if shape is None else np.indices(shape).reshape(2, -1).T,
        time_limit=(env.spec and env.spec.max_episode_steps) or 200,
        name=name,
    )
