"""Keep track of the files that a report writes, so that the next one removes those and no others."""

import base64
import html
from pathlib import Path

RECORD = "files_written.txt"
PAGE = "report.html"


def remove_earlier_report(folder: Path) -> None:
    """Remove the files that the folder's last report wrote, and start a new record."""
    record = folder / RECORD
    # Only names found in the folder are candidates, so a damaged record cannot lead outside it.
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if record.exists():
        ours = found & set(record.read_text(encoding="utf-8", errors="replace").splitlines())
    else:
        ours = found & _shown_on_the_page(folder)
    for name in ours:
        (folder / name).unlink()
    record.write_text("", encoding="utf-8")


def _shown_on_the_page(folder: Path) -> set[str]:
    """The files of a report that kept no record. Its page holds each of its figures, and each table's title."""
    if not (folder / PAGE).is_file():
        return set()
    page = html.unescape((folder / PAGE).read_text(encoding="utf-8", errors="replace"))
    names = {PAGE, "tables/runs.csv"}
    for path in filter(Path.is_file, folder.glob("tables/*.md")):
        title = path.read_text(encoding="utf-8", errors="replace").partition("\n")[0].strip("*")
        if f"<caption>{title}</caption>" in page:
            names |= {f"tables/{path.stem}.{suffix}" for suffix in ("csv", "md", "tex")}
    for path in filter(Path.is_file, folder.glob("figures/*.svg")):
        if f'base64,{base64.b64encode(path.read_bytes()).decode()}"' in page:
            names |= {f"figures/{path.stem}.{suffix}" for suffix in ("pdf", "svg")}
    return names


def new_file(folder: Path, name: str) -> Path:
    """The path for a file of the report. It is recorded before it is written, in case the report is interrupted."""
    with (folder / RECORD).open("a", encoding="utf-8") as record:
        record.write(name + "\n")
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    return path
