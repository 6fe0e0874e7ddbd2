"""What tables and figures add to an agent's name, so that no number hides which runs it came from."""

from collections.abc import Iterable

from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.standings import Standing

Key = tuple[str, str, str]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def labelled(name: str, marks: list[str]) -> str:
    return f"{name} ({'; '.join(marks)})" if marks else name


def failure_marks(comparison: Comparison, keys: Iterable[Key], whose: str = "") -> list[str]:
    """Words that say how many of some cells' runs failed, or none if none did."""
    failed = 0
    finished = 0
    for key in keys:
        failed += len(comparison.runs_of(*key, "failed"))
        finished += len(comparison.runs_of(*key))
    runs = counted(failed + finished, f"{whose} run" if whose else "run")
    return [f"{failed} of {runs} failed"] if failed else []


def cell_marks(comparison: Comparison, cell: Variant) -> list[str]:
    """For numbers about one agent on one env."""
    marks = ["baseline"] if cell.baseline else []
    return marks + failure_marks(comparison, [cell.key])


def baseline_marks(comparison: Comparison, cells: Iterable[Variant]) -> list[str]:
    """For numbers that hold some cells against their baselines."""
    keys = [(cell.host, cell.env, cell.against) for cell in cells if not cell.baseline]
    return failure_marks(comparison, keys, "baseline")


def standing_marks(comparison: Comparison, standing: Standing) -> list[str]:
    """For numbers about one agent over all its envs."""
    by_env = comparison.by_env("dqn")
    cells = [by_env[env][standing.name] for env in standing.envs]
    marks = []
    if len(standing.envs) < len(by_env):
        marks.append(f"on {len(standing.envs)} of {len(by_env)} envs")
    if 0 < len(standing.compared_envs) < len(standing.envs):
        marks.append(f"compared on {len(standing.compared_envs)} of {len(by_env)} envs")
    return marks + failure_marks(comparison, [cell.key for cell in cells]) + baseline_marks(comparison, cells)
