"""Time auxtasks and its peers in turn on a CPU, on the same work. Run it on an idle machine, with `make bench`."""

import argparse
import os
import sys
from importlib.metadata import version

import loky
from peers import python_of
from processes import span
from workloads import WORKLOADS, ours, theirs

from auxtasks.output import progress_bar, show, table

HEADER = ["workload", "side", "steps/s", "we are faster by", "process, s", "we are faster by", "peak GB"]


def measured(name: str, repeats: int) -> list[list[str]]:
    """A row for each side. Each ratio is between two runs of one round, since a machine's speed drifts."""
    work = WORKLOADS[name]
    rounds = [
        [ours(work, loky.cpu_count()), *(theirs(work, peer) for peer in work["peers"])]
        for _ in progress_bar(True, iterable=range(repeats), desc=name)
    ]
    counts = {run["updates"] for runs in rounds for run in runs}
    if max(counts) - min(counts) > 1:
        sys.exit(f"{name}: the sides made different numbers of updates, {counts}")
    rows = []
    for i, side in enumerate(["auxtasks", *work["peers"]]):
        steady = span((runs[0]["steps_per_second"] / runs[i]["steps_per_second"] for runs in rounds), ".2f")
        whole = span((runs[i]["seconds"] / runs[0]["seconds"] for runs in rounds), ".2f")
        speed, seconds, memory = (
            span((runs[i][measure] for runs in rounds), form)
            for measure, form in {"steps_per_second": ",.0f", "seconds": ".0f", "gigabytes": ".1f"}.items()
        )
        rows.append(
            ["", side, speed, steady, seconds, whole, memory] if i else [name, side, speed, "", seconds, "", memory]
        )
    return rows


def main() -> None:
    os.environ |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    names = options.workload or WORKLOADS
    # Every peer is installed first, so that one that cannot be is noticed at once.
    for name in names:
        list(map(python_of, WORKLOADS[name]["peers"]))
    rows = [row for name in names for row in measured(name, options.repeats)]
    show([f"The range of {options.repeats} runs, jax {version('jax')}", table(HEADER, rows)], sys.stdout)


if __name__ == "__main__":
    main()
