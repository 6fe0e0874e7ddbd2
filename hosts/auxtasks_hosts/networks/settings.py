"""The settings of the built-in encoders. This module must not import jax."""

from typing import Literal

from auxtasks.settings import HostSettings, setting


class NetworkSettings(HostSettings):
    """The encoder, where the user brings none."""

    hidden: tuple[int, ...] = setting(
        (), "Widths of an MLP encoder. Images otherwise get a conv net.", least=1, most=65_536
    )
    layer_norm: bool = setting(False, "Normalise each dense layer before its ReLU.")
    initializer: Literal["lecun", "torch"] = setting(
        "lecun", "The built-in encoders' and value heads' first weights: Flax's default, or PyTorch's smaller one."
    )
    fast_convolutions: bool = setting(True, "On a CPU, compute convolutions as matrix products, in any encoder.")
