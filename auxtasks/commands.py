"""``auxtasks list``, ``new`` and ``check``. jax is imported only when a command runs."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import tyro

from auxtasks.cli import Command
from auxtasks.devices import leave_gpus_alone
from auxtasks.hooks import hookimpl
from auxtasks.output import Printout, table


@dataclasses.dataclass(frozen=True, kw_only=True)
class ListCommand(Command):
    """Show what is installed: each task with its package, hosts, options and defaults, then all else."""

    def run(self) -> Printout:
        leave_gpus_alone()
        from auxtasks import listing
        from auxtasks.registry import Registry

        registry = Registry(self.plugin)
        tasks = listing.tasks(registry)
        rows = [
            [
                f"{task['name']}\n{task['package']}",
                listing.where(task, registry),
                f"{task['summary']}\n{listing.options(task)}",
            ]
            for task in tasks
        ]
        others = [
            [f"{kind} {entry['name']}", entry["package"], listing.options(entry)]
            for kind, entries in listing.others(registry).items()
            for entry in entries
        ]
        display: list[Any] = [
            table(["task, package", "hosts", "what it predicts, options"], rows, prose=True),
            "Every task also takes weight_schedule, stop_gradient and gradient_share.",
            table(["also installed", "package", "options"], others, prose=True, spaced=False),
        ]
        return Printout(tasks, display)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NewCommand(Command):
    """Write an installable package with a working task, its entry point and a test."""

    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """A new or empty folder. The task is named after it: my-idea gives my_idea."""

    def run(self) -> Printout:
        from auxtasks.registry import Registry
        from auxtasks.scaffold import new_package

        package = new_package(self.folder, Registry(self.plugin))
        written = f"Wrote the task {package.task} in {package.module}. Edit it, and then:"
        return Printout(dataclasses.asdict(package), [written, *(f"  {line}" for line in package.next_steps)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckCommand(Command):
    """Look for the mistakes that task authors make, and say how to mend them. Exits 1 if there are any."""

    spec: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="SPEC")]
    """A task, such as "my_idea(heads=4)", or a sum of them."""
    skip: Annotated[tyro.conf.UseAppendAction[tuple[str, ...]], tyro.conf.arg(metavar="CHECK")] = ()
    """A check to leave out, by the name that a failure shows in brackets. May be repeated."""

    def run(self) -> Printout:
        leave_gpus_alone()
        from auxtasks.registry import Registry
        from auxtasks.testing import examine

        results = examine(self.spec, skip=self.skip, registry=Registry(self.plugin), progress=True)
        tasks = [
            vars(result) | {"problems": [vars(problem) | {"mend": problem.mend} for problem in result.problems]}
            for result in results
        ]
        passed = not any(result.problems for result in results)
        return Printout({"passed": passed, "tasks": tasks}, list(map(str, results)), int(not passed))


@hookimpl
def auxtasks_commands() -> dict[str, type[Command]]:
    return {"list": ListCommand, "new": NewCommand, "check": CheckCommand}
