"""XLA's options for the CPU. No other device is given them."""

import os
from typing import Any

import jax

_OPTIONS = {
    # Our programs run about as fast as at the usual level of 2, and compile in a quarter less time.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    # XLA would hand sums to YNNPACK too, with what feeds them, which makes tasks of many heads up to 7 times slower.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
}


def on_cpu() -> bool:
    """Whether a program that is compiled now will run on a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def compiler_options() -> dict[str, Any]:
    """An option that the user has set in ``XLA_FLAGS`` is left to that."""
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in _OPTIONS.items() if f"--{name}=" not in flags} if on_cpu() else {}
