"""Time auxtasks on a GPU, beside its peers. Run it on an idle machine."""

import argparse
import sys

from workloads import WORKLOADS, ours, theirs

from auxtasks.devices import local_gpus, no_gpu_error
from auxtasks.output import progress_bar, show, table

MINATAR = WORKLOADS["minatar"] | {"seeds": 64, "steps": 50_000}
PONG = WORKLOADS["pong"] | {"warmup": 1000, "steps": 24_000}
# Each has a side, its work, and how many of our calls run at once.
CASES = {
    "MinAtar, 64 seeds, CNN": ("auxtasks", MINATAR | {"flags": "--device gpu"}, 1),
    "MinAtar, 64 seeds, MLP": ("auxtasks", MINATAR | {"flags": MINATAR["flags"] + " --device gpu"}, 1),
    "MinAtar, 64 seeds, MLP, rejax": ("rejax", MINATAR, 1),
    "Pong": ("auxtasks", PONG, 1),
    "Pong, Stable-Baselines3": ("sb3", PONG | {"steps": 4000}, 1),
    "Pong, 16 envs, random cumulants": (
        "auxtasks",
        PONG | {"num_envs": 16, "flags": PONG["flags"] + " --task random_cumulants"},
        1,
    ),
    "Pong, 5 seeds": ("auxtasks", PONG | {"seeds": 5, "flags": PONG["flags"] + " --workers 5"}, 5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    for peer in ("rejax", "sb3"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help=f"a Python that has {peer}, built for CUDA")
    options, rows = parser.parse_args(), []
    if not local_gpus():
        sys.exit(str(no_gpu_error()))
    for name in progress_bar(True, iterable=options.case or CASES):
        side, work, at_once = CASES[name]
        if side == "auxtasks":
            result = ours(work, at_once)
        elif python := getattr(options, side):
            result = theirs(work, side, python)
        else:
            continue
        rows.append([name, result["steps_per_second"], result["seconds"]])
        print(rows[-1], file=sys.stderr)
    show([local_gpus()[0].name, table(["workload", "steps/s", "process, s"], rows)], sys.stdout)


if __name__ == "__main__":
    main()
