"""A comparison's runs, and the estimates that they give."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from auxtasks import HostMetrics, UsageError
from auxtasks_benchmarks import statistics, tidy
from auxtasks_benchmarks.agreement import FEWEST_RANKED, Agreement, spearman
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_benchmarks.similarity import mean_cka
from auxtasks_benchmarks.standings import EnvScores, Standing, standings
from auxtasks_benchmarks.statistics import Estimate, estimate

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped, import-not-found, unused-ignore]

# A run's metric is usually the last point of the curve of the same name. These are that curve's mean instead.
_MEANS_OVER_TRAINING = ("train_return", "gradient_share")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Every run, in the order host, env, contender, seed.

    Attributes:
        hosts: by name, which metrics each host is ranked by and shown with.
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
        grouped: dict[Any, list[Run]] = {variant.key: [] for variant in self.variants}
        for run in self.runs:
            grouped[run.host, run.env, run.task].append(run)
        return grouped

    def runs_of(self, host: str, env: str, task: str, status: str = "ok") -> list[Run]:
        """One contender's runs."""
        return [run for run in self._runs.get((host, env, task), []) if run.status == status]

    @functools.cached_property
    def _layout(self) -> dict[str, dict[str, dict[str, Variant]]]:
        layout: dict[str, dict[str, dict[str, Variant]]] = {}
        for variant in self.variants:
            layout.setdefault(variant.host, {}).setdefault(variant.env, {})[variant.name] = variant
        return layout

    def by_env(self, host: str) -> dict[str, dict[str, Variant]]:
        """A host's variants by env, then by contender."""
        return self._layout.get(host, {})

    def variants_of(self, host: str) -> list[Variant]:
        return [variant for variant in self.variants if variant.host == host]

    @property
    def agent_hosts(self) -> list[str]:
        """The hosts that train an agent."""
        return [host for host in self._layout if self.hosts[host].x_axis != "time"]

    @property
    def flow_hosts(self) -> list[str]:
        """The hosts that follow a flow through time."""
        return [host for host in self._layout if self.hosts[host].x_axis == "time"]

    @property
    def scored_hosts(self) -> list[str]:
        """The hosts that have standings, with those that train an agent first."""
        return [host for host in self.agent_hosts + self.flow_hosts if self.hosts[host].score]

    def _host_of(self, env: str, task: str | None = None) -> str:
        for host in self.agent_hosts + self.flow_hosts:
            variants = self.by_env(host).get(env, {})
            if variants and (task is None or task in variants):
                return host
        wanted = f"{task!r} on {env!r}" if task else f"the env {env!r}"
        raise UsageError(f"{self.name} does not have {wanted}. Its `variants` list what it has.")

    def values(self, host: str, env: str, task: str, metric: str) -> np.ndarray:
        """A metric for each seed that finished; NaN where it is not defined."""
        return np.array([run.metrics.get(metric) for run in self.runs_of(host, env, task)], float)

    def mean(self, host: str, env: str, task: str, metric: str) -> float:
        """A metric's mean over the seeds that finished; NaN if none did, or if it is not defined in one."""
        values = self.values(host, env, task, metric)
        return float(values.mean()) if values.size else np.nan

    def estimate(self, host: str, env: str, task: str, metric: str) -> Estimate:
        """A metric's mean over the seeds that finished, with its 95% interval."""
        return estimate([self.values(host, env, task, metric)])

    def finals(self, variant: Variant) -> np.ndarray:
        """The host's score for each seed that finished."""
        return np.array([self._final(run) for run in self.runs_of(*variant.key)], float)

    def areas(self, variant: Variant) -> np.ndarray:
        """The AUC for each seed that finished, before it is normalised."""
        return np.array([self._area(run) for run in self.runs_of(*variant.key)], float)

    def _final(self, run: Run) -> float | None:
        score = self.hosts[run.host].score
        return run.metrics.get(score) if score else None

    def _area(self, run: Run) -> float | None:
        curve = self.hosts[run.host].curve
        if curve in _MEANS_OVER_TRAINING:
            return run.metrics.get(curve)
        return _mean_height(*run.curves[curve]) if curve in run.curves else None

    def advantage(self, env: str, task: str, metric: str | None = None, host: str | None = None) -> Estimate:
        """A metric's mean difference from the baseline's, paired by seed, with its 95% interval.

        Args:
            metric: by default the AUC or, if the host has no curve, its score.
            host: by default the first that ran this contender on this env.
        """
        host = host or self._host_of(env, task)
        variant = self.by_env(host)[env][task]
        if metric:
            return self._paired_difference(variant, lambda run: run.metrics.get(metric))
        return self._paired_difference(variant, self._area if self.hosts[host].curve else self._final)

    def _paired_difference(self, variant: Variant, measure: Callable[[Run], float | None]) -> Estimate:
        baseline = {run.seed: run for run in self.runs_of(variant.host, variant.env, variant.against)}
        shared = [run for run in self.runs_of(*variant.key) if run.seed in baseline]
        pairs = np.array([[measure(run) for run in shared], [measure(baseline[run.seed]) for run in shared]], float)
        return estimate([pairs], statistics.difference(statistics.mean))

    @functools.cached_property
    def _scales(self) -> dict[tuple[str | None, str], tuple[float, float]]:
        """By score and env. Hosts that share both share a scale, so that their standings can be read side by side."""
        grouped: dict[tuple[str | None, str], list[Variant]] = {}
        for host in self.scored_hosts:
            for variant in self.variants_of(host):
                grouped.setdefault((self.hosts[host].score, variant.env), []).append(variant)
        return {key: self._scale_of(variants) for key, variants in grouped.items()}

    def _scale_of(self, variants: list[Variant]) -> tuple[float, float]:
        if known := next((variant.scores for variant in variants if variant.scores), None):
            return known
        seen = np.concatenate([values(variant) for variant in variants for values in (self.finals, self.areas)])
        defined = seen[np.isfinite(seen)].tolist() or [0]
        least = min(defined)
        most = max(defined)
        return least, most if most > least else least + 1

    def scale(self, host: str, env: str) -> tuple[float, float]:
        """The scores that normalise to 0 and 1. With none known, the least and the most of any run here."""
        return self._scales[self.hosts[host].score, env]

    @functools.cached_property
    def scales(self) -> dict[str, tuple[float, float]]:
        """Each env's ``scale``, on the first host that has standings there."""
        scales: dict[str, tuple[float, float]] = {}
        for (_, env), scale in self._scales.items():
            scales.setdefault(env, scale)
        return scales

    def normalised(self, variant: Variant, scores: np.ndarray) -> np.ndarray:
        poor, good = self.scale(variant.host, variant.env)
        return (scores - poor) / (good - poor)

    @functools.cached_property
    def _standings(self) -> dict[str, dict[str, Standing]]:
        scores: dict[str, dict[str, dict[str, EnvScores]]] = {host: {} for host in self.scored_hosts}
        for host, agents in scores.items():
            for variant in self.variants_of(host):
                agents.setdefault(variant.name, {})[variant.env] = self._scores(variant)
        return standings(scores, with_curves=[host for host in scores if self.hosts[host].curve])

    def standings_on(self, host: str) -> dict[str, Standing]:
        """One host's standings, by name. A host with no score has none."""
        return self._standings.get(host, {})

    @functools.cached_property
    def standings(self) -> dict[str, Standing]:
        """Every standing, by name. If several hosts have standings, the keys are ``"HOST: NAME"``."""
        every = [standing for by_name in self._standings.values() for standing in by_name.values()]
        if len(self._standings) > 1:
            return {f"{standing.host}: {standing.name}": standing for standing in every}
        return {standing.name: standing for standing in every}

    def _scores(self, variant: Variant) -> EnvScores:
        return EnvScores(
            against=variant.against,
            seeds=[run.seed for run in self.runs_of(*variant.key)],
            final=self.normalised(variant, self.finals(variant)),
            area=self.normalised(variant, self.areas(variant)),
            failed=len(self.runs_of(*variant.key, "failed")),
        )

    def similarity(
        self, env: str, among: Collection[str] | None = None, host: str | None = None
    ) -> tuple[list[str], np.ndarray]:
        """The contenders that share the baseline's probe states, and the mean linear CKA between their runs.

        Args:
            host: by default the first that ran this env.
        """
        variants = list(self.by_env(host or self._host_of(env))[env].values())
        features = {
            variant.name: {run.seed: run.features for run in self.runs_of(*variant.key) if run.features is not None}
            for variant in variants
            if variant.probes == variants[0].probes and (among is None or variant.name in among)
        }
        return mean_cka(features)

    @functools.cached_property
    def flow_agreement(self) -> list[Agreement]:
        """For each agent host and env whose score the flow has too, how alike the two rank the contenders."""
        found = []
        for host in self.agent_hosts:
            score = self.hosts[host].score
            for env, variants in self.by_env(host).items():
                pairs = self._beside_the_flow(variants.values(), score) if score else []
                if score and len(pairs) >= FEWEST_RANKED:
                    correlation = spearman(*zip(*pairs, strict=True))
                    found.append(
                        Agreement(host=host, env=env, score=score, contenders=len(pairs), spearman=correlation)
                    )
        return found

    def _beside_the_flow(self, variants: Collection[Variant], score: str) -> list[tuple[float, float]]:
        """Each flow's mean score and its agent's. Of agents that share a flow, as in a sweep, the best counts."""
        best: dict[tuple[str, str, str], float] = {}
        for variant in variants:
            own = self.mean(*variant.key, score)
            if variant.flow and np.isfinite([own, self.mean(*variant.flow, score)]).all():
                best[variant.flow] = max(own, best.get(variant.flow, own))
        return [(self.mean(*flow, score), own) for flow, own in best.items()]

    def frame(self) -> pd.DataFrame:
        """A row for each run, with its swept values and its metrics, as in ``results.csv``. This needs pandas."""
        return tidy.runs_table(self.variants, self.runs).frame()

    def curves_frame(self) -> pd.DataFrame:
        """A row for each run, metric and step, as in the report's ``tables/curves.csv``. This needs pandas."""
        return tidy.curves_table(self.variants, self.runs).frame()

    def summary(self) -> dict[str, Any]:
        """What ``compare --json`` prints and ``results.json`` holds."""
        rows = [
            {name: x._asdict() if isinstance(x, Estimate) else x for name, x in vars(standing).items()}
            for standing in self.standings.values()
        ]
        runs = [run.summary() for run in self.runs]
        summary: dict[str, Any] = {
            "name": self.name,
            "runs": runs,
            "standings": rows,
            "notes": self.notes,
            "out": self.out,
        }
        if self.flow_agreement:
            summary["flow_agreement"] = [dataclasses.asdict(each) for each in self.flow_agreement]
        return summary


def _mean_height(positions: Sequence[float], values: Sequence[float | None]) -> float | None:
    """The area under a curve over its length, since its points need not be evenly spaced. One point has none."""
    if len(positions) < 2 or positions[-1] == positions[0]:
        return None
    return float(np.trapezoid(np.array(values, float), positions) / (positions[-1] - positions[0]))
