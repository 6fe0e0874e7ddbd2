"""Make a dataset, from random play or from a finished run's policy."""

import os
from pathlib import Path

from auxtasks import Registry, UsageError
from auxtasks.errors import require_count
from auxtasks_hosts.data.columns import checked_columns
from auxtasks_hosts.data.dataset import Dataset, Origin, blaming
from auxtasks_hosts.data.npz_files import require_writable, write_npz
from auxtasks_hosts.data.recording import Policy, record
from auxtasks_hosts.envs.catalogue import EnvLike, find_env, make_env
from auxtasks_hosts.envs.settings import OF_TRANSITIONS, EnvSettings, inherited_settings
from auxtasks_hosts.envs.spaces import Spaces
from auxtasks_hosts.progress import busy
from auxtasks_hosts.training.agent import Agent, load_run
from auxtasks_hosts.training.arena import SettingsLike, given_in


def collect(
    env: EnvLike,
    *,
    steps: int,
    out: str | os.PathLike[str] | None = None,
    policy: str | os.PathLike[str] | Agent | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
    registry: Registry | None = None,
    progress: bool = True,
) -> Dataset:
    """Play an env for so many steps, and return them as a dataset.

    Args:
        env: anything that ``train`` takes.
        out: a new ``.npz`` file in which to save it.
        policy: a run's folder, or what ``load_run`` gave, whose greedy policy plays. By default play is random.
        epsilon: the policy's rate of random actions; by default 0.
        settings: the env's, such as ``{"distractors": 16}``. Those left out are the policy's, if there is one.
    """
    require_count("steps", steps, most=2**30)
    require_count("seed", seed, least=0, most=2**63)
    if epsilon is not None and policy is None:
        raise UsageError("epsilon is a policy's rate of random actions. Without a policy every action is random.")
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise UsageError(f"epsilon must lie in [0, 1], not {epsilon!r}")
    path = None if out is None else Path(out).expanduser()
    if path:
        require_writable(path)

    env = find_env(env, registry)
    family, env_id = env.family, env.id
    with busy(progress, "setting up"):
        agent = policy if policy is None or isinstance(policy, Agent) else load_run(policy, registry=registry)
        defaults = inherited_settings(agent.settings.given(), family, agent.env.name == env_id) if agent else {}
        resolved = EnvSettings.of(given_in(settings)).resolved(family, defaults)
        played = make_env(env, resolved, registry)
        spaces = Spaces.of_env(played)
        player = _as_policy(agent, spaces, epsilon or 0) if agent else None

    recorded, masks = record(played, steps, seed, player, progress)
    with blaming(f"what {played.name} gave"):
        columns = checked_columns(recorded._asdict())
    origin = Origin(
        id=env_id,
        family=family,
        settings={name: getattr(resolved, name) for name in OF_TRANSITIONS},
        details=played.details(),
    )
    dataset = Dataset(str(path or "the dataset"), columns, spaces, origin, masks)
    if path:
        with busy(progress, "saving"):
            write_npz(path, dataset)
    return dataset


def _as_policy(agent: Agent, spaces: Spaces, epsilon: float) -> Policy:
    agent.require_a_policy()
    own = Spaces.of_env(agent.env)
    if own != spaces:
        raise UsageError(f"the policy was trained on {own.name}, with {own}. Here {spaces.name} has {spaces}.")
    return Policy(agent.greedy_on_stacks, agent.params, agent.settings.frame_stack, epsilon)
