"""Value tasks as sparse matrices, read off the very arrays that feed their losses."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from auxtasks import PyTree, ValueTask
from auxtasks_hosts.mdp import MDP
from auxtasks_hosts.tabular import field
from auxtasks_hosts.tabular.field import FlowArrays, Layout, Point
from auxtasks_hosts.tabular.linear import Drive, LinearFlow
from auxtasks_hosts.tabular.rules import Backup, Rule

READ_NUMBERS = 4_000_000
CHECK_NUMBERS = 3_000_000
"""A large problem is read and checked in parts, to bound memory. The two cuts differ, so that a task
whose rows depend on one another fails the check."""


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Those of one task's heads that share a discount and a policy, with ``[n, heads or 1]`` cumulants."""

    label: str
    heads: np.ndarray
    backup: Backup
    cumulants: np.ndarray

    @functools.cached_property
    def signalled_cumulants(self) -> np.ndarray:
        return self.backup.signal(self.cumulants)

    def paid(self, readout: np.ndarray) -> np.ndarray:
        """``C Wᵀ`` for these heads' ``[K, heads]`` columns, without widening a shared cumulant."""
        return self.cumulants @ (readout.T if self.cumulants.shape[1] > 1 else readout.sum(axis=1)[None])


@dataclasses.dataclass(frozen=True, eq=False)
class TDSystem:
    """``E = D · signal(C + γPY − Y) S`` for each task. It holds only if ``Flow`` finds that it matches the field.

    Attributes:
        weights: by label, the task's weight, times any averaging over its heads.
        couplings: by label, S; None for the identity.
        frozen: the labels of tasks whose heads never learn.
    """

    groups: list[Group]
    weights: dict[str, float]
    couplings: dict[str, np.ndarray | None]
    frozen: frozenset[str]
    rates: np.ndarray | None
    alpha: float
    betas: dict[str, float]

    @classmethod
    def read(cls, mdp: MDP, layout: Layout, problem: FlowArrays, point: Point, state: PyTree) -> TDSystem:
        arrays = _bellman_arrays(layout, problem, point, state)
        marks = np.cos(np.arange(len(mdp.state)))
        backups: dict[float, Backup] = {}
        groups, weights, couplings, frozen = [], {}, {}, set()
        for label, term in layout.terms:
            task, (entries, cumulants) = term.task, arrays[label]
            assert isinstance(task, ValueTask)
            # Heads with equal columns share one matrix. A projection finds them without sorting the columns.
            signatures = np.broadcast_to([marks @ np.ascontiguousarray(column) for column in entries.T], task.heads)
            for signature in dict.fromkeys(signatures.tolist()):
                heads = np.flatnonzero(signatures == signature)
                if signature not in backups:
                    backups[signature] = Backup(mdp.matrix(entries[:, heads[0]]), Rule())
                whole = cumulants.shape[1] in (1, len(heads))
                groups.append(Group(label, heads, backups[signature], cumulants if whole else cumulants[:, heads]))
            couplings[label] = task.coupling(layout.spec())
            # Coupled heads share one loss, so there is nothing to average over.
            weights[label] = term.weight * layout.values.head_weight(task.heads if couplings[label] is None else 1)
            if task.frozen or problem.rates[label] == 0:
                frozen.add(label)
        rates = layout.states * np.asarray(problem.weighting)[:, None]
        betas = {label: float(rate) for label, rate in problem.rates.items()}
        uniform = np.ptp(rates) == 0
        return cls(
            groups, weights, couplings, frozenset(frozen), None if uniform else rates, float(problem.alpha), betas
        )

    def under(self, rule: Rule) -> TDSystem:
        """The same heads with another rule's targets."""
        backups = {group.backup: Backup(group.backup.discounted, rule) for group in self.groups}
        return dataclasses.replace(
            self, groups=[dataclasses.replace(group, backup=backups[group.backup]) for group in self.groups]
        )

    def readout(self, label: str, kernel: np.ndarray) -> np.ndarray:
        """``α c W S``: how each head's error moves the features."""
        coupling = self.couplings[label]
        return self.alpha * self.weights[label] * (kernel if coupling is None else kernel @ coupling)

    def velocity(self, point: Point) -> Point:
        features = point.features
        change = Point(np.zeros_like(features), {label: _zeros_like(own) for label, own in point.params.items()})
        for group in self.groups:
            label, kernel = group.label, point.params[group.label]["kernel"]
            heads, readout = kernel[:, group.heads], self.readout(label, kernel)[:, group.heads]
            # The features go through the chain before the heads do, so nothing n by M is ever made.
            unpaid = features - group.backup.discounted @ features
            change.features[...] += self._weighted(
                group.backup.signal(group.paid(readout) - unpaid @ (heads @ readout.T))
            )
            if label not in self.frozen:
                weighted = self.betas[label] * self.weights[label] * self._weighted(features).T
                pull = weighted @ group.signalled_cumulants - (weighted @ group.backup.signal(unpaid)) @ heads
                if (coupling := self.couplings[label]) is None:
                    change.params[label]["kernel"][:, group.heads] += pull
                else:
                    change.params[label]["kernel"] += pull @ coupling[group.heads]
        return change

    def _weighted(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.rates is None else self.rates * rows

    def linear(self, params: PyTree, adjust: Callable[[Group, Drive], Drive] = lambda _, drive: drive) -> LinearFlow:
        """The flow of the features under fixed heads. ``adjust`` may replace each group's part in it."""
        drives: dict[Backup, Drive] = {}
        for group in self.groups:
            kernel = np.asarray(params[group.label]["kernel"])
            readout = self.readout(group.label, kernel)[:, group.heads]
            drive = adjust(group, Drive(group.backup, kernel[:, group.heads] @ readout.T, group.paid(readout)))
            if same := drives.get(group.backup):
                drive = Drive(group.backup, drive.coupling + same.coupling, drive.pay + same.pay)
            drives[group.backup] = drive
        return LinearFlow(list(drives.values()), self.rates)


def _bellman_arrays(
    layout: Layout, problem: FlowArrays, point: Point, state: PyTree
) -> dict[str, tuple[np.ndarray, ...]]:
    entries: dict[str, list[np.ndarray]] = {label: [] for label, _ in layout.terms}
    cumulants: dict[str, np.ndarray] = {}
    for part in field.in_parts(layout, problem, READ_NUMBERS):
        first = int(np.asarray(part.outcomes.obs)[0])
        for label, (entry, cumulant) in field.bellman_arrays(layout, part, point, state).items():
            entries[label].append(np.asarray(entry))
            if label not in cumulants:
                cumulants[label] = np.zeros((layout.states, cumulant.shape[1]))
            cumulants[label][first : first + len(cumulant)] += np.asarray(cumulant)[: layout.states - first]
    return {
        label: (np.concatenate(entries[label])[: len(problem.outcomes.weight)], cumulants[label]) for label in entries
    }


def _zeros_like(params: dict[str, PyTree]) -> dict[str, PyTree]:
    return {
        name: np.zeros_like(x) if name == "kernel" else jax.tree.map(np.zeros_like, x) for name, x in params.items()
    }
