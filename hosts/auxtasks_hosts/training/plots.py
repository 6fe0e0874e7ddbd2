"""Pictures of training."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from auxtasks_hosts.figures import axes_or_new, literal, new_figure, tidy

if TYPE_CHECKING:
    from auxtasks_hosts.training.results import TrainResult


def plot_training(result: TrainResult, metric: str = "train_return", ax: Axes | None = None) -> Axes:
    """A logged metric against steps. ``loss`` or ``gradient_share`` gives a line for each task."""
    ax = axes_or_new(ax)
    names = dict.fromkeys(name for row in result.log for name in row if metric in (name, name.rpartition("/")[2]))
    names = {metric: None} if metric in names else names
    for name in names:
        steps, values = result.curve(name)
        ax.plot(steps, values, marker="." if len(steps) < 20 else "", label=literal(name.rpartition("/")[0]))
    if any("/" in name for name in names):
        ax.legend(fontsize=8, frameon=False)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return tidy(ax, xlabel="steps", ylabel=literal(metric.replace("_", " ")), xlim=(0, 1.03 * result.steps))


def overview(result: TrainResult) -> Figure:
    """Returns, losses and the representation, with each task's pull on the encoder where there are several."""
    shared = any(name.endswith("/gradient_share") for row in result.log for name in row)
    extra = ["gradient_share", "gradient_cosine"] if shared else ["dormant_share", "cka_to_start"]
    figure = new_figure(11, 6)
    axes = figure.subplots(2, 3).ravel()
    first = "effective_rank"
    if result.eval_returns.size:
        first = "train_return" if any("train_return" in row for row in result.log) else "eval_return"
    for metric, ax in zip([first, "feature_rank", "feature_norm", "loss", *extra], axes, strict=True):
        plot_training(result, metric, ax)
    if result.eval_returns.size:
        axes[0].plot(*result.curve("eval_return"), color="C1")
        axes[0].plot(result.steps, result.eval_return, "o", color="C1", label="greedy")
        axes[0].legend(fontsize=8, frameon=False)
    if axes[3].lines and all(min(line.get_ydata()) > 0 for line in axes[3].lines):
        axes[3].set_yscale("log")
    figure.suptitle(literal(textwrap.fill(f"{result.tasks} on {result.env}", 110)))
    return figure
