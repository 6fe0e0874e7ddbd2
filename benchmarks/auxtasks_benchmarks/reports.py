"""Write a comparison out: one self-contained page, with its tables and figures as files."""

from __future__ import annotations

import base64
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from rich.console import RenderableType

from auxtasks import UsageError
from auxtasks.folders import claim, replacing, write_json
from auxtasks.output import progress_bar, show
from auxtasks_benchmarks import formats, tables
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.loading import load_comparison
from auxtasks_benchmarks.plots import Painter
from auxtasks_benchmarks.report_files import new_file, remove_earlier_report
from auxtasks_benchmarks.verdicts import BASELINE, BETTER, WORSE
from auxtasks_hosts.figures import save_figure

PAGE = "report.html"


def report(
    *sources: Comparison | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, progress: bool = True
) -> Path:
    """Write the report of a comparison, or of the runs in some folders, and return its page.

    Args:
        out: a new or empty folder, or one that holds an earlier report, whose files are then removed. By default
            ``report`` inside a lone source's folder, and otherwise in the working folder.
    """
    given: Any = sources
    comparison = given[0] if len(given) == 1 and isinstance(given[0], Comparison) else load_comparison(*given)
    if not comparison.runs:
        raise UsageError(f"{comparison.name} has no finished run yet")
    with claim(out or (comparison.out or Path()) / "report", "report", {}) as folder:
        every_table = tables.every_table(comparison)
        remove_earlier_report(folder)
        for table in every_table:
            for suffix, write in (("csv", formats.as_csv), ("md", formats.as_markdown), ("tex", formats.as_latex)):
                _write(new_file(folder, f"tables/{table.key}.{suffix}"), write(table))
        _write(new_file(folder, "tables/runs.csv"), _runs_csv(comparison))
        pictures = {}
        drawn = progress_bar(progress, iterable=Painter(comparison).pictures(), desc="drawing", unit="", leave=False)
        for key, caption, figure in drawn:
            for suffix in ("pdf", "svg"):
                save_figure(figure, new_file(folder, f"figures/{key}.{suffix}"))
            pictures[key] = caption, base64.b64encode((folder / "figures" / f"{key}.svg").read_bytes()).decode()
        template = resources.files("auxtasks_benchmarks").joinpath("report.html.jinja").read_text(encoding="utf-8")
        page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
            name=comparison.name,
            findings=findings(comparison),
            failures=tables.failures(comparison),
            notes=comparison.notes,
            tables={table.key: table for table in every_table},
            pictures=pictures,
            settings=[(cell, json.dumps(cell.description, ensure_ascii=False)) for cell in comparison.variants],
            text=tables.text,
        )
        _write(new_file(folder, PAGE), page)
    return folder / PAGE


def findings(comparison: Comparison) -> list[tuple[str, list[str]]]:
    """Each verdict that was reached, with the contenders that got it."""
    found: dict[str, list[str]] = {}
    for each in comparison.standings.values():
        ends = {"at the end": each.verdict, "in training": each.area_verdict}
        clear = [f"{verdict} {when}" for when, verdict in ends.items() if verdict in (BETTER, WORSE)]
        if each.verdict != BASELINE:
            found.setdefault((" and ".join(clear) or each.verdict).capitalize(), []).append(each.name)
    return sorted(found.items(), key=lambda item: item[0].startswith("No"))


def display(comparison: Comparison) -> list[RenderableType]:
    """The headline tables, and what went wrong."""
    parts = [part for table in tables.headline(comparison) for part in formats.for_terminal(table)]
    return [*parts, *comparison.notes, *tables.failures(comparison)]


def save_results(comparison: Comparison, progress: bool = True) -> None:
    """Fill a comparison's own folder."""
    folder = comparison.out
    assert folder is not None
    write_json(folder / "results.json", comparison.summary(), indent=None)
    _write(folder / "results.csv", _runs_csv(comparison))
    with replacing(folder / "tables.txt") as partial, partial.open("w", encoding="utf-8") as file:
        show(display(comparison), file)
    for host in dict.fromkeys(cell.host for cell in comparison.variants):
        save_figure(Painter(comparison).overview(host), folder / f"{host}.png")
    report(comparison, progress=progress)


def _runs_csv(comparison: Comparison) -> str:
    rows = [
        {name: getattr(run, name) for name in ("host", "env", "task", "seed", "status")}
        | {name: value for name, value in run.metrics.items() if name != "notes"}
        for run in comparison.runs
    ]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return formats.csv_rows([columns, *([row.get(name) for name in columns] for row in rows)])


def _write(path: Path, content: str) -> None:
    with replacing(path) as partial:
        partial.write_text(content, encoding="utf-8")
