"""Choose each variant's device, and which of its seeds train together."""

from __future__ import annotations

import collections
import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from auxtasks import UsageError, memory
from auxtasks.devices import Gpu, local_gpus, no_gpu_error, require_device_name
from auxtasks.errors import require_count
from auxtasks_benchmarks.jobs import Encoder
from auxtasks_benchmarks.plan import Key, Plan
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.workers import usable_cores

# Each seed of a batch holds files open, and a GPU gains little from more.
_SEEDS_TOGETHER = 128


class Batch(NamedTuple):
    """The seeds of a variant that one call runs, each with the encoder from which it starts, if any."""

    variant: Variant
    seeds: dict[int, Encoder]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machines:
    """What the user chose to run a study on. The fields are the arguments of ``compare``."""

    device: str = "auto"
    seeds_together: int | None = None
    workers: int | None = None
    executor: concurrent.futures.Executor | None = None

    def __post_init__(self) -> None:
        require_device_name(self.device)
        require_count("workers", 1 if self.workers is None else self.workers, most=1024)
        require_count("seeds_together", 1 if self.seeds_together is None else self.seeds_together, most=512)

    @functools.cached_property
    def gpus(self) -> Sequence[Gpu]:
        """This machine's, or those of one of a cluster's workers. Looking for them takes a few seconds."""
        return self.executor.submit(local_gpus).result() if self.executor else local_gpus()


def place(planned: Plan, machines: Machines, begun_on: Mapping[Key, str]) -> None:
    """Give each variant its device. All on one host and env share it, so none is compared across devices.

    Args:
        begun_on: the device of each variant that has stored work, which then decides.
    """
    variants = planned.contents.variants
    groups = collections.defaultdict(list)
    for variant in variants:
        groups[variant.host, variant.env].append(variant)
    devices = {name: _device_of(group, planned, machines, begun_on) for name, group in groups.items()}
    variants[:] = [dataclasses.replace(each, device=devices[each.host, each.env]) for each in variants]


def _device_of(group: Sequence[Variant], planned: Plan, machines: Machines, begun_on: Mapping[Key, str]) -> str:
    needs = [planned.overviews[variant.key].seeds_a_core_for_gpu for variant in group]
    if None in needs:
        return "cpu"
    stored = {begun_on[variant.key] for variant in group if variant.key in begun_on}
    if known := next(iter(stored - {""}), None):
        if machines.device not in ("auto", known):
            raise UsageError(
                f"the stored runs on {group[0].env} were made on a {known.upper()}, and runs are never compared "
                "across devices. Leave --device out to go on with them, or choose another --out."
            )
        return known
    if machines.device != "auto":
        return machines.device
    # A cluster's cores cannot be counted, since its workers come and go.
    seeds_a_core = 0 if machines.executor else len(planned.contents.seeds) / (machines.workers or usable_cores())
    # Format 1 recorded no device, and used a GPU wherever there was one.
    wants_gpu = bool(stored) or seeds_a_core >= min(need for need in needs if need is not None)
    return "gpu" if wants_gpu and machines.gpus else "cpu"


def require_gpu_room(planned: Plan, machines: Machines, pending: Sequence[Variant]) -> None:
    """Refuse a study whose unfinished variants need a GPU that is missing, or too small."""
    for variant in pending:
        if variant.device != "gpu":
            continue
        if not machines.gpus and machines.device == "gpu":
            raise no_gpu_error()
        if not machines.gpus:
            raise UsageError(
                f"the stored runs on {variant.env} were made on a GPU, and runs are never compared across devices. "
                "Go on with them on a machine that has one, or choose another --out."
            )
        overview = planned.overviews[variant.key]
        if overview.batches_seeds:
            smallest = min(gpu.memory_bytes for gpu in machines.gpus)
            advice = "That is the GPU's memory. Lower --replay-size, or give --device cpu."
            memory.require_room(f"one run on {variant.env}", overview.memory_bytes, smallest, advice)


def in_batches(planned: Plan, machines: Machines, pending: Sequence[Batch]) -> list[Batch]:
    """Split each variant's pending seeds into batches of nearly equal size. The variants share one kind of device."""
    most = machines.seeds_together or 1
    if pending[0].variant.device == "gpu" and not machines.seeds_together:
        # No GPU should be left idle because there are too few batches.
        most = min(_SEEDS_TOGETHER, math.ceil(sum(len(each.seeds) for each in pending) / len(machines.gpus)))
    batches = []
    for variant, seeds in pending:
        count = math.ceil(len(seeds) / most) if planned.overviews[variant.key].batches_seeds else len(seeds)
        for part in np.array_split(np.array(list(seeds), object), count):
            batches.append(Batch(variant, {seed: seeds[seed] for seed in part}))
    return batches
