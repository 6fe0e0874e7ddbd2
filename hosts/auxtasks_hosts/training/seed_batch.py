"""Train several seeds in one program. A GPU then takes little longer over all of them than over one."""

from __future__ import annotations

import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree, memory
from auxtasks_hosts.compiler import Compiler, bytes_of
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.interrupts import stop_requests
from auxtasks_hosts.training.loop import Carry, WholeLoop
from auxtasks_hosts.training.monitor import one_blas_thread
from auxtasks_hosts.training.run import TrainingRun

Run = TrainingRun[WholeLoop[Any]]

# The counters are equal in all seeds. While they have no axis of seeds, a branch on them stays a branch.
_COUNTERS = ("updates", "syncs")
_SEED_AXES = (LearnerState(*[0] * len(LearnerState._fields))._replace(**dict.fromkeys(_COUNTERS)), 0)  # type: ignore[arg-type]
_THREADS = 4


class SeedBatch:
    """Takes a fixed number of runs, which are all at the same step, to their end together.

    The seeds' arrays lie stacked on the device. A run holds its own only while it logs, evaluates or saves,
    and it does those things just as it would alone.
    """

    def __init__(self, loop: WholeLoop[Any], compiler: Compiler, size: int) -> None:
        self._loop, self._compiler, self._size = loop, compiler, size
        self._repeat = compiler(lambda one: jax.tree.map(self._for_every_seed, one))
        self._take = compiler(lambda stacked, i: jax.tree.map(lambda leaf: leaf[i], stacked))
        self._put = compiler(_with_row, donate_argnums=0)
        self._advance = compiler(self._run_stretch, donate_argnums=0)

    def _for_every_seed(self, leaf: Array) -> Array:
        return jnp.broadcast_to(leaf, (self._size, *leaf.shape))

    def _run_stretch(self, stacked: Carry, own: PyTree, shared: PyTree) -> Carry:
        state, rest = stacked
        state = state._replace(**{name: getattr(state, name)[0] for name in _COUNTERS})
        run_all = jax.vmap(self._loop.run_stretch, in_axes=(_SEED_AXES, 0, None), out_axes=_SEED_AXES)
        state, rest = run_all((state, rest), own, shared)
        return state._replace(**{name: self._for_every_seed(getattr(state, name)) for name in _COUNTERS}), rest

    def train(
        self,
        runs: Sequence[Run],
        begin: Callable[[Run], None],
        finish: Callable[[Run], None],
        progress: Callable[[int], None],
    ) -> dict[Run, Exception]:
        """Begin, train and finish the runs. Returns the errors of those that failed, which stop no other.

        ``progress`` is called with the agent steps that each run has taken.
        Raises ``NoRoom``, before any training, if so many seeds do not fit on the device.
        """
        self._runs, self._stacked = runs, None
        self._errors: dict[Run, Exception] = {}
        try:
            self._stack(begin)
            if self._live:
                self._train(progress)
            self._visit(finish)
        finally:
            self._stacked = None
        return self._errors

    @property
    def _live(self) -> list[Run]:
        return [run for run in self._runs if run not in self._errors]

    def _stack(self, begin: Callable[[Run], None]) -> None:
        for i, run in enumerate(self._runs):
            with self._failing_alone(run):
                begin(run)
                run.monitor.check_finite()
            if run in self._errors:
                continue
            if self._stacked is None:
                needed = self._size * bytes_of(run.loop.carry)
                memory.require_room(f"{self._size} seeds", needed, memory.device_memory(), "")
                self._stacked = self._repeat(run.loop.carry)
            self._stacked = self._put(self._stacked, np.int32(i), run.loop.carry)
            run.loop.end()

    def _train(self, progress: Callable[[int], None]) -> None:
        # The limit on BLAS is the whole process's, so threads that each set and lifted it would leave it set.
        with (
            stop_requests() as stop_requested,
            one_blas_thread(),
            concurrent.futures.ThreadPoolExecutor(_THREADS) as pool,
        ):
            while (live := self._live) and not live[0].is_over:
                events = live[0].next_events()
                began = time.perf_counter() - self._compiler.seconds
                self._advance_to(min(live[0].loop.next_stop(), *events.values()), pool)
                due, stopping = live[0].due(events), stop_requested.is_set()
                if due or stopping:
                    self._visit(lambda run, due=due: run.measure(due))  # type: ignore[misc]
                jax.block_until_ready(self._stacked)
                seconds = time.perf_counter() - self._compiler.seconds - began
                for run in live:
                    run.seconds += seconds / self._size
                if stopping or due - {"row", "gradient statistics"}:
                    self._visit(lambda run, due=due, stopping=stopping: run.evaluate_and_save(due, stopping))  # type: ignore[misc]
                progress(live[0].loop.step)
                if stopping:
                    raise KeyboardInterrupt

    def _advance_to(self, stop: int, pool: concurrent.futures.Executor) -> None:
        """Run one stretch. Meanwhile, other threads take the slow measurements of the last log rows."""
        inputs = {run: run.loop.inputs(stop) for run in self._live}
        # A seed that has failed keeps its place, with another's inputs, so that nothing is compiled again.
        any_inputs = next(iter(inputs.values()))
        own = jax.tree.map(lambda *rows: np.stack(rows), *(inputs.get(run, any_inputs)[0] for run in self._runs))
        writing = {run: pool.submit(run.write_row) for run in inputs if run.has_waiting_row}
        self._stacked = self._advance(self._stacked, own, any_inputs[1])
        for run in inputs:
            run.loop.vector_step = stop
        for run, written in writing.items():
            with self._failing_alone(run):
                written.result()

    def _visit(self, action: Callable[[Run], None]) -> None:
        """Lend each live run its own arrays for an action, and take back any change that it makes to them."""
        for i, run in enumerate(self._runs):
            if run not in self._errors:
                run.loop.carry = self._take(self._stacked, np.int32(i))
                with self._failing_alone(run):
                    action(run)
                self._stacked = self._put(self._stacked, np.int32(i), run.loop.carry)
                run.loop.end()

    @contextlib.contextmanager
    def _failing_alone(self, run: Run) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._errors[run] = error


def _with_row(stacked: PyTree, i: Array, row: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, new: jax.lax.dynamic_update_index_in_dim(leaf, new, i, 0), stacked, row)
