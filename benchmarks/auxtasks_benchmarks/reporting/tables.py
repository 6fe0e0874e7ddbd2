"""A table, as values that each format then lays out."""

from __future__ import annotations

import dataclasses
from typing import Any

from auxtasks.output import number


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows in sections, each under its env's name or under none.

    Attributes:
        rows: a name, and then strings, numbers and ``Estimate``s.
    """

    key: str
    title: str
    header: list[str]
    sections: dict[str, list[list[Any]]]
    note: str


def text(cell: Any) -> str:
    return number(cell) if cell is None or isinstance(cell, float | int) else str(cell)
