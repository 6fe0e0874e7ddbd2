"""Run every check on every kind of input, and then set the task up on each real host."""

from collections.abc import Collection

from auxtasks.composition import Tasks, TasksLike, Term
from auxtasks.errors import RunFailed, Unsupported, UsageError, unknown
from auxtasks.output import progress_bar
from auxtasks.registry import Registry, resolve
from auxtasks.testing.checks import findings
from auxtasks.testing.findings import CHECKS, CheckFailed, Examination, Problem
from auxtasks.testing.synthetic import (
    CONTINUOUS,
    KINDS,
    SyntheticProblem,
    precision_of,
    require_continuous_actions_work,
)


def check_task(task: TasksLike, *, skip: Collection[str] = (), registry: Registry | None = None) -> None:
    """Raise ``CheckFailed``, an ``AssertionError`` that says what to mend, unless the task is sound.

    Args:
        task: a task, a spec or a sum, whose tasks are checked one by one.
        skip: the names of checks to leave out, such as ``"target"`` for a deliberate residual gradient.
        registry: where task names are looked up; by default the installed plugins.
    """
    examinations = examine(task, skip=skip, registry=registry)
    if failed := [examination for examination in examinations if examination.problems]:
        raise CheckFailed(failed)


def examine(
    tasks: TasksLike, *, skip: Collection[str] = (), registry: Registry | None = None, progress: bool = False
) -> list[Examination]:
    """What ``check_task`` finds, for each task in a sum."""
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        if name not in CHECKS:
            raise UsageError(unknown("check", name, CHECKS))
    registry = registry or Registry()
    terms = progress_bar(progress, iterable=resolve(tasks, registry).terms, desc="checking", unit="task", leave=False)
    return [_examine(term, skip, registry) for term in terms]


def _examine(term: Term, skip: Collection[str], registry: Registry) -> Examination:
    tried, unsupported, problems = [], {}, dict[str, Problem]()

    def note(check: str, found: str, where: str) -> None:
        earlier = problems.get(check, Problem(check, found.partition("\n")[0], ()))
        if check not in skip and where not in earlier.where:
            problems[check] = Problem(check, earlier.found, (*earlier.where, where))

    for kind in KINDS:
        where = f"{kind} inputs"
        try:
            with precision_of(kind):
                if kind == CONTINUOUS:
                    require_continuous_actions_work(term)
                for check, found in findings(SyntheticProblem(term, kind)):
                    note(check, found, where)
            tried.append(where)
        except Unsupported as reason:
            unsupported[where] = str(reason)
        except UsageError as error:
            note("runs", str(error), where)
    if len(unsupported) == len(KINDS):
        note("runs", "it raises Unsupported on every kind of input.", "all inputs")
    # A host would only repeat what has been found.
    hosts = {} if problems else {name: host for name, host in registry.hosts.items() if host.inputs}
    for name, host in hosts.items():
        where = f"the {name} host"
        try:
            host.check(Tasks((term,)), registry)
            tried.append(where)
        except Unsupported as reason:
            unsupported[where] = str(reason)
        except (UsageError, RunFailed) as error:
            note("host", str(error), where)
    return Examination(str(term), tried, unsupported, list(problems.values()))
