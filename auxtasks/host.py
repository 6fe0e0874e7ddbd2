"""The interface of a host, which is anything that runs tasks: an RL algorithm, or the exact flow."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np

    from auxtasks.composition import Tasks, TasksLike
    from auxtasks.identity import Identity
    from auxtasks.output import Printout
    from auxtasks.registry import Registry
    from auxtasks.settings import HostSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that decides a run, apart from its host and its seed.

    Attributes:
        env: what the host's ``find_env`` gave.
        settings: those of the host's settings that the user chose, by name.
        main: empty if the tasks train alone.
        defaults: values that outrank the host's own defaults, such as those that a stored study began with.
        encoder: a registered encoder's spec, the user's own encoder, or None for one that suits the observations.
        optimizer: the user's own optax optimiser, if there is one.
        encoder_from: the folder of the run whose encoder it starts from.
        first_stage: in a study, the folder of the runs whose encoders it starts from, seed by seed.
        data: a dataset, or its path or id, to learn from instead of playing the env. ``env`` may then be None.
        in_study: the run belongs to a study, so it will never be extended.
        device: for a run outside a study, ``cpu``, ``gpu`` or ``auto``. A study sets JAX's default device instead.
        fit_to_steps: shorten any default period that is too long for ``steps``.
    """

    env: Any
    steps: int
    main: Tasks
    tasks: Tasks
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    encoder: Any = None
    optimizer: Any = None
    encoder_from: str | None = None
    first_stage: str | None = None
    data: Any = None
    in_study: bool = False
    device: str = "auto"
    fit_to_steps: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostMetrics:
    """How a report shows a host's results. The defaults suit a host that trains an agent.

    Attributes:
        title: what tables call the host.
        x_axis: what its curves are drawn against.
        score: the metric that standings rank, or None if the host has no standings.
        curve: the metric of the learning curve, whose mean over training is the AUC.
        columns: the other metrics in the host's main table.
        overview: the metrics in its main picture.
        setting: what its main table's title says of the conditions.
        note: what is printed under that table.
    """

    title: str
    x_axis: str = "steps"
    score: str | None = "eval_return"
    curve: str | None = "train_return"
    columns: Sequence[str] = ("feature_rank", "feature_norm", "ebf_distance", "rsbf_distance", "gradient_share")
    overview: Sequence[str] = ("train_return", "feature_rank", "feature_norm")
    setting: str = ""
    note: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedResult:
    """What one seed of a study gave.

    Attributes:
        metrics: numbers by name. One that is not defined is None.
        curves: by metric, a list of positions on the x-axis and a list of values.
        features: ``[n, K]``, the final features on the probe states, if contenders' features can be compared.
        encoder: the final encoder's arrays by name, if a later stage can start from them.
        error: why the run failed, if it did.
    """

    seed: int
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    curves: dict[str, Any] = dataclasses.field(default_factory=dict)
    features: np.ndarray | None = None
    encoder: dict[str, np.ndarray] | None = None
    error: Exception | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overview:
    """What a study needs to know of an experiment before it runs.

    Attributes:
        memory_bytes: the memory that one run needs, beyond that of an idle process.
        batches_seeds: whether the seeds that ``run`` is given train together, in one program.
        seeds_a_core_for_gpu: how many seeds there must be for each CPU core, before a GPU finishes them sooner.
            None if it cannot use a GPU.
        metrics: the names of the metrics that a study may rank its runs by, if they are known beforehand.
        reference_scores: by metric, the values that normalise to 0 and to 1, where they are known.
        probes: a digest of the states on which features are measured.
        notes: anything that the user should be told.
    """

    memory_bytes: int = 0
    batches_seeds: bool = False
    seeds_a_core_for_gpu: float | None = None
    metrics: Sequence[str] = ()
    reference_scores: Mapping[str, tuple[float, float] | None] = dataclasses.field(default_factory=dict)
    probes: str = ""
    notes: Sequence[str] = ()


class Experiment(Protocol):
    """A run's configuration, checked and ready to run. Its seeds share whatever it compiles."""

    def describe(self) -> Identity:
        """What it computes."""

    def overview(self) -> Overview:
        """What a study needs to know of it."""

    def require_room(self) -> None:
        """Raise ``UsageError`` if a run would not fit in this machine's memory."""

    def run(
        self,
        seeds: Sequence[int],
        out: Mapping[int, Path],
        progress: Callable[[float], None],
        init: Mapping[int, dict[str, np.ndarray]],
    ) -> Iterator[SeedResult]:
        """Run some seeds of a study, in any order, on JAX's default device. One that fails must not stop the others.

        Args:
            out: for each seed that has one, a folder in which to keep checkpoints and from which to resume.
            progress: to be called now and then with the share of each run that is done.
            init: for each seed that has one, the ``encoder`` that an earlier stage gave.
        """

    def train(self, seed: int, out: Path | None, tensorboard: bool) -> Printout:
        """Run one seed for ``auxtasks train``."""


@runtime_checkable
class Host(Protocol):
    """A way of running tasks. A plugin offers hosts through the hook ``auxtasks_hosts``.

    Attributes:
        settings: its settings, which become its flags and its study keys.
        metrics: how reports show its results.
        default_main: the main task, unless the user chooses another.
        trains_an_agent: if it does not, then steps, agent settings and encoders make no difference to it.
        inputs: which of ``vector``, ``image`` and ``tabular`` observations it gives to tasks.
    """

    settings: type[HostSettings]
    metrics: HostMetrics
    default_main: TasksLike
    trains_an_agent: bool
    inputs: Sequence[str]

    def find_env(self, env: Any, registry: Registry) -> tuple[str, Any] | None:
        """The env's name, and the env in a form that can be sent to another machine. None if it cannot run here.

        ``env`` is an id, or any object that a study was given as an env.
        """

    def prepare(self, config: RunConfig, registry: Registry) -> Experiment:
        """Check a configuration. Raise ``UsageError`` for whatever would stop it from running."""

    def check(self, tasks: Tasks, registry: Registry) -> None:
        """Set the tasks up on a small problem, for ``auxtasks check``."""
