"""Time auxtasks and its peers in turn, on the same work. Run it on an idle machine, with `make bench`.

Each run is a fresh process with no compiled programs kept. Ours is the `auxtasks` command, as a user types it.
"""

import argparse
import json
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import loky
from peers import python_of
from processes import timed

from auxtasks.output import progress_bar, show, table

HERE = Path(__file__).parent
SCRIPTS = {"rejax": "run_rejax.py", "sb3": "run_sb3.py", "sbx": "run_sb3.py", "by hand": "run_by_hand.py"}
AGENT = {"num_envs": 4, "update_every": 4, "target_every": 500, "warmup": 1000, "replay_size": 50_000, "batch_size": 64}
# rejax has no sticky actions, and its loss is the squared one.
REJAX = {"peers": ["rejax"], "flags": "--hidden 64 64 --loss mse --sticky-actions 0"}
# These use plain DQN, the Huber loss and a clipped gradient. Random actions need no network, so few are taken.
SB3 = {
    "epsilon": 0.05,
    "flags": "--main q(double=False) --loss huber --clip-gradient 10 --epsilon 0.05 --epsilon-steps 0",
}
WORKLOADS = {
    "cartpole": REJAX | {"env": "gymnax/CartPole-v1", "peers": ["rejax", "by hand"], "steps": 300_000},
    "seeds": REJAX | {"env": "gymnax/CartPole-v1", "steps": 100_000, "seeds": 8},
    "minatar": REJAX | {"env": "gymnax/Breakout-MinAtar", "batch_size": 32, "steps": 200_000},
    "gymnasium": SB3 | {"env": "CartPole-v1", "peers": ["sb3", "sbx"], "steps": 40_000},
    "pong": SB3 | {"env": "ALE/Pong-v5", "peers": ["sb3"], "batch_size": 32, "warmup": 100, "steps": 3000},
}


def ours(work: dict) -> dict:
    flags = [f"--{name.replace('_', '-')}={work[name]}" for name in [*AGENT, "env", "steps"]]
    flags += [*work["flags"].split(), "--eval-episodes", "1", "--json"]
    if "seeds" in work:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as study:
            print(f"contenders = []\nseeds = {work['seeds']}", file=study, flush=True)
            result = timed([sys.executable, "-m", "auxtasks", "compare", study.name, *flags])
        runs = [run["metrics"] for run in result["runs"]]
        speed = statistics.harmonic_mean(run["steps_per_second"] for run in runs) * min(loky.cpu_count(), len(runs))
        result |= {"steps_per_second": speed, "updates": runs[0]["updates"]}
    else:
        result = timed([sys.executable, "-m", "auxtasks", "train", *flags])
    # The warm-up's time counts against us, and its steps do not count for us.
    return result | {"steps_per_second": result["steps_per_second"] * (1 - work["warmup"] / work["steps"])}


def theirs(work: dict, peer: str) -> dict:
    return timed([python_of(peer), HERE / SCRIPTS[peer], json.dumps(work | {"peer": peer})])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--repeats", type=int, default=3)
    options, rows = parser.parse_args(), []
    for name in options.workload or WORKLOADS:
        work = AGENT | WORKLOADS[name]
        list(map(python_of, work["peers"]))
        repeats = progress_bar(True, iterable=range(options.repeats), desc=name)
        sides = list(
            zip(*([ours(work), *(theirs(work, peer) for peer in work["peers"])] for _ in repeats), strict=True)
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
