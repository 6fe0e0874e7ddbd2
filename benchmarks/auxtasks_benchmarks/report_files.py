"""Keep track of the files that a report writes, so that the next one removes those and no others."""

import re
from pathlib import Path

RECORD = "files_written.txt"

# A report that has no record of its files wrote only these.
_UNRECORDED = re.compile(
    r"report\.html"
    r"|tables/runs\.csv"
    r"|tables/(verdicts|aggregates|dqn|representations|flow|both_hosts|cost|scales)\.(csv|md|tex)"
    r"|figures/(intervals|profiles|returns|similarity|(dqn|tabular)_features_\d+)\.(pdf|svg)"
)


def remove_earlier_report(folder: Path) -> None:
    """Remove the files that the folder's last report wrote, and start a new record."""
    record = folder / RECORD
    # Only names found in the folder are candidates, so a damaged record cannot lead outside it.
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if record.exists():
        ours = found & set(record.read_text(encoding="utf-8", errors="replace").splitlines())
    else:
        ours = set(filter(_UNRECORDED.fullmatch, found))
    for name in ours:
        (folder / name).unlink()
    record.write_text("", encoding="utf-8")


def new_file(folder: Path, name: str) -> Path:
    """The path for a file of the report. It is recorded before it is written, in case the report is interrupted."""
    with (folder / RECORD).open("a", encoding="utf-8") as record:
        record.write(name + "\n")
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    return path
