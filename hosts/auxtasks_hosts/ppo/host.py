"""PPO as a host."""

from typing import Any

from auxtasks import TasksLike
from auxtasks_hosts import training
from auxtasks_hosts.envs.catalogue import EnvLike
from auxtasks_hosts.ppo.actor_critic import ActorCritic
from auxtasks_hosts.ppo.algorithm import PPO
from auxtasks_hosts.ppo.settings import Settings

HOST = training.DeepHost(PPO, Settings, default_main=ActorCritic())


def train(env: EnvLike, tasks: TasksLike = (), *, steps: int, **options: Any) -> training.TrainResult:
    """Train PPO with auxiliary tasks. The options are those of ``auxtasks_hosts.training.train``."""
    return training.train(env, tasks, steps=steps, host="ppo", **options)
