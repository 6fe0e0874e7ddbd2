"""Compare tasks with a baseline, on any hosts, over seeds."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from auxtasks import HostSettings, Registry, RunFailed, SeedResult, TasksLike, UsageError
from auxtasks.devices import Device
from auxtasks.folders import claim, require_same_run, stored_settings
from auxtasks.identity.descriptions import Description
from auxtasks.output import progress_bar
from auxtasks_benchmarks import cluster, storage
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.execution import run_batches
from auxtasks_benchmarks.placement import Batch, Machines, in_batches, place, require_gpu_room
from auxtasks_benchmarks.plan import Key, Plan, plan
from auxtasks_benchmarks.reporting.reports import save_results
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.study import Contender, Study

Finished = dict[tuple[Key, int], Run]

_BAR = "{l_bar}{bar}| {n:.0f}/{total:.0f} runs [{elapsed}<{remaining}]"
_log = logging.getLogger("auxtasks")


def compare(
    study: Study | Iterable[TasksLike | Contender] | None = None,
    envs: Sequence[Any] | None = None,
    *,
    seeds: int | Sequence[int] | None = None,
    steps: int | None = None,
    main: TasksLike | None = None,
    hosts: Sequence[str] | None = None,
    settings: HostSettings | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | concurrent.futures.Executor | None = None,
    device: Device = "auto",
    seeds_together: int | None = None,
    registry: Registry | None = None,
    progress: bool = True,
) -> Comparison:
    """Run a study. All is checked before anything trains, and a run that fails does not stop the others.

    Args:
        study: a ``Study``, or just its contenders.
        envs, seeds, steps, main, hosts, settings: these take the place of the study's own.
        out: a folder for the runs, the results and the report. Runs finished there are not repeated, so the
            same call resumes, and one with more contenders, envs or seeds runs only what is new.
        workers: the number of local processes; by default one a core, as far as memory allows.
        scheduler: a Dask scheduler's address, or any executor, to run on in their place.
        device: ``cpu`` or ``gpu``. By default each env gets whichever is faster for it and for so many seeds.
        seeds_together: the most seeds of a contender that train in one program. By default that is 1 on a CPU,
            and all that fit on a GPU.
    """
    machines = Machines(device=device, seeds_together=seeds_together, workers=workers)
    if workers and scheduler:
        raise UsageError("workers counts local processes, and a scheduler has its own. Give one of the two.")
    if not isinstance(study, Study):
        study = Study() if study is None else Study(contenders=study)  # type: ignore[arg-type]
    study = study.overridden(settings, envs=envs, seeds=seeds, steps=steps, main=main, hosts=hosts)
    registry = registry or Registry()
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(cluster.connect(scheduler)) if isinstance(scheduler, str) else scheduler
        machines = dataclasses.replace(machines, executor=executor)
        stored = _stored_contents(out)
        planned = plan(study, registry, stored, progress, local=executor is None)
        folder = None
        if out is not None:
            folder = stack.enter_context(claim(out, "compare", _outline(planned), lambda _: _conflicts(planned)))
            if _stored_contents(out) != stored:
                raise UsageError(f"another process changed {folder} while this study was being checked. Run it again.")
        runs = _finished(planned, folder)
        place(planned, machines, _begun_on(planned, stored, runs, folder))
        contents = planned.contents
        unfinished = [
            each for each in contents.variants if any((each.key, seed) not in runs for seed in contents.seeds)
        ]
        require_gpu_room(planned, machines, unfinished)
        if folder:
            _store_plan(planned, folder)
        for is_second_stage in (False, True):
            variants = [variant for variant in unfinished if bool(variant.after) == is_second_stage]
            _run_the_rest(planned, _pending(planned, variants, runs), runs, folder, registry, machines, progress)
        ordered = [runs[variant.key, seed] for variant in contents.variants for seed in contents.seeds]
        comparison = Comparison(study.name, contents.hosts, contents.variants, ordered, contents.notes, folder)
        if folder:
            save_results(comparison, progress)
    return comparison


def dry_run(
    study: Study, *, out: str | os.PathLike[str] | None = None, registry: Registry | None = None, local: bool = True
) -> tuple[list[dict[str, Any]], list[str]]:
    """Check a study and write nothing. Returns its runs, each ``finished`` or ``pending``, and its notes."""
    planned = plan(study, registry or Registry(), _stored_contents(out), local=local)
    folder = None if out is None else Path(out).expanduser().resolve()
    if folder:
        require_same_run(folder, "compare", lambda _: _conflicts(planned))
    finished = _finished(planned, folder)
    runs = [
        {"host": variant.host, "env": variant.env, "task": variant.name, "seed": seed, "steps": variant.steps or None}
        | {"status": "finished" if (variant.key, seed) in finished else "pending"}
        for variant in planned.contents.variants
        for seed in study.seed_list
    ]
    return runs, planned.contents.notes


def _stored_contents(out: str | os.PathLike[str] | None) -> storage.Contents:
    if out is None or stored_settings(out, "compare") is None:
        return storage.Contents()
    folder = Path(out).expanduser().resolve()
    is_new = not (folder / storage.PLAN).exists() and not any(folder.glob("*/*/seed*"))
    return storage.Contents() if is_new else storage.read_contents(folder)


def _outline(planned: Plan) -> dict[str, Any]:
    """What ``run.json`` says of a study. The details are in its plan."""
    return {"seeds": planned.contents.seeds, "variants": [variant.key for variant in planned.contents.variants]}


def _conflicts(planned: Plan) -> list[str]:
    return list(dict.fromkeys(planned.conflicts))[:5]


def _store_plan(planned: Plan, folder: Path) -> None:
    for variant in planned.contents.variants:
        # After an upgrade, the stored runs take today's fingerprints, against which any later edit shows exactly.
        if variant.key in planned.resumed and (folder / variant.folder).exists():
            storage.write_fingerprints(folder, variant, planned.identities[variant.key].description()["fingerprints"])
    storage.write_contents(folder, planned.contents)


def _finished(planned: Plan, folder: Path | None) -> Finished:
    finished = {}
    for variant in planned.contents.variants:
        for seed in planned.contents.seeds:
            run = folder and storage.read_run(folder, variant, seed)
            if run and run.status == "ok":
                finished[variant.key, seed] = run
    return finished


def _begun_on(planned: Plan, stored: storage.Contents, runs: Finished, folder: Path | None) -> dict[Key, str]:
    """The device of each variant that has a finished run or a checkpoint."""
    devices = {variant.folder: variant.device for variant in (*stored.variants, *stored.superseded)}
    finished = {key for key, _ in runs}
    return {
        variant.key: devices[variant.folder]
        for variant in planned.contents.variants
        if folder
        and variant.folder in devices
        and (variant.key in finished or any((folder / variant.folder).glob("seed*/checkpoints/*")))
    }


def _pending(planned: Plan, variants: Sequence[Variant], runs: Finished) -> list[Batch]:
    """Each variant with all the seeds that it lacks. A seed whose pretraining failed is added to ``runs`` as failed."""
    pending = []
    # The long runs go first, so that the short ones fill the gaps at the end.
    for variant in sorted(variants, key=lambda variant: -variant.steps):
        seeds = {}
        for seed in planned.contents.seeds:
            first_stage = runs[variant.after, seed] if variant.after else None
            if (variant.key, seed) in runs:
                continue
            if first_stage and first_stage.status == "failed":
                runs[variant.key, seed] = variant.run(SeedResult(seed=seed, error=RunFailed("its pretraining failed")))
            else:
                seeds[seed] = first_stage.encoder if first_stage else None
        if seeds:
            pending.append(Batch(variant, seeds))
    return pending


def _run_the_rest(
    planned: Plan,
    pending: Sequence[Batch],
    runs: Finished,
    folder: Path | None,
    registry: Registry,
    machines: Machines,
    progress: bool,
) -> None:
    """Add the pending runs to ``runs``, and store each one as it ends."""
    total, finished_before = sum(len(each.seeds) for each in pending), len(runs)
    fingerprinted, warned = set[Key](), set[str]()

    def keep(variant: Variant, ended: list[Run], fingerprints: Description) -> None:
        if folder and fingerprints and variant.key not in fingerprinted:
            storage.write_fingerprints(folder, variant, fingerprints)
            fingerprinted.add(variant.key)
        for run in ended:
            runs[variant.key, run.seed] = run
            if folder:
                storage.write_run(folder, variant, run)
            for warning in run.warnings or ():
                if warning not in warned:
                    warned.add(warning)
                    _log.warning("%s on %s: %s", variant.name, variant.env, warning)

    with progress_bar(progress and bool(pending), total=total + 1e-6, bar_format=_BAR, smoothing=0) as bar:

        def show(under_way: float) -> None:
            done = min(len(runs) - finished_before + under_way, total)
            bar.update(max(done - bar.n, 0))

        for device in dict.fromkeys(each.variant.device for each in pending):
            batches = in_batches(planned, machines, [each for each in pending if each.variant.device == device])
            with contextlib.closing(run_batches(planned, batches, machines, folder, show, registry)) as arrivals:
                for arrival in arrivals:
                    keep(*arrival)
                    show(0)
