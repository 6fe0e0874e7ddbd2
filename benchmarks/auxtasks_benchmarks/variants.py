"""Expand a study's contenders and grids into the variants that it runs."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from auxtasks import Host, Registry, RunConfig, Tasks, Term, UsageError
from auxtasks.calls import Call, check_options, options_of
from auxtasks.errors import unknown
from auxtasks.main_policy import main_task
from auxtasks.registry import resolve
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.study import MOST_RUNS, Contender, Env, Grid, Pretrain, Study, plain
from auxtasks_benchmarks.study_envs import completed_envs, envs_of_host
from auxtasks_hosts.defaults import PRETRAINING_HOST
from auxtasks_hosts.training.stored_encoder import ARCHITECTURE, WHAT_IT_SEES


def expand(study: Study, registry: Registry) -> list[Variant]:
    """Every variant, in the order host, env, contender. Each baseline comes before those that are held against it."""
    if study.pretrain:
        return _with_pretraining(study, study.pretrain, registry)
    hosts = {name: registry.hosts[name] for name in study.hosts}
    settings = _setting_names(study, registry)
    _require_moderate_size(study, settings)
    envs = completed_envs(study)

    variants: list[Variant] = []
    # The exact hosts come first, as they do in a report.
    for name, host in sorted(hosts.items(), key=lambda item: item[1].trains_an_agent):
        contenders = _Expansion(study, name, host, settings, registry).variants()
        own_envs = [env for env in envs if env.is_for(name)]
        for env_name, (env, source) in envs_of_host(own_envs, host, registry).items():
            variants += [_on_env(contender, study, host, env, env_name, source) for contender in contenders]
    if not variants and all(env.hosts for env in envs):
        meant = sorted({name for env in envs for name in env.hosts})
        raise UsageError(f"the study's envs are meant for {' and '.join(meant)}, and not for {' or '.join(hosts)}")
    if not variants:
        raise UsageError(
            f"the {' and '.join(hosts)} host needs an env such as tabular/four_rooms, and the study has none"
        )
    return variants


def _with_pretraining(study: Study, stage: Pretrain, registry: Registry) -> list[Variant]:
    """The pretraining of each contender, and then the agents that start from it."""
    settings = _setting_names(study, registry)
    shared_grid = {key: values for key, values in study.grid.items() if _is_a_setting(key, settings)}
    # The study's other settings, such as freezing, are meant for the agents.
    common = {name: value for name, value in study.agent.items() if name in (*ARCHITECTURE, *WHAT_IT_SEES)}
    first_stage = dataclasses.replace(
        study,
        pretrain=None,
        hosts=PRETRAINING_HOST,
        envs=[Env(stage.env)],
        data=stage.data,
        steps=stage.steps,
        alone=True,
        agent=common | stage.agent,
        grid={key: values for key, values in study.grid.items() if key not in shared_grid},
    )
    hosts = [name for name in study.hosts if registry.hosts[name].trains_an_agent and name != PRETRAINING_HOST]
    if not hosts:
        raise UsageError("a study with a stage of pretraining needs a host that trains agents, such as dqn")
    encoders = expand(first_stage, registry)
    bare = dataclasses.replace(
        study, pretrain=None, hosts=hosts, contenders=(), controls=(), baseline={}, grid=shared_grid
    )
    baselines = expand(bare, registry)
    _require_few_enough_runs(len(encoders) * len(baselines) * len(study.seed_list))
    first = [dataclasses.replace(encoder, is_first_stage=True) for encoder in encoders]
    return first + [_starting_from(encoder, baseline) for baseline in baselines for encoder in encoders]


def _starting_from(encoder: Variant, baseline: Variant) -> Variant:
    assert encoder.config is not None and baseline.config is not None
    inherited = {name: x for name, x in encoder.config.settings.items() if name in (*ARCHITECTURE, *WHAT_IT_SEES)}
    # An agent's host may normalise by default, but its encoder must see what it saw in pretraining.
    inherited.setdefault("normalize_observations", False)
    for name in baseline.swept:
        if name in ARCHITECTURE:
            raise UsageError(f"the agents take their {name} from pretraining. Put it in a contender's own grid.")
    config = dataclasses.replace(
        baseline.config, settings={**baseline.config.settings, **inherited}, encoder=encoder.config.encoder
    )
    return dataclasses.replace(
        baseline,
        name=baseline.name if encoder.baseline else _suffixed(encoder.name, baseline.swept),
        contender=baseline.contender if encoder.baseline else encoder.contender,
        swept=encoder.swept | baseline.swept,
        after=encoder.key,
        config=config,
    )


def _on_env(variant: Variant, study: Study, host: Host, env: Env, env_name: str, source: Any) -> Variant:
    assert variant.config is not None
    steps = (env.steps or study.steps) if host.trains_an_agent else 0
    tuned = {**study.baseline, **env.baseline} if variant.baseline else {}
    settings = _known_to(host, {**study.agent, **env.agent, **tuned, **variant.config.settings})
    config = dataclasses.replace(variant.config, env=source, steps=steps, settings=settings, data=env.data)
    return dataclasses.replace(variant, env=env_name, steps=steps, scores=env.scores, config=config)


def _known_to(host: Host, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some settings that a host has. The rest are meant for the study's other hosts."""
    own = {name: value for name, value in settings.items() if name in host.settings.declared}
    return {name: getattr(host.settings(**own), name) for name in own}


def _setting_names(study: Study, registry: Registry) -> set[str]:
    """The names of the settings that the study may use, once every one that it does use has been checked."""
    hosts = [registry.hosts[name] for name in study.hosts]
    # A study that was written for several hosts may be run on just one of them, and a flow takes few settings.
    exact = [host for host in registry.hosts.values() if not host.trains_an_agent]
    trains_agents = any(host.trains_an_agent for host in hosts)
    names = {
        name
        for host in (hosts + exact if trains_agents else registry.hosts.values())
        for name in host.settings.declared
    }
    tables = [study.agent, study.baseline, *(each.agent for each in study.contender_list)]
    for env in study.env_list:
        for name in env.hosts:
            if name not in registry.hosts:
                raise UsageError(unknown("host", name, registry.hosts))
        if any(map(env.is_for, study.hosts)):
            tables += [env.agent, env.baseline]
    for table in tables:
        for name in table:
            if name not in names:
                raise UsageError(unknown("setting", name, names))
    return names


def _require_moderate_size(study: Study, settings: Collection[str]) -> None:
    shared = {key: values for key, values in study.grid.items() if _is_a_setting(key, settings)}
    agents = _size(shared) + sum(_size({**study.grid, **contender.grid}) for contender in study.contender_list)
    _require_few_enough_runs(agents * len(study.envs) * len(study.seed_list))


def _require_few_enough_runs(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(
            f"the study has {runs:,} runs, and may have at most {MOST_RUNS:,}. Split it, or thin its grid."
        )


class _Expansion:
    """The variants of one host, before they are given an env."""

    def __init__(self, study: Study, name: str, host: Host, settings: Collection[str], registry: Registry) -> None:
        self._study, self._name, self._host, self._settings, self._registry = study, name, host, settings, registry
        self._main = main_task(study.main or host.default_main, registry)
        self._shared_grid = {key: values for key, values in study.grid.items() if _is_a_setting(key, settings)}
        self._task_grid = {key: values for key, values in study.grid.items() if key not in self._shared_grid}

    def variants(self) -> list[Variant]:
        if self._task_grid and not self._study.contenders:
            keys = ", ".join(self._task_grid)
            raise UsageError(f"the grid has {keys}, but the study has no contender with such an option")
        found: dict[str, Variant] = {}
        for point in _points(self._shared_grid):
            shared = self._settings_in(point)
            baseline = _suffixed(str(self._main), shared)
            for contender in (Contender(), *self._study.contender_list):
                for own in self._variants_of(contender):
                    assert own.config is not None
                    config = dataclasses.replace(own.config, settings={**own.config.settings, **shared})
                    name = _suffixed(own.name, shared)
                    variant = dataclasses.replace(
                        own, name=name, against=baseline, swept=own.swept | shared, config=config
                    )
                    if found.setdefault(name, variant).config != config:
                        raise UsageError(f"two different contenders are both called {name!r}; give one a name")
        return list(found.values())

    def _variants_of(self, contender: Contender) -> Iterator[Variant]:
        """A variant for each point of a contender's grid."""
        main = self._main if contender.main is None else main_task(contender.main, self._registry)
        tasks = resolve(contender.task, self._registry)
        grid = {} if contender == Contender() else {**self._task_grid, **contender.grid}
        if tasks and self._study.alone and contender.main is None:
            main = Tasks()
        plain_name = self._name_of(contender, self._config(contender, main, tasks, {}), {}, {})
        self._require_clear_keys(contender, grid, tasks or main)
        for point in _points(grid):
            options = {key: value for key, value in point.items() if not _is_a_setting(key, self._settings)}
            settings = self._settings_in(point)
            if tasks:
                config = self._config(contender, main, self._with_options(tasks, options), settings)
            else:
                config = self._config(contender, self._with_options(main, options), tasks, settings)
            yield Variant(
                host=self._name,
                env="",
                name=self._name_of(contender, config, options, settings),
                against="",
                steps=0,
                contender=plain_name,
                swept=options | settings,
                config=config,
            )

    def _config(self, contender: Contender, main: Tasks, tasks: Tasks, settings: Mapping[str, Any]) -> RunConfig:
        config = RunConfig(
            env=None,
            steps=0,
            main=main,
            tasks=tasks,
            settings=_known_to(self._host, {**contender.agent, **settings}),
            in_study=True,
            fit_to_steps=self._study.fit_to_steps,
        )
        if not self._host.trains_an_agent:
            return config
        study = self._study
        return dataclasses.replace(
            config,
            encoder=study.encoder if contender.encoder is None else contender.encoder,
            optimizer=study.optimizer if contender.optimizer is None else contender.optimizer,
            encoder_from=None if study.encoder_from is None else os.fspath(study.encoder_from),
        )

    def _name_of(
        self, contender: Contender, config: RunConfig, options: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> str:
        is_baseline = config.main == self._main and not config.tasks
        if is_baseline and not self._host.trains_an_agent:
            return str(self._main)
        if contender.name:
            return _suffixed(_suffixed(contender.name, options), settings)
        # A spec keeps the form in which it was typed.
        typed = isinstance(contender.task, str) and not options
        spec = " ".join(contender.task.split()) if typed else str(config.tasks)
        if not config.main:
            spec = f"{spec} alone" if spec == str(self._main) else spec
        elif config.main != self._main:
            spec = " + ".join(filter(None, [f"{config.main} as main", spec]))
        elif spec in ("", str(self._main)):
            spec = " + ".join(filter(None, [str(self._main), spec]))
        own = {}
        if contender.encoder is not None and config.encoder is not None:
            own["encoder"] = _name_of_encoder(contender.encoder)
        if contender.optimizer is not None and config.optimizer is not None:
            own["optimizer"] = "own"
        return _suffixed(spec, {**own, **config.settings})

    def _settings_in(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """The host's settings at a point of a grid."""
        settings = {key.removeprefix("agent."): x for key, x in point.items() if _is_a_setting(key, self._settings)}
        for name in settings:
            if name not in self._settings:
                raise UsageError(f"the grid: {unknown('setting', name, self._settings)}")
        return _known_to(self._host, settings)

    def _require_clear_keys(self, contender: Contender, grid: Grid, tasks: Tasks) -> None:
        options = {option for term in tasks for option in options_of(type(term.task))}
        for key in (*grid, *self._shared_grid):
            if key in self._settings and key in options:
                raise UsageError(
                    f"the grid's {key} could be the agent's or a task's. Write agent.{key}, or LABEL.{key}."
                )
        own = [*contender.agent, *(key for key in contender.grid if _is_a_setting(key, self._settings))]
        shared = {key.removeprefix("agent.") for key in self._shared_grid}
        for key in own:
            if key.removeprefix("agent.") in shared:
                raise UsageError(f"a contender sets {key}, which the study's grid also varies. Leave one of them out.")

    def _with_options(self, tasks: Tasks, options: Mapping[str, Any]) -> Tasks:
        """The tasks at a point of a grid, whose keys are options, ``weight``, or either as ``LABEL.key``."""
        terms = tasks.labelled()
        known = {label: {"weight", *options_of(type(term.task))} for label, term in terms.items()}
        for key, value in options.items():
            wanted, _, option = key.rpartition(".")
            changed = [label for label in terms if wanted in ("", label) and option in known[label]]
            if not changed:
                choices = [f"{label}.{each}" if wanted else each for label in known for each in known[label]]
                raise UsageError(f"for {tasks}: {unknown('grid key', key, {*choices, *self._settings})}")
            terms |= {label: _with_option(terms[label], option, value) for label in changed}
        return Tasks(tuple(terms.values()))


def _name_of_encoder(encoder: Any) -> str:
    return encoder if isinstance(encoder, str) else getattr(encoder, "__name__", type(encoder).__name__)


def _with_option(term: Term, option: str, value: Any) -> Term:
    if option == "weight" and "weight" not in options_of(type(term.task)):
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise UsageError(f"the grid's weight must be a number, not {value!r}")
        return dataclasses.replace(term, weight=term.weight * value)
    check_options(type(term.task), Call(1, term.name, {option: value}))
    try:
        return term.with_options({option: value}, {})
    except ValueError as error:
        raise UsageError(f"{term.name}: {error}") from error


def _is_a_setting(key: str, settings: Collection[str]) -> bool:
    return key in settings or key.startswith("agent.")


def _size(grid: Grid) -> int:
    for key, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise UsageError(f"the grid's {key} must be a list of one or more values, not {values!r}")
    return math.prod(map(len, grid.values()))


def _points(grid: Grid) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*grid.values()):
        yield {key: plain(x.item() if hasattr(x, "item") else x) for key, x in zip(grid, values, strict=True)}


def _suffixed(name: str, point: Mapping[str, Any]) -> str:
    words = ", ".join(f"{key}={value}" for key, value in point.items())
    return f"{name} [{words}]" if words else name
