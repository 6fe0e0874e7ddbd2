"""Which tables, figures and messages a report holds, and in what order."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting import host_tables, standings_tables
from auxtasks_benchmarks.reporting.labels import counted
from auxtasks_benchmarks.reporting.panels import Picture
from auxtasks_benchmarks.reporting.plots import Painter
from auxtasks_benchmarks.reporting.sweeps import sweep_pictures
from auxtasks_benchmarks.reporting.tables import Table
from auxtasks_benchmarks.verdicts import BASELINE, BETTER, WORSE

type Findings = list[tuple[str, list[str]]]
type Part = Table | Picture | Findings


def sections(comparison: Comparison) -> dict[str, Iterator[Part]]:
    """The page's parts by heading. Each figure is drawn only when it is reached, to save memory."""
    return {
        "Verdict": _verdict(comparison),
        "Scores": _scores(comparison),
        "Representations": _representations(comparison),
        "Cost": _filled(host_tables.cost(comparison, host) for host in comparison.agent_hosts),
        "Settings": _filled(standings_tables.scales(comparison, host) for host in comparison.scored_hosts),
    }


def _verdict(comparison: Comparison) -> Iterator[Part]:
    if found := findings(comparison):
        yield found
    for host in comparison.scored_hosts:
        painter = Painter(comparison, host)
        yield from _filled([standings_tables.verdicts(comparison, host), standings_tables.undecided(comparison, host)])
        yield painter.intervals()
        yield from _filled([standings_tables.aggregates(comparison, host)])
        yield painter.profiles()


def _scores(comparison: Comparison) -> Iterator[Part]:
    for host in comparison.scored_hosts:
        yield from Painter(comparison, host).learning_curves()
        yield from sweep_pictures(comparison, host)
        yield from _filled([host_tables.main_table(comparison, host)])
    yield from _filled(standings_tables.flow_agreement(comparison, host) for host in comparison.agent_hosts)


def _representations(comparison: Comparison) -> Iterator[Part]:
    for host in comparison.agent_hosts + comparison.flow_hosts:
        if host not in comparison.scored_hosts:
            yield from _filled([host_tables.main_table(comparison, host)])
        if host in comparison.agent_hosts:
            yield from _filled(
                make(comparison, host) for make in (host_tables.representations, host_tables.beside_the_flow)
            )
        painter = Painter(comparison, host)
        yield from painter.similarities()
        yield from painter.features()


def headline(comparison: Comparison) -> list[Table]:
    """The tables that the terminal shows. The agents' verdicts come last, where they stay in view."""
    hosts = comparison.flow_hosts + comparison.agent_hosts
    tables = [host_tables.main_table(comparison, host) for host in hosts]
    tables += [standings_tables.flow_agreement(comparison, host) for host in comparison.agent_hosts]
    for host in hosts:
        if host in comparison.scored_hosts:
            tables += [standings_tables.verdicts(comparison, host), standings_tables.undecided(comparison, host)]
    return list(_filled(tables))


def _filled(tables: Iterable[Table]) -> Iterator[Table]:
    """The tables without their empty columns, if they then hold more than names."""
    trimmed = (table.without_empty_columns() for table in tables)
    return (table for table in trimmed if len(table.header) > 1)


def findings(comparison: Comparison) -> Findings:
    """Each verdict that was reached, with the contenders that got it."""
    found: dict[str, list[str]] = {}
    for name, each in comparison.standings.items():
        ends = {"at the end": each.verdict, "in training": each.area_verdict}
        clear = [f"{verdict} {when}" for when, verdict in ends.items() if verdict in (BETTER, WORSE)]
        if each.verdict != BASELINE:
            found.setdefault((" and ".join(clear) or each.verdict).capitalize(), []).append(name)
    return sorted(found.items(), key=lambda item: item[0].startswith("No"))


def warnings(comparison: Comparison) -> list[str]:
    """Each variant's distinct warnings, with how many of its runs gave them."""
    lines = []
    for variant in comparison.variants:
        runs = comparison.runs_of(*variant.key) + comparison.runs_of(*variant.key, "failed")
        counts = collections.Counter(warning for run in runs for warning in dict.fromkeys(run.warnings or ()))
        for warning, count in counts.items():
            where = f"{variant.name} on {variant.env} ({variant.host}), in {count} of {counted(len(runs), 'run')}"
            lines.append(f"WARNING: {where}: {warning}")
    return lines


def failures(comparison: Comparison) -> list[str]:
    lines = []
    for variant in comparison.variants:
        if runs := comparison.runs_of(*variant.key, "failed"):
            seeds = [run.seed for run in runs]
            lines.append(
                f"FAILED: {variant.name} on {variant.env} ({variant.host}), seeds {seeds}. The first: {runs[0].error}"
            )
    return lines
