"""What a training run gives back."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainResult:
    """A finished run.

    Attributes:
        steps: agent steps in all, rounded up to a whole step of every env.
        resumed_from: the step at which this call took the run up; 0 if it was new.
        eval_returns: the raw returns of the greedy policy's episodes.
        steps_per_second: of this call's training and logging; 0 if nothing was left to do.
            Compilation, evaluation and checkpoints are left out.
        features: ``[n, K]``, on the env's probe states: all those of a finite MDP of up to 4,096,
            and otherwise 512 from random play.
        representation: the metrics of those features.
        log: the rows of ``metrics.jsonl``.
        params: ``{"encoder": ..., "tasks": {label: ...}}``.
    """

    env: str
    tasks: str
    steps: int
    resumed_from: int
    updates: int
    eval_returns: np.ndarray
    steps_per_second: float
    features: np.ndarray = dataclasses.field(repr=False)
    representation: dict[str, Any]
    log: list[dict[str, Any]] = dataclasses.field(repr=False)
    params: PyTree = dataclasses.field(repr=False)
    out: Path | None

    @property
    def eval_return(self) -> float:
        return float(self.eval_returns.mean())

    def curve(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which a metric was logged, and its values there."""
        points = [(row["step"], row[name]) for row in self.log if row.get(name) is not None]
        steps, values = np.reshape(points, (-1, 2)).T
        return steps, values

    def summary(self) -> dict[str, Any]:
        """What ``train --json`` prints and ``result.json`` holds."""
        names = "env tasks steps resumed_from updates eval_return eval_returns steps_per_second representation out"
        return {name: getattr(self, name) for name in names.split()}
