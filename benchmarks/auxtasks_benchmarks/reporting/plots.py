"""One host's figures."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from auxtasks_benchmarks import statistics
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.reporting import panels
from auxtasks_benchmarks.reporting.labels import failure_marks, file_key, file_name, name_of, standing_marks
from auxtasks_benchmarks.reporting.measurements import followed_metrics, random_distance, reference_scores
from auxtasks_benchmarks.reporting.panels import MOST_ENVS, SMALL_TEXT_SIZE, TEXT_SIZE, Picture
from auxtasks_benchmarks.reporting.selection import drawn_styles
from auxtasks_hosts.figures import literal, tidy

_MOST_POINTS = 200


class Painter:
    """Draws a host's baseline and its best contenders, each in one colour throughout."""

    def __init__(self, comparison: Comparison, host: str) -> None:
        self._comparison = comparison
        self._host = host
        self._metrics = comparison.hosts[host]
        self._styles = drawn_styles(comparison)[host]
        self._envs = list(comparison.by_env(host))[:MOST_ENVS]
        self._baselines = {variant.name for variant in comparison.variants_of(host) if variant.baseline}

    def _picture(self, key: str, caption: str, figure: Figure) -> Picture:
        count = len({variant.name for variant in self._comparison.variants_of(self._host)})
        if len(self._styles) < count:
            which = "best" if self._metrics.score else "first"
            caption += (
                f" Of {count} contenders, only the {which} {panels.MOST_CONTENDERS} are drawn beside the baseline."
            )
        if len(self._comparison.by_env(self._host)) > MOST_ENVS:
            caption += f" Only the first {MOST_ENVS} envs have panels."
        return Picture(key, f"{self._metrics.title}: {caption}", figure)

    def _key(self, kind: str) -> str:
        return file_key(kind, self._host, self._comparison.scored_hosts)

    def _panels(self, count: int, envs: Collection[str], columns: int = 3) -> tuple[Figure, list[Axes]]:
        """Panels above a legend, which says how many of each agent's runs on these envs failed."""
        legend = []
        for name, style in self._styles.items():
            failed = failure_marks(self._comparison, [(self._host, env, name) for env in envs])
            legend.append((panels.marked(f"{name} (baseline)" if name in self._baselines else name, failed), style))
        return panels.panels(count, legend, columns)

    def _band(self, ax: Axes, x: np.ndarray, estimate: statistics.Estimate, name: str) -> None:
        ax.plot(x, np.broadcast_to(estimate.value, x.shape), **self._styles[name])
        ax.fill_between(x, estimate.low, estimate.high, color=self._styles[name]["color"], alpha=0.1, linewidth=0)

    def _logged(self, env: str, name: str, metric: str) -> list[np.ndarray]:
        """Each seed's ``[2, points]`` curve."""
        runs = self._comparison.runs_of(self._host, env, name)
        return [np.array(run.curves[metric], float) for run in runs if metric in run.curves]

    def _has_curve(self, env: str, metric: str) -> bool:
        curves = (curve for name in self._styles for curve in self._logged(env, name, metric))
        return any(np.isfinite(values[1:]).any() for _, values in curves)

    def _draw_curves(self, ax: Axes, env: str, metric: str) -> None:
        for name in self._styles:
            if curves := self._logged(env, name, metric):
                # A stretch in which no episode ended has no return, so seeds are logged at different steps.
                steps = np.unique(np.concatenate([curve[0] for curve in curves]))
                steps = steps[:: -(-len(steps) // _MOST_POINTS)]
                values = np.array([np.interp(steps, *curve) for curve in curves]).T
                defined = ~np.isnan(values).any(axis=1)
                if defined.any():
                    # With few seeds, a band could reach values that the metric cannot take.
                    seen = (values[defined].min(), values[defined].max())
                    band = statistics.estimate([values[defined]], resamples=500, bounds=seen)
                    self._band(ax, steps[defined], band, name)
        panels.label_axes(ax, self._metrics.x_axis, name_of(metric))
        if self._host in self._comparison.agent_hosts:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        self._draw_references(ax, env, metric)
        if metric.endswith("_distance") and (distance := random_distance(self._comparison, self._host, env)):
            ax.set_ylim(bottom=0)
            panels.reference_lines(ax, {"random features": distance})
        if self._host in self._comparison.flow_hosts and metric == "feature_norm" and ax.lines:
            # A flow's features can grow or decay exponentially.
            ax.set_yscale("log")
            ax.tick_params(axis="y", which="minor", labelleft=False)

    def _draw_references(self, ax: Axes, env: str, metric: str) -> None:
        references = reference_scores(self._comparison, self._host, env, metric)
        panels.reference_lines(ax, {name: score.value for name, score in references.items()})

    def curves(self, wanted: Sequence[tuple[str, str]], columns: int = 3) -> Figure:
        """A panel for each env and metric."""
        figure, axes = self._panels(len(wanted), {env for env, _ in wanted}, columns)
        for i, (ax, (env, metric)) in enumerate(zip(axes, wanted, strict=True)):
            self._draw_curves(ax, env, metric)
            if i == 0 or env != wanted[i - 1][0]:
                panels.title_panel(ax, env)
        return figure

    def overview(self) -> Figure | None:
        """The host's main picture, with a row for each env. There is none if the host names no metrics for it."""
        named = list(dict.fromkeys(filter(None, [self._metrics.curve, *self._metrics.overview])))
        logged = [metric for metric in named if any(self._has_curve(env, metric) for env in self._envs)]
        metrics = (logged or named)[:3]
        if not metrics:
            return None
        wanted = [(env, metric) for env in self._envs for metric in metrics]
        figure = self.curves(wanted, columns=len(metrics) if len(metrics) > 1 else 3)
        figure.text(
            0.995, 0.995, "means over seeds, in 95% bands", ha="right", va="top", size=SMALL_TEXT_SIZE, color="0.4"
        )
        return figure

    def learning_curves(self) -> Iterator[Picture]:
        curve = self._metrics.curve
        kinds = {"eval_return": "evaluation"}
        if curve:
            kinds = {curve: "returns" if curve.endswith("_return") else "learning_curves"} | kinds
        for metric, kind in kinds.items():
            if wanted := [(env, metric) for env in self._envs if self._has_curve(env, metric)]:
                caption = f"{name_of(metric)}, as means over seeds in 95% bands."
                yield self._picture(self._key(kind), caption, self.curves(wanted))

    def features(self) -> Iterator[Picture]:
        metrics = followed_metrics(self._comparison, self._host)
        for number, env in enumerate(self._envs, 1):
            if wanted := [(env, metric) for metric in metrics if self._has_curve(env, metric)]:
                caption = f"the features on {env}, as means over seeds in 95% bands."
                yield self._picture(f"{file_name(self._host)}_features_{number}", caption, self.curves(wanted))

    def intervals(self) -> Picture:
        standings = [self._comparison.standings_on(self._host)[name] for name in self._styles]
        score = name_of(self._metrics.score)
        measures = {"iqm": f"final IQM of {score}", "area": "AUC", "improvement": "probability of improvement"}
        if not self._metrics.curve:
            del measures["area"]
        labels = [panels.marked(each.name, standing_marks(self._comparison, each), 34) for each in standings]
        lines = max(len(label.splitlines()) for label in labels)
        height = (0.12 * lines + 0.1) * len(standings) + 0.65
        figure = Figure(figsize=(panels.PAGE_WIDTH, height), layout="constrained")
        axes = figure.subplots(1, len(measures), sharey=True)
        baseline = next((each for each in standings if each.name in self._baselines), None)
        for ax, (measure, title) in zip(axes, measures.items(), strict=True):
            for row, standing in enumerate(standings):
                value, low, high = getattr(standing, measure)
                color = self._styles[standing.name]["color"]
                ax.plot([low, high], [row, row], color=color, linewidth=6, alpha=0.4, solid_capstyle="butt")
                ax.plot(value, row, "|", color=color, markersize=9, markeredgewidth=1.5)
            if measure == "improvement":
                ax.axvline(0.5, color="0.4", linestyle=":", linewidth=1)
            elif baseline:
                ax.axvline(getattr(baseline, measure).value, color="0.4", linestyle=":", linewidth=1)
            tidy(ax).set_title(panels.short(title, 26), fontsize=TEXT_SIZE)
            ax.tick_params(labelsize=SMALL_TEXT_SIZE)
            ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes[0].set_yticks(range(len(standings)), labels)
        axes[0].set_ylim(len(standings) - 0.5, -0.5)
        caption = f"normalised {score}, with 95% intervals that are not corrected for the number of contenders."
        return self._picture(self._key("intervals"), caption, figure)

    def profiles(self) -> Picture:
        comparison = self._comparison
        figure, (ax,) = self._panels(1, comparison.by_env(self._host))
        scores: dict[str, list[np.ndarray]] = {name: [] for name in self._styles}
        for variant in comparison.variants_of(self._host):
            if variant.name in scores:
                scores[variant.name].append(comparison.normalised(variant, comparison.finals(variant)))
        seen = np.concatenate([[0, 1], *(each for by_env in scores.values() for each in by_env)])
        thresholds = np.linspace(np.nanmin(seen) - 0.02, np.nanmax(seen) + 0.02, 120)
        for name, by_env in scores.items():
            self._band(ax, thresholds, statistics.profile(by_env, thresholds), name)
        panels.label_axes(ax, "", "share of runs above it")
        ax.set_xlabel(literal(f"final normalised {name_of(self._metrics.score)}"))
        return self._picture(self._key("profiles"), "performance profiles, in 95% bands.", figure)

    def similarities(self) -> Iterator[Picture]:
        found = {env: self._comparison.similarity(env, self._styles, self._host) for env in self._envs}
        found = {env: (names, matrix) for env, (names, matrix) in found.items() if names}
        if not found:
            return
        # A large matrix needs wider panels, or its numbers would overlap.
        figure, axes = self._panels(len(found), found, columns=3 if len(self._styles) <= 7 else 2)
        for ax, (env, (names, matrix)) in zip(axes, found.items(), strict=True):
            ax.pcolormesh(matrix, vmin=0, vmax=1, cmap="Blues", alpha=0.5)
            for (row, column), value in np.ndenumerate(matrix):
                label = "-" if np.isnan(value) else f"{100 * value:.0f}"
                ax.text(column + 0.5, row + 0.5, label, ha="center", va="center", size=SMALL_TEXT_SIZE)
            for i, name in enumerate(names):
                ax.plot(
                    [i + 0.5, -0.4], [len(names) + 0.4, i + 0.5], "s", color=self._styles[name]["color"], markersize=4
                )
            ax.set(xlim=(-0.8, len(names)), ylim=(len(names) + 0.8, 0))
            ax.set_axis_off()
            ax.text(0.5, -0.04, "CKA, %", transform=ax.transAxes, ha="center", va="top", size=TEXT_SIZE)
            panels.title_panel(ax, env)
        caption = (
            "linear CKA, in percent, between final features from different seeds. "
            "The diagonal is each agent's likeness to itself."
        )
        yield self._picture(file_key("similarity", self._host, self._hosts_with_features()), caption, figure)

    def _hosts_with_features(self) -> list[str]:
        return list({run.host for run in self._comparison.runs if run.features is not None})
