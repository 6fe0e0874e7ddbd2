"""DQN as a host. It is the default one, so the shared trainer runs it unless told otherwise."""

from auxtasks_hosts.dqn.algorithm import DQN
from auxtasks_hosts.dqn.settings import Settings
from auxtasks_hosts.training import Agent, Arena, DeepHost, Trainer, TrainResult, load_run, plot_training, train

__all__ = ["HOST", "Agent", "Arena", "TrainResult", "Trainer", "load_run", "plot_training", "train"]

HOST = DeepHost(DQN, Settings)
