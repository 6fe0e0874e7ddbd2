"""Turn an algorithm into a host, with resuming, logs, studies and reports."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from auxtasks import (
    HostMetrics,
    Overview,
    Printout,
    Registry,
    RunConfig,
    RunFailed,
    SeedResult,
    Tasks,
    TasksLike,
    Unsupported,
    UsageError,
    metrics,
)
from auxtasks.devices import current_device, on_device
from auxtasks.identity import Identity
from auxtasks.identity.defaults import changed_defaults
from auxtasks.output import saved_in, table
from auxtasks.testing.synthetic import CONTINUOUS
from auxtasks_hosts.data.dataset import Dataset
from auxtasks_hosts.data.loading import DataLike, load_dataset
from auxtasks_hosts.envs.catalogue import EnvLike, FoundEnv, find_env
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import Spaces
from auxtasks_hosts.tabular.exact_metrics import ExactMetrics
from auxtasks_hosts.training import limits
from auxtasks_hosts.training.algorithm import Algorithm
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.checkpoints import to_arrays
from auxtasks_hosts.training.device_rule import seeds_a_core_for_gpu
from auxtasks_hosts.training.offline import offline_defaults
from auxtasks_hosts.training.results import TrainResult, seed_result
from auxtasks_hosts.training.runner import SeedPlan
from auxtasks_hosts.training.settings import TrainingSettings
from auxtasks_hosts.training.stored_encoder import StoredEncoder, Weights
from auxtasks_hosts.training.trainer import Trainer, choose_heaps

_RETURNS = ("eval_return", "train_return")
_CURVE_POINTS = 25
_KEPT_PROBES = 512


class DeepHost:
    """The host of an ``Algorithm``. Offer one through the hook ``auxtasks_hosts``.

    Args:
        settings: the algorithm's settings class.
        default_main: the task on which its agents act, unless the user chooses another.
        title: what reports call it; by default the name of the algorithm's class.
    """

    trains_an_agent = True

    def __init__(
        self,
        algorithm: type[Algorithm[Any]],
        settings: type[TrainingSettings],
        default_main: TasksLike = "q",
        title: str | None = None,
    ) -> None:
        self.algorithm, self.settings, self.default_main = algorithm, settings, default_main
        self.inputs: Sequence[str] = ("vector", "image", *[CONTINUOUS] * algorithm.continuous_actions)
        self.metrics = HostMetrics(title=title or algorithm.__name__)

    def find_env(self, env: EnvLike, registry: Registry) -> tuple[str, SharedEnv]:
        found = find_env(env, registry)
        return found.name, SharedEnv(found)

    def prepare(self, config: RunConfig, registry: Registry) -> TrainingExperiment:
        return TrainingExperiment(self, config, registry)

    def check(self, tasks: Tasks, registry: Registry) -> None:
        settings = {"n_step": 2} if "n_step" in self.settings.declared else {}
        set_up = functools.partial(Trainer, tasks=tasks, host=self.name_in(registry), registry=registry)
        try:
            set_up(_small_arena("one_hot"), settings=settings)
        except Unsupported:
            set_up(_small_arena("pixels"), settings=settings | {"observation": "pixels"})

    def name_in(self, registry: Registry) -> str:
        return next(name for name in registry.hosts if registry.hosts[name] is self)


@functools.cache
def _small_arena(observation: str) -> Arena:
    return Arena("tabular/four_rooms", {"observation": observation})


class SharedEnv:
    """An env of a study, whose contenders share what is slow to make. None of that is sent to a worker."""

    def __init__(self, found: FoundEnv) -> None:
        self.found = found
        self._datasets: dict[int, tuple[DataLike, Dataset]] = {}
        self._arenas: dict[Any, Arena] = {}

    def __reduce__(self) -> Any:
        return SharedEnv, (self.found,)

    def dataset(self, data: DataLike) -> Dataset:
        if id(data) not in self._datasets:
            # Keeping the object keeps its id from being used again.
            self._datasets[id(data)] = data, load_dataset(data)
        return self._datasets[id(data)][1]

    def arena(self, settings: TrainingSettings, registry: Registry, dataset: Dataset | None) -> Arena:
        own = {name: getattr(settings, name) for name in EnvSettings.declared}
        key = (*own.values(), dataset)
        if key not in self._arenas:
            # A study's MDP is known by its own name, so the file that it came from may move.
            source = self.found.source if self.found.name.startswith("tabular/") else self.found
            self._arenas[key] = Arena(source, own, registry, dataset)
        return self._arenas[key]

    @functools.cached_property
    def exact_metrics(self) -> ExactMetrics:
        return ExactMetrics(self.found.source)


class TrainingExperiment:
    """One configuration of a deep host."""

    def __init__(self, host: DeepHost, config: RunConfig, registry: Registry) -> None:
        self._config, self._registry = config, registry
        self._env: SharedEnv = config.env
        settings, defaults = dict(config.settings), dict(config.defaults)
        env: EnvLike | Arena | None = None if config.env is None else self._env.found
        self._kept: list[str] = []
        self._is_exact = False
        if config.in_study:
            family = self._env.found.family
            dataset = None if config.data is None else self._env.dataset(config.data)
            today = _study_defaults(host.settings().resolved(family), config)
            if dataset:
                today |= offline_defaults(dataset, self._env.found)
                if host.algorithm.acts and isinstance(self._env.found.source, Spaces):
                    raise UsageError(f"{dataset.name} names no env that can be played. Give the study an env.")
            if config.encoder_from:
                today |= StoredEncoder.read(config.encoder_from).defaults(settings, family)
            self._kept = changed_defaults(defaults, today, settings)
            defaults = today | defaults
            resolved = host.settings.of(settings).resolved(family, defaults)
            settings |= {name: value for name, value in resolved.limits_for(config.steps).items() if name in settings}
            choose_heaps(family, resolved, config.main + config.tasks)
            env = self._env.arena(resolved, registry, dataset)
            if host.algorithm.acts and not config.main:
                raise UsageError("an agent needs a main task to act on, so its contenders cannot train alone")
            self._is_exact = env.probes_every_state
        self._trainer = Trainer(
            env,
            config.tasks,
            main=config.main,
            settings=settings,
            encoder=config.encoder,
            optimizer=config.optimizer,
            encoder_from=config.encoder_from,
            data=None if config.in_study else config.data,
            host=host.name_in(registry),
            device=config.device,
            registry=registry,
            defaults=defaults,
            measure=self._exact_metrics if self._is_exact else None,
            check_memory=False,
        )

    def _exact_metrics(self, features: np.ndarray) -> dict[str, float | None]:
        return self._env.exact_metrics.of_network(features)

    @functools.cached_property
    def _identity(self) -> Identity:
        settings = self._trainer.settings
        reporting = {name: getattr(settings, name) for name in settings.names("reporting")}
        identity = self._trainer.describe(afresh=False).with_settings(reporting=reporting)
        return identity.with_settings(pretrained=self._config.first_stage) if self._config.first_stage else identity

    def describe(self) -> Identity:
        return self._identity

    def overview(self) -> Overview:
        trainer = self._trainer
        notes = trainer.warnings(self._config.steps)
        if self._kept:
            notes.append(f"the study keeps the defaults that it was begun with: {', '.join(self._kept)}.")
        names = [*metrics.summary(np.ones((1, 1))), *self._registry.metrics, "cka_to_start"]
        if trainer.algorithm.acts:
            names += ["eval_return"] if trainer.algorithm.data else _RETURNS
        if self._is_exact:
            names += ["goal_transfer", "value_probe", "path_error", "ebf_distance", "rsbf_distance"]
        return Overview(
            memory_bytes=trainer.loop.replay_bytes,
            batches_seeds=trainer.runner.batches_seeds,
            seeds_a_core_for_gpu=seeds_a_core_for_gpu(trainer.loop),
            metrics=names,
            reference_scores=dict.fromkeys(_RETURNS, trainer.arena.reference_scores) | {"goal_transfer": (0, 1)},
            probes=hashlib.sha256(trainer.arena.probes.tobytes()).hexdigest()[:10],
            notes=notes,
        )

    def require_room(self) -> None:
        with on_device(current_device() if self._config.in_study else self._trainer.device):
            limits.require_room_to_train(self._trainer.loop)

    def run(
        self,
        seeds: Sequence[int],
        out: Mapping[int, Path],
        progress: Callable[[float], None],
        init: Mapping[int, Weights],
    ) -> Iterator[SeedResult]:
        runner, steps = self._trainer.runner, self._config.steps

        def plan(seed: int) -> SeedPlan:
            return self._plan_seed(seed, out.get(seed), init.get(seed))

        if len(seeds) > 1 and runner.batches_seeds:
            outcomes = runner.run_together([*map(plan, seeds)], steps, lambda step: progress(step / steps))
            for seed, each in outcomes.items():
                yield SeedResult(seed=seed, error=each) if isinstance(each, Exception) else self._measured(seed, each)
            return
        for seed in seeds:
            try:
                result = runner.run_alone(
                    plan(seed), steps, callback=lambda row: progress(row["step"] / steps), extendable=False
                )
                yield self._measured(seed, result)
            except Exception as error:
                yield SeedResult(seed=seed, error=error)

    def _plan_seed(self, seed: int, out: Path | None, weights: Weights | None) -> SeedPlan:
        begun_with = self._identity.description(with_numbers=False)
        identity = self._trainer.describe(seed, weights=weights)
        if changes := identity.code_changes_since(begun_with):
            raise RunFailed(f"since the study was started, {'; '.join(changes)}. Run the study again.")
        return self._trainer.plan_seed(seed, lambda: identity, out, weights)

    def _measured(self, seed: int, result: TrainResult) -> SeedResult:
        trainer = self._trainer
        measured = seed_result(seed, result.summary(), result.log, trainer.algorithm.objective.main)
        measured.metrics["parameters"] = sum(leaf.size for leaf in jax.tree.leaves(result.params))
        if self._is_exact:
            measured.metrics["random_distance"] = self._env.exact_metrics.random_distance
        if self._is_exact and not trainer.algorithm.acts:
            exact = self._env.exact_metrics
            measured.metrics["untrained_goal_transfer"] = exact.goal_transfer(result.untrained_features)
            measured.metrics["rsbf_goal_transfer"] = exact.rsbf_goal_transfer(result.features.shape[1])
        encoder = to_arrays(trainer.algorithm.network.base_params(result.params["encoder"]))
        kept = np.sort(np.random.default_rng(0).permutation(len(result.features))[:_KEPT_PROBES])
        return dataclasses.replace(measured, features=result.features[kept].astype(np.float32), encoder=encoder)

    def train(self, seed: int, out: Path | None, tensorboard: bool) -> Printout:
        from auxtasks_hosts.figures import save_figure
        from auxtasks_hosts.training.plots import overview

        result = self._trainer.run(self._config.steps, seed=seed, out=out, tensorboard=tensorboard)
        if result.out:
            save_figure(overview(result), result.out / "training.png")
        resumed = f" (resumed from {result.resumed_from:,})" if result.resumed_from else ""
        rows = {
            "steps": f"{result.steps:,}{resumed}",
            "updates": f"{result.updates:,}",
            "steps a second": result.steps_per_second,
        }
        if result.eval_returns.size:
            rows[f"greedy return, mean of {len(result.eval_returns)}"] = result.eval_return
        rows |= {name.replace("_", " "): value for name, value in result.representation.items()}
        heading = f"{result.tasks} on {result.env}"
        if self._config.data:
            heading += f", from {self._config.data}"
        return Printout(result.summary(), [heading, table(["measure", "value"], rows.items()), saved_in(result.out)])


def _study_defaults(usual: TrainingSettings, config: RunConfig) -> dict[str, Any]:
    """Today's defaults for a study's runs, which depend on how long these are."""
    defaults = usual.given() | {"log_every": max(config.steps // _CURVE_POINTS, 1)}
    if config.fit_to_steps:
        defaults |= usual.shortened_defaults(config.steps)
    return defaults | usual.limits_for(config.steps)
