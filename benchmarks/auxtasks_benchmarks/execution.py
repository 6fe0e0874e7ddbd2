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
from auxtasks_benchmarks.jobs import Job, Progress, run_seeds, work
from auxtasks_benchmarks.placement import Batch, Machines
from auxtasks_benchmarks.plan import Key, Plan
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.storage import PLAN, seed_folder
from auxtasks_benchmarks.workers import LocalExecutor, default_gpu_workers, default_workers, worker_variables

Arrivals = Generator[tuple[Variant, list[Run], Description]]
"""Runs as they end, with the fingerprints that the process which made them took."""


def run_batches(
    planned: Plan,
    batches: Sequence[Batch],
    machines: Machines,
    folder: Path | None,
    progress: Progress,
    registry: Registry,
) -> Arrivals:
    """Run batches that are all for one kind of device. ``progress`` is told the finished part of those under way."""
    if machines.executor:
        return _on_workers(planned, batches, folder, progress, registry, machines.executor)
    overviews = [planned.overviews[batch.variant.key] for batch in batches]
    largest = max(overviews, key=lambda overview: overview.memory_bytes)
    gpus = machines.gpus if batches[0].variant.device == "gpu" else ()
    if gpus:
        usual = default_gpu_workers(gpus, largest.memory_bytes, replay_is_on_gpu=largest.batches_seeds)
    else:
        usual = default_workers(largest.memory_bytes)
    workers = min(machines.workers or usual, len(batches))
    # This process would keep a GPU's memory until it ended, so it uses one only when it is asked to.
    if machines.workers == 1 or (workers == 1 and not gpus):
        return _in_this_process(planned, batches, folder, progress)
    return _on_workers(planned, batches, folder, progress, registry, worker_variables(workers, gpus))


def _in_this_process(planned: Plan, batches: Sequence[Batch], folder: Path | None, progress: Progress) -> Arrivals:
    last_batches = {batch.variant.key: batch for batch in batches}
    for batch in batches:
        variant, seeds = batch
        experiment = planned.experiments[variant.key]
        folders = {seed: folder and seed_folder(folder, variant, seed) for seed in seeds}
        runs = run_seeds(variant, experiment, seeds, folders, progress)
        yield variant, runs, experiment.describe().description(with_numbers=bool(folder))["fingerprints"]
        if batch is last_batches[variant.key]:
            # This frees its compiled programs.
            del planned.experiments[variant.key], planned.identities[variant.key]


def _on_workers(
    planned: Plan,
    batches: Sequence[Batch],
    folder: Path | None,
    progress: Progress,
    registry: Registry,
    workers: list[dict[str, str]] | concurrent.futures.Executor,
) -> Arrivals:
    """``workers`` is the environment of each local process, or a cluster's executor."""
    local = LocalExecutor(workers) if isinstance(workers, list) else None
    executor: Any = local or workers
    mark = file_digest(folder / PLAN) if folder else uuid.uuid4().hex
    jobs: dict[Key, Job] = {}
    running = {}
    ended = queue.SimpleQueue[concurrent.futures.Future[tuple[list[Run], Description]]]()
    try:
        for variant, seeds in batches:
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
            future = executor.submit(work, jobs[variant.key], seeds)
            running[future] = variant, seeds
            future.add_done_callback(ended.put)
        for key in jobs:
            del planned.experiments[key], planned.identities[key]
        while running:
            progress(local.under_way() if local else 0)
            with contextlib.suppress(queue.Empty):
                future = ended.get(timeout=0.2)
                variant, seeds = running.pop(future)
                if error := _error_of(future):
                    yield variant, [variant.run(SeedResult(seed=seed, error=error)) for seed in seeds], {}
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
