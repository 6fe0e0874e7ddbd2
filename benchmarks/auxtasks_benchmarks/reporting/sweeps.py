"""Figures of a host's score against each value that a study swept."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting import panels
from auxtasks_benchmarks.reporting.labels import failure_marks, file_key, file_name, name_of
from auxtasks_benchmarks.reporting.measurements import reference_scores
from auxtasks_benchmarks.reporting.panels import MOST_CONTENDERS, MOST_ENVS, Picture, Style
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.statistics import Estimate, estimate

_MOST_TICKS = 5


def sweep_pictures(comparison: Comparison, host: str) -> Iterator[Picture]:
    variants = comparison.variants_of(host)
    metrics = comparison.hosts[host]
    for option in dict.fromkeys(name for variant in variants for name in variant.swept):
        sweep = _Sweep(comparison, host, option)
        if len(sweep.values) < 2:
            continue
        caption = f"{metrics.title}: final {name_of(metrics.score)} against {option}, as means with 95% intervals."
        if any(variant.swept.keys() - {option} for variant in variants):
            caption += " Each point is the best over the other swept values, which flatters it a little."
        key = file_key(f"sweep_{file_name(option)}", host, comparison.scored_hosts)
        yield Picture(key, caption + sweep.remarks(), sweep.figure())


def _contender(variant: Variant) -> str:
    return variant.contender or variant.name


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


class _Sweep:
    """One swept option, with a panel for each env and a line for each contender."""

    def __init__(self, comparison: Comparison, host: str, option: str) -> None:
        self._comparison = comparison
        self._host = host
        self._option = option
        variants = comparison.variants_of(host)
        swept = [variant for variant in variants if option in variant.swept]
        self.values = {_label(variant.swept[option]): variant.swept[option] for variant in swept}
        self._is_numeric = all(map(_is_number, self.values.values()))
        if self._is_numeric:
            self._positions = dict(sorted(self.values.items(), key=lambda item: item[1]))
        else:
            self._positions = {label: place for place, label in enumerate(self.values)}
        self._envs = list(dict.fromkeys(variant.env for variant in swept))
        self._baseline = next((_contender(variant) for variant in variants if variant.baseline), None)
        self._contenders = [name for name in dict.fromkeys(map(_contender, swept)) if name != self._baseline]
        self._baseline_is_level = self._baseline is not None and self._baseline not in map(_contender, swept)

    def remarks(self) -> str:
        remarks = " The baseline does not have this option, so it is a level line." if self._baseline_is_level else ""
        if len(self._contenders) > MOST_CONTENDERS:
            remarks += f" Only the first {MOST_CONTENDERS} contenders are drawn."
        if len(self._envs) > MOST_ENVS:
            remarks += f" Only the first {MOST_ENVS} envs have panels."
        return remarks

    def figure(self) -> Figure:
        envs = self._envs[:MOST_ENVS]
        styles = {self._baseline: panels.BASELINE_STYLE} if self._baseline else {}
        styles |= {name: panels.contender_style(i) for i, name in enumerate(self._contenders[:MOST_CONTENDERS])}
        legend = []
        for name, style in styles.items():
            failed = failure_marks(self._comparison, [each.key for env in envs for each in self._variants(env, name)])
            legend.append((panels.marked(f"{name} (baseline)" if name == self._baseline else name, failed), style))
        figure, axes = panels.panels(len(envs), legend)
        score = self._comparison.hosts[self._host].score
        for ax, env in zip(axes, envs, strict=True):
            for name, style in styles.items():
                self._draw_line(ax, self._variants(env, name), style)
            self._mark_values(ax)
            references = reference_scores(self._comparison, self._host, env, score)
            panels.reference_lines(ax, {name: each.value for name, each in references.items()})
            panels.label_axes(ax, self._option, name_of(score))
            panels.title_panel(ax, env)
        return figure

    def _variants(self, env: str, contender: str) -> list[Variant]:
        return [each for each in self._comparison.by_env(self._host)[env].values() if _contender(each) == contender]

    def _best(self, variants: Sequence[Variant]) -> Estimate:
        finals = [self._comparison.finals(variant) for variant in variants]
        defined = [each for each in finals if each.size and np.isfinite(each).all()]
        return estimate([max(defined, key=np.mean)]) if defined else Estimate(np.nan)

    def _draw_line(self, ax: Axes, variants: Sequence[Variant], style: Style) -> None:
        swept = [variant for variant in variants if self._option in variant.swept]
        if not swept:
            if np.isfinite(level := self._best(variants).value):
                ax.axhline(level, **style)
            return
        points = []
        for label, position in self._positions.items():
            if here := [variant for variant in swept if _label(variant.swept[self._option]) == label]:
                points.append((position, *self._best(here)))
        x, value, low, high = np.array(points, float).T
        ax.plot(x, value, marker="o", markersize=2.5, **style)
        ax.vlines(x, low, high, color=style["color"], linewidth=0.8, alpha=0.6)

    def _mark_values(self, ax: Axes) -> None:
        positions = list(self._positions.values())
        if self._is_numeric and positions[0] > 0 and positions[-1] >= 8 * positions[0]:
            ax.set_xscale("log")
            ax.minorticks_off()
        elif self._is_numeric:
            # Values such as 0, 0.01 and 1 would crowd their own labels, so the axis keeps its usual ticks.
            if min(np.diff(positions)) < 0.15 * np.ptp(positions):
                return
        else:
            ax.set_xlim(-0.4, len(positions) - 0.6)
        every = math.ceil(len(positions) / _MOST_TICKS) if self._is_numeric else 1
        ax.set_xticks(positions[::every], [panels.short(label, 12) for label in self._positions][::every])
