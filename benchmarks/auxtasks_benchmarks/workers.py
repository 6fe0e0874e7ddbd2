"""Run jobs on this machine. For small networks on a CPU, one process pinned to each core beats threads and vmap.

This module must not import jax at the top: a worker has to be pinned before jax counts its cores.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import loky

from auxtasks import memory
from auxtasks.devices import Gpu
from auxtasks_hosts.cpu import tune_allocator

PROCESS_BYTES = 1_500_000_000
# loky restarts a worker that has grown by 300 MB, which one compiled Atari agent does.
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(PROCESS_BYTES)}
_MOST_WORKERS_A_GPU = 6
_CORES_A_GPU_WORKER = 3
_LEAST_GPU_SHARE_BYTES = 6_000_000_000
_USABLE_GPU_SHARE = 0.85
_done: Any = None


def default_workers(replay_bytes: int) -> int:
    """One a core, as far as memory allows."""
    return max(1, min(usable_cores(), memory.available_memory() // (PROCESS_BYTES + replay_bytes)))


def default_gpu_workers(gpus: Sequence[Gpu], replay_bytes: int, replay_is_on_gpu: bool) -> int:
    """Several share each GPU, which one process leaves idle while it compiles, steps its envs or saves."""
    for_each = min(_MOST_WORKERS_A_GPU, usable_cores() // (_CORES_A_GPU_WORKER * len(gpus)))
    on_gpu, in_main_memory = (replay_bytes, 0) if replay_is_on_gpu else (0, replay_bytes)
    for_each = min(for_each, min(gpu.memory_bytes for gpu in gpus) // (_LEAST_GPU_SHARE_BYTES + 3 * on_gpu))
    return min(max(for_each, 1) * len(gpus), default_workers(PROCESS_BYTES + in_main_memory))


def worker_variables(workers: int, gpus: Sequence[Gpu]) -> list[dict[str, str]]:
    """The environment variables of each worker. They give it a share of one of the GPUs or, without any, of none."""
    if not gpus:
        return [{"JAX_PLATFORMS": "cpu"}] * workers
    whole = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", _USABLE_GPU_SHARE))
    return [
        {
            "CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)].id,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{whole / len(range(slot % len(gpus), workers, len(gpus))):.3f}",
        }
        for slot in range(workers)
    ]


def usable_cores() -> int:
    """loky knows of affinity and of a container's CPU quota, but not of a quota on a nested cgroup."""
    counts = [loky.cpu_count()]
    for group in memory.control_groups("cpu"):
        # A group without a quota lacks the files, or has "max" in place of a number.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, _cpu_quota(group))
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)


def _cpu_quota(group: Path) -> list[str]:
    """The microseconds that a cgroup may use in each period, and the period."""
    if (group / "cpu.max").exists():
        return (group / "cpu.max").read_text().split()
    return [(group / name).read_text() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]


class LocalExecutor(Executor):
    """Calls that share their first argument stay with one process while others have work, to reuse what it compiled.

    Each process has a pool to itself, so that one that dies fails its own call and no other. A function is given
    one more argument, which it may call with the share of its work that is done.

    Args:
        variables: for each process, the environment variables that are its own.
    """

    def __init__(self, variables: Sequence[dict[str, str]]) -> None:
        self._variables, workers = variables, len(variables)
        self._context = loky.backend.get_context("loky")
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._shares = self._context.SimpleQueue()
        self._waiting: dict[int, collections.deque[Any]] = {}
        self._serving: list[int | None] = [None] * workers
        self._pools: list[Any] = [None] * workers
        self._done = [0.0] * workers
        self._changed, self._open = threading.Condition(), True
        self._threads = [threading.Thread(target=self._serve, args=(i,), daemon=True) for i in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._changed:
            self._waiting.setdefault(id(arguments[0]), collections.deque()).append((future, function, arguments))
            self._changed.notify_all()
        return future

    def under_way(self) -> float:
        """The finished shares of the running calls, added up."""
        while not self._shares.empty():
            slot, share = self._shares.get()
            self._done[slot] = share
        return sum(self._done)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._open = False
            if cancel_futures:
                self._waiting.clear()
                for pool in filter(None, self._pools):
                    pool.shutdown(kill_workers=True)
            self._changed.notify_all()
        for thread in self._threads if wait else ():
            thread.join()

    def _next(self, slot: int) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._open)
            if not self._waiting:
                return None
            group = self._serving[slot]
            if group not in self._waiting:
                unclaimed = (each for each in self._waiting if each not in self._serving)
                group = next(unclaimed, None) or max(self._waiting, key=lambda each: len(self._waiting[each]))
            self._serving[slot], call = group, self._waiting[group].popleft()
            if not self._waiting[group]:
                del self._waiting[group]
            if self._pools[slot] is None:
                setup = (self._cores[slot :: len(self._pools)], self._shares, slot, os.getpid())
                self._pools[slot] = loky.ProcessPoolExecutor(
                    1,
                    context=self._context,
                    initializer=_start,
                    initargs=setup,
                    env=_ENVIRONMENT | self._variables[slot],
                )
            return call

    def _serve(self, slot: int) -> None:
        while call := self._next(slot):
            future, function, arguments = call
            try:
                future.set_result(self._pools[slot].submit(_call, function, *arguments).result())
            except Exception as error:
                if isinstance(error, loky.BrokenProcessPool):
                    self._pools[slot] = None
                future.set_exception(error)
        if self._pools[slot]:
            self._pools[slot].shutdown()


def _start(cores: list[int], shares: Any, slot: int, parent: int) -> None:
    global _done
    _done = lambda share: shares.put((slot, share))  # noqa: E731
    if cores:
        os.sched_setaffinity(0, cores)
    # What a task prints must not reach the parent's stdout, which may carry JSON.
    os.dup2(2, sys.stdout.fileno())
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    # The parent has reported any broken plugin already, and a run's own warnings travel back with its result.
    logging.getLogger("auxtasks").addHandler(logging.NullHandler())
    tune_allocator()


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments, _done)
    finally:
        _done(0.0)


def _exit_with(parent: int) -> None:
    """An orphan would hold its run's lock, and so block the command that resumes it."""
    while os.getppid() == parent:
        threading.Event().wait(0.5)
    os._exit(1)
