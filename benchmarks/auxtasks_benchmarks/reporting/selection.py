"""Which contenders the figures draw, and in which colours."""

from __future__ import annotations

import numpy as np

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting.panels import BASELINE_STYLE, MOST_CONTENDERS, Style, contender_style


def drawn_styles(comparison: Comparison) -> dict[str, dict[str, Style]]:
    """By host, the names that are drawn and their styles. A contender keeps its colour between hosts if it can."""
    earlier: dict[str, int] = {}
    styles = {}
    for host in comparison.agent_hosts + comparison.flow_hosts:
        variants = comparison.variants_of(host)
        baseline = next((variant.name for variant in variants if variant.baseline), None)
        colours = _colours(_best_contenders(comparison, host, baseline), earlier)
        styles[host] = {baseline: BASELINE_STYLE} if baseline else {}
        styles[host] |= {name: contender_style(colour) for name, colour in colours.items()}
        flows = {each.flow[2]: colours[each.name] for each in variants if each.flow and each.name in colours}
        earlier = flows | colours | earlier
    return styles


def _best_contenders(comparison: Comparison, host: str, baseline: str | None) -> list[str]:
    """As many as can be told apart, in the study's order."""
    names = list(dict.fromkeys(variant.name for variant in comparison.variants_of(host) if variant.name != baseline))
    standings = comparison.standings_on(host)
    if not standings:
        return names[:MOST_CONTENDERS]

    def merit(name: str) -> list[float]:
        return np.nan_to_num([standings[name].iqm.value, standings[name].area.value], nan=-np.inf).tolist()

    best = sorted(names, key=merit, reverse=True)[:MOST_CONTENDERS]
    return [name for name in names if name in best]


def _colours(names: list[str], earlier: dict[str, int]) -> dict[str, int]:
    kept: dict[str, int] = {}
    for name in names:
        if name in earlier and earlier[name] not in kept.values():
            kept[name] = earlier[name]
    free = (colour for colour in range(MOST_CONTENDERS) if colour not in kept.values())
    return {name: kept[name] if name in kept else next(free) for name in names}
