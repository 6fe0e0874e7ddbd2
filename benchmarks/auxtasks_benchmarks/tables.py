"""A comparison's tables, as text that each format then lays out."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from auxtasks.output import number
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.labels import baseline_marks, cell_marks, counted, failure_marks, labelled, standing_marks
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.standings import Standing
from auxtasks_benchmarks.verdicts import (
    FALSE_VERDICT_RATE,
    FEWEST_SEEDS,
    POWER,
    SMALL_DIFFERENCE,
    TOO_FEW_SEEDS,
    UNDECIDED,
)
from auxtasks_hosts.tabular.exact_metrics import FLOW_FEATURES, FLOW_TIME

NAMES = {
    "train_return": "return in training",
    "eval_return": "greedy return",
    "feature_rank": "rank",
    "feature_norm": "norm",
    "ebf_distance": "to EBFs",
    "rsbf_distance": "to RSBFs",
    "transient_ebf_distance": "transient to EBFs",
    "cka_to_start": "CKA to start",
}
_EXACT = ["ebf_distance", "rsbf_distance", "path_error"]
_ELSEWHERE = {"train_return", "eval_return", "gradient_share", *_EXACT}


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows in sections, each under its env's name or under none.

    Attributes:
        rows: a name, and then strings, numbers and ``Estimate``s.
    """

    key: str
    title: str
    header: list[str]
    sections: dict[str, list[list[Any]]]
    note: str


def text(cell: Any) -> str:
    return number(cell) if cell is None or isinstance(cell, float | int) else str(cell)


def name_of(metric: str) -> str:
    return NAMES.get(metric, metric.replace("_", " "))


def _label(comparison: Comparison, standing: Standing) -> str:
    return labelled(standing.name, standing_marks(comparison, standing))


def _means(comparison: Comparison, key: Sequence[str] | None, metrics: Sequence[str]) -> list[float]:
    columns = [comparison.values(*key, metric) if key else np.zeros(0) for metric in metrics]  # type: ignore[call-arg]
    return [column.mean() if column.size else np.nan for column in columns]


def _sections(
    comparison: Comparison,
    host: str,
    row: Callable[[Variant], list[Any]],
    random: Sequence[str] = (),
    marks: Callable[[Variant], list[str]] = lambda cell: [],
) -> dict[str, list[list[Any]]]:
    """A section for each of a host's envs, with a row for each of its cells.

    Args:
        random: the columns' metrics, for a row that gives the distances of random features.
        marks: what else to say beside a cell's name.
    """
    sections = {}
    for env, cells in comparison.by_env(host).items():
        sections[env] = [
            [labelled(cell.name, cell_marks(comparison, cell) + marks(cell)), *row(cell)] for cell in cells.values()
        ]
        distances = (x for name in cells for x in comparison.values(host, env, name, "random_distance") if x > 0)
        if random and (distance := next(distances, None)):
            sections[env].append(["random features", *(distance if x.endswith("_distance") else "" for x in random)])
    return sections


def _seeds(comparison: Comparison, host: str) -> str:
    """How many seeds stand behind each number, or their range if that varies."""
    counts = {len(comparison.runs_of(*cell.key)) for cell in comparison.variants if cell.host == host} - {0}
    most = counted(max(counts, default=0), "seed")
    return f"{min(counts)} to {most}" if len(counts) > 1 else most


def verdicts(comparison: Comparison) -> Table:
    rows = [
        [_label(comparison, each), each.iqm, each.iqm_gain, each.verdict, each.area, each.area_gain, each.area_verdict]
        for each in comparison.standings.values()
    ]
    envs = counted(len(comparison.by_env("dqn")), "env")
    return Table(
        "verdicts",
        f"Verdicts: normalised scores over {envs} and {_seeds(comparison, 'dqn')}",
        [
            "agent",
            "final IQM",
            "IQM difference from the baseline",
            "verdict at the end",
            "AUC",
            "AUC difference from the baseline",
            "verdict in training",
        ],
        {"": rows},
        "AUC is the area under the learning curve. A score's brackets hold its 95% interval over seeds. "
        "A difference's interval is corrected for all of the study's verdicts by Holm's method, "
        "and where it holds zero there is no verdict. If no contender differs from its baseline, "
        f"at most {FALSE_VERDICT_RATE:.0%} of studies call any better or worse.",
    )


def undecided(comparison: Comparison) -> Table:
    def outlook(verdict: str, ruled_out: float | None, seeds_needed: int | None) -> list[Any]:
        return [ruled_out, seeds_needed] if verdict in (UNDECIDED, TOO_FEW_SEEDS) else ["", ""]

    rows = []
    for each in comparison.standings.values():
        final = outlook(each.verdict, each.ruled_out, each.seeds_needed)
        area = outlook(each.area_verdict, each.area_ruled_out, each.area_seeds_needed)
        if any(cell != "" for cell in final + area):
            rows.append([_label(comparison, each), *final, *area])
    return Table(
        "undecided",
        "Where there is no verdict: what the data rule out, and how many seeds would settle it",
        [
            "agent",
            "IQM difference ruled out above",
            "seeds needed at the end",
            "AUC difference ruled out above",
            "seeds needed in training",
        ],
        {"": rows},
        "No verdict does not mean no difference: the data rule out only larger ones, in either direction. "
        f"The seeds are a rough total for each env, enough to find a difference of the size seen {POWER:.0%} of the "
        f"time, or one of {SMALL_DIFFERENCE} if that is larger. A dash means that there is no spread between seeds "
        f"to go by; a verdict takes at least {FEWEST_SEEDS} seeds.",
    )


def aggregates(comparison: Comparison) -> Table:
    rows = [
        [_label(comparison, each), each.mean, each.mean_gain, each.improvement]
        for each in comparison.standings.values()
    ]
    return Table(
        "aggregates",
        "Other aggregates of the final normalised score",
        ["agent", "mean", "difference from the baseline", "probability of improvement"],
        {"": rows},
        "The last column is the chance that a run of the agent ends above a run of its baseline on the same env. "
        "These 95% intervals are not corrected for the number of contenders, so they are not verdicts. "
        f"With fewer than {FEWEST_SEEDS} seeds, no interval here can be trusted.",
    )


def dqn(comparison: Comparison) -> Table:
    metrics = ["feature_rank", "feature_norm", "ebf_distance", "rsbf_distance", "gradient_share"]

    def row(cell: Variant) -> list[Any]:
        returns = [comparison.estimate(*cell.key, metric) for metric in ("eval_return", "train_return")]
        gain = "" if cell.baseline else comparison.advantage(cell.env, cell.name)
        return [*returns, gain, *_means(comparison, cell.key, metrics)]

    steps = " or ".join(f"{n:,}" for n in sorted({cell.steps for cell in comparison.variants if cell.host == "dqn"}))
    return Table(
        "dqn",
        f"DQN: raw returns after {steps} steps, as means of {_seeds(comparison, 'dqn')}",
        [
            "agent",
            "greedy return at the end",
            "mean return in training",
            "difference from the baseline in training",
            *map(name_of, metrics),
        ],
        _sections(comparison, "dqn", row, ["", "", "", *metrics], lambda cell: baseline_marks(comparison, [cell])),
        "These 95% intervals are not corrected for the number of contenders, so they are not verdicts. "
        "Rank counts singular values above 0.01, after scaling by the number of states. Gradient share is the "
        "auxiliary tasks' pull on the encoder. A dash does not apply, or is undefined in some seed.",
    )


def flow(comparison: Comparison) -> Table:
    metrics = ["feature_rank", "feature_norm", *_EXACT]

    def row(cell: Variant) -> list[Any]:
        solver = next((run.metrics["solver"] for run in comparison.runs_of(*cell.key)), "-")
        return [solver, *_means(comparison, cell.key, metrics)]

    return Table(
        "flow",
        f"Tabular flow: {FLOW_FEATURES} features at time {FLOW_TIME:g}, uniform policy; "
        f"means of {_seeds(comparison, 'tabular')}",
        ["tasks", "solver", *map(name_of, metrics)],
        _sections(comparison, "tabular", row, ["", *metrics]),
        "Each contender is added to the main task. EBFs and RSBFs are the leading eigenvectors of the transitions and "
        "singular vectors of the successor representation. "
        f"Distances are Grassmann, in radians, from the top {FLOW_FEATURES} directions of the features. "
        "Path error is that of the best linear fit to the values along policy iteration.",
    )


def measured(comparison: Comparison, host: str) -> list[str]:
    """The metrics that any of a host's runs followed over time."""
    return list(dict.fromkeys(name for run in comparison.runs if run.host == host for name in run.curves))


def representations(comparison: Comparison) -> Table:
    metrics = [name for name in measured(comparison, "dqn") if name not in _ELSEWHERE]
    return Table(
        "representations",
        "DQN's features at the end",
        ["agent", *map(name_of, metrics)],
        _sections(comparison, "dqn", lambda cell: _means(comparison, cell.key, metrics)),
        "Means over seeds, on probe states that the agents share.",
    )


def _balanced_tasks(cell: Variant) -> list[str]:
    """The auxiliary tasks that DQN holds at a share of the gradient. The main task is never balanced."""
    return [
        label
        for label, task in cell.description.get("tasks", {}).items()
        if label != cell.description.get("main") and task.get("options", {}).get("gradient_share", "None") != "None"
    ]


def both_hosts(comparison: Comparison) -> Table:
    def row(cell: Variant) -> list[Any]:
        sides = (_means(comparison, key, _EXACT) for key in (cell.key, cell.flow))
        share = _means(comparison, cell.key, ["gradient_share"])
        return [*(value for pair in zip(*sides, strict=True) for value in pair), *share]

    def marks(cell: Variant) -> list[str]:
        failed = failure_marks(comparison, [cell.flow], "flow") if cell.flow else []
        if balanced := _balanced_tasks(cell):
            return [*failed, f"not comparable: {', '.join(balanced)} balanced in DQN only"]
        return failed

    solved = {cell.env for cell in comparison.variants if cell.flow and cell.flow[1] in comparison.by_env("tabular")}
    columns = [f"{name_of(metric)}, {host}" for metric in _EXACT for host in ("DQN", "flow")]
    return Table(
        "both_hosts",
        "DQN's features beside the flow's",
        ["agent", *columns, "gradient share, DQN"],
        {env: rows for env, rows in _sections(comparison, "dqn", row, marks=marks).items() if env in solved},
        "The two hosts do not solve the same problem. DQN trains a network on sampled experience under a changing "
        "policy, while the flow follows expected updates under the uniform policy with frozen value heads. "
        "DQN holds a balanced task at a set share of the encoder's gradient, while the flow gives it its plain "
        "weight, so such a row sets two different objectives side by side. "
        f"The network's path error uses all its features, and the flow has only {FLOW_FEATURES}.",
    )


def cost(comparison: Comparison) -> Table:
    def typical(env: str, name: str, metric: str) -> float:
        values = comparison.values("dqn", env, name, metric)
        return np.median(values[values > 0]) if (values > 0).any() else np.nan

    def row(cell: Variant) -> list[Any]:
        speed, usual = (typical(cell.env, name, "steps_per_second") for name in (cell.name, cell.against))
        return [speed, usual / speed, typical(cell.env, cell.name, "parameters")]

    return Table(
        "cost",
        "Cost",
        ["agent", "steps a second", "time relative to the baseline", "parameters"],
        _sections(comparison, "dqn", row, marks=lambda cell: baseline_marks(comparison, [cell])),
        "Medians over seeds, without compilation. Runs share their machine, so these are rough.",
    )


def scales(comparison: Comparison) -> Table:
    known = {cell.env for cell in comparison.variants if cell.scores}
    rows = [[env, *scale, "fixed" if env in known else "these runs' range"] for env, scale in comparison.scales.items()]
    return Table("scales", "How returns are normalised", ["env", "scores 0", "scores 1", "source"], {"": rows}, "")


def headline(comparison: Comparison) -> list[Table]:
    """What the terminal shows."""
    return _filled([make(comparison) for make in (flow, dqn, verdicts, undecided)])


def every_table(comparison: Comparison) -> list[Table]:
    makers = (verdicts, undecided, aggregates, dqn, representations, flow, both_hosts, cost, scales)
    return _filled([make(comparison) for make in makers])


def _filled(tables: list[Table]) -> list[Table]:
    return [table for table in tables if any(table.sections.values())]


def failures(comparison: Comparison) -> list[str]:
    failed = [runs for cell in comparison.variants if (runs := comparison.runs_of(*cell.key, "failed"))]
    return [
        f"FAILED: {run.task} on {run.env} ({run.host}), seeds {[each.seed for each in runs]}. The first: {run.error}"
        for runs in failed
        for run in runs[:1]
    ]
