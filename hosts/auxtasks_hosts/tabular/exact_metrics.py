"""What a finite MDP lets us measure exactly, for the flow's features and a network's alike."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from auxtasks import metrics
from auxtasks.metrics import UndefinedSubspace
from auxtasks_hosts.mdp import goal_transfer, make_policy

MOST_STATES = 4096
"""Features are measured exactly on an MDP of up to so many states."""

FLOW_FEATURES = 4
FLOW_DISCOUNT = 0.9
FLOW_TIME = 50.0


class ExactMetrics:
    """The uniform policy's EBFs and RSBFs, and the value-improvement path that starts from it."""

    def __init__(self, mdp: Any) -> None:
        from auxtasks_hosts.tabular import bases, value_path

        self._mdp = mdp
        self._rsbf_scores: dict[int, float] = {}
        self._transitions = transitions = mdp.under(make_policy(mdp, "uniform", FLOW_DISCOUNT))[0]
        self._bases = bases.reference_bases(transitions, FLOW_DISCOUNT, FLOW_FEATURES)
        self.random_distance = bases.random_distance(mdp.num_states, FLOW_FEATURES)
        values = value_path(mdp.episodic(), discount=FLOW_DISCOUNT).values
        sizes = np.linalg.norm(values, axis=1)
        # Of one length each, or the later policies' larger values would hide the earlier ones.
        self._path = values[sizes > 0].T / sizes[sizes > 0]

    def goal_transfer(self, features: np.ndarray) -> float:
        return goal_transfer(self._mdp, features)

    def rsbf_goal_transfer(self, count: int) -> float:
        """The score of so many RSBFs, to hold learned features against."""
        if count not in self._rsbf_scores:
            # Where a symmetry ties the last RSBF with the next, either will do here.
            inverse = np.eye(self._mdp.num_states) - FLOW_DISCOUNT * self._transitions.toarray()
            self._rsbf_scores[count] = self.goal_transfer(np.linalg.eigh(inverse.T @ inverse)[1][:, :count])
        return self._rsbf_scores[count]

    def path_error(self, features: np.ndarray) -> float:
        """The relative error of the best linear fit to each value function on the path, as a root mean square."""
        return metrics.value_probe(features, self._path) if self._path.size else np.nan

    def of_network(self, features: np.ndarray) -> dict[str, float | None]:
        """The distances are from as many of its strongest directions as the flow has features."""
        measured: dict[str, float | None] = {f"{name}_distance": None for name in self._bases}
        with contextlib.suppress(UndefinedSubspace):
            # The network computes in float32.
            strongest = metrics.principal_subspace(features, FLOW_FEATURES, tolerance=1e-5)
            for name, basis in self._bases.items():
                if isinstance(basis, np.ndarray):
                    measured[f"{name}_distance"] = metrics.angle_between_bases(strongest, basis)
        return measured | {"path_error": self.path_error(features)}
