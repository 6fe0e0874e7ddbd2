"""Run one cell for one seed, on either host."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from auxtasks import Registry, Tasks
from auxtasks_benchmarks.runs import Cell, Run, training_outcome
from auxtasks_benchmarks.yardsticks import FLOW_DISCOUNT, FLOW_FEATURES, FLOW_TIME, Yardsticks
from auxtasks_hosts.dqn import Arena, Settings, Trainer
from auxtasks_hosts.mdp import MDP
from auxtasks_hosts.tabular import Flow

_FLOW_TOLERANCE = 1e-8
_KEPT_PROBES = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that a process needs to run a cell.

    Attributes:
        env: an MDP itself and not its name, since a worker may not have its file.
        registration: gymnasium's record of the env, which a script may have registered.
    """

    env: str | MDP
    main: Tasks
    tasks: Tasks
    encoder: str | None = None
    settings: Settings | None = None
    registration: Any = None

    def flow(self, seed: int, registry: Registry) -> Flow:
        problem: Any = {"features": FLOW_FEATURES, "discount": FLOW_DISCOUNT, "seed": seed}
        return Flow(self.env, self.main + self.tasks, registry=registry, **problem)

    def trainer(self, env: Arena | str | MDP, registry: Registry, **options: Any) -> Trainer:
        return Trainer(env, self.tasks, main=self.main, encoder=self.encoder, registry=registry, **options)


class Runner:
    """Runs a cell's seeds in turn, so that they share compiled programs."""

    def __init__(self, cell: Cell, recipe: Recipe, registry: Registry) -> None:
        self._cell, self._recipe, self._registry = cell, recipe, registry
        self._yardsticks = Yardsticks.of(recipe.env)

    @functools.cached_property
    def _trainer(self) -> Trainer:
        if self._recipe.registration:
            import gymnasium

            gymnasium.registry[self._recipe.registration.id] = self._recipe.registration
        recipe, measure = self._recipe, self._yardsticks and self._yardsticks.of_network
        return recipe.trainer(recipe.env, self._registry, settings=recipe.settings, measure=measure)

    def run(self, seed: int, folder: Path | None, report: Callable[[float], None]) -> Run:
        """``report`` is told of the share of the run that is done. Any exception becomes a failed run."""
        try:
            if self._cell.host == "tabular":
                return self._flow(seed)
            return self._train(seed, folder and self._cell.path(folder, seed), report)
        except Exception as error:
            return self._cell.failed(seed, error)

    def _flow(self, seed: int) -> Run:
        result = self._recipe.flow(seed, self._registry).solve(FLOW_TIME, tolerance=_FLOW_TOLERANCE, progress=False)
        rows = [self._registry.measure(features) for features in result.features]
        curves: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0] if name != "dormant_share"}
        curves |= {f"{name}_distance": distances for name, distances in result.distances.items()}
        if self._yardsticks:
            curves["path_error"] = [self._yardsticks.path_error(features) for features in result.features]
        measured = {name: values[-1] for name, values in curves.items()}
        measured |= {"random_distance": result.random_distance, "solver": result.solver, "notes": result.notes}
        return self._cell.run(seed, metrics=measured, curves={name: (result.times, x) for name, x in curves.items()})

    def _train(self, seed: int, out: Path | None, report: Callable[[float], None]) -> Run:
        steps, trainer = self._cell.steps, self._trainer
        result = trainer.run(
            steps,
            seed=seed,
            out=out,
            progress=False,
            extendable=False,
            callback=lambda row: report(row["step"] / steps),
        )
        outcome = training_outcome(result.summary(), result.log, trainer.learner.objective.main)
        outcome["metrics"]["parameters"] = sum(leaf.size for leaf in jax.tree.leaves(result.params))
        if self._yardsticks:
            outcome["metrics"]["random_distance"] = self._yardsticks.random_distance
        kept = np.sort(np.random.default_rng(0).permutation(len(result.features))[:_KEPT_PROBES])
        return self._cell.run(seed, result.features[kept].astype(np.float32), **outcome)
