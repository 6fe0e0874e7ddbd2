"""``auxtasks compare``, ``report``, ``atari`` and ``paper``. The harness is imported only when a command runs."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from auxtasks import hookimpl
from auxtasks.cli import Command
from auxtasks.devices import Device, leave_gpus_alone
from auxtasks.output import Printout, saved_in, table, to_json
from auxtasks_benchmarks import atari
from auxtasks_benchmarks.study import Study, load_study
from auxtasks_hosts.commands import Specs, TrainingCommand, find_local_envs
from auxtasks_hosts.cpu import tune_allocator
from auxtasks_hosts.defaults import STUDY_HOSTS, TRAINING_HOST
from auxtasks_hosts.flags import CommandWithSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareCommand(CommandWithSettings):
    """Compare tasks with a baseline, over seeds. Flags take the place of a study's own values."""

    study: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="STUDY.toml")] = None
    """A study's file, or a suite: transfer, distractors, demo, dense, figure4 or figure5."""
    env: Annotated[tyro.conf.UseAppendAction[tuple[str, ...]], tyro.conf.arg(metavar="ID")] = ()
    """An env. Each host runs on those that suit it. May be repeated.
    By default tabular/four_rooms and CartPole-v1."""
    task: Specs = ()
    """One contender, as a weighted sum of tasks. May be repeated. By default one of each of the paper's families."""
    host: Annotated[tyro.conf.UseAppendAction[tuple[str, ...]], tyro.conf.arg(metavar="NAME")] = ()
    """A host to run on. May be repeated. By default the exact flow and DQN."""
    main: Annotated[str | None, tyro.conf.arg(metavar="SPEC")] = None
    """The task on which every agent acts; by default the host's own. Alone, it is the baseline."""
    encoder: Annotated[str | None, tyro.conf.arg(metavar="SPEC")] = None
    """A registered encoder. By default one that suits the observations."""
    data: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Every agent learns from this dataset instead of playing. The env is by default the dataset's own."""
    seeds: int | None = None
    """Runs of each contender; by default 5."""
    steps: int | None = None
    """Agent steps in each run; by default 50,000."""
    out: Path | None = None
    """A folder for the results. By default one under runs/ that is named after the comparison."""
    workers: int | None = None
    """Processes. By default one a core, as far as memory allows."""
    device: Device = "auto"
    """Where to train. By default each env gets whichever is faster for it and for so many seeds."""
    seeds_together: int | None = None
    """The most seeds of a contender that train in one program. By default 1 on a CPU, and all that fit on a GPU."""
    scheduler: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None
    """Run on the Dask cluster whose scheduler is here, such as tcp://127.0.0.1:8786."""
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    """Check the study and list its runs, without running or writing anything."""

    @classmethod
    def hosts_of(cls, arguments: Sequence[str]) -> Sequence[str]:
        names_a_study = arguments and not arguments[0].startswith("-")
        return load_study(arguments[0]).hosts if names_a_study else STUDY_HOSTS

    def run(self) -> Printout:
        tune_allocator()
        if self.workers != 1 or self.device == "cpu":
            leave_gpus_alone()
        changes: dict[str, Any] = {
            "envs": self.env or None,
            "contenders": self.task or None,
            "hosts": self.host or None,
        }
        changes |= {name: getattr(self, name) for name in ("main", "encoder", "data", "seeds", "steps")}
        study = load_study(self.study) if self.study else Study()
        study = study.overridden(self.given_settings, **changes)
        find_local_envs(*(env.id for env in study.env_list))

        from auxtasks import Registry
        from auxtasks_benchmarks import compare, dry_run
        from auxtasks_benchmarks.reporting import reports

        registry, out = Registry(self.plugin), self.out or self._usual_folder()
        if self.dry_run:
            runs, notes = dry_run(study, out=out, registry=registry, local=not self.scheduler)
            return Printout({"runs": runs, "notes": notes, "out": out}, [*_listed(runs), *notes])
        comparison = compare(
            study,
            out=out,
            workers=self.workers,
            scheduler=self.scheduler,
            device=self.device,
            seeds_together=self.seeds_together,
            registry=registry,
        )
        failed = any(run.status == "failed" for run in comparison.runs)
        where = f"Saved in {comparison.out}. Open report/{reports.PAGE} there."
        return Printout(comparison.summary(), [*reports.display(comparison), where], int(failed))

    def _usual_folder(self) -> Path:
        from auxtasks.identity.format1 import recorded

        # The settings keep the order of format 1, so that a command still finds the folder that it made then.
        given = self.given_settings
        settings = {
            name: given[name] for name in [*recorded()["settings"]["gymnasium"], *sorted(given)] if name in given
        }
        flags = [self.env, self.task, self.main, self.encoder, self.seeds, self.steps, settings]
        if self.host:
            flags.append(self.host)
        if self.data:
            flags.append(self.data)
        name = Path(self.study).stem if self.study else "compare"
        mark = hashlib.sha256(to_json(flags).encode()).hexdigest()[:8]
        return Path("runs", f"{name}-{mark}" if any(flags) or not self.study else name)


def _listed(runs: list[dict[str, Any]]) -> list[Any]:
    by_variant: dict[tuple[Any, ...], dict[str, list[str]]] = {}
    for run in runs:
        key = (run["host"], run["env"], run["task"], f"{run['steps']:,}" if run["steps"] else "")
        by_variant.setdefault(key, {"pending": [], "finished": []})[run["status"]].append(str(run["seed"]))
    rows = [[*key, *map(" ".join, seeds.values())] for key, seeds in by_variant.items()]
    pending = sum(run["status"] == "pending" for run in runs)
    listed = table(["host", "env", "contender", "steps", "seeds to run", "finished"], rows, prose=True, spaced=False)
    return [listed, f"The study is sound. Of its {len(runs):,} runs, {pending:,} are still to do."]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportCommand(Command):
    """Write one self-contained page about some runs, with its tables as CSV, Markdown and LaTeX and its figures."""

    folders: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="DIR...")]
    """Folders that compare or train wrote. A study need not have finished."""
    out: Path | None = None
    """A folder for the report. By default report/ in a lone DIR, and otherwise here."""

    def run(self) -> Printout:
        from auxtasks_benchmarks import load_comparison, report
        from auxtasks_benchmarks.reporting import reports

        comparison = load_comparison(*self.folders)
        page = report(comparison, out=self.out)
        return Printout(comparison.summary() | {"page": page}, [*reports.display(comparison), f"Wrote {page}"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperCommand(Command):
    """Redraw a figure or table of Lyle et al. (2021), and print each claim beside its measurement."""

    name: tyro.conf.Positional[Literal["figure1", "figure2", "figure3", "table1"]]
    """Value flows, a feature over time, transfer along policy iteration, or the many-head limits."""
    out: Path | None = None
    """A folder for the picture and the numbers. By default runs/NAME."""

    def run(self) -> Printout:
        leave_gpus_alone()
        from auxtasks_benchmarks.paper import reproduce

        result = reproduce(self.name, out=self.out or Path("runs", self.name))
        rows = [[claim.claim, claim.measured, "yes" if claim.holds else "no"] for claim in result.claims]
        claims = table(["claim", "measured", "holds"], rows, prose=True)
        return Printout(result.summary(), [result.setting, claims, saved_in(result.out)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariCommand(TrainingCommand):
    """Train one of the paper's agents on one of its games. It is `train`, with names for their settings."""

    game: Annotated[str, tyro.conf.arg(help=f"One of {', '.join(atari.GAMES)}.")]
    agent: Annotated[str, tyro.conf.arg(help=f"One of {', '.join(atari.AGENTS)}.")] = "ddqn"

    def run(self) -> Printout:
        preset = atari.preset(self.game, self.agent, self.given_settings)
        return self.train(TRAINING_HOST, preset["env"], preset["main"], preset["tasks"], preset["settings"].given())


@hookimpl
def auxtasks_commands() -> dict[str, type[Command]]:
    return {"compare": CompareCommand, "report": ReportCommand, "atari": AtariCommand, "paper": PaperCommand}
