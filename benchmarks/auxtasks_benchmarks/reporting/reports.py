"""Write a comparison out: one self-contained page, with its tables and figures as files."""

from __future__ import annotations

import base64
import itertools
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
from auxtasks_benchmarks import tidy
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.loading import load_comparison
from auxtasks_benchmarks.reporting import contents, formats
from auxtasks_benchmarks.reporting.labels import file_name
from auxtasks_benchmarks.reporting.panels import COLUMN_WIDTH, Picture
from auxtasks_benchmarks.reporting.plots import Painter
from auxtasks_benchmarks.reporting.report_files import PAGE, new_file, remove_earlier_report
from auxtasks_benchmarks.reporting.tables import Table, text
from auxtasks_hosts.figures import save_figure

_OVERVIEW_DPI = 200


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
        sections = contents.sections(comparison)
        remove_earlier_report(folder)
        _write(new_file(folder, "tables/runs.csv"), _runs_csv(comparison))
        if any(run.curves for run in comparison.runs):
            curves = tidy.curves_table(comparison.variants, comparison.runs)
            _write(new_file(folder, "tables/curves.csv"), _csv(curves))
        shown: dict[str, list[dict[str, Any]]] = {}
        with progress_bar(progress, desc="drawing", unit="", leave=False) as bar:
            for heading, parts in sections.items():
                for part in parts:
                    shown.setdefault(heading, []).append(_write_part(part, folder))
                    bar.update()
        template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
        page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
            name=comparison.name,
            failures=contents.failures(comparison),
            warnings=contents.warnings(comparison),
            notes=comparison.notes,
            sections=shown,
            settings=[(each, json.dumps(each.description, ensure_ascii=False)) for each in comparison.variants],
            text=text,
        )
        _write(new_file(folder, PAGE), page)
    return folder / PAGE


def _write_part(part: contents.Part, folder: Path) -> dict[str, Any]:
    """Write a table's or a figure's files, and return what the page needs to show it."""
    if isinstance(part, Table):
        for suffix, write in (("csv", formats.as_csv), ("md", formats.as_markdown), ("tex", formats.as_latex)):
            _write(new_file(folder, f"tables/{part.key}.{suffix}"), write(part))
        return {"table": part}
    if isinstance(part, Picture):
        for suffix in ("pdf", "svg"):
            save_figure(part.figure, new_file(folder, f"figures/{part.key}.{suffix}"))
            # Finding the layout takes longer than drawing, and the first format has found it.
            part.figure.set_layout_engine("none")
        image = base64.b64encode((folder / "figures" / f"{part.key}.svg").read_bytes()).decode()
        return {"image": image, "caption": part.caption, "narrow": part.figure.get_figwidth() <= COLUMN_WIDTH}
    return {"findings": part}


def display(comparison: Comparison) -> list[RenderableType]:
    """The headline tables, and what went wrong."""
    parts = [part for table in contents.headline(comparison) for part in formats.for_terminal(table)]
    return [*parts, *comparison.notes, *contents.warnings(comparison), *contents.failures(comparison)]


def save_results(comparison: Comparison, progress: bool = True) -> None:
    """Fill a comparison's own folder."""
    folder = comparison.out
    assert folder is not None
    write_json(folder / "results.json", comparison.summary(), indent=None)
    _write(folder / "results.csv", _runs_csv(comparison))
    with replacing(folder / "tables.txt") as partial, partial.open("w", encoding="utf-8") as file:
        show(display(comparison), file)
    for host in comparison.agent_hosts + comparison.flow_hosts:
        if figure := Painter(comparison, host).overview():
            save_figure(figure, folder / f"{file_name(host)}.png", dpi=_OVERVIEW_DPI)
    report(comparison, progress=progress)


def _runs_csv(comparison: Comparison) -> str:
    return _csv(tidy.runs_table(comparison.variants, comparison.runs))


def _csv(table: tidy.TidyTable) -> str:
    return formats.csv_rows(itertools.chain([table.columns], table.rows))


def _write(path: Path, content: str) -> None:
    with replacing(path) as partial:
        partial.write_text(content, encoding="utf-8")
