from .host import Agent as Agent
from .host import Arena as Arena
from .host import Trainer as Trainer
from .host import TrainResult as TrainResult
from .host import load_run as load_run
from .host import plot_training as plot_training
from .host import train as train
from .settings import Settings as Settings
