"""A comparison's runs, and the estimates that they give."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import HostMetrics
from auxtasks_benchmarks import statistics
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.standings import EnvScores, Standing, standings
from auxtasks_benchmarks.statistics import Estimate, estimate


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Every run, in the order host, env, contender, seed.

    Attributes:
        notes: what was left out, and why.
    """

    name: str
    hosts: Mapping[str, HostMetrics]
    variants: list[Variant]
    runs: list[Run]
    notes: list[str]
    out: Path | None = None

    @functools.cached_property
    def _runs(self) -> dict[Any, list[Run]]:
        grouped: dict[Any, list[Run]] = {cell.key: [] for cell in self.variants}
        for run in self.runs:
            grouped[run.host, run.env, run.task].append(run)
        return grouped

    def runs_of(self, host: str, env: str, task: str, status: str = "ok") -> list[Run]:
        """One contender's runs."""
        return [run for run in self._runs.get((host, env, task), []) if run.status == status]

    @functools.cached_property
    def _layout(self) -> dict[str, dict[str, dict[str, Variant]]]:
        layout: dict[str, dict[str, dict[str, Variant]]] = {"tabular": {}, "dqn": {}}
        for cell in self.variants:
            layout[cell.host].setdefault(cell.env, {})[cell.name] = cell
        return layout

    def by_env(self, host: str) -> dict[str, dict[str, Variant]]:
        """A host's cells by env, then by contender."""
        return self._layout[host]

    def values(self, host: str, env: str, task: str, metric: str) -> np.ndarray:
        """A metric for each seed that finished; NaN where it is not defined."""
        return np.array([run.metrics.get(metric) for run in self.runs_of(host, env, task)], float)

    def estimate(self, host: str, env: str, task: str, metric: str) -> Estimate:
        """A metric's mean over the seeds that finished, with its 95% interval."""
        return estimate([self.values(host, env, task, metric)])

    def advantage(self, env: str, task: str, metric: str = "train_return") -> Estimate:
        """The same for a DQN metric's difference from the baseline's, paired by seed."""
        return estimate([self._pairs(env, task, metric)], statistics.difference(statistics.mean))

    def _pairs(self, env: str, task: str, metric: str) -> np.ndarray:
        baseline = {run.seed: run for run in self.runs_of("dqn", env, self.by_env("dqn")[env][task].against)}
        pairs = [(run, baseline[run.seed]) for run in self.runs_of("dqn", env, task) if run.seed in baseline]
        return np.array([[run.metrics.get(metric) for run in pair] for pair in pairs], float).reshape(-1, 2).T

    @functools.cached_property
    def scales(self) -> dict[str, tuple[float, float]]:
        """By env, the returns that normalise to 0 and 1. With none known, the least and the most of any run here."""
        scales = {}
        for env, cells in self.by_env("dqn").items():
            seen = [
                self.values("dqn", env, name, metric) for name in cells for metric in ("eval_return", "train_return")
            ]
            returns = [x for x in np.concatenate(seen).tolist() if not np.isnan(x)] or [0]
            spanned = (min(returns), max(returns) if max(returns) > min(returns) else min(returns) + 1)
            scales[env] = next((cell.scores for cell in cells.values() if cell.scores), spanned)
        return scales

    def normalised(self, env: str, returns: np.ndarray) -> np.ndarray:
        poor, good = self.scales[env]
        return (returns - poor) / (good - poor)

    @functools.cached_property
    def standings(self) -> dict[str, Standing]:
        """By name, for the DQN host."""
        agents: dict[str, dict[str, EnvScores]] = {}
        for cell in self.variants:
            if cell.host == "dqn":
                agents.setdefault(cell.name, {})[cell.env] = self._scores(cell)
        return standings(agents)

    def _scores(self, cell: Variant) -> EnvScores:
        return EnvScores(
            against=cell.against,
            seeds=[run.seed for run in self.runs_of(*cell.key)],
            final=self.normalised(cell.env, self.values(*cell.key, "eval_return")),
            area=self.normalised(cell.env, self.values(*cell.key, "train_return")),
            failed=len(self.runs_of(*cell.key, "failed")),
        )

    def similarity(self, env: str, among: Collection[str] | None = None) -> tuple[list[str], np.ndarray]:
        """The contenders that share the baseline's probe states, and the mean linear CKA between their runs.

        Two runs of one seed start from the same weights, so such pairs count only if there are no others.
        """
        cells = list(self.by_env("dqn")[env].values())
        features = {
            cell.name: {run.seed: run.features for run in self.runs_of(*cell.key) if run.features is not None}
            for cell in cells
            if cell.probes == cells[0].probes and (among is None or cell.name in among)
        }
        names = [name for name, by_seed in features.items() if by_seed]
        seeds = sorted({seed for name in names for seed in features[name]})
        # CKA is the inner product of normalised Gram matrices, so all pairs of seeds need only their sums.
        present = np.array([[seed in features[name] for seed in seeds] for name in names])
        sums = same_seed = np.zeros(())
        for seed in seeds:
            grams = np.stack([_gram(features[name].get(seed), next(iter(features[name].values()))) for name in names])
            sums, same_seed = sums + grams, same_seed + grams @ grams.T
        if len(seeds) < 2:
            return names, np.atleast_2d(same_seed)
        counts = present.sum(axis=1)
        pairs = np.outer(counts, counts) - present.astype(int) @ present.T
        return names, (np.inner(sums, sums) - same_seed) / np.where(pairs > 0, pairs, np.nan)

    def summary(self) -> dict[str, Any]:
        """What ``compare --json`` prints and ``results.json`` holds."""
        rows = [
            {name: x._asdict() if isinstance(x, Estimate) else x for name, x in vars(standing).items()}
            for standing in self.standings.values()
        ]
        runs = [run.summary() for run in self.runs]
        return {"name": self.name, "runs": runs, "standings": rows, "notes": self.notes, "out": self.out}


def _gram(features: np.ndarray | None, like: np.ndarray) -> np.ndarray:
    """Centred, of unit norm, and flat; zeros for no features, and NaN for constant ones."""
    if features is None:
        return np.zeros(len(like) ** 2)
    centred = np.asarray(features, float) - features.mean(axis=0, dtype=float)
    gram = (centred @ centred.T).ravel()
    return gram / (np.linalg.norm(gram) or np.nan)
