"""How the hosts compile their programs."""

from __future__ import annotations

import concurrent.futures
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
    """Compiles functions at their first call, or ahead of it.

    Attributes:
        seconds: the time spent waiting for compilations, which speed figures leave out.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._programs: list[Program] = []

    def __call__(self, function: Callable[..., Any], **options: Any) -> Program:
        self._programs.append(Program(self, function, options))
        return self._programs[-1]

    def forget(self) -> None:
        """Have every function traced and compiled again at its next call."""
        for program in self._programs:
            program.forget()


class Program:
    """A function for arguments of one shape."""

    def __init__(self, compiler: Compiler, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._compiler, self._function, self._options = compiler, function, options
        self.forget()

    def forget(self) -> None:
        self._compiling: concurrent.futures.Future[jax.stages.Compiled] | None = None
        self._compiled: jax.stages.Compiled | None = None

    def prepare(self, *arguments: Any) -> Any:
        """Start to compile on another core, given the arguments or their shapes. Returns the results' shapes."""
        if self._compiling is None:
            # JAX remembers the trace of a function that it has seen, so it is given a new one.
            fresh = functools.wraps(self._function)(functools.partial(self._function))
            lowered = TunedJit(fresh, **self._options).jitted().lower(*arguments)
            self._results = lowered.out_info
            thread = concurrent.futures.ThreadPoolExecutor(1)
            self._compiling = thread.submit(lowered.compile)
            thread.shutdown(wait=False)
        return self._results

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            began = time.perf_counter()
            self.prepare(*arguments)
            assert self._compiling is not None
            compiled = self._compiling.result()
            advice = "Lower --batch-size, --num-envs or --eval-episodes, or use narrower layers or fewer heads."
            memory.require_room("one call of the agent", bytes_to_run(compiled), memory.device_memory(), advice)
            self._compiled = compiled
            self._compiler.seconds += time.perf_counter() - began
        return self._compiled(*arguments)


def bytes_of(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def bytes_to_run(program: jax.stages.Compiled) -> int:
    """What a call allocates beside its arguments. Zero if the backend does not say."""
    sizes: Any = program.memory_analysis()
    if sizes is None:
        return 0
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
