"""How both hosts compile their programs, and wait for them."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
from tqdm import tqdm

from auxtasks import memory
from auxtasks.output import progress_bar

_QUIET_SECONDS = 2.0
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
                program = tuned_jit(function, **options).lower(*arguments).compile()
                advice = "Lower --batch-size, --num-envs or --eval-episodes, or use narrower layers or fewer heads."
                memory.require_room("one call of the agent", bytes_to_run(program), memory.device_memory(), advice)
                compiled = program
                self.seconds += time.perf_counter() - began
            return compiled(*arguments)

        return call


def bytes_of(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def bytes_to_run(program: jax.stages.Compiled) -> int:
    """What a call allocates beside its arguments. Zero if the backend does not say."""
    sizes: Any = program.memory_analysis()
    if sizes is None:
        return 0
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes


@contextlib.contextmanager
def ticking(bar: tqdm) -> Iterator[None]:
    """Keep a bar's clock running while this thread is inside XLA, where it can draw nothing."""
    if bar.disable:
        yield
        return
    finished = threading.Event()

    def redraw() -> None:
        pause = _QUIET_SECONDS
        while not finished.wait(pause):
            # A bar that believes it is still within its delay would not end its line on closing.
            bar.delay = 0
            bar.refresh()
            pause = max(bar.mininterval, 1.0)

    thread = threading.Thread(target=redraw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextlib.contextmanager
def busy(show: bool, doing: str) -> Iterator[None]:
    """Say what is going on, and for how long, if work of unknown length takes more than a moment."""
    with progress_bar(show, desc=doing, bar_format="{desc} [{elapsed}]", leave=False) as bar, ticking(bar):
        yield
