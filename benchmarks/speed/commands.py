"""Time each command and its Python function, at a usual size and at ten times that. Run it on an idle machine.

Every run is a fresh process. The first has nothing compiled; the others find its programs.
"""

import argparse
import platform
import shlex
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from processes import timed

from auxtasks.output import progress_bar, show, table


class Case(NamedTuple):
    """``{n}`` stands for each of the sizes. A case that has a ``before`` works on the folder that this made."""

    command: str
    python: str
    sizes: tuple[int, ...] = (0,)
    before: str = ""


TRAIN = "from auxtasks_hosts.dqn import *; "
SHARED = "from auxtasks_hosts.training import *; "
STUDY = "compare --env tabular/four_rooms --env gymnax/CartPole-v1 --task ensemble --task rem --steps 1000 --seeds {n}"
FILLING = "train --env ALE/Qbert-v5 --replay-size {n} --warmup {n} --steps {n} --eval-episodes 1"
CASES = {
    "list": Case("list", "import auxtasks; list(auxtasks.Registry().tasks)"),
    "check": Case("check random_cumulants", "import auxtasks.testing as t; t.check_task('random_cumulants')"),
    "flow, states": Case(
        "flow --mdp 'grid(rows=50, columns={n})' --task random_cumulants",
        "from auxtasks_hosts.tabular import flow; flow('grid(rows=50, columns={n})', 'random_cumulants', out=OUT)",
        (40, 400),
    ),
    "flow, heads": Case(
        "flow --task 'ensemble(heads={n})'",
        "from auxtasks_hosts.tabular import flow; flow('four_rooms', 'ensemble(heads={n})', out=OUT)",
        (100, 1000),
    ),
    "train, steps": Case(
        "train --env Acrobot-v1 --task rem --steps {n}",
        TRAIN + "train('Acrobot-v1', 'rem', steps={n}, out=OUT)",
        (10_000, 100_000),
    ),
    "train, heads": Case(
        "train --env gymnax/Acrobot-v1 --task 'random_cumulants(heads={n})' --steps 20000",
        TRAIN + "train('gymnax/Acrobot-v1', 'random_cumulants(heads={n})', steps=20000, out=OUT)",
        (100, 1000),
    ),
    "train, batch": Case(
        "train --env gymnax/Seaquest-MinAtar --batch-size {n} --steps 10000",
        TRAIN + "train('gymnax/Seaquest-MinAtar', steps=10000, settings=Settings(batch_size={n}), out=OUT)",
        (26, 256),
    ),
    "train, envs": Case(
        "train --env ALE/MsPacman-v5 --num-envs {n} --warmup 200 --replay-size 2000 --steps 2000 --eval-episodes 1",
        TRAIN + "train('ALE/MsPacman-v5', steps=2000, out=OUT, "
        "settings=Settings(num_envs={n}, warmup=200, replay_size=2000, eval_episodes=1))",
        (6, 64),
    ),
    "evaluation, episodes": Case(
        "train --env Acrobot-v1 --steps 4 --eval-episodes {n}",
        TRAIN + "train('Acrobot-v1', steps=4, settings=Settings(eval_episodes={n}), out=OUT)",
        (30, 300),
    ),
    "resume and save, replay": Case(
        FILLING.replace("--steps {n}", "--steps $STEPS"),
        TRAIN + "train('ALE/Qbert-v5', steps=$STEPS, out=OUT, "
        "settings=Settings(replay_size={n}, warmup={n}, eval_episodes=1))",
        (5000, 50_000),
        before=FILLING,
    ),
    "pretrain and goal_transfer, states": Case(
        "pretrain --env 'tabular/grid(rows=20, columns={n})' --task laplacian --steps 10000",
        SHARED + "pretrain('tabular/grid(rows=20, columns={n})', 'laplacian', steps=10000, out=OUT)",
        (20, 200),
    ),
    "collect, steps": Case(
        "collect --env gymnax/Acrobot-v1 --steps {n}",
        SHARED + "collect('gymnax/Acrobot-v1', steps={n}, out=OUT)",
        (200_000, 2_000_000),
    ),
    "train on a dataset, transitions": Case(
        "train --env gymnax/Acrobot-v1 --data data.npz --steps 20000",
        SHARED + "train('gymnax/Acrobot-v1', data='data.npz', steps=20000, out=OUT)",
        (200_000, 2_000_000),
        before="collect --env gymnax/Acrobot-v1 --steps {n}",
    ),
    "train, distractors": Case(
        "train --env gymnax/Acrobot-v1 --distractors {n} --steps 20000",
        SHARED + "train('gymnax/Acrobot-v1', steps=20000, settings=dict(distractors={n}), out=OUT)",
        (200, 2000),
    ),
    "train on a Dict, steps": Case(
        "train --env minigrid:MiniGrid-Empty-6x6-v0 --steps {n} --eval-episodes 1",
        SHARED + "train('minigrid:MiniGrid-Empty-6x6-v0', steps={n}, settings=dict(eval_episodes=1), out=OUT)",
        (2000, 20_000),
    ),
    "compare, seeds of 9 cells": Case(
        STUDY,
        "from auxtasks_benchmarks import compare; "
        "compare(['ensemble', 'rem'], ['tabular/four_rooms', 'gymnax/CartPole-v1'], steps=1000, seeds={n}, out=OUT)",
        (4, 40),
    ),
    "report, seeds of 9 cells": Case(
        "report made", "from auxtasks_benchmarks import report; report('made')", (4, 40), before=STUDY
    ),
}


def measured(case: Case, size: int) -> list:
    def filled(text: str, turn: int) -> str:
        # Each resume goes a little further than the last.
        return text.format(n=size).replace("$STEPS", str(size + 4 * turn))

    def command(text: str, turn: int, out: str) -> list[str]:
        words = shlex.split(filled(text, turn))
        if words[0] == "collect":
            out = "data.npz" if out == "made" else f"{out}.npz"
        writes = ["--out", out] if words[0] in ("flow", "train", "pretrain", "collect", "compare") else []
        return [sys.executable, "-m", "auxtasks", *words, *writes, "--json"]

    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as elsewhere:
        cache, outs = (
            Path(home, "auxtasks", platform.node()),
            ["1", "2", "3.npz" if case.command.startswith("collect") else "3"],
        )
        if case.before and not case.before.startswith("collect"):
            outs = ["made"] * 3
        if case.before:
            timed(command(case.before, 0, "made"), home, XDG_CACHE_HOME=elsewhere)
        first = timed(command(case.command, 1, outs[0]), home)
        programs = set(cache.glob("*-cache"))
        second = timed(command(case.command, 2, outs[1]), home)
        compiled = len(set(cache.glob("*-cache")) - programs)
        script = f"OUT = {outs[2]!r}; {filled(case.python, 3)}; print('{{}}')"
        python = timed([sys.executable, "-c", script], home, JAX_COMPILATION_CACHE_DIR=str(cache))
    return [first["seconds"], second["seconds"], compiled, python["seconds"], second["gigabytes"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    runs = [(name, size) for name in parser.parse_args().case or CASES for size in CASES[name].sizes]
    rows = [[name, size or "", *measured(CASES[name], size)] for name, size in progress_bar(True, iterable=runs)]
    header = ["case", "size", "first, s", "second, s", "programs it compiled", "Python, s", "peak GB"]
    show([table(header, rows)], sys.stdout)


if __name__ == "__main__":
    main()
