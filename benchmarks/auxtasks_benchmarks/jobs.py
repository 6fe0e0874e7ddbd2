"""Runs as a message, for any executor. It needs no shared disk.

This module must not import jax at the top: a local worker has to be pinned before jax counts its cores.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import platformdirs

from auxtasks.devices import on_device
from auxtasks.errors import RunFailed
from auxtasks.host import Experiment, SeedResult
from auxtasks.identity.descriptions import Description
from auxtasks.identity.digests import digest, file_digest
from auxtasks.provenance import provenance
from auxtasks_benchmarks.cluster import require_worker_memory
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.storage import PLAN, seed_folder

Progress = Callable[[float], None]
Encoder = dict[str, Any] | None
"""The arrays that a run's encoder starts from, if an earlier stage gave any."""

_kept = threading.local()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """A variant, for ``work`` to run.

    Attributes:
        config: pickled apart, since its tasks' classes exist only once the plugins are loaded.
        plugins: the source of each plugin file, by its path on the machine that sent it.
        folder: the study's folder on that machine, if it has one.
        mark: a digest of the plan in that folder, by which a worker knows that it sees the same folder.
        remote: the worker may be on another machine.
    """

    variant: Variant
    config: bytes
    plugins: dict[Path, bytes]
    folder: Path | None
    mark: str
    remote: bool
    release: str = dataclasses.field(default_factory=lambda: version("auxtasks"))


def work(job: Job, seeds: dict[int, Encoder], progress: Progress = lambda _: None) -> tuple[list[Run], Description]:
    """Run some seeds on a worker, for their results and the fingerprints of the code that made them."""
    # A thread keeps its last variant's compiled programs, for that variant's next seeds.
    if getattr(_kept, "job", None) != job:
        _kept.job = _kept.experiment = None
        _kept.experiment = _prepare(job)
        _kept.job = job
    with contextlib.ExitStack() as stack:
        folders = {seed: stack.enter_context(_checkpoint_folder(job, seed)) for seed in seeds}
        runs = run_seeds(job.variant, _kept.experiment, seeds, folders, progress)
    return runs, _kept.experiment.describe().description(with_numbers=bool(job.folder))["fingerprints"]


@on_device("cpu")
def _prepare(job: Job) -> Experiment:
    from auxtasks import Registry

    if job.release != version("auxtasks"):
        raise RunFailed(f"the worker has auxtasks {version('auxtasks')}, and the study was sent by {job.release}")
    registry = Registry(job.plugins)
    experiment = registry.hosts[job.variant.host].prepare(cloudpickle.loads(job.config), registry)
    if changes := experiment.describe().changes_since(job.variant.description):
        raise RunFailed(
            f"the worker's code is not the code that the study was started with: {'; '.join(changes)}. "
            "If you have edited a module, restart the notebook or the worker that still holds its old version. "
            "Otherwise, look for random numbers that are drawn without a seed."
        )
    if job.remote or job.variant.device == "gpu":
        with on_device(job.variant.device):
            experiment.require_room()
    if job.remote:
        require_worker_memory(experiment.overview().memory_bytes)
    return experiment


@contextlib.contextmanager
def _checkpoint_folder(job: Job, seed: int) -> Iterator[Path | None]:
    """The study's own folder if the worker can see it, or else one on the worker's disk until the run ends."""
    if job.folder and (not job.remote or _sees_the_folder(job.folder, job.mark)):
        yield seed_folder(job.folder, job.variant, seed)
    elif job.remote:
        name = digest(str(job.folder or job.mark), job.variant.folder, seed)
        folder = platformdirs.user_cache_path("auxtasks") / "checkpoints" / name
        yield folder
        shutil.rmtree(folder, ignore_errors=True)
    else:
        yield None


def _sees_the_folder(folder: Path, mark: str) -> bool:
    try:
        return file_digest(folder / PLAN) == mark
    except OSError:
        return False


def run_seeds(
    variant: Variant,
    experiment: Experiment,
    seeds: dict[int, Encoder],
    folders: dict[int, Path | None],
    progress: Progress,
) -> list[Run]:
    """Run some seeds in this process. Any exception becomes a failed run. ``progress`` is told of runs done."""
    out = {seed: folder for seed, folder in folders.items() if folder}
    init = {seed: encoder for seed, encoder in seeds.items() if encoder}
    results = {}
    with on_device(variant.device), _collected_warnings() as warnings:
        try:
            for result in experiment.run(list(seeds), out, lambda share: progress(share * len(seeds)), init):
                results[result.seed] = result
        except Exception as error:
            results = {seed: SeedResult(seed=seed, error=error) for seed in seeds} | results
        details = {"warnings": list(dict.fromkeys(warnings)) or None, **provenance()}
    return [variant.run(results[seed], **details) for seed in seeds]


@contextlib.contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Collect what this thread logs, which would otherwise be lost on a worker."""
    warnings: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            warnings.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger("auxtasks")
    logger.addFilter(collect)
    try:
        yield warnings
    finally:
        logger.removeFilter(collect)
