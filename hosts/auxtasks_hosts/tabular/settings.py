"""The settings of the flow in a study. This module must not import jax."""

from auxtasks.settings import HostSettings, setting


class FlowSettings(HostSettings):
    flow_features: int = setting(4, "The number of features in the exact flow.", least=1)
