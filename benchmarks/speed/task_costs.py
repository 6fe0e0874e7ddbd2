"""How much each task, at its defaults, slows training on one env. Run it on an idle machine."""

import argparse
import contextlib
import statistics
import sys

from processes import span

from auxtasks import Registry, Unsupported
from auxtasks.output import progress_bar, show, table
from auxtasks_hosts.cpu import tune_allocator
from auxtasks_hosts.dqn import Arena, Settings, Trainer


def main() -> None:
    tune_allocator()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="ALE/Pong-v5")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--task", action="append", help="by default every installed task")
    parser.add_argument("--repeats", type=int, default=2)
    options, rows = parser.parse_args(), []
    # Short episodes, since each run ends with a greedy one.
    settings = Settings(warmup=40, epsilon_steps=0, replay_size=options.steps, time_limit=200, eval_episodes=1)
    arena = Arena(options.env, settings)
    baseline = Trainer(arena)

    def speed(trainer: Trainer, seed: int) -> float:
        return trainer.run(options.steps, seed=seed, progress=False).steps_per_second

    for task in progress_bar(True, iterable=options.task or [*Registry().tasks, "self_predictive(horizon=5)"]):
        with contextlib.suppress(Unsupported):
            trainer = Trainer(arena, task)
            # In turn with the baseline, since a shared machine's speed drifts.
            pairs = [(speed(trainer, seed), speed(baseline, seed)) for seed in range(options.repeats)]
            cost = span((without / with_task - 1 for with_task, without in pairs), ".0%")
            rows.append([task, *map(statistics.median, zip(*pairs, strict=True)), cost])
    show([f"Double DQN on {options.env}", table(["task", "steps/s", "with no task", "extra time"], rows)], sys.stdout)


if __name__ == "__main__":
    main()
