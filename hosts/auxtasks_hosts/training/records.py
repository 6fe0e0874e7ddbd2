"""A run's log, checkpoints and result: in its folder or, without one, in memory alone."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import UsageError
from auxtasks.folders import claim, naming, record_provenance, replacing, write_json
from auxtasks.identity import Identity
from auxtasks.identity.format1 import upgraded
from auxtasks.output import to_json
from auxtasks_hosts.progress import busy
from auxtasks_hosts.training.checkpoints import GROUPS, Checkpoints, Groups
from auxtasks_hosts.training.results import LOG, RESULT, Row, parse_log

Callback = Callable[[Row], None]


class Records:
    """What a run has kept so far.

    Attributes:
        step: that of the last checkpoint when the run was opened, or 0.
        rows: the log.
        listeners: each is called with every new row.
    """

    def __init__(self, folder: Path | None = None, checkpoints: Checkpoints | None = None) -> None:
        self.folder, self._checkpoints = folder, checkpoints
        self.step = checkpoints.latest if checkpoints else 0
        self.rows: list[Row] = []
        self.listeners: list[Callback] = []

    def require_nothing_lost(self, steps: int) -> None:
        """Refuse to train for so many steps if that would replace what the folder holds with less."""
        finished = self._stored_result().get("steps", 0)
        if finished and not self.step:
            raise UsageError(
                f"{self.folder} holds a finished run of {finished:,} steps whose checkpoints have been removed, so it "
                "cannot go on. `auxtasks report` still reads it. To train again, choose another --out."
            )
        logged = self._logged_rows() if not self.step else []
        reached = max([self.step, finished, *(row["step"] for row in logged)])
        if reached > steps:
            raise UsageError(
                f"{self.folder} holds a run of {reached:,} steps, more than the {steps:,} asked for. "
                "Ask for at least as many, or choose another --out."
            )

    def last_checkpoint(self) -> Groups | None:
        if self._checkpoints is None or not self.step:
            return None
        return {group: self._checkpoints.load(group) for group in GROUPS}

    def take_up_log(self, saved: dict[str, np.ndarray], going_on: bool) -> None:
        """Put the log back as it was at the checkpoint. Any rows after that will come again."""
        if self.folder is None:
            return
        if "log" in saved:
            self.rows = json.loads(saved["log"].tobytes())
        elif self.step and not (self.folder / LOG).exists():
            # A checkpoint of format 1 holds no copy of the log.
            self.rows = [{"step": self.step, "earlier_rows_lost": True}]
        else:
            self.rows = [row for row in self._logged_rows() if row["step"] <= self.step]
        if going_on and self.rows and self.rows[-1].get("partial"):
            # The next whole row covers the same steps.
            last = self.rows.pop()
            if "eval_return" in last:
                self.rows.append({name: last[name] for name in ("step", "eval_return")})
        if self.rows or (self.folder / LOG).exists():
            with replacing(self.folder / LOG) as partial:
                partial.write_text("".join(to_json(row) + "\n" for row in self.rows))
        if going_on:
            record_provenance(self.folder, self.step)

    def log(self, row: Row) -> None:
        line = to_json(row)
        self.rows.append(json.loads(line))
        if self.folder:
            with naming(self.folder / LOG), (self.folder / LOG).open("a") as file:
                file.write(line + "\n")
        for listener in self.listeners:
            listener(self.rows[-1])

    def save_checkpoint(self, step: int, groups: Groups, alone: bool) -> None:
        """A checkpoint holds a copy of the log, so that a removed or damaged log loses nothing."""
        assert self._checkpoints is not None
        log = np.frombuffer(json.dumps(self.rows).encode(), np.uint8)
        self._checkpoints.save(step, groups | {"loop": groups["loop"] | {"log": log}}, alone)

    def save_result(self, summary: dict[str, Any]) -> None:
        if self.folder is None:
            return
        stored = self._stored_result()
        if stored.get("steps") == summary["steps"] == summary["resumed_from"]:
            # Nothing was trained, so what is known of the training still stands.
            summary = summary | {name: stored[name] for name in ("resumed_from", "steps_per_second")}
        write_json(self.folder / RESULT, summary)

    def _stored_result(self) -> dict[str, Any]:
        if self.folder is None or not (self.folder / RESULT).exists():
            return {}
        try:
            return dict(json.loads((self.folder / RESULT).read_bytes()))
        except (ValueError, TypeError) as error:
            raise UsageError(f"{self.folder / RESULT} is damaged ({error}). Remove it to go on.") from None

    def _logged_rows(self) -> list[Row]:
        return parse_log(self.folder / LOG) if self.folder else []


@contextlib.contextmanager
def open_records(
    out: str | os.PathLike[str] | None, describe: Callable[[], Identity], tensorboard: bool, progress: bool, keep: int
) -> Iterator[Records]:
    if tensorboard and (out is None or not importlib.util.find_spec("tensorboardX")):
        raise UsageError("TensorBoard needs a folder, given by --out, and its extra: pip install tensorboardX")
    if out is None:
        yield Records()
        return
    with contextlib.ExitStack() as stack:
        with busy(progress, "fingerprinting"):
            identity = describe()
            folder = stack.enter_context(
                claim(out, "train", identity.description, lambda stored: identity.changes_since(upgraded(stored)))
            )
        records = Records(
            folder, stack.enter_context(contextlib.closing(Checkpoints(folder / "checkpoints", keep=keep)))
        )
        if tensorboard:
            from tensorboardX import SummaryWriter

            # The purge hides what a killed run wrote after its last checkpoint.
            writer = stack.enter_context(SummaryWriter(str(folder / "tensorboard"), purge_step=records.step + 1))

            def write(row: Row) -> None:
                for name, value in row.items():
                    if name not in ("step", "partial") and value is not None:
                        writer.add_scalar(name, value, row["step"])

            records.listeners.append(write)
        yield records
