"""What a host's runs measured, and the reference values that tables and figures set beside it."""

from __future__ import annotations

from auxtasks_benchmarks.comparison import Comparison


def followed_metrics(comparison: Comparison, host: str) -> list[str]:
    """The metrics, other than returns, that any of a host's runs followed over time."""
    names = dict.fromkeys(name for run in comparison.runs if run.host == host for name in run.curves)
    return [name for name in names if not name.endswith("_return")]


def random_distance(comparison: Comparison, host: str, env: str) -> float | None:
    """How far random features lie from a fixed subspace, if the runs say."""
    distances = (
        x for name in comparison.by_env(host)[env] for x in comparison.values(host, env, name, "random_distance")
    )
    return next((distance for distance in distances if distance > 0), None)
