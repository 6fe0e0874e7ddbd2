"""A comparison's figures."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from auxtasks_benchmarks import statistics
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.labels import failure_marks, standing_marks
from auxtasks_benchmarks.runs import Run
from auxtasks_benchmarks.tables import measured, name_of
from auxtasks_hosts.figures import literal, tidy

_MOST_CONTENDERS = 10
_MOST_ENVS = 12
_PANEL = (3.3, 2.35)
_OVERVIEW = {
    "tabular": ["ebf_distance", "effective_rank", "feature_norm"],
    "dqn": ["train_return", "feature_rank", "feature_norm"],
}


class Picture(NamedTuple):
    key: str
    caption: str
    figure: Figure


def _short(name: str, width: int = 44) -> str:
    return literal(textwrap.fill(name, width, max_lines=2, placeholder="..."))


def _marked(name: str, marks: list[str]) -> str:
    """The marks have lines of their own, so that a long name cannot crowd them out."""
    if not marks:
        return _short(name)
    return _short(name) + "\n" + textwrap.fill(f"({'; '.join(marks)})", 44)


def _panels(count: int, columns: int, below: float = 0) -> tuple[Figure, list[Axes]]:
    """By fixed margins, since a layout engine takes longer than all the drawing."""
    rows, columns = -(-count // columns), min(columns, count)
    width, height = _PANEL[0] * max(columns, 3), _PANEL[1] * rows + below
    figure = Figure(figsize=(width, height))
    margins = {
        "left": 0.75 / width,
        "right": 1 - 0.15 / width,
        "top": 1 - 0.4 / height,
        "bottom": (below + 0.5) / height,
    }
    grid = figure.add_gridspec(rows, columns, wspace=0.33, hspace=0.52, **margins)
    axes = [figure.add_subplot(grid[i]) for i in range(count)]
    for ax in axes:
        ax.tick_params(labelsize=8)
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, axes


class Painter:
    """Draws the baselines and the best contenders, each in one colour throughout."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        standings = comparison.standings
        names = list(standings or dict.fromkeys(cell.name for cell in comparison.variants))
        self._baselines = {cell.name for cell in comparison.variants if cell.baseline}
        self._reference = next((name for name in names if name in self._baselines), None)
        ranked = sorted(standings, key=lambda name: -np.nan_to_num(standings[name].area.value, nan=-np.inf))
        others = [name for name in ranked or names if name != self._reference][:_MOST_CONTENDERS]
        self._shown = [name for name in names if name == self._reference or name in others]
        self._cut = ""
        if len(self._shown) < len(names):
            best = f"the best {len(others)}" if ranked else f"the first {len(others)}"
            self._cut += f" Only the baseline and {best} are drawn." if self._reference else f" Only {best} are drawn."
        if len(comparison.by_env("dqn")) > _MOST_ENVS:
            self._cut += f" Only the first {_MOST_ENVS} envs have panels."
        self._styles: dict[str, dict[str, Any]] = {}
        if self._reference:
            self._styles[self._reference] = {"color": "black", "linewidth": 2, "zorder": 3}
        for i, name in enumerate(name for name in self._shown if name != self._reference):
            self._styles[name] = {"color": f"C{i}", "linewidth": 1.3}

    def _grid(self, count: int, columns: int, host: str, envs: Collection[str]) -> tuple[Figure, list[Axes]]:
        """Panels above a legend, which says how many of each agent's runs on these envs failed."""
        labels = {}
        for name in self._styles:
            failed = failure_marks(self._comparison, [self._key(host, env, name) for env in envs])
            labels[name] = _marked(f"{name} (baseline)" if name in self._baselines else name, failed)
        across = 3 if max(map(len, labels.values())) > 30 else 4
        lines = max(len(label.splitlines()) for label in labels.values())
        figure, axes = _panels(count, columns, below=0.2 * lines * -(-len(labels) // across) + 0.15)
        # A legend drops any label that begins with an underscore.
        handles = [Line2D([], [], label=textwrap.indent(x, " "), **self._styles[name]) for name, x in labels.items()]
        figure.legend(handles=handles, loc="lower center", ncols=across, frameon=False, fontsize=8)
        return figure, axes

    def _band(self, ax: Axes, x: np.ndarray, estimate: statistics.Estimate, name: str) -> None:
        ax.plot(x, np.broadcast_to(estimate.value, x.shape), **self._styles[name])
        ax.fill_between(x, estimate.low, estimate.high, color=self._styles[name]["color"], alpha=0.1, linewidth=0)

    def _key(self, host: str, env: str, name: str) -> tuple[str, str, str]:
        """The cell that is drawn for an agent. On the tabular host, that is the flow with the agent's tasks."""
        if host == "tabular":
            flows = (cell.flow for cell in self._comparison.variants if cell.name == name and cell.flow)
            name = next((tasks for _, flow_env, tasks in flows if flow_env == env), name)
        return host, env, name

    def _runs(self, host: str, env: str, name: str) -> list[Run]:
        return self._comparison.runs_of(*self._key(host, env, name))

    def _curves(self, ax: Axes, host: str, env: str, metric: str) -> None:
        for name in self._shown:
            curves = [
                np.array(run.curves[metric], float) for run in self._runs(host, env, name) if metric in run.curves
            ]
            if curves:
                # A stretch in which no episode ended has no return, so seeds are logged at different steps.
                steps = np.unique(np.concatenate([curve[0] for curve in curves]))
                steps = steps[:: -(-len(steps) // 200)]
                values = np.array([np.interp(steps, *curve) for curve in curves]).T
                defined = ~np.isnan(values).any(axis=1)
                if defined.any():
                    # With few seeds, a band could reach values that the metric cannot take.
                    seen = (values[defined].min(), values[defined].max())
                    band = statistics.estimate([values[defined]], resamples=500, bounds=seen)
                    self._band(ax, steps[defined], band, name)
        tidy(ax)
        ax.set_xlabel("steps" if host == "dqn" else "time", fontsize=9, labelpad=1)
        ax.set_ylabel(literal(name_of(metric)), fontsize=9)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))

    def _envs(self, host: str) -> list[str]:
        return list(self._comparison.by_env(host))[:_MOST_ENVS]

    def curves(self, host: str, panels: Sequence[tuple[str, str]], columns: int = 3) -> Figure:
        """A panel for each env and metric."""
        figure, axes = self._grid(len(panels), columns, host, {env for env, _ in panels})
        for i, (ax, (env, metric)) in enumerate(zip(axes, panels, strict=True)):
            self._curves(ax, host, env, metric)
            if i == 0 or env != panels[i - 1][0]:
                ax.set_title(_short(env, 34), loc="left", fontweight="bold", fontsize=9)
            random = [run.metrics.get("random_distance") for run in self._runs(host, env, self._shown[0])]
            if metric.endswith("_distance") and random and random[0]:
                ax.axhline(random[0], color="0.4", linestyle=":")
                ax.annotate(
                    "random features",
                    (1, random[0]),
                    xycoords=("axes fraction", "data"),
                    ha="right",
                    va="bottom",
                    size=8,
                )
                ax.set_ylim(0, 1.2 * random[0])
            if host == "tabular" and metric == "feature_norm" and ax.lines:
                ax.set_yscale("log")
                ax.tick_params(axis="y", which="minor", labelleft=False)
        figure.text(0.995, 0.995, "means over seeds, in 95% bands", ha="right", va="top", size=7, color="0.4")
        return figure

    def overview(self, host: str) -> Figure:
        return self.curves(host, [(env, metric) for env in self._envs(host) for metric in _OVERVIEW[host]])

    def intervals(self) -> Figure:
        standings = [self._comparison.standings[name] for name in self._shown]
        measures = {"iqm": "final IQM", "area": "AUC", "improvement": "probability of improvement"}
        labels = [_marked(each.name, standing_marks(self._comparison, each)) for each in standings]
        lines = max(2, *(len(label.splitlines()) for label in labels))
        height = 0.15 * lines * len(standings) + 0.8
        figure = Figure(figsize=(3 * _PANEL[0], height), layout="constrained")
        axes = figure.subplots(1, 3, sharey=True)
        for ax, (measure, title) in zip(axes, measures.items(), strict=True):
            for row, standing in enumerate(standings):
                value, low, high = getattr(standing, measure)
                color = self._styles[standing.name]["color"]
                ax.plot([low, high], [row, row], color=color, linewidth=7, alpha=0.4, solid_capstyle="butt")
                ax.plot(value, row, "|", color=color, markersize=11, markeredgewidth=2)
            if measure == "improvement":
                ax.axvline(0.5, color="0.4", linestyle=":")
            elif self._reference:
                ax.axvline(getattr(self._comparison.standings[self._reference], measure).value, color="0.4", ls=":")
            tidy(ax).set_title(title, fontsize=10)
        axes[0].set_yticks(range(len(standings)), labels, fontsize=8)
        axes[0].set_ylim(len(standings) - 0.5, -0.5)
        return figure

    def profiles(self) -> Figure:
        comparison = self._comparison
        figure, (ax,) = self._grid(1, 1, "dqn", comparison.by_env("dqn"))
        scores = {
            name: [
                comparison.normalised(env, comparison.values("dqn", env, name, "eval_return"))
                for env in comparison.standings[name].envs
            ]
            for name in self._shown
        }
        seen = np.concatenate([[0, 1], *(each for by_env in scores.values() for each in by_env)])
        thresholds = np.linspace(np.nanmin(seen) - 0.02, np.nanmax(seen) + 0.02, 120)
        for name in self._shown:
            self._band(ax, thresholds, statistics.profile(scores[name], thresholds), name)
        tidy(ax, xlabel="final normalised score", ylabel="share of runs above it")
        return figure

    def similarities(self) -> Figure | None:
        found = {env: self._comparison.similarity(env, self._shown) for env in self._envs("dqn")}
        found = {env: each for env, each in found.items() if each[0]}
        if not found:
            return None
        figure, axes = self._grid(len(found), 3, "dqn", found)
        for ax, (env, (names, matrix)) in zip(axes, found.items(), strict=True):
            ax.pcolormesh(matrix, vmin=0, vmax=1, cmap="Blues", alpha=0.5)
            for (row, column), value in np.ndenumerate(matrix):
                label = "-" if np.isnan(value) else f"{100 * value:.0f}"
                ax.text(column + 0.5, row + 0.5, label, ha="center", va="center", size=7)
            for i, name in enumerate(names):
                ax.plot([i + 0.5, -0.4], [len(names) + 0.4, i + 0.5], "s", color=self._styles[name]["color"])
            ax.set(xlim=(-0.8, len(names)), ylim=(len(names) + 0.8, 0))
            ax.set_axis_off()
            ax.set_title("CKA, %", loc="right", fontsize=8)
            ax.set_title(_short(env, 34), loc="left", fontweight="bold", fontsize=9)
        return figure

    def pictures(self) -> Iterator[Picture]:
        bands = "Means over seeds, in 95% bands." + self._cut
        if envs := self._envs("dqn"):
            caption = "Normalised scores, with 95% intervals that are not corrected for the number of contenders."
            yield Picture("intervals", caption + self._cut, self.intervals())
            yield Picture("profiles", "Performance profiles, in 95% bands." + self._cut, self.profiles())
            yield Picture(
                "returns", f"Learning curves. {bands}", self.curves("dqn", [(e, "train_return") for e in envs])
            )
            if figure := self.similarities():
                caption = (
                    "Linear CKA, in percent, between final features from different seeds. The diagonal is each agent's "
                )
                yield Picture("similarity", caption + "likeness to itself." + self._cut, figure)
        for host, title in (("dqn", "DQN's features"), ("tabular", "The flow's features")):
            metrics = [name for name in measured(self._comparison, host) if not name.endswith("_return")]
            for number, env in enumerate(self._envs(host), 1):
                curves = [x for name in self._shown for run in self._runs(host, env, name) for x in run.curves.items()]
                logged = {metric for metric, (_, values) in curves if any(x is not None for x in values[1:])}
                if panels := [(env, metric) for metric in metrics if metric in logged]:
                    yield Picture(f"{host}_features_{number}", f"{title} on {env}. {bands}", self.curves(host, panels))
