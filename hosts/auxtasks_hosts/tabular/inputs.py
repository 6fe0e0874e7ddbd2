"""Checks on what the theory's functions are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from auxtasks import UsageError
from auxtasks_hosts.mdp import MDP
from auxtasks_hosts.mdp.finite import as_numbers

SNAPSHOTS = 26
MOST_STORED = 250_000_000


def as_chain(transitions: Any) -> sparse.csr_array:
    """One policy's transition matrix, dense or sparse, once its rows are known to be probabilities."""
    mdp = MDP.from_arrays(transitions)
    if mdp.num_actions != 1:
        raise UsageError("expected one policy's transition matrix. For an MDP, use P, R = mdp.under(policy)")
    return mdp.under(np.ones((mdp.num_states, 1)))[0]


def as_columns(name: str, values: ArrayLike, states: int) -> np.ndarray:
    """A finite ``[n, K]`` matrix; a vector is one column."""
    array = as_numbers(name, values)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(array) != states or not array.size:
        raise UsageError(f"{name} must have one row for each of the {states} states, not shape {array.shape}")
    return as_numbers(name, array, array.shape)


def as_times(times: ArrayLike, numbers_each: int) -> np.ndarray:
    """Increasing times. A single number stands for evenly spaced ones, from 0 up to it."""
    array = as_numbers("the times", times)
    if array.ndim > 1 or not array.size or not (np.isfinite(array).all() and array.min() >= 0):
        raise UsageError(f"a time must be a finite number, zero or more, not {array}")
    array = np.linspace(0, array, SNAPSHOTS) if array.ndim == 0 else array
    if (np.diff(array) < 0).any():
        raise UsageError("the times must be in increasing order")
    require_storable(len(array), numbers_each)
    return array


def require_storable(snapshots: int, numbers_each: int) -> None:
    if snapshots * numbers_each > MOST_STORED:
        raise UsageError(
            f"{snapshots} snapshots of {numbers_each:,} numbers ({8 * snapshots * numbers_each / 1e9:,.1f} GB) pass "
            f"the limit of {MOST_STORED:,} in all. Ask for fewer times, features or heads."
        )
