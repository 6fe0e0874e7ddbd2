"""Train an agent: build it, run it in stretches, and log, evaluate and save between them."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np
import optax

from auxtasks import Registry, TasksLike, Term, UsageError, ValueTask
from auxtasks.errors import require_count
from auxtasks.folders import write_json
from auxtasks.objective import main_task
from auxtasks.output import progress_bar
from auxtasks.registry import resolve
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.dqn import networks, optimizers
from auxtasks_hosts.dqn.allocator import share_one_heap
from auxtasks_hosts.dqn.arena import Arena
from auxtasks_hosts.dqn.checkpoints import from_arrays, to_arrays
from auxtasks_hosts.dqn.envs import EnvLike
from auxtasks_hosts.dqn.envs.catalogue import family_of
from auxtasks_hosts.dqn.interrupts import stop_requests
from auxtasks_hosts.dqn.learner import Learner
from auxtasks_hosts.dqn.monitor import Measure, Monitor
from auxtasks_hosts.dqn.networks import EncoderLike
from auxtasks_hosts.dqn.records import Callback, Records, open_records
from auxtasks_hosts.dqn.results import TrainResult
from auxtasks_hosts.dqn.schedule import Stream, derive, key_data
from auxtasks_hosts.dqn.settings import REPORTING, Settings

_NO_REPLAY = "no replay"


class Trainer:
    """An agent on an env, checked and ready to run. Runs of one trainer share its compiled programs.

    The arguments are those of ``train``. An ``Arena``, which several trainers can share, may stand in
    for ``env`` and ``settings``. ``measure`` turns ``[n, K]`` features into more metrics by name.
    Without ``check_memory``, replay need not fit on this machine.

    Attributes:
        settings: with the env family's defaults filled in.
    """

    def __init__(
        self,
        env: EnvLike | Arena,
        tasks: TasksLike = (),
        *,
        main: TasksLike = "q",
        settings: Settings | None = None,
        encoder: EncoderLike | str | None = None,
        optimizer: optax.GradientTransformation | None = None,
        registry: Registry | None = None,
        measure: Measure | None = None,
        check_memory: bool = True,
    ) -> None:
        registry = registry or Registry()
        acting, auxiliary = main_task(main, registry), resolve(tasks, registry)
        self._tasks = acting + auxiliary
        if not isinstance(env, Arena) and family_of(env) == "atari" and not all(map(_adds_only_heads, self._tasks)):
            # More passes through the encoder take as much scratch memory as a larger batch does.
            share_one_heap()
        self.arena = arena = env if isinstance(env, Arena) else Arena(env, settings, registry)
        self.env, self.settings = arena.env, arena.settings
        if check_memory:
            arena.require_room()
        if encoder is not None and arena.given.keys() & {"hidden", "layer_norm", "initializer"}:
            raise UsageError("the encoder given would ignore the settings hidden, layer_norm and initializer")
        if optimizer is not None:
            optimizers.require_no_clash(arena.given)
        network = networks.by_name(encoder, registry) if isinstance(encoder, str) else encoder
        self.learner = Learner(self.env, self.settings, acting, auxiliary, arena.sample, network, optimizer)
        shapes = self.learner.param_shapes
        self._own_parts = {
            "encoder": None if encoder is None else networks.describe(encoder, shapes["encoder"], registry),
            "optimizer": None if optimizer is None else optimizers.fingerprint(optimizer, shapes),
        }
        self._compiler = Compiler()
        self._init = self._compiler(self.learner.init)
        self._loop = arena.loop(self.env, self.settings, arena.ring, self.learner, self._compiler)
        self._measure: Measure = lambda features: registry.measure(features) | (measure(features) if measure else {})
        self._monitor = Monitor(self._loop, arena, self._compiler, self._measure)

    def describe(self, seed: int) -> dict[str, Any]:
        """All that decides what a run learns."""
        return {
            "env": self.env.name,
            "env_details": self.env.details(),
            "seed": seed,
            "main": self.learner.objective.main,
            "tasks": {label: term.describe() for label, term in self.learner.objective.terms.items()},
            "agent": {name: value for name, value in self.settings.given().items() if name not in REPORTING},
        } | self._own_parts

    def run(
        self,
        steps: int,
        *,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        progress: bool = True,
        callback: Callback | None = None,
        tensorboard: bool = False,
        extendable: bool = True,
    ) -> TrainResult:
        """Train one seed. The arguments are those of ``train``.

        Unless it is ``extendable``, a finished run keeps one checkpoint and no replay, which saves disk.
        """
        require_count("steps", steps, most=2**62)
        require_count("seed", seed, least=0, most=2**63)
        loop, envs = self._loop, self.settings.num_envs
        ticks = -(-steps // envs)
        with open_records(out, self.describe(seed), tensorboard) as records:
            records.listeners += [callback] if callback else []
            if records.step > ticks * envs:
                raise UsageError(
                    f"{records.folder} holds a run of {records.step:,} steps, more than the {steps:,} asked for. "
                    "Ask for at least as many, or choose another --out."
                )
            self._begin(seed, records, ticks)
            try:
                seconds = self._train(ticks, records, progress, extendable)
                features = self._monitor.features(loop.state.params)
                result = TrainResult(
                    env=self.env.name,
                    tasks=str(self._tasks),
                    steps=ticks * envs,
                    resumed_from=records.step,
                    updates=int(loop.state.updates),
                    eval_returns=self._evaluate(progress),
                    steps_per_second=(ticks * envs - records.step) / seconds if seconds else 0.0,
                    features=features,
                    representation=self._measure(features),
                    log=records.rows,
                    params=loop.state.params,
                    out=records.folder,
                )
            finally:
                loop.end()
            if records.folder and (seconds or not (records.folder / "result.json").exists()):
                write_json(records.folder / "result.json", result.summary())
            return result

    def _begin(self, seed: int, records: Records, ticks: int) -> None:
        state = self._init(*(key_data(derive(seed, stream)) for stream in (Stream.PARAMETERS, Stream.UPDATES)))
        saved = records.take_up()
        self._monitor.begin(state.params, saved["loop"] if saved else None)
        if saved:
            tick = records.step // self.settings.num_envs
            ended = _NO_REPLAY in saved["loop"]
            if ended and tick < ticks:
                raise UsageError(f"{records.folder} is a study's run, which kept no replay and cannot be extended")
            self._loop.begin(seed, from_arrays(state, saved["learner"]), tick, None if ended else saved["loop"])
        else:
            self._loop.begin(seed, state)

    def _train(self, ticks: int, records: Records, progress: bool, extendable: bool) -> float:
        """Run up to tick ``ticks``, and return the seconds that training itself took."""
        loop, settings, envs = self._loop, self.settings, self.settings.num_envs
        periods = {"log": settings.log_every, "eval": settings.eval_every, "checkpoint": settings.checkpoint_every}
        seconds, waiting = 0.0, None
        bar = progress_bar(progress, total=ticks * envs, initial=loop.tick * envs, unit="step", unit_scale=True)

        def log(row: dict[str, Any]) -> None:
            records.log(row)
            if row.get("train_return") is not None:
                bar.set_postfix_str(f"return {row['train_return']:.3g}", refresh=False)

        self._monitor.check()
        with bar, stop_requests() as stop_requested:
            while loop.tick < ticks:
                # The first tick that reaches each period's next multiple.
                due = {
                    event: -(-(loop.tick * envs // period + 1) * period // envs)
                    for event, period in periods.items()
                    if period
                }
                if loop.tick < (early := due["log"] - self._monitor.lead // envs) < due["log"]:
                    due["pulls"] = early
                began = time.perf_counter() - self._compiler.seconds
                loop.advance(min(ticks, loop.tick + loop.schedule.most_ticks, *due.values()))
                if waiting:
                    log(waiting())
                self._monitor.check()
                if loop.tick == due.get("pulls"):
                    self._monitor.measure_pulls()
                # Unless it is needed sooner, a row is finished while the compiled loop runs the next stretch.
                waiting = self._monitor.row() if loop.tick == due["log"] else None
                seconds += time.perf_counter() - self._compiler.seconds - began

                bar.update(loop.tick * envs - bar.n)
                evaluation = {"eval_return": self._evaluate(progress).mean()} if loop.tick == due.get("eval") else {}
                stopping = stop_requested.is_set()
                saving = stopping or loop.tick in (ticks, due.get("checkpoint"))
                if evaluation or (waiting and saving):
                    log((waiting() if waiting else {"step": loop.tick * envs}) | evaluation)
                    waiting = None
                if records.checkpoints and saving:
                    last = loop.tick == ticks and not extendable
                    rest = {_NO_REPLAY: np.ones(1)} if last else loop.save() | self._monitor.save()
                    records.checkpoints.save(loop.tick * envs, {"learner": to_arrays(loop.state), "loop": rest}, last)
                if stopping:
                    raise KeyboardInterrupt
        return seconds

    def _evaluate(self, progress: bool) -> np.ndarray:
        loop = self._loop
        seeds = derive(loop.seed, Stream.EVALUATION, loop.tick)
        return loop.evaluate(loop.state.params, seeds, self.settings.eval_episodes, progress)


def _adds_only_heads(term: Term) -> bool:
    task = term.task
    return isinstance(task, ValueTask) and task.horizon == 1 and type(task).update_state is ValueTask.update_state


def train(
    env: EnvLike,
    tasks: TasksLike = (),
    *,
    steps: int,
    main: TasksLike = "q",
    seed: int = 0,
    settings: Settings | None = None,
    encoder: EncoderLike | str | None = None,
    optimizer: optax.GradientTransformation | None = None,
    out: str | os.PathLike[str] | None = None,
    registry: Registry | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    tensorboard: bool = False,
) -> TrainResult:
    """Train a DQN with auxiliary tasks, then evaluate its greedy policy.

    Args:
        env: a gymnasium id, ``gymnax/<id>``, ``tabular/<MDP>``, an ``MDP``, or a function that makes a new env.
        tasks: the auxiliary tasks: a spec, a task, a weighted sum or a list.
        steps: agent steps in all, summed over envs.
        main: the task on whose values the agent acts.
        settings: those that differ from the env family's defaults.
        encoder: a registered one's spec, a Linen module, an NNX module, or a function from ``(obs_shape, rngs)``
            to an NNX module. It maps a batch of observations to ``[B, K]`` features, or to those and a dict of
            named activations.
        optimizer: an optax one, for ``{"encoder": ..., "tasks": {label: ...}}``.
        out: a folder for the log and checkpoints. The same call on the same folder resumes, and more
            ``steps`` extend the run. Without it nothing is saved.
        registry: where names are looked up; by default the installed plugins.
        progress: show a bar on stderr.
        callback: called with each row of the log.
        tensorboard: also write the log for TensorBoard, in ``out``.
    """
    trainer = Trainer(env, tasks, main=main, settings=settings, encoder=encoder, optimizer=optimizer, registry=registry)
    return trainer.run(steps, seed=seed, out=out, progress=progress, callback=callback, tensorboard=tensorboard)
