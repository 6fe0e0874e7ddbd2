"""How the hosts compile their programs."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax

from auxtasks import memory
from auxtasks_hosts.cpu.compiler_options import compiler_options, on_cpu


class TunedJit:
    """``jax.jit`` with the options that suit the device, for a function that no other compiled one calls.

    The device is looked up at each call, so that importing a module which uses this starts no backend.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        self._by_device: dict[bool, Any] = {}

    def jitted(self) -> Any:
        device = on_cpu()
        if device not in self._by_device:
            self._by_device[device] = jax.jit(self._function, compiler_options=compiler_options(), **self._options)
        return self._by_device[device]

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted()(*arguments)


class Compiler:
    """Compiles functions at their first call.

    Attributes:
        seconds: the time spent compiling, which speed figures leave out.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._programs: dict[object, jax.stages.Compiled] = {}

    def __call__(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        key = object()

        def call(*arguments: Any) -> Any:
            if key not in self._programs:
                self._programs[key] = self._compile(function, options, arguments)
            return self._programs[key](*arguments)

        return call

    def forget(self) -> None:
        """Have every function traced and compiled again at its next call."""
        self._programs.clear()

    def _compile(self, function: Callable[..., Any], options: Any, arguments: Any) -> jax.stages.Compiled:
        began = time.perf_counter()
        # JAX remembers the trace of a function that it has seen, so it is given a new one.
        fresh = functools.wraps(function)(functools.partial(function))
        program = TunedJit(fresh, **options).jitted().lower(*arguments).compile()
        advice = "Lower --batch-size, --num-envs or --eval-episodes, or use narrower layers or fewer heads."
        memory.require_room("one call of the agent", bytes_to_run(program), memory.device_memory(), advice)
        self.seconds += time.perf_counter() - began
        return program


def bytes_of(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def bytes_to_run(program: jax.stages.Compiled) -> int:
    """What a call allocates beside its arguments. Zero if the backend does not say."""
    sizes: Any = program.memory_analysis()
    if sizes is None:
        return 0
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
