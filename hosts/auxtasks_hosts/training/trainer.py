"""Set an agent up once, and train it for any number of seeds."""

from __future__ import annotations

import functools
import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import optax

from auxtasks import AuxTask, PyTree, Registry, Tasks, TasksLike, UsageError, ValueTask
from auxtasks.devices import find_device, on_device, require_device_name
from auxtasks.errors import require_count
from auxtasks.folders import stored_settings
from auxtasks.identity import Identity
from auxtasks.identity.defaults import changed_defaults, stored_defaults, with_stored_task_defaults
from auxtasks.identity.digests import digest
from auxtasks.identity.format1 import upgraded
from auxtasks.main_policy import main_task
from auxtasks.registry import resolve
from auxtasks_hosts.cpu import allocator
from auxtasks_hosts.data.dataset import Dataset
from auxtasks_hosts.data.loading import DataLike, load_dataset
from auxtasks_hosts.defaults import TRAINING_HOST
from auxtasks_hosts.envs.catalogue import EnvLike, family_of, find_env
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import Spaces
from auxtasks_hosts.networks.adapters import EncoderLike, by_name
from auxtasks_hosts.training import limits
from auxtasks_hosts.training.agent_identity import AgentIdentity
from auxtasks_hosts.training.arena import Arena, SettingsLike, given_in
from auxtasks_hosts.training.checkpoints import from_arrays
from auxtasks_hosts.training.device_rule import seeds_a_core_for_gpu
from auxtasks_hosts.training.monitor import Measure
from auxtasks_hosts.training.offline import check_origin, offline_defaults, without_settings_of_play
from auxtasks_hosts.training.records import Callback
from auxtasks_hosts.training.results import TrainResult
from auxtasks_hosts.training.runner import Runner, SeedPlan
from auxtasks_hosts.training.settings import TrainingSettings
from auxtasks_hosts.training.stored_encoder import ARCHITECTURE, StoredEncoder, Weights

if TYPE_CHECKING:
    from auxtasks_hosts.training.host import DeepHost

_OF_THE_OPTIMIZER = ("optimizer", "learning_rate", "optimizer_epsilon")
_ATARI_BATCH_IN_A_THREADS_HEAP = 40
_log = logging.getLogger("auxtasks")


class Trainer:
    """An agent on an env, checked and ready to run. Runs of one trainer share its compiled programs.

    The arguments are those of ``train``. An ``Arena``, which several trainers can share, may stand in
    for ``env`` and ``settings``.

    Args:
        defaults: values that outrank the env family's defaults, though not ``settings``.
        measure: turns ``[n, K]`` features into more metrics by name.
        check_memory: without it, the run need not fit on this machine.

    Attributes:
        settings: with every default filled in.
        device: the JAX device on which ``run`` trains.
    """

    def __init__(
        self,
        env: EnvLike | Arena | None = None,
        tasks: TasksLike = (),
        *,
        main: TasksLike | None = None,
        settings: SettingsLike = None,
        encoder: EncoderLike | str | None = None,
        optimizer: optax.GradientTransformation | None = None,
        encoder_from: str | os.PathLike[str] | None = None,
        data: DataLike | None = None,
        host: str = TRAINING_HOST,
        device: str = "auto",
        registry: Registry | None = None,
        defaults: Mapping[str, Any] | None = None,
        measure: Measure | None = None,
        check_memory: bool = True,
    ) -> None:
        require_device_name(device)
        self._registry = registry = registry or Registry()
        deep_host = find_deep_host(host, registry)
        self._main = _main_of(deep_host, main, registry)
        self._tasks = resolve(tasks, registry)
        if not (self._main or self._tasks):
            raise UsageError("pretraining needs at least one task, such as random_cumulants")
        arena_data = env.data.dataset if isinstance(env, Arena) and env.data else None
        dataset = arena_data if data is None else load_dataset(data)
        self._source = find_env(_source_of(env, dataset, deep_host.algorithm.acts), registry)
        self._given = given_in(env.given if isinstance(env, Arena) and settings is None else settings)
        self._family = family_of(self._source)
        if dataset:
            self._given = without_settings_of_play(self._given)
            defaults = {**(defaults or {}), **offline_defaults(dataset, self._source)}
        # A run that keeps older defaults needs a trainer that differs from this one in nothing else.
        self._rebuild = functools.partial(
            Trainer,
            settings=self._given,
            encoder=encoder,
            optimizer=optimizer,
            encoder_from=encoder_from,
            host=host,
            device=device,
            registry=registry,
            measure=measure,
            check_memory=check_memory,
        )
        stored = None if encoder_from is None else StoredEncoder.read(encoder_from)
        if stored:
            defaults = {**(defaults or {}), **stored.defaults(self._given, self._family)}
            encoder = stored.encoder(encoder)
        self._first_weights = stored.weights if stored else None
        self.settings: TrainingSettings = deep_host.settings.of(self._given).resolved(self._family, defaults)
        self._defaults = deep_host.settings().resolved(self._family, defaults).given()
        _require_no_ignored_settings(self._given, encoder, optimizer)

        choose_heaps(self._family, self.settings, self._main + self._tasks)
        # The sample of random play is then the same whichever device trains, and so is the run's identity.
        with on_device("cpu"):
            self.arena = self._arena_for(env, dataset, reusable=dataset is arena_data)
            self.env = self.arena.env
            network = by_name(encoder, registry) if isinstance(encoder, str) else encoder
            self.algorithm = deep_host.algorithm(self.arena, self.settings, self._main, self._tasks, network, optimizer)
            if stored:
                self._encoder_params(stored.weights, f"the encoder in {stored.folder}")

        def measure_all(features: np.ndarray) -> dict[str, float | None]:
            return registry.measure(features) | (measure(features) if measure else {})

        self.runner = Runner(self.algorithm, self.arena, measure_all, str(self._main + self._tasks))
        self.loop = self.runner.loop
        self.device = find_device(device, prefers_gpu=seeds_a_core_for_gpu(self.loop) == 0)
        if check_memory:
            with on_device(self.device):
                limits.require_room_to_train(self.loop)
        self._identity = AgentIdentity(host, self.arena, self.algorithm, self._defaults, encoder, optimizer, registry)

    def _arena_for(self, env: EnvLike | Arena | None, dataset: Dataset | None, reusable: bool) -> Arena:
        env_settings = {name: getattr(self.settings, name) for name in EnvSettings.declared}
        if reusable and isinstance(env, Arena) and env.env_settings.given() == env_settings:
            arena = env
        else:
            arena = Arena(self._source, env_settings, self._registry, dataset)
        if dataset:
            check_origin(dataset, arena.env, self.settings, env_was_given=env is not None)
        return arena

    @on_device("cpu")
    def describe(self, seed: int = 0, afresh: bool = True, weights: Weights | None = None) -> Identity:
        """All that decides what a run learns. Unless ``afresh``, a Python env that was probed is not probed again."""
        if not self._identity.is_traced:
            # Programs that were compiled earlier might hold older code than the identity is about to describe.
            self.runner.compiler.forget()
        elif afresh:
            self.arena.refresh_fingerprint()
        identity = self._identity.of_seed(seed)
        if weights := weights or self._first_weights:
            return identity.with_settings(first_weights=digest(*(weights[name] for name in sorted(weights))))
        return identity

    def warnings(self, steps: int) -> list[str]:
        """What is wrong with a run of so many steps, though it can go ahead."""
        rule = self.algorithm.rule
        warnings = []
        if self.loop.schedule.updates_by(steps) == 0:
            where = "within the warm-up" if steps <= rule.warmup else "before the first update"
            warnings.append(f"runs of {steps:,} steps end {where}, so nothing is learned.")
        if rule.batch_size > rule.size:
            warnings.append(
                f"a batch of {rule.batch_size:,} is larger than the replay of {rule.size:,}, so it repeats transitions."
            )
        return warnings

    def run(
        self,
        steps: int,
        *,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        progress: bool = True,
        callback: Callback | None = None,
        tensorboard: bool = False,
    ) -> TrainResult:
        """Train one seed. The arguments are those of ``train``."""
        require_count("steps", steps, most=2**62)
        require_count("seed", seed, least=0, most=2**63)
        trainer = self._with_the_defaults_of(out)
        for warning in trainer.warnings(steps):
            _log.warning("On %s, %s", self.env.name, warning)
        plan = trainer.plan_seed(seed, functools.partial(trainer.describe, seed), out)
        with on_device(self.device):
            return trainer.runner.run_alone(plan, steps, progress, callback, tensorboard)

    def plan_seed(
        self,
        seed: int,
        describe: Callable[[], Identity],
        out: str | os.PathLike[str] | None,
        weights: Weights | None = None,
    ) -> SeedPlan:
        """One seed for the ``runner``, with exactly this trainer's settings. The encoder starts from any weights."""
        weights = weights or self._first_weights
        encoder_params = self._encoder_params(weights, "the pretrained encoder") if weights else None
        return SeedPlan(seed=seed, describe=describe, out=out, encoder_params=encoder_params)

    def _encoder_params(self, weights: Weights, whose: str) -> PyTree:
        shapes = self.algorithm.network.base_params(self.algorithm.param_shapes["encoder"])
        try:
            return from_arrays(shapes, weights)
        except UsageError:
            raise UsageError(
                f"{whose} does not fit {self.env.name}, whose observations have shape "
                f"{self.algorithm.objective.spec.obs_shape}. It needs the observations that it was trained on."
            ) from None

    def _with_the_defaults_of(self, out: str | os.PathLike[str] | None) -> Trainer:
        """This trainer; or, if ``out`` holds a run that was begun under other defaults, one that has those."""
        stored = stored_settings(out, "train")
        if stored is None:
            return self
        stored = upgraded(stored)
        if (stored["env"], stored["host"]) != (self.env.name, self._identity.host):
            return self
        defaults = stored_defaults(stored)
        main, tasks, kept = with_stored_task_defaults(self._main, self._tasks, stored)
        kept += changed_defaults(defaults, self._defaults, self._given)
        if not kept:
            return self
        trainer = self._rebuild(self.arena, tasks, main=main, defaults=self._defaults | defaults)
        if not trainer.describe(stored["seed"]).changes_since(stored):
            _log.warning("%s keeps the defaults that it was begun with: %s.", out, ", ".join(kept))
        return trainer


def choose_heaps(family: str, settings: TrainingSettings, tasks: Tasks) -> None:
    """Share one heap if an update's scratch memory will not fit in a thread's own.

    That must be done before XLA's or the emulator's threads start, so it goes by a guess at the size.
    """

    def adds_only_heads(task: AuxTask) -> bool:
        return isinstance(task, ValueTask) and task.horizon == 1 and type(task).update_state is ValueTask.update_state

    small_batch = getattr(settings, "batch_size", math.inf) <= _ATARI_BATCH_IN_A_THREADS_HEAP
    if family == "atari" and not (small_batch and all(adds_only_heads(term.task) for term in tasks)):
        allocator.share_one_heap()


def _source_of(env: EnvLike | Arena | None, dataset: Dataset | None, acts: bool) -> EnvLike:
    if env is not None:
        return env.source if isinstance(env, Arena) else env
    if dataset is None:
        raise UsageError("a run needs an env to play (--env) or a dataset to learn from (--data)")
    source = dataset.env()
    if acts and isinstance(source, Spaces):
        raise UsageError(f"{dataset.name} names no env that can be played. Give the env on which to evaluate.")
    return source


def _main_of(host: DeepHost, main: TasksLike | None, registry: Registry) -> Tasks:
    if main or host.algorithm.acts:
        return main_task(main or host.default_main, registry)
    return Tasks()


def find_deep_host(name: str, registry: Registry) -> DeepHost:
    host = registry.hosts[name]
    if not hasattr(host, "algorithm"):
        raise UsageError(f"the {name} host trains no agent of this kind. Choose a host such as {TRAINING_HOST}.")
    return host


def _require_no_ignored_settings(given: Mapping[str, Any], encoder: Any, optimizer: Any) -> None:
    for kind, own, names in (("encoder", encoder, ARCHITECTURE), ("optimizer", optimizer, _OF_THE_OPTIMIZER)):
        ignored = [name for name in names if name in given]
        if own is not None and ignored:
            raise UsageError(
                f"the {kind} that was given would ignore the settings {', '.join(ignored)}; leave them out"
            )
