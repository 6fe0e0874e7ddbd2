"""One seed's training: the loop runs in stretches, and between them the run logs, evaluates and saves."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from auxtasks import UsageError
from auxtasks.output import progress_bar
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.progress import ticking
from auxtasks_hosts.seeds import Stream, derive
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.checkpoints import from_arrays, to_arrays
from auxtasks_hosts.training.interrupts import stop_requests
from auxtasks_hosts.training.loop import Loop
from auxtasks_hosts.training.monitor import Monitor
from auxtasks_hosts.training.records import Records, Row

_NO_REPLAY = "no replay"


class TrainingRun[L: Loop[Any]]:
    """Takes a loop up to so many agent ``steps``. Unless it is ``extendable``, its last checkpoint keeps no replay.

    Attributes:
        seconds: the time that training and logging took, without compilation, evaluation or checkpoints.
            Seeds that train together each count an equal share of their time.
        unfinished: ``[N, 2]``, the length and the return so far of the episodes that were under way at the end.
    """

    def __init__(
        self,
        loop: L,
        monitor: Monitor,
        compiler: Compiler,
        records: Records,
        steps: int,
        progress: bool,
        extendable: bool,
    ) -> None:
        self.loop, self.monitor, self._compiler, self.records = loop, monitor, compiler, records
        self._progress, self._extendable = progress, extendable
        self._end = -(-steps // loop.settings.num_envs)
        self._waiting_row: Callable[[], Row] | None = None
        self.seconds = 0.0
        self.unfinished = np.zeros((0, 2))

    def begin(self, seed: int, initial: LearnerState) -> None:
        """Start from the initial state, or from the last checkpoint if there is one."""
        vector_step = self.records.step // self.loop.settings.num_envs
        saved = self.records.last_checkpoint()
        rest = saved["loop"] if saved else {}
        if _NO_REPLAY in rest and vector_step < self._end:
            raise UsageError(f"{self.records.folder} is a study's run, which kept no replay and cannot be extended")
        state = from_arrays(initial, saved["learner"]) if saved else initial
        self.records.take_up_log(rest, going_on=vector_step < self._end)
        self.monitor.begin(initial.params, rest)
        self.unfinished = rest.get("unfinished", self.unfinished)
        self.loop.begin(seed, state, vector_step, rest if saved and _NO_REPLAY not in rest else None)

    def train(self) -> None:
        loop, settings = self.loop, self.loop.settings
        total = self._end * settings.num_envs
        bar = progress_bar(self._progress, total=total, initial=loop.step, unit="step", unit_scale=True)

        def show_return(row: Row) -> None:
            if row.get("train_return") is not None:
                bar.set_postfix_str(f"return {row['train_return']:.3g}", refresh=False)

        self.records.listeners.append(show_return)
        self.monitor.check_finite()
        with bar, ticking(bar), stop_requests() as stop_requested:
            while not self.is_over:
                due = self._run_a_stretch()
                bar.update(loop.step - bar.n)
                stopping = stop_requested.is_set()
                self.evaluate_and_save(due, stopping)
                if stopping:
                    raise KeyboardInterrupt

    @property
    def is_over(self) -> bool:
        return self.loop.vector_step >= self._end

    @property
    def has_waiting_row(self) -> bool:
        return self._waiting_row is not None

    def due(self, events: dict[str, int]) -> set[str]:
        return {name for name, vector_step in events.items() if vector_step == self.loop.vector_step}

    def measure(self, due: set[str]) -> None:
        """After a stretch, look for NaNs and take any measurement that is due."""
        self.monitor.check_finite()
        if "gradient statistics" in due:
            self.monitor.measure_gradients()
        if "row" in due:
            self._waiting_row = self.monitor.row()

    def evaluate_and_save(self, due: set[str], stopping: bool) -> None:
        if "end" in due and "row" not in due:
            self._waiting_row = self.monitor.row(partial=True)
        if "evaluation" in due and self.loop.algorithm.acts:
            self.write_row(eval_return=self.evaluate().mean())
        if stopping or "checkpoint" in due or "end" in due:
            self.write_row()
            self._save()

    def evaluate(self) -> np.ndarray:
        loop = self.loop
        if not loop.algorithm.acts:
            return np.zeros(0)
        seeds = derive(loop.seed, Stream.EVALUATION, loop.vector_step)
        return loop.evaluate(loop.state.params, seeds, loop.settings.eval_episodes, self._progress)

    def _run_a_stretch(self) -> set[str]:
        """Train until something is due, take any measurement that is, and return the names of the due events."""
        events = self.next_events()
        began = time.perf_counter() - self._compiler.seconds
        self.loop.advance(min(self.loop.next_stop(), *events.values()))
        # The last row's slow measurements were left until now, while the compiled loop is busy with the stretch.
        self.write_row()
        due = self.due(events)
        self.measure(due)
        self.seconds += time.perf_counter() - self._compiler.seconds - began
        return due

    def next_events(self) -> dict[str, int]:
        """By name, the vector step at which each event is next due."""
        loop, settings = self.loop, self.loop.settings
        periods = {
            "row": settings.log_every,
            "evaluation": settings.eval_every,
            "checkpoint": settings.checkpoint_every,
        }
        events = {"end": self._end}
        for name, period in periods.items():
            if period:
                next_multiple = (loop.step // period + 1) * period
                events[name] = -(-next_multiple // settings.num_envs)
        early = events["row"] - self.monitor.gradient_lead // settings.num_envs
        if loop.vector_step < early < events["row"]:
            events["gradient statistics"] = early
        return events

    def write_row(self, **evaluation: float) -> None:
        """Write the waiting row, with any evaluation. If there is neither, nothing is written."""
        if self._waiting_row or evaluation:
            row = self._waiting_row() if self._waiting_row else {"step": self.loop.step}
            self._waiting_row = None
            self.records.log(row | evaluation)

    def _save(self) -> None:
        loop = self.loop
        self.unfinished = np.c_[np.asarray(loop.actor.age), np.asarray(loop.actor.score)]
        if self.records.folder is None:
            return
        last_ever = loop.vector_step == self._end and not self._extendable
        rest = {_NO_REPLAY: np.ones(1)} if last_ever else loop.save() | self.monitor.save()
        groups = {"learner": to_arrays(loop.state), "loop": rest | to_arrays({"unfinished": self.unfinished})}
        self.records.save_checkpoint(loop.step, groups, alone=last_ever)
