"""The sizes and the layout that a report's figures share. They go into a paper without being scaled."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from auxtasks_hosts.figures import literal, tidy

# In inches, for a two-column paper.
COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.75
# In points.
TEXT_SIZE = 8
SMALL_TEXT_SIZE = 7

MOST_CONTENDERS = 10
MOST_ENVS = 12

_AXES_HEIGHT = 1.3
_LINE_HEIGHT = 0.125
_CHARACTER_WIDTH = 0.058
_LEGEND_HANDLE_WIDTH = 0.5

Style = dict[str, Any]
BASELINE_STYLE: Style = {"color": "black", "linewidth": 1.5, "zorder": 3}


class Picture(NamedTuple):
    key: str
    caption: str
    figure: Figure


def contender_style(number: int) -> Style:
    return {"color": f"C{number}", "linewidth": 1.0}


def short(name: str, width: int = 44) -> str:
    return literal(textwrap.fill(name, width, max_lines=2, placeholder="..."))


def marked(name: str, marks: Sequence[str], width: int = 44) -> str:
    """The marks have lines of their own, so that a long name cannot crowd them out."""
    if not marks:
        return short(name, width)
    return short(name, width) + "\n" + textwrap.fill(f"({'; '.join(marks)})", width)


def panels(count: int, legend: Sequence[tuple[str, Style]], columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Panels above a legend. The margins are fixed, since a layout engine takes longer than all the drawing."""
    columns = 2 if count == 4 and columns == 3 else min(columns, count)
    rows = math.ceil(count / columns)
    width = COLUMN_WIDTH if columns == 1 else PAGE_WIDTH
    across, legend_height = _legend_shape([label for label, _ in legend], width)
    left, right, above, below = 0.58, 0.12, 0.32, 0.38
    height = rows * (above + _AXES_HEIGHT + below) + legend_height
    figure = Figure(figsize=(width, height))
    grid = figure.add_gridspec(
        rows,
        columns,
        left=left / width,
        right=1 - right / width,
        top=1 - above / height,
        bottom=(below + legend_height) / height,
        wspace=(left + right) / (width / columns - left - right),
        hspace=(above + below) / _AXES_HEIGHT,
    )
    axes = [tidy(figure.add_subplot(grid[i])) for i in range(count)]
    for ax in axes:
        ax.tick_params(which="both", labelsize=SMALL_TEXT_SIZE, pad=2)
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.yaxis.get_offset_text().set_fontsize(SMALL_TEXT_SIZE)
    # A legend drops any label that begins with an underscore.
    handles = [Line2D([], [], label=textwrap.indent(label, " "), **style) for label, style in legend]
    figure.legend(
        handles=handles,
        loc="lower center",
        ncols=across,
        frameon=False,
        fontsize=SMALL_TEXT_SIZE,
        handletextpad=0.3,
        columnspacing=1.2,
    )
    return figure, axes


def _legend_shape(labels: Sequence[str], width: float) -> tuple[int, float]:
    """How many of a legend's entries fit across a figure, and the legend's height."""
    longest = max(len(line) for label in labels for line in label.splitlines())
    across = max(int(width / (_LEGEND_HANDLE_WIDTH + _CHARACTER_WIDTH * longest)), 1)
    rows = math.ceil(len(labels) / across)
    tallest = sorted((len(label.splitlines()) for label in labels), reverse=True)[:rows]
    return across, _LINE_HEIGHT * sum(tallest) + 0.04 * rows + 0.1


def label_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(short(x, 30), fontsize=TEXT_SIZE, labelpad=1)
    ax.set_ylabel(short(y, 26), fontsize=TEXT_SIZE, labelpad=2)


def title_panel(ax: Axes, env: str) -> None:
    characters = int(ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi / _CHARACTER_WIDTH)
    if len(env) > characters:
        # An env's id has no spaces, and the line is best broken before its options.
        env = env.replace("(", " (", 1)
    ax.set_title(short(env, characters), loc="left", fontsize=TEXT_SIZE, pad=3)


def reference_lines(ax: Axes, heights: Mapping[str, float]) -> None:
    """Named dotted lines. Their names take turns at the two ends, since the lines may lie close together."""
    for number, (name, height) in enumerate(heights.items()):
        x, side = (0.01, "left") if number % 2 else (0.99, "right")
        ax.axhline(height, color="0.3", linestyle=":", linewidth=1)
        ax.text(
            x, height, name, transform=ax.get_yaxis_transform(), ha=side, va="bottom", size=SMALL_TEXT_SIZE, color="0.3"
        )
    if heights:
        low, high = ax.get_ylim()
        ax.set_ylim(
            min(low, min(heights.values()) - 0.05 * (high - low)),
            max(high, max(heights.values()) + 0.14 * (high - low)),
        )
