"""Check a whole study, and work out which of a folder's runs still belong to it."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from auxtasks import Experiment, HostMetrics, Overview, Registry, RunConfig, Unsupported, UsageError
from auxtasks.devices import on_device
from auxtasks.errors import unknown
from auxtasks.identity import Identity, describe_tasks
from auxtasks.identity.defaults import stored_defaults, with_stored_task_defaults
from auxtasks.identity.descriptions import group_changes, task_changes
from auxtasks.identity.digests import digest
from auxtasks.output import progress_bar
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.storage import Contents, folder_name, had_these_reporting_settings
from auxtasks_benchmarks.study import Study
from auxtasks_benchmarks.variants import expand

Key = tuple[str, str, str]

_log = logging.getLogger("auxtasks")


@dataclasses.dataclass
class Plan:
    """A study that is ready to run.

    Attributes:
        contents: its variants, in the order host, env, contender.
        experiments, identities, overviews: each variant's, by its ``key``.
        resumed: the keys of the variants that go on from stored ones.
        conflicts: in words, the ways in which the folder's study is another one.
    """

    contents: Contents
    experiments: dict[Key, Experiment] = dataclasses.field(default_factory=dict)
    identities: dict[Key, Identity] = dataclasses.field(default_factory=dict)
    overviews: dict[Key, Overview] = dataclasses.field(default_factory=dict)
    resumed: set[Key] = dataclasses.field(default_factory=set)
    conflicts: list[str] = dataclasses.field(default_factory=list)


@on_device("cpu")
def plan(study: Study, registry: Registry, stored: Contents, progress: bool = True, local: bool = True) -> Plan:
    """Raise whatever any run would raise before it starts. Unless ``local``, this machine's memory is no limit.

    A study may grow in its folder, but may not lose runs or change their settings.
    """
    variants = expand(study, registry)
    hosts = {variant.host: _metrics_of(variant, study, registry) for variant in variants}
    planned = Plan(Contents(name=study.name, seeds=study.seed_list, hosts=hosts, superseded=list(stored.superseded)))
    planner = _Planner(planned, registry, local)
    counterparts = _counterparts(variants, stored.variants)
    defaults = _defaults_by_env(stored.variants)
    unsupported = {}
    for variant in progress_bar(progress, iterable=variants, desc="checking", unit="", leave=False):
        config = dataclasses.replace(_config(variant), defaults=defaults.get((variant.host, variant.env), {}))
        if variant.after in unsupported:
            counterparts.pop(variant.key, None)
            continue
        if variant.after:
            config = dataclasses.replace(config, first_stage=planner.folder_of(variant.after))
        try:
            planner.add(dataclasses.replace(variant, config=config), counterparts.get(variant.key))
        except Unsupported as reason:
            counterparts.pop(variant.key, None)
            unsupported[variant.key] = variant, str(reason)
        except UsageError as error:
            raise type(error)(f"{variant.name} on {variant.env}: {error}") from error
    planner.leave_out(list(unsupported.values()), last_host=variants[-1].host)
    planner.link_flows()

    claimed = {counterpart.key for counterpart in counterparts.values()}
    planned.conflicts += [f"it also has seed {seed}" for seed in stored.seeds if seed not in study.seed_list][:1]
    planned.conflicts += [f"it also has {_title(each)}" for each in stored.variants if each.key not in claimed]
    return planned


class _Planner:
    def __init__(self, planned: Plan, registry: Registry, local: bool) -> None:
        self._plan, self._registry, self._local = planned, registry, local

    def add(self, variant: Variant, counterpart: Variant | None) -> None:
        """Add a variant, in the folder of whichever stored version of it computes the same thing."""
        superseded = self._plan.contents.superseded
        earlier = [each for each in superseded if each.key == variant.key]
        candidates = [counterpart, *earlier] if counterpart else earlier
        prepared: list[tuple[RunConfig, Experiment]] = []

        def prepare(config: RunConfig) -> Experiment:
            if not prepared or prepared[-1][0] != config:
                prepared.append((config, self._registry.hosts[variant.host].prepare(config, self._registry)))
            return prepared[-1][1]

        changes: list[str] = []
        for stored in candidates:
            config, kept = _with_defaults_of(_config(variant), stored)
            identity = prepare(config).describe()
            if stored is counterpart and (conflicts := _conflicts(stored, variant, identity)):
                self._plan.conflicts += conflicts
                return
            found = _changes(stored, variant, identity)
            if not found:
                if stored is not counterpart:
                    superseded.remove(stored)
                    superseded += [counterpart] if counterpart else []
                if kept:
                    self._announce(f"{variant.name} keeps the defaults that it was begun with: {', '.join(kept)}.")
                self._plan.resumed.add(variant.key)
                self._keep(dataclasses.replace(variant, config=config, folder=stored.folder), prepare(config), stored)
                return
            changes = changes or found

        if counterpart:
            superseded.append(counterpart)
            _log.warning(
                "%s starts afresh, because %s. Its earlier runs stay in %s, and are not counted.",
                *(_title(variant), "; ".join(changes), counterpart.folder),
            )
        experiment = prepare(_config(variant))
        mark = digest(variant.key, variant.steps, experiment.describe().description(False), len(candidates))[:10]
        self._keep(dataclasses.replace(variant, folder=folder_name(variant, mark)), experiment, None)

    def folder_of(self, key: Key) -> str:
        """Where a variant that has been added keeps its runs. It has no folder if it conflicts with a stored one."""
        return next((variant.folder for variant in self._plan.contents.variants if variant.key == key), "")

    def _keep(self, variant: Variant, experiment: Experiment, stored: Variant | None) -> None:
        overview, identity = experiment.overview(), experiment.describe()
        if self._local:
            experiment.require_room()
        description = identity.description(with_numbers=False)
        if stored:
            # A metric that has been uninstalled may come back, so what the stored runs measured is remembered.
            description["fingerprints"] = stored.description.get("fingerprints", {}) | description["fingerprints"]
        score = self._plan.contents.hosts[variant.host].score
        if score and overview.metrics and score not in overview.metrics:
            raise UsageError(f"{unknown('score', score, overview.metrics)} Some exist only on tabular envs.")
        scores = variant.scores or overview.reference_scores.get(score or "")
        variant = dataclasses.replace(variant, description=description, scores=scores, probes=overview.probes)
        self._plan.contents.variants.append(variant)
        self._plan.experiments[variant.key] = experiment
        self._plan.identities[variant.key] = identity
        self._plan.overviews[variant.key] = overview
        for note in overview.notes:
            self._announce(f"On {variant.env}, {note}")

    def _announce(self, note: str) -> None:
        """Tell the user now, and again in the report."""
        if note not in self._plan.contents.notes:
            self._plan.contents.notes.append(note)
            _log.warning("%s", note)

    def leave_out(self, unsupported: Sequence[tuple[Variant, str]], last_host: str) -> None:
        """Note where tasks cannot run, and refuse a study in which a baseline or a whole contender cannot."""
        placed = {(variant.host, variant.name) for variant in self._plan.contents.variants}
        for variant, reason in unsupported:
            essential = variant.host == last_host or self._registry.hosts[variant.host].trains_an_agent
            if essential and (variant.baseline or (variant.host, variant.name) not in placed):
                raise Unsupported(f"on {variant.env}, {reason}")
            self._plan.contents.notes.append(
                f"The {variant.host} host left out {variant.name} on {variant.env}: {reason}"
            )

    def link_flows(self) -> None:
        """Point each agent to the variant of an exact host that has the same env and tasks."""
        variants = self._plan.contents.variants

        def problem(variant: Variant) -> str:
            config = _config(variant)
            return f"{variant.description.get('env_details')} {config.main} {config.tasks}"

        exact = {problem(each): each.key for each in variants if not self._registry.hosts[each.host].trains_an_agent}
        for i, variant in enumerate(variants):
            if self._registry.hosts[variant.host].trains_an_agent:
                variants[i] = dataclasses.replace(variant, flow=exact.get(problem(variant)))


def _metrics_of(variant: Variant, study: Study, registry: Registry) -> HostMetrics:
    """How reports show a variant's host in this study."""
    host = registry.hosts[variant.host]
    if variant.is_first_stage:
        return dataclasses.replace(host.metrics, score=None)
    # Beside agents, the flow has no standings. Its verdicts would only thin theirs.
    has_agents = any(registry.hosts[name].trains_an_agent for name in study.hosts)
    if study.score in (None, host.metrics.score) or (has_agents and not host.trains_an_agent):
        return host.metrics
    # The host's learning curve is that of its own score.
    return dataclasses.replace(host.metrics, score=study.score, curve=None)


def _config(variant: Variant) -> RunConfig:
    assert variant.config is not None
    return variant.config


def _title(variant: Variant) -> str:
    return f"{variant.name} on {variant.env} ({variant.host})"


def _defaults_by_env(stored: Sequence[Variant]) -> dict[tuple[str, str], dict[str, Any]]:
    """A contender that joins a stored study takes that study's defaults, or it would differ from its baseline."""
    defaults: dict[tuple[str, str], dict[str, Any]] = {}
    for variant in stored:
        defaults.setdefault((variant.host, variant.env), {}).update(stored_defaults(variant.description))
    return defaults


def _with_defaults_of(config: RunConfig, stored: Variant) -> tuple[RunConfig, list[str]]:
    main, tasks, kept = with_stored_task_defaults(config.main, config.tasks, stored.description)
    return dataclasses.replace(config, main=main, tasks=tasks), kept


def _counterparts(variants: Sequence[Variant], stored: Sequence[Variant]) -> dict[Key, Variant]:
    """The stored variant that each planned one goes on from.

    Names usually decide. But a name leaves out any option that is at its default, so it can change with a default.
    """

    def has_the_same_tasks(variant: Variant, candidate: Variant) -> bool:
        config, _ = _with_defaults_of(_config(variant), candidate)
        asked = {"tasks": describe_tasks((config.main + config.tasks).labelled())}
        return not task_changes(candidate.description, asked)

    def place(variant: Variant) -> Any:
        return variant.host, variant.env, variant.against, variant.name.partition(" [")[2]

    unclaimed = {each.key: each for each in stored}
    found = {}
    for variant in variants:
        if variant.key in unclaimed and has_the_same_tasks(variant, unclaimed[variant.key]):
            found[variant.key] = unclaimed.pop(variant.key)
    for variant in variants:
        if variant.key not in found:
            alike = (each for each in unclaimed.values() if place(each) == place(variant))
            if renamed := next((each for each in alike if has_the_same_tasks(variant, each)), None):
                found[variant.key] = unclaimed.pop(renamed.key)
    for variant in variants:
        if variant.key not in found and variant.key in unclaimed:
            found[variant.key] = unclaimed.pop(variant.key)
    return found


def _conflicts(stored: Variant, variant: Variant, identity: Identity) -> list[str]:
    """Changes to what the user asked for, which are refused. A change to code makes new runs instead."""
    asked = identity.description(with_numbers=False)
    conflicts = []
    if stored.steps != variant.steps:
        conflicts.append(f"steps is {stored.steps} there, and {variant.steps} here")
    if "tasks" in stored.description and "tasks" in asked:
        conflicts += task_changes(stored.description, asked, ignore_defaults=True)
    # A suite may have changed a corrected task's settings along with it, and those runs are replaced in any case.
    if not conflicts and "format1" in stored.description and identity.code_changes_since(stored.description):
        return []
    return group_changes("agent", stored.description, asked) + conflicts


def _changes(stored: Variant, variant: Variant, identity: Identity) -> list[str]:
    """Why a stored variant's runs are not this one's, if they are not."""
    if stored.steps != variant.steps:
        return ["the number of steps has changed"]
    changes = identity.changes_since(stored.description)
    asked = identity.description(with_numbers=False)
    if "format1" not in stored.description:
        changes += [each for each in group_changes("reporting", stored.description, asked) if "checkpoint" not in each]
    elif not had_these_reporting_settings(stored, asked.get("reporting", {})):
        changes.append("it is evaluated or logged differently")
    return changes
