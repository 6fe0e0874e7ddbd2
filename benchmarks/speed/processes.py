"""Time a process, and watch its memory."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import psutil


def timed(command: list, home: str | None = None, **variables: str) -> dict:
    """The JSON object that a command prints last, with its seconds and the peak of its processes' summed memory.

    It runs in ``home``, and keeps its compiled programs there; by default in a new folder.
    """
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "errors").open("w+") as errors:
        home, began, peak, printed = home or scratch, time.perf_counter(), 0, Path(scratch, "printed")
        with printed.open("w") as out:
            variables = os.environ | {"XDG_CACHE_HOME": home, "PYTHONDONTWRITEBYTECODE": ""} | variables
            process = psutil.Popen(command, stdout=out, stderr=errors, cwd=home, env=variables)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
                process.wait(0.25)
        seconds = time.perf_counter() - began
        if not printed.read_text().strip().endswith(("}", "]")):
            sys.exit(Path(errors.name).read_text())
        result = json.loads(printed.read_text().splitlines()[-1])
        return (result if isinstance(result, dict) else {}) | {"seconds": seconds, "gigabytes": peak / 1e9}


def span(values: Iterable[float], form: str) -> str:
    """The least and the greatest of some repeated measurements, or one figure if they round alike."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))
