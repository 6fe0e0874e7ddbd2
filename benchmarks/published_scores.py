"""Train the runs that are held against published scores, then save their curves and print the verdicts.

It takes from one to several hours on 2 cores, and resumes where it was stopped.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from auxtasks.output import show, table
from auxtasks_hosts.figures import new_figure, save_figure, tidy

DOCS = Path(__file__).parents[1] / "docs"
CLASSIC = "--steps 500000 --log-every 10000 --eval-episodes 30"
MINATAR = (
    "--main q(double=False) --steps 1000000 --update-every 1 --optimizer rmsprop --learning-rate 2.5e-4 "
    "--optimizer-epsilon 0.01 --full-action-space --initializer torch"
)
# The env, its flags, the seeds, the pass mark, and the step from which training returns count, if they do.
CHECKS = {
    "dqn": [
        ("CartPole-v1", CLASSIC, 5, 475, None),
        ("Acrobot-v1", CLASSIC, 5, -95, None),
        ("gymnax/Breakout-MinAtar", MINATAR, 3, 8, 900_000),
        ("ALE/Breakout-v5", "--main q(double=False) --steps 500000", 1, 5.5, 250_000),
    ],
    "ppo": [
        ("gymnax/CartPole-v1", CLASSIC, 5, 475, None),
        ("gymnax/Acrobot-v1", CLASSIC, 5, -95, None),
        ("gymnax/Pendulum-v1", "--steps 300000 --eval-episodes 100", 5, -220, None),
        ("gymnax/Breakout-MinAtar", "--steps 5000000 --sticky-actions 0 --log-every 100000", 3, 28, None),
    ],
}


def trained(host: str, env: str, flags: str, seed: int, out: Path) -> tuple[float, np.ndarray]:
    """The greedy return, and rows of (step, episodes, mean training return)."""
    folder = out / host / f"{env.replace('/', '-')}-{seed}"
    if not (folder / "result.json").exists():
        command = [
            "auxtasks",
            "train",
            "--host",
            host,
            "--env",
            env,
            *shlex.split(flags),
            "--seed",
            str(seed),
            "--out",
            folder,
        ]
        subprocess.run([sys.executable, "-m", *command], check=True)
    log = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    curve = [(row["step"], row["episodes"], row["train_return"]) for row in log if row["episodes"]]
    return json.loads((folder / "result.json").read_text())["eval_return"], np.array(curve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/published"))
    parser.add_argument("--host", default="dqn", choices=CHECKS)
    parser.add_argument("--skip", action="append", default=[], metavar="ENV")
    options, figure, verdicts, points = parser.parse_args(), new_figure(11, 3), [], []
    checks = [check for check in CHECKS[options.host] if check[0] not in options.skip]
    name = "scores" if options.host == "dqn" else f"{options.host}_scores"
    axes = figure.subplots(1, len(checks), squeeze=False)[0]
    for (env, flags, seeds, mark, since), ax in zip(checks, axes, strict=True):
        scores = []
        for seed in range(seeds):
            score, curve = trained(options.host, env, flags, seed, options.out)
            if since:
                _, episodes, returns = curve[curve[:, 0] > since].T
                score = np.average(returns, weights=episodes)
            scores.append(score)
            points += [(env, seed, int(step), int(episodes), round(mean, 3)) for step, episodes, mean in curve]
            ax.plot(curve[:, 0] / 1000, curve[:, 2], linewidth=1)
        tidy(ax, title=env.removeprefix("gymnax/"), xlabel="thousands of steps", ylabel="return in training")
        overall = np.mean(scores) if since else np.median(scores)
        verdicts.append([env, ", ".join(f"{score:.1f}" for score in scores), overall, mark, str(overall >= mark)])
    with (DOCS / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("env", "seed", "step", "episodes", "train_return"), *points])
    save_figure(figure, DOCS / f"images/{name}.png")
    show([table(["env", "by seed", "overall", "pass mark", "met"], verdicts)], sys.stdout)


if __name__ == "__main__":
    main()
