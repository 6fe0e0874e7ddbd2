"""A comparison's results as tidy tables, with one observation in each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from auxtasks import UsageError
from auxtasks.output import to_json
from auxtasks_benchmarks.runs import Run, Variant

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped, import-not-found, unused-ignore]

_RUN_COLUMNS = ("host", "env", "task", "seed", "status")
_POINT_COLUMNS = ("metric", "step", "value")


class TidyTable(NamedTuple):
    columns: list[str]
    rows: Iterable[list[Any]]

    def frame(self) -> pd.DataFrame:
        try:
            import pandas as pd
        except ImportError:
            raise UsageError("a frame needs pandas. Install it with `pip install 'auxtasks[pandas]'`.") from None
        return pd.DataFrame(list(self.rows), columns=self.columns)


def runs_table(variants: Sequence[Variant], runs: Sequence[Run]) -> TidyTable:
    """A row for each run, with its swept values and its metrics."""
    names = _names(variants, runs)
    metrics = [{name: _plain(value) for name, value in run.metrics.items() if name != "notes"} for run in runs]
    columns = list(dict.fromkeys([*_RUN_COLUMNS, *_filled_columns(names), *_filled_columns(metrics)]))
    rows = [of_run | named for named, of_run in zip(names, metrics, strict=True)]
    return TidyTable(columns, [[row.get(column) for column in columns] for row in rows])


def curves_table(variants: Sequence[Variant], runs: Sequence[Run]) -> TidyTable:
    """A row for each run, metric and step. The rows can be many, so they are made as they are read, once."""
    names = _names(variants, runs)
    followed = [(named, run) for named, run in zip(names, runs, strict=True) if run.curves]
    filled = _filled_columns([named for named, _ in followed])
    columns = [column for column in dict.fromkeys([*_RUN_COLUMNS, *filled]) if column != "status"]
    rows = (
        [*map(named.get, columns), metric, step, value]
        for named, run in followed
        for metric, (steps, values) in run.curves.items()
        for step, value in zip(steps, values, strict=True)
    )
    return TidyTable([*columns, *_POINT_COLUMNS], rows)


def _names(variants: Sequence[Variant], runs: Sequence[Run]) -> list[dict[str, Any]]:
    """For each run, the columns that say which run it is."""
    # An option can share a metric's name, as gradient_share does.
    taken = {*_RUN_COLUMNS, *_POINT_COLUMNS, "contender", *(name for run in runs for name in run.metrics)}
    has_sweep = any(variant.swept for variant in variants)
    grid_points: dict[tuple[str, str, str], dict[str, Any]] = {}
    for variant in variants:
        point = {f"swept_{name}" if name in taken else name: _plain(value) for name, value in variant.swept.items()}
        grid_points[variant.key] = {"contender": variant.contender or variant.name, **point} if has_sweep else {}
    return [
        {name: getattr(run, name) for name in _RUN_COLUMNS} | grid_points[run.host, run.env, run.task] for run in runs
    ]


def _filled_columns(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name, value in row.items() if value is not None))


def _plain(value: Any) -> Any:
    """A list, such as the sizes of hidden layers, becomes text, by which rows can be grouped."""
    return to_json(value) if isinstance(value, list | tuple | dict) else value
