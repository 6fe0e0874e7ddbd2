"""Run an algorithm's seeds, one at a time or together, on compiled programs that they all share."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from auxtasks import PyTree
from auxtasks.identity import Identity
from auxtasks.memory import NoRoom
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.envs.base import JaxEnv, PythonEnv
from auxtasks_hosts.mdp import goal_transfer
from auxtasks_hosts.progress import busy
from auxtasks_hosts.seeds import Stream, derive, key_data
from auxtasks_hosts.training.algorithm import Algorithm
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.compiled_loop import CompiledLoop
from auxtasks_hosts.training.loop import Loop, WholeLoop
from auxtasks_hosts.training.monitor import Measure, Monitor
from auxtasks_hosts.training.offline_loop import OfflineLoop
from auxtasks_hosts.training.python_loop import PythonLoop
from auxtasks_hosts.training.records import Callback, Records, open_records
from auxtasks_hosts.training.results import TrainResult
from auxtasks_hosts.training.run import TrainingRun
from auxtasks_hosts.training.seed_batch import SeedBatch

Outcomes = dict[int, TrainResult | Exception]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedPlan:
    """What sets one run apart from the others of its trainer.

    Attributes:
        describe: gives the run's identity. It is called only if there is a folder.
        encoder_params: the weights from which the encoder starts, if they are not drawn from the seed.
    """

    seed: int
    describe: Callable[[], Identity]
    out: str | os.PathLike[str] | None = None
    encoder_params: PyTree = None


class Runner:
    """Computes on whichever device is JAX's default, which must be the same at each call.

    Args:
        tasks: what results call the main and the auxiliary tasks.
    """

    def __init__(self, algorithm: Algorithm[Any], arena: Arena, measure: Measure, tasks: str) -> None:
        self._arena, self._measure, self._tasks = arena, measure, tasks
        self.compiler = Compiler()
        self._init = self.compiler(algorithm.init)
        self.loop = make_loop(algorithm, self.compiler)
        self._monitor = Monitor(self.loop, arena, self.compiler, measure)
        self._batches: dict[int, SeedBatch] = {}
        self._is_first_run = True

    @property
    def batches_seeds(self) -> bool:
        return isinstance(self.loop, WholeLoop)

    def run_alone(
        self,
        plan: SeedPlan,
        steps: int,
        progress: bool = False,
        callback: Callback | None = None,
        tensorboard: bool = False,
        extendable: bool = True,
    ) -> TrainResult:
        with contextlib.ExitStack() as stack:
            records = self._open(stack, plan, steps, tensorboard, progress)
            if callback:
                records.listeners.append(callback)
            run = TrainingRun(self.loop, self._monitor, self.compiler, records, steps, progress, extendable)
            with busy(progress, "compiling"):
                self._begin(run, plan, trains_alone=records.step < steps)
            stack.callback(self.loop.end)
            run.train()
            return self._finish(run)

    def run_together(self, plans: list[SeedPlan], steps: int, progress: Callable[[int], None]) -> Outcomes:
        """By seed, each run's result or its error. These runs cannot be extended."""
        outcomes: Outcomes = {}
        runs: dict[TrainingRun, SeedPlan] = {}
        with contextlib.ExitStack() as stack:
            for plan in plans:
                try:
                    records = self._open(stack, plan, steps)
                except Exception as error:
                    outcomes[plan.seed] = error
                    continue
                loop = copy.copy(self.loop)
                run = TrainingRun(loop, self._monitor.watching(loop), self.compiler, records, steps, False, False)
                runs[run] = plan
            # A study that was killed while it saved has seeds at two checkpoints.
            by_step = sorted(runs, key=lambda run: run.records.step)
            for _, group in itertools.groupby(by_step, key=lambda run: run.records.step):
                outcomes |= self._run_batch({run: runs[run] for run in group}, progress)
        return outcomes

    def _run_batch(self, runs: Mapping[TrainingRun, SeedPlan], progress: Callable[[int], None]) -> Outcomes:
        """Run these seeds as one batch or, if they do not fit on the device, as two halves."""
        assert isinstance(self.loop, WholeLoop)
        outcomes: Outcomes = {}

        def finish(run: TrainingRun) -> None:
            outcomes[runs[run].seed] = self._finish(run)

        if len(runs) not in self._batches:
            self._batches[len(runs)] = SeedBatch(self.loop, self.compiler, len(runs))
        batch = self._batches[len(runs)]
        try:
            errors = batch.train(list(runs), lambda run: self._begin(run, runs[run]), finish, progress)
        except NoRoom:
            if len(runs) == 1:
                raise
        else:
            return outcomes | {runs[run].seed: error for run, error in errors.items()}
        pairs = list(runs.items())
        for half in (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]):
            outcomes |= self._run_batch(dict(half), progress)
        return outcomes

    def _open(
        self, stack: contextlib.ExitStack, plan: SeedPlan, steps: int, tensorboard: bool = False, progress: bool = False
    ) -> Records:
        settings = self.loop.settings
        records = stack.enter_context(
            open_records(plan.out, plan.describe, tensorboard, progress, settings.keep_checkpoints)
        )
        records.require_nothing_lost(-(-steps // settings.num_envs) * settings.num_envs)
        return records

    def _begin(self, run: TrainingRun, plan: SeedPlan, trains_alone: bool = False) -> None:
        keys = [key_data(derive(plan.seed, stream)) for stream in (Stream.PARAMETERS, Stream.UPDATES)]
        if self._is_first_run:
            self._is_first_run = False
            shapes = self._init.prepare(*keys, plan.encoder_params)
            self.loop.compile_ahead(shapes, trains_alone)
            self._monitor.compile_ahead(shapes)
        run.begin(plan.seed, self._init(*keys, plan.encoder_params))

    def _finish(self, run: TrainingRun) -> TrainResult:
        loop, records, mdp = run.loop, run.records, self._arena.env.mdp
        features = run.monitor.features(loop.state.params)
        representation = self._measure(features)
        if mdp is not None and self._arena.probes_every_state:
            representation["goal_transfer"] = goal_transfer(mdp, features)
        result = TrainResult(
            env=loop.env.name,
            tasks=self._tasks,
            steps=loop.step,
            resumed_from=records.step,
            updates=int(loop.state.updates),
            eval_returns=run.evaluate(),
            steps_per_second=(loop.step - records.step) / run.seconds if run.seconds else 0.0,
            features=features,
            untrained_features=run.monitor.first_features,
            representation=representation,
            params=loop.state.params,
            reference_returns=self._arena.reference_scores,
            unfinished_episodes=np.asarray(run.unfinished),
            log=records.rows,
            out=records.folder,
        )
        records.save_result(result.summary())
        return result


def make_loop(algorithm: Algorithm[Any], compiler: Compiler) -> Loop[Any]:
    if algorithm.data:
        evaluator = _playing_loop(algorithm, compiler) if algorithm.acts else None
        return OfflineLoop(algorithm.data, algorithm, compiler, evaluator)
    return _playing_loop(algorithm, compiler)


def _playing_loop(algorithm: Algorithm[Any], compiler: Compiler) -> Loop[Any]:
    if isinstance(algorithm.env, JaxEnv):
        return CompiledLoop(algorithm.env, algorithm, compiler)
    assert isinstance(algorithm.env, PythonEnv)
    return PythonLoop(algorithm.env, algorithm, compiler)
