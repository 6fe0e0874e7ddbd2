"""Run a plan's unfinished runs: in this process, on local workers, or on a cluster."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import pickle
import queue
import uuid
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from auxtasks import Registry, SeedResult, UsageError
from auxtasks.identity.descriptions import Description
from auxtasks.identity.digests import file_digest
from auxtasks_benchmarks.jobs import Encoder, Job, Progress, run_seed, work
from auxtasks_benchmarks.plan import Key, Plan
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.storage import PLAN, seed_folder
from auxtasks_benchmarks.workers import LocalExecutor

Pending = Sequence[tuple[Variant, int, Encoder]]
Arrivals = Generator[tuple[Variant, Run, Description], None, None]
"""Runs as they end, each with the fingerprints that the process which made it took."""


def in_this_process(planned: Plan, pending: Pending, folder: Path | None, progress: Progress) -> Arrivals:
    last_seeds = {variant.key: seed for variant, seed, _ in pending}
    for variant, seed, init in pending:
        experiment = planned.experiments[variant.key]
        run = run_seed(variant, experiment, seed, folder and seed_folder(folder, variant, seed), init, progress)
        yield variant, run, experiment.describe().description(with_numbers=bool(folder))["fingerprints"]
        if seed == last_seeds[variant.key]:
            # This frees its compiled programs.
            del planned.experiments[variant.key], planned.identities[variant.key]


def on_workers(
    planned: Plan,
    pending: Pending,
    folder: Path | None,
    progress: Progress,
    registry: Registry,
    workers: int | concurrent.futures.Executor,
) -> Arrivals:
    """``workers`` is a number of local processes, or a cluster's executor."""
    local = LocalExecutor(workers) if isinstance(workers, int) else None
    executor: Any = local or workers
    mark = file_digest(folder / PLAN) if folder else uuid.uuid4().hex
    jobs: dict[Key, Job] = {}
    running = {}
    ended = queue.SimpleQueue[concurrent.futures.Future[tuple[Run, Description]]]()
    try:
        for variant, seed, init in pending:
            if variant.key not in jobs:
                # Another machine may have other packages, and can then check its code only by the numbers.
                description = planned.identities[variant.key].description(with_numbers=not local)
                jobs[variant.key] = Job(
                    variant=dataclasses.replace(variant, config=None, description=description),
                    config=_pickled_config(variant),
                    plugins=registry.sources,
                    folder=folder,
                    mark=mark,
                    remote=not local,
                )
            future = executor.submit(work, jobs[variant.key], seed, init)
            running[future] = variant, seed
            future.add_done_callback(ended.put)
        for key in jobs:
            del planned.experiments[key], planned.identities[key]
        while running:
            progress(local.under_way() if local else 0)
            with contextlib.suppress(queue.Empty):
                future = ended.get(timeout=0.2)
                variant, seed = running.pop(future)
                if error := _error_of(future):
                    yield variant, variant.run(SeedResult(seed=seed, error=error)), {}
                else:
                    yield variant, *future.result()
    finally:
        if local:
            local.shutdown(cancel_futures=bool(running))
        for future in running:
            future.cancel()


def _pickled_config(variant: Variant) -> bytes:
    try:
        return cloudpickle.dumps(variant.config)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"{variant.name} on {variant.env} cannot be sent to a worker: {error}. "
            "Make that object inside the function that needs it, or run in this process with workers=1."
        ) from error


def _error_of(future: concurrent.futures.Future[Any]) -> Any:
    return concurrent.futures.CancelledError("the cluster went away") if future.cancelled() else future.exception()
