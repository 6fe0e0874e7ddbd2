"""Tables for the terminal, CSV, Markdown and LaTeX. In each, users' names stay text."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import RenderableType

from auxtasks import output
from auxtasks_benchmarks.reporting.tables import Table, is_empty, text
from auxtasks_benchmarks.statistics import Estimate

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}


def for_terminal(table: Table) -> list[RenderableType]:
    result = output.table([textwrap.fill(name, 14) for name in table.header], [])
    for env, rows in table.sections.items():
        if env:
            output.add_rows(result, [[f"{env}:"]])
        indent = "  " if env else ""
        output.add_rows(result, [[indent + name, *map(text, cells)] for name, *cells in rows])
        result.add_section()
    return [table.title, result, textwrap.fill(table.note, 120) + "\n"]


def _flat(table: Table) -> tuple[list[str], list[list[Any]]]:
    if not any(table.sections):
        return table.header, table.sections.get("", [])
    return ["env", *table.header], [[env, *row] for env, rows in table.sections.items() for row in rows]


def csv_rows(rows: Iterable[Sequence[Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would take some text for a formula."""
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
        return "" if value != value else value

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return file.getvalue()


def as_csv(table: Table) -> str:
    """At full precision, with an interval's ends in columns of their own."""
    header, rows = _flat(table)
    wide = [
        any(isinstance(cell, Estimate) and not is_empty(cell.low) for cell in column)
        for column in zip(*rows, strict=True)
    ]
    names = [(name, f"{name}: low", f"{name}: high") for name in header]

    def spread(row: Sequence[Any]) -> list[Any]:
        parts = [cell if isinstance(cell, tuple) else (cell, "", "") for cell in row]
        return [value for part, all_three in zip(parts, wide, strict=True) for value in part[: 3 if all_three else 1]]

    return csv_rows(map(spread, [names, *rows]))


def as_markdown(table: Table) -> str:
    def line(cells: Sequence[Any]) -> str:
        escaped = (re.sub(r"[\\`*_\[\]<>|&~$#!:@]", r"\\\g<0>", x) if isinstance(x, str) else text(x) for x in cells)
        return "| " + " | ".join(" ".join(cell.split()) for cell in escaped) + " |"

    header, rows = _flat(table)
    return "\n".join(
        [f"**{table.title}**", "", line(header), "|---" * len(header) + "|", *map(line, rows), "", table.note, ""]
    )


def as_latex(table: Table) -> str:
    """A ``tabular`` for the booktabs package."""

    def escaped(cell: Any) -> str:
        plain = " ".join(text(cell).split()).translate(str.maketrans(_LATEX))
        return plain if isinstance(cell, str) or plain == "-" else re.sub(r"(?<!e)-", "$-$", plain)

    def line(cells: Sequence[Any]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    lines = [
        f"% {table.title}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header),
    ]
    for env, rows in table.sections.items():
        lines.append(r"\midrule")
        if env:
            lines.append(rf"\multicolumn{{{len(table.header)}}}{{l}}{{\textbf{{{escaped(env)}}}}} \\")
        lines += map(line, rows)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
