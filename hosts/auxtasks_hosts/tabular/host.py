"""The exact flow as a host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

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
    UsageError,
)
from auxtasks.calls import parse_id
from auxtasks.identity import Identity
from auxtasks_hosts.envs.catalogue import EnvLike, find_env
from auxtasks_hosts.mdp import MDP
from auxtasks_hosts.tabular.exact_metrics import FLOW_DISCOUNT, FLOW_FEATURES, FLOW_TIME, MOST_STATES, ExactMetrics
from auxtasks_hosts.tabular.flows import Flow
from auxtasks_hosts.tabular.settings import FlowSettings

_TOLERANCE = 1e-8


class TabularHost:
    """Follows the exact flow of a few features on the MDP of each ``tabular/`` env."""

    settings = FlowSettings
    default_main: TasksLike = "q"
    trains_an_agent = False
    inputs: Sequence[str] = ("tabular",)
    metrics = HostMetrics(
        title="Tabular flow",
        x_axis="time",
        score=None,
        curve=None,
        columns=("solver", "feature_rank", "feature_norm", "ebf_distance", "rsbf_distance", "path_error"),
        overview=("ebf_distance", "effective_rank", "feature_norm"),
        setting=f"features at time {FLOW_TIME:g}, under the uniform policy",
        note=(
            "Unless the study trains its contenders alone, each is added to the main task. "
            "The EBFs are the leading eigenvectors of the transitions, and "
            "the RSBFs are the leading singular vectors of the successor representation. Distances are Grassmann "
            f"distances, in radians, from the span of the features, of which there are {FLOW_FEATURES} by default. "
            "Path error is the error of the best linear fit to the values along policy iteration."
        ),
    )

    def find_env(self, env: EnvLike, registry: Registry) -> tuple[str, MDP] | None:
        # Other ids are not looked up, since their packages need not be installed for the flow's sake.
        if isinstance(env, str) and not (env.startswith("tabular/") or parse_id(env).name in registry.envs):
            return None
        found = find_env(env, registry)
        return (found.name.removeprefix("tabular/"), found.source) if found.family == "tabular" else None

    def prepare(self, config: RunConfig, registry: Registry) -> FlowExperiment:
        if config.encoder or config.encoder_from or config.first_stage:
            raise UsageError("the flow's features are a table, so it takes no encoder")
        return FlowExperiment(config, registry)

    def check(self, tasks: Tasks, registry: Registry) -> None:
        Flow("chain", tasks, features=16, registry=registry)


class FlowExperiment:
    """The flow under one sum of tasks."""

    def __init__(self, config: RunConfig, registry: Registry) -> None:
        self._mdp: MDP = config.env
        self._tasks = config.main + config.tasks
        self._registry = registry
        self._features = FlowSettings.of(config.settings).resolved("tabular", config.defaults).flow_features
        try:
            self._identity = self._flow(0).describe()
        except RunFailed:
            # This is the task's failure and not the user's mistake. Its runs will meet it again, and report it.
            self._identity = Identity({}, {})

    def _flow(self, seed: int) -> Flow:
        return Flow(
            self._mdp, self._tasks, features=self._features, discount=FLOW_DISCOUNT, seed=seed, registry=self._registry
        )

    @functools.cached_property
    def _exact_metrics(self) -> ExactMetrics | None:
        return ExactMetrics(self._mdp) if self._mdp.num_states <= MOST_STATES else None

    def describe(self) -> Identity:
        return self._identity

    def overview(self) -> Overview:
        return Overview(reference_scores={"goal_transfer": (0, 1)})

    def require_room(self) -> None:
        """A flow checks its own memory as it is set up."""

    def run(
        self, seeds: Sequence[int], out: Mapping[int, Path], progress: Callable[[float], None], init: Mapping[int, Any]
    ) -> Iterator[SeedResult]:
        for seed in seeds:
            try:
                yield self._run_seed(seed)
            except Exception as error:
                yield SeedResult(seed=seed, error=error)

    def _run_seed(self, seed: int) -> SeedResult:
        result = self._flow(seed).solve(FLOW_TIME, tolerance=_TOLERANCE, progress=False)
        rows = [self._registry.measure(features) for features in result.features]
        curves: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0] if name != "dormant_share"}
        curves |= {f"{name}_distance": distances for name, distances in result.distances.items()}
        if self._exact_metrics:
            curves["path_error"] = [self._exact_metrics.path_error(features) for features in result.features]
        metrics = {name: values[-1] for name, values in curves.items()}
        if self._exact_metrics:
            metrics["goal_transfer"] = self._exact_metrics.goal_transfer(result.features[-1])
            metrics["untrained_goal_transfer"] = self._exact_metrics.goal_transfer(result.features[0])
            metrics["rsbf_goal_transfer"] = self._exact_metrics.rsbf_goal_transfer(self._features)
        metrics |= {"random_distance": result.random_distance, "solver": result.solver, "notes": result.notes}
        return SeedResult(seed=seed, metrics=metrics, curves={name: (result.times, x) for name, x in curves.items()})

    def train(self, seed: int, out: Path | None, tensorboard: bool) -> Printout:
        if tensorboard:
            raise UsageError("the flow writes no log for TensorBoard")
        return self._flow(seed).solve(FLOW_TIME, out=out).printout()
