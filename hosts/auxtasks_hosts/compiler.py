"""How both hosts compile their programs."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax

_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # XLA would hand sums to YNNPACK too, with what feeds them, which makes tasks of many heads up to 7 times slower.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
}

tuned_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)
"""``jax.jit``, for a function that no other compiled one calls."""


class Compiler:
    """Compiles functions at their first call, and keeps the time that this took out of speed figures."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __call__(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        compiled = None

        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                began = time.perf_counter()
                compiled = tuned_jit(function, **options).lower(*arguments).compile()
                self.seconds += time.perf_counter() - began
            return compiled(*arguments)

        return call
