"""A solved flow, and what can be measured of it."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from auxtasks import PyTree, RunFailed, metrics
from auxtasks.folders import replacing, write_json
from auxtasks.metrics import UndefinedSubspace
from auxtasks.output import Printout, number, saved_in, table
from auxtasks_hosts.mdp import goal_transfer
from auxtasks_hosts.tabular import bases
from auxtasks_hosts.tabular.exact_metrics import MOST_STATES

if TYPE_CHECKING:
    from auxtasks_hosts.tabular.flows import Flow


@dataclasses.dataclass(frozen=True, eq=False)
class FlowResult:
    """The flow at T times. A distance that is not defined is NaN, and ``notes`` says why.

    Attributes:
        features: ``[T, n, K]``.
        params: by label, each task's parameters, with a leading axis of T. Heads are its ``"kernel"``.
        solver: ``exact``, ``ode`` or ``stepped``.
        resolution: directions weaker than this share of the strongest are lost in the solver's error.
    """

    flow: Flow = dataclasses.field(repr=False)
    times: np.ndarray = dataclasses.field(repr=False)
    features: np.ndarray = dataclasses.field(repr=False)
    params: dict[str, PyTree] = dataclasses.field(repr=False)
    solver: str
    resolution: float
    out: Path | None = None

    @functools.cached_property
    def singular_values(self) -> np.ndarray:
        """``[T, K]``."""
        return np.array([metrics.singular_values(features) for features in self.features])

    @property
    def norms(self) -> np.ndarray:
        """``[T]``: ‖Φ‖_F / √n."""
        return np.array([metrics.feature_norm(features) for features in self.features])

    @functools.cached_property
    def bases(self) -> dict[str, np.ndarray | UndefinedSubspace]:
        """The main policy's ``ebf`` and ``rsbf`` of dimension K, or for each the reason that there is none."""
        return bases.reference_bases(self.flow.transitions, self.flow.discount, self.features.shape[2])

    @functools.cached_property
    def transient(self) -> np.ndarray:
        """``[T, n, K]``: ``Φ − Φ∞`` for frozen TD heads, solved for itself so that it keeps its digits."""
        start = self.flow.start.features - self.flow.limit
        assert self.flow.linear is not None
        return self.flow.linear.unpaid().solve(start, self.times)

    def distance_to(self, basis: np.ndarray | str, transient: bool = False) -> np.ndarray:
        """``[T]``: the Grassmann distance from Φ, or from ``Φ − Φ∞``, to ``"ebf"``, ``"rsbf"`` or a matrix."""
        target = self.bases[basis] if isinstance(basis, str) else basis
        distances = np.full(len(self.times), np.nan)
        if isinstance(target, UndefinedSubspace):
            return distances
        target = metrics.principal_subspace(target)
        for i, features in enumerate(self.transient if transient else self.features):
            try:
                span = metrics.principal_subspace(features, tolerance=self.resolution)
            except UndefinedSubspace:
                continue
            distances[i] = metrics.angle_between_bases(span, target)
        return distances

    @functools.cached_property
    def _no_limit(self) -> str | None:
        """Why a linear flow has no limit, if it has none."""
        try:
            _ = self.flow.linear and self.flow.limit
        except RunFailed as error:
            return str(error)
        return None

    @functools.cached_property
    def distances(self) -> dict[str, np.ndarray]:
        """``[T]`` each: to ``ebf`` and ``rsbf``, and where there is a limit, from ``Φ − Φ∞`` to the EBFs."""
        distances = {name: self.distance_to(name) for name in self.bases}
        if self.flow.linear and not self._no_limit:
            distances["transient_ebf"] = self.distance_to("ebf", transient=True)
        return distances

    @property
    def random_distance(self) -> float:
        """How far K random features lie from any K-dimensional subspace, on average."""
        return bases.random_distance(*self.features.shape[1:])

    @functools.cached_property
    def notes(self) -> list[str]:
        """Whatever makes a number undefined or misleading."""
        notes = [f"No {name.upper()}s: {why}." for name, why in self.bases.items() if isinstance(why, Exception)]
        if self._no_limit:
            notes.append(f"No limit: {self._no_limit}.")
        if any(isinstance(basis, np.ndarray) for basis in self.bases.values()):
            lost = np.isnan(np.stack([self.distances[name] for name in self.bases])).all(axis=0)
            if lost.any():
                notes.append(
                    f"At time {self.times[lost.argmax()]:.3g} the features have collapsed below rank "
                    f"{self.features.shape[2]}, to the solver's precision, so their span has no distance."
                )
        if balanced := [label for label, term in self.flow.terms.items() if term.asks_for_a_share]:
            notes.append(f"A flow has no main task to balance against, so {', '.join(balanced)} kept a plain weight.")
        if self.times[-1] > 0 and np.array_equal(self.features[-1], self.flow.start.features):
            notes.append("The features never moved: no task sends them a gradient.")
        return notes

    def metrics(self) -> dict[str, Any]:
        """Ranks, norm, distances and goal transfer at the last time."""
        distances = {f"{name}_distance": path[-1] for name, path in self.distances.items()}
        if self.flow.mdp.num_states <= MOST_STATES:
            distances["goal_transfer"] = goal_transfer(self.flow.mdp, self.features[-1])
        return self.flow.registry.measure(self.features[-1]) | distances | {"random_distance": self.random_distance}

    def summary(self) -> dict[str, Any]:
        """What ``flow --json`` prints and ``result.json`` holds."""
        return {
            "mdp": self.flow.mdp.name,
            "tasks": str(self.flow.tasks),
            "solver": self.solver,
            "metrics": self.metrics(),
            "notes": self.notes,
            "times": self.times,
            "norms": self.norms,
            "singular_values": self.singular_values,
            "distances": self.distances,
            "out": self.out,
        }

    def printout(self) -> Printout:
        """What the command line prints."""
        columns = {"time": self.times, "norm": self.norms, "least σ": self.singular_values[:, -1]}
        names = {"ebf": "Φ to EBFs", "rsbf": "Φ to RSBFs", "transient_ebf": "Φ − Φ∞ to EBFs"}
        columns |= {names[name]: distances for name, distances in self.distances.items()}
        display: list[Any] = [
            f"{self.flow.tasks} on {self.flow.mdp.name}, by the {self.solver} solver",
            table(list(columns), list(zip(*columns.values(), strict=True))[::5]),
            f"Distances are Grassmann, in radians. Random features lie {number(self.random_distance)} away.",
            *self.notes,
            saved_in(self.out),
        ]
        return Printout(self.summary(), display)

    def save(self) -> None:
        """Write ``flow.npz``, ``result.json`` and ``flow.png`` into the run's folder."""
        from auxtasks_hosts.figures import save_figure
        from auxtasks_hosts.tabular.plots import overview

        assert self.out is not None
        leaves = jax.tree.leaves_with_path(self.params)
        params = {"params/" + jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
        with replacing(self.out / "flow.npz") as partial, partial.open("wb") as file:
            np.savez(file, times=self.times, features=self.features, **params)
        write_json(self.out / "result.json", self.summary())
        save_figure(overview(self), self.out / "flow.png")
