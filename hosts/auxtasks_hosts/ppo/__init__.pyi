from .host import train as train
from .settings import Settings as Settings
