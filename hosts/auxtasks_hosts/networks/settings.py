"""The settings of the built-in encoders. This module must not import jax."""

from typing import Literal

from auxtasks.settings import HostSettings, setting


class NetworkSettings(HostSettings):
    """The encoder, and what lies on top of it."""

    hidden: tuple[int, ...] = setting(
        (), "Widths of an MLP encoder. Images otherwise get a conv net.", least=1, most=65_536
    )
    conv_features: int = setting(0, "Width of a conv net's last layer; 0 for its usual one.", most=65_536)
    layer_norm: bool = setting(False, "Normalise each dense layer before its ReLU.")
    initializer: Literal["lecun", "torch"] = setting(
        "lecun", "The built-in encoders' and value heads' first weights: Flax's default, or PyTorch's smaller one."
    )
    normalize_observations: bool = setting(
        False, "Standardise each input of the encoder by its running mean and variance. Images are left as they are."
    )
    freeze_encoder: bool = setting(False, "Keep the encoder's weights as they are at the start.")
    head_hidden: tuple[int, ...] = setting(
        (), "Widths of hidden layers between the encoder and the linear heads. They always learn.", least=1, most=65_536
    )
    fast_convolutions: bool = setting(
        True, "Compute convolutions as matrix products where that is faster, in any encoder."
    )
