"""What a host's runs measured, and the reference values that tables and figures set beside it."""

from __future__ import annotations

import numpy as np

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.statistics import Estimate, estimate

_REFERENCES = {"untrained_": "untrained features", "rsbf_": "RSBFs"}


def followed_metrics(comparison: Comparison, host: str) -> list[str]:
    """The metrics, other than returns and reference scores, that any of a host's runs followed over time."""
    names = dict.fromkeys(name for run in comparison.runs if run.host == host for name in run.curves)
    references = {prefix + name for prefix in _REFERENCES for name in [*names, comparison.hosts[host].score or ""]}
    return [name for name in names if not name.endswith("_return") and name not in references]


def reference_scores(comparison: Comparison, host: str, env: str, metric: str | None) -> dict[str, Estimate]:
    """What fixed features score on a metric, by their name. They come from the baseline's runs if those have them."""
    variants = sorted(comparison.by_env(host)[env].values(), key=lambda variant: not variant.baseline)
    found = {}
    for prefix, name in _REFERENCES.items():
        for variant in variants:
            values = comparison.values(*variant.key, f"{prefix}{metric}")
            if values.size and np.isfinite(values).all():
                # Features that do not depend on the seed need no interval.
                found[name] = estimate([values]) if np.ptp(values) else Estimate(float(values[0]))
                break
    return found


def random_distance(comparison: Comparison, host: str, env: str) -> float | None:
    """How far random features lie from a fixed subspace, if the runs say."""
    distances = (
        x for name in comparison.by_env(host)[env] for x in comparison.values(host, env, name, "random_distance")
    )
    return next((distance for distance in distances if distance > 0), None)
