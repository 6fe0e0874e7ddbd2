"""Time auxtasks and its peers in turn on a CPU, on the same work. Run it on an idle machine, with `make bench`."""

import argparse
import os
import statistics
import sys
from importlib.metadata import version

import loky
from peers import python_of
from workloads import WORKLOADS, ours, theirs

from auxtasks.output import progress_bar, show, table


def main() -> None:
    os.environ |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--repeats", type=int, default=3)
    options, rows = parser.parse_args(), []
    for name in options.workload or WORKLOADS:
        work = WORKLOADS[name]
        list(map(python_of, work["peers"]))
        repeats = progress_bar(True, iterable=range(options.repeats), desc=name)
        sides = list(
            zip(
                *([ours(work, loky.cpu_count()), *(theirs(work, peer) for peer in work["peers"])] for _ in repeats),
                strict=True,
            )
        )
        if len(counts := {run["updates"] for side in sides for run in side}) > 2 or max(counts) - min(counts) > 1:
            sys.exit(f"{name}: the sides made different numbers of updates, {counts}")
        measures = ("steps_per_second", "seconds", "gigabytes")
        mine, *others = ([statistics.median(run[measure] for run in side) for measure in measures] for side in sides)
        rows.append([name, "auxtasks", mine[0], "", mine[1], "", mine[2]])
        for peer, (speed, seconds, memory) in zip(work["peers"], others, strict=True):
            rows.append(["", peer, speed, mine[0] / speed, seconds, seconds / mine[1], memory])
    header = ["workload", "side", "steps/s", "we are faster by", "process, s", "we are faster by", "peak GB"]
    show([f"Medians of {options.repeats}, jax {version('jax')}", table(header, rows)], sys.stdout)


if __name__ == "__main__":
    main()
