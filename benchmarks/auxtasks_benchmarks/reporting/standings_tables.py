"""The tables of a host's standings, in normalised scores over all its envs."""

from __future__ import annotations

from typing import Any

from auxtasks_benchmarks.agreement import FEWEST_RANKED
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting.labels import (
    counted,
    failure_marks,
    file_key,
    labelled,
    name_of,
    seed_count,
    standing_marks,
)
from auxtasks_benchmarks.reporting.tables import Table
from auxtasks_benchmarks.standings import Standing
from auxtasks_benchmarks.verdicts import (
    FALSE_VERDICT_RATE,
    FEWEST_SEEDS,
    POWER,
    SMALL_DIFFERENCE,
    TOO_FEW_SEEDS,
    UNDECIDED,
)


def _label(comparison: Comparison, standing: Standing) -> str:
    return labelled(standing.name, standing_marks(comparison, standing))


def verdicts(comparison: Comparison, host: str) -> Table:
    metrics = comparison.hosts[host]
    header = ["agent", "final IQM", "IQM difference from the baseline", "verdict at the end"]
    note = ""
    if metrics.curve:
        header += ["AUC", "AUC difference from the baseline", "verdict in training"]
        note = f"AUC is the area under the curve of the {name_of(metrics.curve)}. "
    rows = []
    for each in comparison.standings_on(host).values():
        in_training = [each.area, each.area_gain, each.area_verdict] if metrics.curve else []
        rows.append([_label(comparison, each), each.iqm, each.iqm_gain, each.verdict, *in_training])
    envs = counted(len(comparison.by_env(host)), "env")
    seeds = seed_count(comparison, host)
    return Table(
        file_key("verdicts", host, comparison.scored_hosts),
        f"Verdicts for {metrics.title}: normalised {name_of(metrics.score)} over {envs} and {seeds}",
        header,
        {"": rows},
        f"{note}A score's brackets hold its 95% interval over seeds. "
        "A difference's interval is corrected for all of the study's verdicts by Holm's method, "
        "and where it holds zero there is no verdict. If no contender differs from its baseline, "
        f"at most {FALSE_VERDICT_RATE:.0%} of studies call any better or worse.",
    )


def undecided(comparison: Comparison, host: str) -> Table:
    def outlook(verdict: str, ruled_out: float | None, seeds_needed: int | None) -> list[Any]:
        return [ruled_out, seeds_needed] if verdict in (UNDECIDED, TOO_FEW_SEEDS) else ["", ""]

    rows = []
    for each in comparison.standings_on(host).values():
        final = outlook(each.verdict, each.ruled_out, each.seeds_needed)
        area = outlook(each.area_verdict, each.area_ruled_out, each.area_seeds_needed)
        if any(cell != "" for cell in final + area):
            rows.append([_label(comparison, each), *final, *area])
    return Table(
        file_key("undecided", host, comparison.scored_hosts),
        f"Where {comparison.hosts[host].title} has no verdict: what the data rule out, and the seeds needed",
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


def aggregates(comparison: Comparison, host: str) -> Table:
    rows = [
        [_label(comparison, each), each.mean, each.mean_gain, each.improvement]
        for each in comparison.standings_on(host).values()
    ]
    metrics = comparison.hosts[host]
    return Table(
        file_key("aggregates", host, comparison.scored_hosts),
        f"{metrics.title}: other aggregates of the final normalised {name_of(metrics.score)}",
        ["agent", "mean", "difference from the baseline", "probability of improvement"],
        {"": rows},
        "The last column is the chance that a run of the agent ends above a run of its baseline on the same env. "
        "These 95% intervals are not corrected for the number of contenders, so they are not verdicts. "
        f"With fewer than {FEWEST_SEEDS} seeds, no interval here can be trusted.",
    )


def flow_agreement(comparison: Comparison, host: str) -> Table:
    metrics = comparison.hosts[host]
    rows = []
    for each in comparison.flow_agreement:
        if each.host == host:
            variants = comparison.by_env(host)[each.env].values()
            keys = {key for variant in variants if variant.flow for key in (variant.key, variant.flow)}
            rows.append([labelled(each.env, failure_marks(comparison, keys)), each.contenders, each.spearman])
    return Table(
        file_key("flow_agreement", host, comparison.agent_hosts),
        f"How well the flow predicts {metrics.title}'s ranking by {name_of(metrics.score)}",
        ["env", "contenders ranked", "Spearman correlation"],
        {"": rows},
        "Each side ranks the contenders and the baseline by their means over seeds. Where several agents share one "
        f"flow, as in a sweep of the learning rate, the best of them counts. It takes {FEWEST_RANKED} to rank, "
        "and with few of them a high correlation can be luck.",
    )


def scales(comparison: Comparison, host: str) -> Table:
    metrics = comparison.hosts[host]
    known = {
        each.env for each in comparison.variants if each.scores and comparison.hosts[each.host].score == metrics.score
    }
    rows = [
        [env, *comparison.scale(host, env), "fixed" if env in known else "these runs' range"]
        for env in comparison.by_env(host)
    ]
    return Table(
        file_key("scales", host, comparison.scored_hosts),
        f"{metrics.title}: how the {name_of(metrics.score)} is normalised",
        ["env", "scores 0", "scores 1", "source"],
        {"": rows},
        "",
    )
