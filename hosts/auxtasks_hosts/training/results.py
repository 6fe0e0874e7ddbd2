"""What a training run gives back, and the metrics that a comparison takes from it. This must not import jax."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import SeedResult, UsageError

LOG = "metrics.jsonl"
RESULT = "result.json"

Row = dict[str, Any]

_OF_RETURNS = ("eval_return", "eval_returns", "reference_returns", "unfinished_episodes")
_FOLLOWED = ("train_return", "eval_return", "cka_to_start", "value_probe", "gradient_share")
# An episode has stalled once it is this many times as long as episodes have been at their longest.
_STALLED = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainResult:
    """A finished run.

    Attributes:
        steps: agent steps in all, rounded up to a whole step of every env.
        resumed_from: the step at which this call took the run up; 0 if it was new.
        eval_returns: the raw returns of the greedy policy's episodes. Pretraining has none.
        steps_per_second: of this call's training and logging; 0 if nothing was left to do.
            Compilation, evaluation and checkpoints are left out.
        features: ``[n, K]``, on the env's probe states: all those of a finite MDP of up to 4,096,
            and otherwise 512 from random play or from the dataset.
        untrained_features: the same before any training.
        representation: the metrics of the final features.
        log: the rows of ``metrics.jsonl``.
        params: ``{"encoder": ..., "tasks": {label: ...}}``.
        reference_returns: the returns that normalise to 0 and to 1, if they are known.
        unfinished_episodes: ``[N, 2]``, the length and the return so far of the episodes that were under way.
    """

    env: str
    tasks: str
    steps: int
    resumed_from: int
    updates: int
    eval_returns: np.ndarray
    steps_per_second: float
    features: np.ndarray = dataclasses.field(repr=False)
    untrained_features: np.ndarray = dataclasses.field(repr=False)
    representation: dict[str, Any]
    log: list[Row] = dataclasses.field(default_factory=list, repr=False)
    params: Any = dataclasses.field(repr=False)
    reference_returns: tuple[float, float] | None = None
    unfinished_episodes: np.ndarray = dataclasses.field(repr=False)
    out: Path | None = None

    @property
    def eval_return(self) -> float:
        return float(self.eval_returns.mean()) if self.eval_returns.size else np.nan

    def curve(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which a metric was logged, and its values there."""
        points = [(row["step"], row[name]) for row in self.log if row.get(name) is not None]
        columns = np.array(points, float).reshape(-1, 2).T
        return columns[0], columns[1]

    def summary(self) -> dict[str, Any]:
        """What ``train --json`` prints and ``result.json`` holds."""
        names = (
            *("env", "tasks", "steps", "resumed_from", "updates", "eval_return", "eval_returns", "steps_per_second"),
            *("representation", "reference_returns", "unfinished_episodes", "out"),
        )
        left_out = () if self.eval_returns.size else _OF_RETURNS
        return {name: getattr(self, name) for name in names if name not in left_out}


def parse_log(path: Path) -> list[Row]:
    if not path.exists():
        return []
    # What follows the last newline is nothing, or a row that a kill cut short.
    lines = path.read_bytes().split(b"\n")[:-1]
    try:
        return [row for row in map(json.loads, lines) if row["step"] >= 0]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Mend that line, or remove the file.") from None


def read_training(folder: Path, description: dict[str, Any]) -> tuple[dict[str, Any], SeedResult]:
    """A finished run's ``result.json``, and its metrics and curves."""
    summary = json.loads((folder / RESULT).read_bytes())
    if "eval_return" in summary and "reference_returns" not in summary:
        summary["reference_returns"] = _reference_returns_of_format1(description)
    # The run may since have been extended, without having finished again.
    log = [row for row in parse_log(folder / LOG) if row["step"] <= summary["steps"]]
    return summary, seed_result(description["seed"], summary, log, description["main"])


def _reference_returns_of_format1(description: dict[str, Any]) -> tuple[float, float] | None:
    from auxtasks_hosts.envs.scores import reference_scores
    from auxtasks_hosts.mdp import load_mdp

    env, time_limit = description["env"], description["agent"]["time_limit"]
    if "mdp" not in description["env_details"]:
        return reference_scores(env, time_limit)
    try:
        mdp = load_mdp(env.removeprefix("tabular/"))
    except UsageError:
        return None
    return reference_scores(mdp, time_limit) if mdp.digest() == description["env_details"]["mdp"] else None


def seed_result(seed: int, summary: dict[str, Any], log: list[Row], main: str | None) -> SeedResult:
    """A run's metrics and curves, from its summary, its log and its main task's label."""
    rows = [_with_auxiliary_share(row, main) for row in log]
    curves: dict[str, Any] = {}
    for name in (*_FOLLOWED, *summary["representation"]):
        if points := [(row["step"], row[name]) for row in rows if row.get(name) is not None]:
            curves[name] = [list(column) for column in zip(*points, strict=True)]

    metrics = {"updates": summary["updates"]}
    if "eval_return" in summary:
        metrics |= {"eval_return": summary["eval_return"], "train_return": None}
    for row in log:
        metrics |= {name: value for name, value in row.items() if name.endswith("/loss")}
    metrics |= {name: curves[name][1][-1] for name in ("cka_to_start", "value_probe") if name in curves}
    metrics |= summary["representation"] | {"steps_per_second": summary["steps_per_second"] or None}
    steps = [row["step"] for row in log if "episodes" in row]
    if "gradient_share" in curves:
        metrics["gradient_share"] = _mean_over_training(steps, curves["gradient_share"])
    if "train_return" in curves:
        curve = _with_stalled_episodes(curves["train_return"], log, summary)
        is_whole = not any(row.get("earlier_rows_lost") for row in log)
        if curve is not None and is_whole:
            curves["train_return"] = curve
            metrics["train_return"] = _mean_over_training(steps, curve)
    return SeedResult(seed=seed, metrics=dict(sorted(metrics.items())), curves=curves)


def _with_auxiliary_share(row: Row, main: str | None) -> Row:
    share = row.get(f"{main}/gradient_share")
    return row | {"gradient_share": 1 - share} if share else row


def _mean_over_training(steps: list[int], curve: list[list[float]]) -> float:
    """Each row counts for the steps that it covers, whether or not the curve has a point there."""
    return float(np.average(np.interp(steps, curve[0], curve[1]), weights=np.diff(steps, prepend=0)))


def _with_stalled_episodes(curve: list[list[float]], log: list[Row], summary: dict[str, Any]) -> Any:
    """The learning curve, counting any episodes that had stalled when the run ended. None if that cannot be done.

    Such an episode never ends, so it would never count. Here it stands, with its return so far, for its env's
    share of every row that it lasted through.
    """
    rows = [row for row in log if "episodes" in row]
    ended = [row for row in rows if row["episodes"]]
    lengths = np.diff([row["step"] for row in ended], prepend=0) / [row["episodes"] for row in ended]
    if "unfinished_episodes" not in summary:
        # Format 1 did not record them.
        has_stalled = len(ended) < len(rows) and rows[-1]["step"] - ended[-1]["step"] > _STALLED * max(
            np.diff([row["step"] for row in ended], prepend=0)
        )
        return None if has_stalled else curve
    ages, returns = np.reshape(summary["unfinished_episodes"], (-1, 2)).T
    steps = np.array([row["step"] for row in rows])
    began = summary["steps"] - ages * len(ages)
    # [rows, envs]
    stalled = (ages > _STALLED * lengths.max()) & (np.r_[0, steps[:-1]][:, None] >= began)
    if not stalled.any():
        return curve
    finished = np.interp(steps, curve[0], curve[1])[:, None]
    return [steps.tolist(), np.where(stalled, returns, finished).mean(axis=1).tolist()]
