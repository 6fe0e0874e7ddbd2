"""Apply Ψ = (I − γP)⁻¹ without ever forming it."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from auxtasks.errors import RunFailed


class Resolvent:
    """Solves with a sparse matrix such as I − γP, by factorising it where that stays sparse.

    Grids and chains factorise cheaply, and mix too slowly for iteration. Random graphs fill a
    factorisation in, but mix fast. A banded ordering tells them apart.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csc_array(matrix)

    @classmethod
    def of(cls, transitions: Any, discount: float) -> Resolvent:
        return cls(sparse.eye_array(transitions.shape[0]) - discount * sparse.csr_array(transitions))

    @functools.cached_property
    def factorises(self) -> bool:
        size = self.matrix.shape[0]
        if size <= 1000 or self.matrix.nnz > size**2 / 10:
            return True
        place = np.argsort(csgraph.reverse_cuthill_mckee(self.matrix))
        rows, columns = self.matrix.nonzero()
        # A quantile, so that a few states that all others reach do not count.
        return bool(np.quantile(np.abs(place[rows] - place[columns]), 0.7) < 8 * np.sqrt(size))

    @functools.cached_property
    def _factors(self) -> Any:
        return linalg.splu(self.matrix)

    def solve(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The solution for a vector, or for each column of a matrix."""
        if self.factorises:
            return self._factors.solve(np.asarray(right, float), "T" if transposed else "N")
        if right.ndim == 2:
            return np.column_stack([self.solve(column, transposed) for column in right.T])
        matrix = self.matrix.T if transposed else self.matrix
        solution, _ = linalg.lgmres(matrix, right, rtol=1e-12, atol=0, maxiter=300)
        if np.linalg.norm(matrix @ solution - right) > 1e-11 * np.linalg.norm(solution):
            raise RunFailed(
                "this MDP is too tangled to factorise, and mixes too slowly to iterate. Lower the discount."
            )
        return solution
