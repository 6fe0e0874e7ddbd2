"""Figures that need no pyplot, and so touch no backend or other global setting."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from auxtasks.folders import replacing


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure, which ``ax.figure.savefig`` saves."""
    return new_figure(4.5, 3.4).add_subplot() if ax is None else ax


def literal(text: str) -> str:
    """A user's text as matplotlib must be given it. Dollar signs would start mathematics."""
    return text.replace("$", r"\$")


def tidy(ax: Axes, **labels: Any) -> Axes:
    ax.set(**labels)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def save_figure(figure: Figure, path: Path, dpi: int = 130) -> None:
    # Many publishers refuse the default Type 3 fonts. savefig has no argument for this, so it is set for this call.
    with replacing(path) as partial, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(partial, format=path.suffix[1:], dpi=dpi)
