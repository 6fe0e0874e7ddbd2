"""What a dataset changes in a run's settings, and whether it suits the run's env."""

import logging
from collections.abc import Mapping
from typing import Any

from auxtasks import UsageError
from auxtasks.folders import differences
from auxtasks_hosts.data.dataset import Dataset
from auxtasks_hosts.envs.base import Environment
from auxtasks_hosts.envs.catalogue import FoundEnv
from auxtasks_hosts.envs.settings import EnvSettings, inherited_settings
from auxtasks_hosts.envs.spaces import UnplayableEnv

_OF_PLAY = ("num_envs", "warmup", "replay_size", "epsilon", "epsilon_steps")
_log = logging.getLogger("auxtasks")


def without_settings_of_play(given: Mapping[str, Any]) -> dict[str, Any]:
    if ignored := [name for name in _OF_PLAY if name in given]:
        _log.warning("A run on a dataset plays no env, so it ignores %s.", ", ".join(ignored))
    return {name: value for name, value in given.items() if name not in _OF_PLAY}


def offline_defaults(dataset: Dataset, env: FoundEnv) -> dict[str, Any]:
    """The env is as it was when the data was collected, unless the user says otherwise."""
    defaults = {"num_envs": 1, "warmup": 0}
    if origin := dataset.origin:
        return defaults | inherited_settings(origin.settings, env.family, origin.id == env.name)
    return defaults


def check_origin(dataset: Dataset, env: Environment, settings: EnvSettings, env_was_given: bool) -> None:
    """Compare the env with the one on which the data was collected."""
    origin = dataset.origin
    if isinstance(env, UnplayableEnv):
        recorded = origin.settings.get("distractors", 0) if origin else 0
        if settings.distractors != recorded:
            raise UsageError(f"distractors come from an env, so none can be added to {dataset.name} or taken from it")
    elif origin and origin.id and origin.id != env.name:
        _log.warning("%s was collected on %s, and this run is on %s.", dataset.name, origin.id, env.name)
    elif origin and env.played_mdp is not None and (changes := differences(origin.details, env.details())):
        message = f"{env.name} is no longer what {dataset.name} was collected on: {'; '.join(changes)}."
        if not env_was_given:
            raise UsageError(f"{message} To use it all the same, give the env as well.")
        _log.warning("%s", message)
