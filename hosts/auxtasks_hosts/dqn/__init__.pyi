from .agent import Agent as Agent
from .agent import load_run as load_run
from .arena import Arena as Arena
from .plots import plot_training as plot_training
from .results import TrainResult as TrainResult
from .settings import Settings as Settings
from .training import Trainer as Trainer
from .training import train as train
