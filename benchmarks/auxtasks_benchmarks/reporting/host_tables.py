"""The tables of a host's raw measurements, with a section for each env."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting.labels import (
    Key,
    baseline_marks,
    failure_marks,
    file_key,
    file_name,
    labelled,
    name_of,
    seed_count,
    variant_marks,
)
from auxtasks_benchmarks.reporting.measurements import followed_metrics, random_distance, reference_scores
from auxtasks_benchmarks.reporting.tables import Table
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.statistics import estimate

_EXACT = ["ebf_distance", "rsbf_distance", "path_error"]
_EXPLANATIONS = {
    "feature_rank": "Rank counts singular values above 0.01, after scaling by the number of states.",
    "gradient_share": "Gradient share is the auxiliary tasks' share of the encoder's gradient.",
}


def _mean(comparison: Comparison, key: Key | None, metric: str) -> float | str:
    """A metric's mean over seeds or, for one that is a word, the words that the seeds gave."""
    values = [run.metrics.get(metric) for run in comparison.runs_of(*key)] if key else []
    if words := [value for value in values if isinstance(value, str)]:
        return ", ".join(dict.fromkeys(words))
    return np.array(values, float).mean() if values else np.nan


def _means(comparison: Comparison, key: Key | None, metrics: Sequence[str]) -> list[float | str]:
    return [_mean(comparison, key, metric) for metric in metrics]


def _sections(
    comparison: Comparison,
    host: str,
    row: Callable[[Variant], list[Any]],
    marks: Callable[[Variant], list[str]] = lambda variant: [],
) -> dict[str, list[list[Any]]]:
    """A section for each of a host's envs, with a row for each of its variants.

    Args:
        marks: what else to say beside a variant's name.
    """
    return {
        env: [
            [labelled(each.name, variant_marks(comparison, each) + marks(each)), *row(each)]
            for each in variants.values()
        ]
        for env, variants in comparison.by_env(host).items()
    }


def _score_columns(comparison: Comparison, host: str) -> dict[str, Callable[[Variant], Any]]:
    """By heading, how to fill each of the columns that have intervals."""
    metrics = comparison.hosts[host]

    def difference(metric: str | None) -> Callable[[Variant], Any]:
        return lambda each: "" if each.baseline else comparison.advantage(each.env, each.name, metric, host)

    columns: dict[str, Callable[[Variant], Any]] = {}
    if not metrics.score:
        return columns
    columns[f"{name_of(metrics.score)} at the end"] = lambda each: estimate([comparison.finals(each)])
    if metrics.curve in (None, metrics.score):
        columns["difference from the baseline at the end"] = difference(metrics.score)
    if metrics.curve:
        curve = name_of(metrics.curve).removesuffix(" in training")
        columns[f"mean {curve} in training"] = lambda each: estimate([comparison.areas(each)])
        columns["difference from the baseline in training"] = difference(None)
    return columns


def _conditions(comparison: Comparison, host: str) -> str:
    if setting := comparison.hosts[host].setting:
        return setting
    steps = sorted({variant.steps for variant in comparison.variants_of(host)} - {0})
    if host in comparison.flow_hosts or not steps:
        return "results at the end"
    return f"results after {' or '.join(f'{count:,}' for count in steps)} steps"


def main_table(comparison: Comparison, host: str) -> Table:
    metrics = comparison.hosts[host]
    scores = _score_columns(comparison, host)
    others = [metric for metric in metrics.columns if metric != metrics.score]

    def row(variant: Variant) -> list[Any]:
        return [*(column(variant) for column in scores.values()), *_means(comparison, variant.key, others)]

    sections = _sections(comparison, host, row, lambda each: baseline_marks(comparison, [each]) if scores else [])
    for env, rows in sections.items():
        for name, score in reference_scores(comparison, host, env, metrics.score).items():
            rows.append([name, score, *[""] * (len(scores) - 1 + len(others))])
        distance = random_distance(comparison, host, env)
        if distance and any(metric.endswith("_distance") for metric in others):
            distances = [distance if metric.endswith("_distance") else "" for metric in others]
            rows.append(["random features", *[""] * len(scores), *distances])

    measured = [
        each for each in others if any(run.metrics.get(each) is not None for run in comparison.runs if run.host == host)
    ]
    notes = [metrics.note] if metrics.note else [_EXPLANATIONS[each] for each in measured if each in _EXPLANATIONS]
    if scores:
        notes.insert(0, "These 95% intervals are not corrected for the number of contenders, so they are not verdicts.")
    return Table(
        file_name(host),
        f"{metrics.title}: {_conditions(comparison, host)}, as means of {seed_count(comparison, host)}",
        ["agent" if host in comparison.agent_hosts else "tasks", *scores, *map(name_of, others)],
        sections,
        " ".join([*notes, "A dash does not apply, or is undefined in some seed."]),
    )


def representations(comparison: Comparison, host: str) -> Table:
    elsewhere = {comparison.hosts[host].score, "gradient_share", *_EXACT}
    metrics = [name for name in followed_metrics(comparison, host) if name not in elsewhere]
    return Table(
        file_key("representations", host, comparison.agent_hosts),
        f"{comparison.hosts[host].title}'s features at the end",
        ["agent", *map(name_of, metrics)],
        _sections(comparison, host, lambda variant: _means(comparison, variant.key, metrics)),
        "Means over seeds, on probe states that the agents share.",
    )


def _balanced_tasks(variant: Variant) -> list[str]:
    """The auxiliary tasks that an agent holds at a share of the gradient. The main task is never balanced."""
    return [
        label
        for label, task in variant.description.get("tasks", {}).items()
        if label != variant.description.get("main") and task.get("options", {}).get("gradient_share", "None") != "None"
    ]


def beside_the_flow(comparison: Comparison, host: str) -> Table:
    title = comparison.hosts[host].title

    def row(variant: Variant) -> list[Any]:
        pairs = [_mean(comparison, key, metric) for metric in _EXACT for key in (variant.key, variant.flow)]
        return [*pairs, _mean(comparison, variant.key, "gradient_share")]

    def marks(variant: Variant) -> list[str]:
        failed = failure_marks(comparison, [variant.flow], "flow") if variant.flow else []
        if balanced := _balanced_tasks(variant):
            return [*failed, f"not comparable: {', '.join(balanced)} balanced in {title} only"]
        return failed

    flows = {variant.key for variant in comparison.variants}
    solved = {variant.env for variant in comparison.variants_of(host) if variant.flow in flows}
    columns = [f"{name_of(metric)}, {side}" for metric in _EXACT for side in (title, "flow")]
    return Table(
        file_key("both_hosts", host, comparison.agent_hosts),
        f"{title}'s features beside the flow's",
        ["agent", *columns, f"gradient share, {title}"],
        {env: rows for env, rows in _sections(comparison, host, row, marks).items() if env in solved},
        f"The two hosts do not solve the same problem. {title} trains a network on sampled experience, "
        "while the flow follows expected updates under the uniform policy with frozen value heads. "
        f"{title} holds a balanced task at a set share of the encoder's gradient, while the flow gives it its plain "
        "weight, so such a row sets two different objectives side by side. "
        "Each side's path error uses all its features, and the two may have different numbers of them.",
    )


def cost(comparison: Comparison, host: str) -> Table:
    def typical(env: str, name: str, metric: str) -> float:
        values = comparison.values(host, env, name, metric)
        return np.median(values[values > 0]) if (values > 0).any() else np.nan

    def row(variant: Variant) -> list[Any]:
        speed = typical(variant.env, variant.name, "steps_per_second")
        baseline_speed = typical(variant.env, variant.against, "steps_per_second")
        return [speed, baseline_speed / speed, typical(variant.env, variant.name, "parameters")]

    return Table(
        file_key("cost", host, comparison.agent_hosts),
        f"{comparison.hosts[host].title}: cost",
        ["agent", "steps a second", "time relative to the baseline", "parameters"],
        _sections(comparison, host, row, lambda variant: baseline_marks(comparison, [variant])),
        "Medians over seeds, without compilation. Runs share their machine, so these are rough.",
    )
