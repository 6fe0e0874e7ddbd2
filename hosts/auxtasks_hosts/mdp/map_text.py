"""Read a map, as people type and save it, into a plan: a 2-D array of the symbols ``#.SGH``."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from auxtasks.errors import UsageError

LEGEND = "#, X or W for a wall; ., -, F or a space for floor; S or A for a start; G for a goal and H for a hole"

_WALLS = "#XW"
_VISIBLE_FLOORS = ".-F"
_SYMBOLS = {"wall": _WALLS, "floor": _VISIBLE_FLOORS + " ", "start": "SA", "goal": "G", "hole": "H"}
_TO_PLAN = str.maketrans({symbol: symbols[0] for symbols in _SYMBOLS.values() for symbol in symbols})
_SIZE_LINE = re.compile(r"\s*(\d{1,9})(?:\s*[,;X×]\s*|\s+)(\d{1,9})[\s,;]*")
_USE_DOTS = "Draw the floor with dots."

Rows = dict[int, str]
"""Lines of text, by their numbers."""


def read_plan(source: str | Iterable[Any], name: str) -> np.ndarray:
    """The plan of a map that is given as text, or as a list of rows."""
    # NFKC undoes what word processors do: no-break spaces, and one character for three dots.
    text = unicodedata.normalize("NFKC", _as_text(source, name)).removeprefix("\ufeff").upper()
    lines = dict(enumerate(text.splitlines(), 1))
    size = _pop_size(lines)
    if not any(line.strip() for line in lines.values()):
        raise UsageError(f"{name} is empty. Draw rows with {LEGEND}")

    rows = {number: line for number, line in lines.items() if line}
    widths = {len(row) for row in rows.values()}
    is_rectangle = len(widths) == 1
    outline_is_stated = _fits(rows, size) if size else not isinstance(source, str)
    floor_is_visible = any(symbol in row for row in rows.values() for symbol in _VISIBLE_FLOORS)
    indent = 0
    if floor_is_visible or not (is_rectangle and outline_is_stated):
        rows, indent = _without_margins(lines, floor_is_visible, name)

    _require_one_legend(rows, indent, name)
    _require_rectangle(rows, name)
    width = len(rows[min(rows)])
    if size and not _fits(rows, size):
        raise UsageError(f"{name} gives its size as {size[0]} by {size[1]}, but has {len(rows)} rows of {width} cells")
    cells = "".join(rows.values()).translate(_TO_PLAN)
    return np.array([cells]).view("U1").reshape(len(rows), width)


def _as_text(source: str | Iterable[Any], name: str) -> str:
    if isinstance(source, str):
        return source
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise UsageError(
            f"{name} must be text or a list of rows, not {type(source).__name__}. To read a file, use load_mdp."
        )
    # A row may itself list its cells, and those of gymnasium's `desc` are bytes.
    return "\n".join("".join(np.ravel(row).astype(str)).rstrip("\r\n") for row in source)


def _pop_size(lines: Rows) -> tuple[int, int] | None:
    """Remove a leading line such as ``4,7``, and return its numbers."""
    first = next((number for number, line in lines.items() if line.strip()), None)
    if first is None or not (match := _SIZE_LINE.fullmatch(lines[first])):
        return None
    del lines[first]
    return int(match[1]), int(match[2])


def _fits(rows: Rows, size: tuple[int, int]) -> bool:
    """Whether the rows have this size. Some files give the height first, and some the width."""
    return sorted(size) == sorted((len(rows), max(map(len, rows.values()))))


def _without_margins(lines: Rows, floor_is_visible: bool, name: str) -> tuple[Rows, int]:
    """The rows without the white space around them, and the width of their indentation."""
    drawn = {number: line.rstrip() for number, line in lines.items() if line.strip()}
    left = min(len(line) - len(line.lstrip()) for line in drawn.values())
    right = max(map(len, drawn.values()))
    # A line of white space is a row if it lies inside the map and spans it. Otherwise it is a blank line.
    inside = range(min(drawn), max(drawn) + 1)
    rows = {number: lines[number][left:right] for number in inside if number in drawn or len(lines[number]) >= right}

    if floor_is_visible:
        if spaces_only := rows.keys() - drawn.keys():
            raise UsageError(
                f"{name}, line {min(spaces_only)} is a row of spaces, but the other rows draw their floor. "
                "Draw this row too, or remove it."
            )
        rows = {number: line[left:] for number, line in drawn.items()}
    elif any(" " in row for row in rows.values()):
        is_walled = all(line[left] in _WALLS and line[-1] in _WALLS for line in drawn.values())
        if not is_walled:
            _require_clear_outline(lines, rows, left, name)
    return _without_separators(rows, floor_is_visible), left


def _require_clear_outline(lines: Rows, rows: Rows, indent: int, name: str) -> None:
    """Where spaces are floor and no wall bounds them, white space that we would drop may have been floor too."""
    gaps = [number for number in range(min(rows), max(rows)) if number not in rows]
    is_double_spaced = len(rows) > 2 and all(number + 1 not in rows for number in rows)
    if gaps and not is_double_spaced:
        raise UsageError(
            f"{name}, line {gaps[0]} is blank, and may be a row of floor that has lost its spaces. "
            f"{_USE_DOTS} Or remove the line."
        )
    width = max(map(len, rows.values()))
    trailing_spaces_matter = any(row.endswith(" ") for row in rows.values())
    for number, line in lines.items():
        is_trimmed = line != rows.get(number, "")
        may_be_a_row = number not in rows and len(line) >= indent + width
        if may_be_a_row or (is_trimmed and trailing_spaces_matter):
            raise UsageError(f"{name}, line {number}: the spaces at the map's edge may be floor or margin. {_USE_DOTS}")


def _without_separators(rows: Rows, floor_is_visible: bool) -> Rows:
    """Close up cells that are typed apart, as in ``S . G`` or ``S,.,G``. Any other rows stay as they are."""
    # Where spaces are the floor, they cannot also separate cells.
    separator = r" *[\t,;] *| +" if floor_is_visible else r"[\t,;]"
    cells = {number: re.split(separator, row) for number, row in rows.items()}
    if all(len(cell) == 1 for row in cells.values() for cell in row):
        return {number: "".join(row) for number, row in cells.items()}
    return rows


def _require_one_legend(rows: Rows, indent: int, name: str) -> None:
    """Refuse an unknown symbol, and two symbols for one thing: beside ``#``, an ``X`` is seldom a wall."""
    meanings = {symbol: meaning for meaning, symbols in _SYMBOLS.items() for symbol in symbols}
    in_use: dict[str, str] = {}
    for number, row in rows.items():
        for symbol in dict.fromkeys(row):
            place = f"{name}, line {number}, column {indent + row.index(symbol) + 1}"
            if symbol not in meanings:
                raise UsageError(f"{place}: {symbol!r} is no cell. Use {LEGEND}")
            meaning = meanings[symbol]
            if in_use.setdefault(meaning, symbol) != symbol:
                raise UsageError(
                    f"{place}: {symbol!r} and {in_use[meaning]!r} would both be {meaning} cells, "
                    "so one of them may mean something else. Use just one of them."
                )


def _require_rectangle(rows: Rows, name: str) -> None:
    first = min(rows)
    for number, row in rows.items():
        if len(row) != len(rows[first]):
            raise UsageError(
                f"{name}, line {number} has {len(row)} cells, but line {first} has {len(rows[first])}. "
                "Fill short rows with walls or floor."
            )
