"""Simulate the verdicts' error rate and power and the intervals' coverage, and hold the estimates against rliable's.

rliable needs pandas below 3, so it is installed into a virtual environment of its own, under .venv-peers.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from auxtasks.output import progress_bar, show, table
from auxtasks_benchmarks import statistics, verdicts
from auxtasks_benchmarks.statistics import difference, estimate, iqm

sys.path.append(str(Path(__file__).with_name("speed")))
from peers import python_of

TRIALS = 1000
# The uncorrected rule is slower to simulate, and its rates are far enough from 5% to need less precision.
UNCORRECTED_TRIALS = 100
RLIABLE = """
import json, sys, numpy as np
from rliable import library, metrics
x, y = np.array(json.load(sys.stdin))
both = lambda s: np.array([metrics.aggregate_iqm(s), metrics.aggregate_mean(s)])
values, ends = library.get_interval_estimates({"x": x}, both, reps=20000)
chance, around = library.get_interval_estimates({"xy": (x, y)}, metrics.probability_of_improvement, reps=2000)
share, band = library.create_performance_profile({"x": x}, [4.0], reps=5000)
rows = [*np.c_[values["x"], ends["x"].T], np.r_[chance["xy"], around["xy"][:, 0]], np.r_[share["x"], band["x"][:, 0]]]
print(json.dumps(np.array(rows).tolist()))
"""


def against_rliable() -> list[list]:
    first, second = scores = np.random.default_rng(0).gamma(4, size=(2, 10, 5)) + np.array([0.5, 0])[:, None, None]
    plain = {"widen": False, "resamples": 20_000}
    ours = {
        "IQM": estimate(first.T, iqm, **plain),
        "mean": estimate(first.T, **plain),
        "probability of improvement": statistics.estimate_improvement(np.stack([first.T, second.T], axis=1), **plain),
        "profile at 4": estimate(first.T > 4, **plain),
    }
    printed = subprocess.check_output([python_of("rliable"), "-c", RLIABLE], input=json.dumps(scores.tolist()).encode())
    theirs = [statistics.Estimate(*row) for row in json.loads(printed)]
    return [[name, str(ours[name]), str(other)] for name, other in zip(ours, theirs, strict=True)]


def coverage() -> list[list]:
    generator, rows = np.random.default_rng(0), []
    kinds = {
        "skewed": lambda size: generator.gamma(4, size=size),
        "solved or not": lambda size: (generator.random(size) < 0.5) + generator.normal(0, 0.05, size),
    }
    cases = [(kind, envs, seeds) for kind in kinds for envs in (1, 4) for seeds in (5, 10)]
    for kind, envs, seeds in progress_bar(True, iterable=cases):
        # Both sides have one distribution, so the true difference is zero.
        trials, shares = kinds[kind]((TRIALS, envs, 2, seeds)), []
        for statistic, widen in ((iqm, False), (iqm, True), (statistics.mean, False), (statistics.mean, True)):
            ends = np.array([estimate(trial, difference(statistic), 1000, widen)[1:] for trial in trials])
            shares.append(np.mean((ends[:, 0] <= 0) & (ends[:, 1] >= 0)))
        rows.append([kind, envs, seeds, *shares])
    return rows


SHAPES = {
    "normal": lambda noise: noise,
    "skewed": lambda noise: np.exp(noise) / np.sqrt(np.e * (np.e - 1)),
    "all or nothing": lambda noise: 2.0 * (noise > 0),
}
"""Each turns standard normal noise into scores whose standard deviation is 1."""


@dataclasses.dataclass(frozen=True)
class Scenario:
    """A kind of study. Its final and training scores are independent, which gives the most chances to err.

    Attributes:
        between_agents, between_envs: the correlation between runs of one seed.
        noise_ratio: how many times noisier the last env is than the first.
        effect: how many standard deviations better the first contender is than the others.
    """

    shape: str = "normal"
    contenders: int = 7
    between_agents: float = 0
    between_envs: float = 0
    noise_ratio: float = 1
    effect: float = 0

    def draw(self, generator: np.random.Generator, envs: int, seeds: int) -> np.ndarray:
        """One study's ``[scores, 2, contenders, envs, seeds]`` pairs."""
        noise = generator.normal(size=(2, self.contenders + 2, envs + 1, seeds))
        noise = np.sqrt(self.between_agents) * noise[:, :1] + np.sqrt(1 - self.between_agents) * noise[:, 1:]
        noise = np.sqrt(self.between_envs) * noise[:, :, :1] + np.sqrt(1 - self.between_envs) * noise[:, :, 1:]
        scores = SHAPES[self.shape](noise) * np.geomspace(1, self.noise_ratio, envs)[:, None]
        scores[:, 1] += self.effect
        return np.stack(np.broadcast_arrays(scores[:, 1:], scores[:, :1]), axis=1)


SIZES = [(1, 5), (2, 5), (4, 5), (4, 10)]
NO_DIFFERENCE = {
    "normal": Scenario(),
    "skewed": Scenario("skewed"),
    "all or nothing": Scenario("all or nothing"),
    "one env 10 times noisier": Scenario(noise_ratio=10),
    "agents correlated at 0.8": Scenario(between_agents=0.8),
    "envs correlated at 0.5": Scenario(between_envs=0.5),
    "envs correlated at 0.9": Scenario(between_envs=0.9),
    "1 contender": Scenario(contenders=1),
    "1 contender, all or nothing": Scenario("all or nothing", contenders=1),
    "1 contender, envs correlated at 0.5": Scenario(contenders=1, between_envs=0.5),
    "20 contenders, all or nothing": Scenario("all or nothing", contenders=20),
}
ONE_IS_BETTER = {f"better by {effect} standard deviations": Scenario(effect=effect) for effect in (1, 2, 3, 5)}


def corrected(study: np.ndarray) -> np.ndarray:
    """The verdicts' ``[scores, contenders]`` signs: 1 for better, -1 for worse and 0 for neither."""
    judged = verdicts.judge([verdicts.Score(study[0], iqm), verdicts.Score(study[1], statistics.mean)])
    return np.array([[{"better": 1, "worse": -1}.get(each.verdict, 0) for each in score] for score in judged])


def uncorrected(study: np.ndarray) -> np.ndarray:
    """The same, if each 95% interval that excludes zero were taken for a verdict."""
    signs = np.zeros((len(study), study.shape[2]), int)
    for score, contender in np.ndindex(signs.shape):
        pairs = study[score, :, contender].swapaxes(0, 1)
        _, low, high = estimate(pairs, difference((iqm, statistics.mean)[score]), resamples=1000)
        signs[score, contender] = int(low > 0) - int(high < 0)
    return signs


def verdict_rates(scenarios: dict[str, Scenario]) -> list[list]:
    """The share of studies with any verdict or, if a contender is better, in which it is called so at the end."""
    generator = np.random.default_rng(0)
    rows = []
    for name, scenario in progress_bar(True, iterable=scenarios.items()):
        row = [name]
        for envs, seeds in SIZES:
            studies = [scenario.draw(generator, envs, seeds) for _ in range(TRIALS)]
            rates = []
            for rule, trials in ((corrected, TRIALS), (uncorrected, UNCORRECTED_TRIALS)):
                signs = np.array([rule(study) for study in studies[:trials]])
                rates.append(np.mean(signs[:, 0, 0] == 1 if scenario.effect else signs.any(axis=(1, 2))))
            row.append(f"{rates[0]:.1%} ({rates[1]:.0%})")
        rows.append(row)
    return rows


def improvement_coverage() -> list[list]:
    """How often the interval of the probability of improvement holds 0.5, for two equal agents on 4 envs."""
    generator = np.random.default_rng(0)
    rows = []
    for correlation in (0, 0.9):
        for seeds in (5, 10):
            scenario = Scenario(contenders=1, between_agents=correlation)
            studies = (scenario.draw(generator, 4, seeds)[0, :, 0].swapaxes(0, 1) for _ in range(TRIALS))
            ends = np.array([statistics.estimate_improvement(pairs, resamples=1000)[1:] for pairs in studies])
            rows.append([correlation, seeds, np.mean((ends[:, 0] <= 0.5) & (ends[:, 1] >= 0.5))])
    return rows


def main() -> None:
    sizes = [f"{envs} x {seeds}, ours (uncorrected)" for envs, seeds in SIZES]
    intervals = ["scores", "envs", "seeds", "IQM, plain", "IQM, ours", "mean, plain", "mean, ours"]
    checks = {
        "false-verdicts": lambda: table(["false verdicts, by envs x seeds", *sizes], verdict_rates(NO_DIFFERENCE)),
        "power": lambda: table(["power, by envs x seeds", *sizes], verdict_rates(ONE_IS_BETTER)),
        "coverage": lambda: table(intervals, coverage()),
        "improvement": lambda: table(["correlation between agents", "seeds", "coverage"], improvement_coverage()),
        "rliable": lambda: table(["", "ours, unstretched", "rliable"], against_rliable()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks, help="make one check, and not all")
    only = parser.parse_args().only
    show((check() for name, check in checks.items() if only in (None, name)), sys.stdout)


if __name__ == "__main__":
    main()
