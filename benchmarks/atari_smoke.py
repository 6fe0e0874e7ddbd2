"""Train each of the paper's agents briefly on each of its games."""

import sys

import numpy as np

from auxtasks.output import progress_bar, show, table
from auxtasks_benchmarks.atari import AGENTS, GAMES, preset
from auxtasks_hosts.dqn import Settings, train

SHORT = Settings(warmup=200, replay_size=1000, log_every=600, time_limit=200, eval_episodes=1)


def main() -> None:
    rows = []
    for game in progress_bar(True, iterable=GAMES):
        results = [train(**preset(game, agent, SHORT), steps=600, progress=False) for agent in AGENTS]
        assert all(result.updates == 100 and np.isfinite(result.features).all() for result in results)
        rows.append([game, *(result.steps_per_second for result in results)])
    show([table(["steps a second", *AGENTS], rows)], sys.stdout)


if __name__ == "__main__":
    main()
