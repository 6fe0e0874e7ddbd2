"""Results as JSON, as terminal tables and as progress bars."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text
from tqdm import tqdm


@dataclasses.dataclass(frozen=True)
class Printout:
    """What a command prints: ``data`` under ``--json``, and otherwise ``display``. It exits with ``status``."""

    data: Any
    display: Sequence[RenderableType]
    status: int = 0


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: arrays become lists, and NaN and infinity become null."""

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        return dict(item) if isinstance(item, Mapping) else str(item)

    text = json.dumps(value, default=plain)
    if indent is None and "NaN" not in text and "Infinity" not in text:
        return text
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)


def number(value: float | None) -> str:
    """Three significant digits, or a dash where there is no number."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], prose: bool = False, spaced: bool = True) -> Table:
    """A table whose cells stay plain text. Unless it is ``prose``, all but the first column align right.

    Rows of prose have a blank line between them, if ``spaced``.
    """
    columns = [
        Column(Text(name), justify="left" if prose or i == 0 else "right", overflow="fold")
        for i, name in enumerate(header)
    ]
    result = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, leading=int(prose and spaced))
    add_rows(result, rows)
    return result


def add_rows(table: Table, rows: Iterable[Sequence[Any]]) -> None:
    for row in rows:
        table.add_row(*(Text(cell if isinstance(cell, str) else number(cell)) for cell in row))


def show(parts: Iterable[RenderableType], file: IO[str]) -> None:
    """Print tables and lines. Strings stay plain text."""
    console = Console(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 160)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))


def saved_in(folder: object) -> str:
    return f"Saved in {folder}" if folder else "Nothing was saved. Give --out DIR to keep the numbers and a picture."


def progress_bar(show: bool, **options: Any) -> tqdm:
    """A bar on stderr that appears once work has taken a second, and that does not flood a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(disable=not show, delay=1, mininterval=interval, maxinterval=interval, **options)
