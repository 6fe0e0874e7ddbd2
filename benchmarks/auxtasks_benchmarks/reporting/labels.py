"""What tables and figures call metrics and files, and the marks that say which runs a number came from."""

import re
from collections.abc import Iterable, Sequence

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.standings import Standing

Key = tuple[str, str, str]

_NAMES = {
    "train_return": "return in training",
    "eval_return": "greedy return",
    "feature_rank": "rank",
    "feature_norm": "norm",
    "ebf_distance": "to EBFs",
    "rsbf_distance": "to RSBFs",
    "transient_ebf_distance": "transient to EBFs",
    "cka_to_start": "CKA to start",
}


def name_of(metric: str | None) -> str:
    return _NAMES.get(metric, metric.replace("_", " ")) if metric else ""


def file_name(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def file_key(kind: str, host: str, among: Sequence[str]) -> str:
    """The name of a host's table or figure. It includes the host's only if several hosts have one of that kind."""
    return f"{kind}_{file_name(host)}" if len(among) > 1 else kind


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def seed_count(comparison: Comparison, host: str) -> str:
    """How many seeds stand behind each of a host's numbers, or their range if that varies."""
    counts = {len(comparison.runs_of(*variant.key)) for variant in comparison.variants_of(host)} - {0}
    most = counted(max(counts, default=0), "seed")
    return f"{min(counts)} to {most}" if len(counts) > 1 else most


def labelled(name: str, marks: list[str]) -> str:
    return f"{name} ({'; '.join(marks)})" if marks else name


def failure_marks(comparison: Comparison, keys: Iterable[Key], whose: str = "") -> list[str]:
    """Words that say how many of some variants' runs failed, or none if none did."""
    failed = 0
    finished = 0
    for key in keys:
        failed += len(comparison.runs_of(*key, "failed"))
        finished += len(comparison.runs_of(*key))
    runs = counted(failed + finished, f"{whose} run" if whose else "run")
    return [f"{failed} of {runs} failed"] if failed else []


def variant_marks(comparison: Comparison, variant: Variant) -> list[str]:
    """For numbers about one agent on one env."""
    marks = ["baseline"] if variant.baseline else []
    return marks + failure_marks(comparison, [variant.key])


def baseline_marks(comparison: Comparison, variants: Iterable[Variant]) -> list[str]:
    """For numbers that hold some variants against their baselines."""
    keys = [(variant.host, variant.env, variant.against) for variant in variants if not variant.baseline]
    return failure_marks(comparison, keys, "baseline")


def standing_marks(comparison: Comparison, standing: Standing) -> list[str]:
    """For numbers about one agent over all its envs."""
    by_env = comparison.by_env(standing.host)
    variants = [by_env[env][standing.name] for env in standing.envs]
    marks = []
    if len(standing.envs) < len(by_env):
        marks.append(f"on {len(standing.envs)} of {len(by_env)} envs")
    if 0 < len(standing.compared_envs) < len(standing.envs):
        marks.append(f"compared on {len(standing.compared_envs)} of {len(by_env)} envs")
    return (
        marks + failure_marks(comparison, [variant.key for variant in variants]) + baseline_marks(comparison, variants)
    )
