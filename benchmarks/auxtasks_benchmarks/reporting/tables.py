"""A table, as values that each format then lays out."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from auxtasks.output import number
from auxtasks_benchmarks.statistics import Estimate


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

    def without_empty_columns(self) -> Table:
        rows = [row for section in self.sections.values() for row in section]
        kept = [i for i in range(len(self.header)) if i == 0 or not all(is_empty(row[i]) for row in rows)]
        sections = {env: [[row[i] for i in kept] for row in section] for env, section in self.sections.items()}
        return dataclasses.replace(self, header=[self.header[i] for i in kept], sections=sections)


def is_empty(cell: Any) -> bool:
    value = cell.value if isinstance(cell, Estimate) else cell
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def text(cell: Any) -> str:
    return number(cell) if cell is None or isinstance(cell, float | int) else str(cell)
