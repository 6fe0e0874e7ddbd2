"""A finite MDP as a list of outcomes, so that its size follows its transitions, not its states squared."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from auxtasks.errors import UsageError, require_count

MAX_STATES = 2_000_000
MAX_OUTCOMES = 20_000_000
ROUNDING = 1e-6
"""Probabilities that sum to within this of 1 are taken to sum to 1, so float32 arrays are welcome."""

COLUMNS = {"state": int, "action": int, "next_state": int, "probability": float, "reward": float, "continues": bool}

RewardLayout = Literal["states_actions", "actions_states"]
"""The axes of a table of rewards, in order."""


def require_size(states: int, outcomes: int) -> None:
    if states > MAX_STATES or outcomes > MAX_OUTCOMES:
        raise UsageError(
            f"an MDP may have at most {MAX_STATES:,} states and {MAX_OUTCOMES:,} transitions; "
            f"this one has {states:,} and {outcomes:,}"
        )


def as_numbers(name: str, values: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A user's array as finite floats, of the given shape."""
    try:
        array = np.asarray(values).astype(float, casting="same_kind")
    except TypeError, ValueError:
        raise UsageError(f"{name} must be a rectangular array of real numbers") from None
    if shape is not None:
        if array.shape != shape:
            raise UsageError(f"{name} must have shape {shape}, not {array.shape}")
        if not np.isfinite(array).all():
            raise UsageError(f"{name} is not finite at index {np.argwhere(~np.isfinite(array))[0].tolist()}")
    return array


def as_distribution(name: str, weights: ArrayLike, states: int) -> np.ndarray:
    """A user's weights over states, scaled to sum to 1."""
    array = as_numbers(name, weights, (states,))
    if array.min() < 0:
        raise UsageError(f"{name} is negative in state {array.argmin()}")
    if array.sum() == 0:
        raise UsageError(f"{name} is zero in every state")
    return array / array.sum()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MDP:
    """Outcome i: ``action[i]`` in ``state[i]`` leads to ``next_state[i]`` with ``probability[i]``.

    It pays ``reward[i]``, and the episode goes on if ``continues[i]``. Outcomes are sorted by state and
    action, and the probabilities of each pair sum to 1. ``from_arrays`` builds one from matrices.

    Attributes:
        start: ``[n]``, where episodes begin.
        exits: ``[n]`` booleans. Entering one of these states ends an episode of the env, and of
            ``episodic()``. The flow walks on through them, as in the paper's four rooms.
        cells: ``[n, 2]``, each state's row and column, if the states lie on a grid.
        time_limit: the steps after which the env cuts an episode short.
    """

    num_states: int
    num_actions: int
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    continues: np.ndarray
    start: np.ndarray
    exits: np.ndarray | None = None
    cells: np.ndarray | None = None
    time_limit: int = 200
    name: str = "mdp"

    def __post_init__(self) -> None:
        for name in ("num_states", "num_actions", "time_limit"):
            require_count(name, getattr(self, name))
        states, actions = self.num_states, self.num_actions
        require_size(states, max(np.size(self.state), states * actions))
        columns: dict[str, np.ndarray] = {
            name: np.asarray(getattr(self, name), dtype) for name, dtype in COLUMNS.items()
        }
        for name, column in columns.items():
            if column.shape != (columns["state"].size,):
                raise UsageError(f"{name} must list {columns['state'].size} outcomes, not shape {column.shape}")
        for name, count in (("state", states), ("action", actions), ("next_state", states)):
            if ((columns[name] < 0) | (columns[name] >= count)).any():
                raise UsageError(f"every {name} must lie from 0 to {count - 1}")

        pair, probability = columns["state"] * actions + columns["action"], columns["probability"]
        sound = {"probability": np.isfinite(probability) & (probability >= 0), "reward": np.isfinite(columns["reward"])}
        for name, fine in sound.items():
            if not fine.all():
                i = fine.argmin()
                raise UsageError(
                    f"state {columns['state'][i]}, action {columns['action'][i]}: the {name} of moving "
                    f"to state {columns['next_state'][i]} is {columns[name][i]}"
                )
        totals = np.bincount(pair, probability, states * actions)
        if np.abs(totals - 1).max() > ROUNDING:
            worst = int(np.abs(totals - 1).argmax())
            state, action = divmod(worst, actions)
            raise UsageError(f"state {state}, action {action}: the probabilities sum to {totals[worst]:.9g}, not 1")
        columns["probability"] = probability / totals[pair]
        order = np.flatnonzero(probability)
        order = order[np.argsort(pair[order], kind="stable")]

        checked = {name: column[order] for name, column in columns.items()}
        checked["start"] = as_distribution("start", self.start, states)
        if self.exits is not None:
            checked["exits"] = as_numbers("exits", self.exits, (states,)) != 0
        if self.cells is not None:
            cells = as_numbers("cells", self.cells, (states, 2)).astype(int)
            checked["cells"] = cells - cells.min(axis=0)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"<MDP {self.name}: {self.num_states} states, {self.num_actions} actions>"

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any = None,
        start: Any = None,
        *,
        reward_layout: RewardLayout | None = None,
        **details: Any,
    ) -> MDP:
        """Build an MDP from dense or SciPy sparse matrices.

        Args:
            transitions: ``[A, n, n]``, a list of A matrices, or one matrix for one action. Entry
                ``[a][x, y]`` is the chance of x → y. What a row lacks of 1 is the chance of termination.
            rewards: ``[n]`` by state, a table ``[n, A]`` or ``[A, n]``, or laid out like ``transitions``
                (termination then pays 0). By default none.
            start: ``[n]`` weights of the first state; by default uniform.
            reward_layout: ``"states_actions"`` for ``[n, A]``, or ``"actions_states"`` for ``[A, n]``. It is
                needed only if the table is square and differs from its transpose.
            details: ``exits``, ``cells``, ``time_limit`` or ``name``.
        """
        matrices = _matrices("transitions", transitions)
        actions, states = len(matrices), matrices[0].shape[0]
        require_size(states, sum(matrix.nnz for matrix in matrices))
        table, by_transition = _rewards(rewards, reward_layout, actions, states)
        parts = []
        for action, matrix in enumerate(matrices):
            lacking = 1 - matrix.sum(axis=1)
            ending = np.flatnonzero(lacking > ROUNDING)
            state, next_state = np.r_[matrix.row, ending], np.r_[matrix.col, ending]
            continues = np.arange(len(state)) < matrix.nnz
            reward = table[action, state]
            if by_transition:
                reward = np.where(continues, by_transition[action].tocsr()[state, next_state], 0)
            probability = np.r_[matrix.data, lacking[ending]]
            parts.append((state, np.full_like(state, action), next_state, probability, reward, continues))
        columns: dict[str, Any] = dict(zip(COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        start = np.ones(states) if start is None else start
        return cls(num_states=states, num_actions=actions, start=start, **columns, **details)

    def episodic(self) -> MDP:
        """The MDP that the env plays: this one, terminating on entry to an exit."""
        if self.exits is None:
            return self
        return dataclasses.replace(self, continues=self.continues & ~self.exits[self.next_state])

    def under(self, policy: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """The sparse ``[n, n]`` transition matrix P and the ``[n]`` mean rewards R of an ``[n, A]`` policy."""
        chance = policy[self.state, self.action] * self.probability
        return self.matrix(chance * self.continues), np.bincount(self.state, chance * self.reward, self.num_states)

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        """The ``[n, n]`` matrix that adds each outcome's entry at (state, next state)."""
        places = self.state.astype(np.int32), self.next_state.astype(np.int32)
        matrix = sparse.csr_array((entries, places), shape=(self.num_states,) * 2)
        matrix.eliminate_zeros()
        return matrix

    def on_grid(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """One value a state, laid out as an image with ``fill`` in the walls."""
        assert self.cells is not None
        image = np.full(self.cells.max(axis=0) + 1, fill, float)
        image[tuple(self.cells.T)] = values
        return image

    def digest(self) -> str:
        """Tells this MDP from any other, such as an edited file of the same name."""
        arrays = [getattr(self, name) for name in (*COLUMNS, "start", "exits", "cells", "time_limit")]
        return digest(*arrays)


def digest(*arrays: Any) -> str:
    """A short digest of arrays' values."""
    summary = hashlib.sha256()
    for array in arrays:
        summary.update(b"-" if array is None else np.asarray(array, float).tobytes())
    return summary.hexdigest()[:16]


def _is_sparse(arrays: Any) -> bool:
    # pymdptoolbox keeps its sparse matrices in a list, or in an array of objects.
    is_listed = isinstance(arrays, list | tuple) or (isinstance(arrays, np.ndarray) and arrays.ndim == 1)
    return sparse.issparse(arrays) or (is_listed and any(map(sparse.issparse, arrays)))


def _matrices(name: str, arrays: Any) -> list[sparse.coo_array]:
    """One square matrix an action."""
    if _is_sparse(arrays):
        arrays = [arrays] if sparse.issparse(arrays) else arrays
    elif not (isinstance(arrays, list | tuple) and arrays and getattr(arrays[0], "ndim", 0) == 2):
        dense = as_numbers(name, arrays)
        if dense.ndim not in (2, 3) or dense.shape[-1] != dense.shape[-2] or not dense.size:
            raise UsageError(f"{name} must have shape (actions, states, states) or (states, states), not {dense.shape}")
        arrays = dense.reshape(-1, *dense.shape[-2:])
    matrices = [sparse.coo_array(array, dtype=float) for array in arrays]
    square = (matrices[0].shape[0],) * 2
    for action, matrix in enumerate(matrices):
        if matrix.shape != square:
            raise UsageError(f"{name}, action {action}: the matrix must have shape {square}, not {matrix.shape}")
    return matrices


def _rewards(
    rewards: Any, layout: RewardLayout | None, actions: int, states: int
) -> tuple[np.ndarray, list[sparse.coo_array]]:
    """An ``[A, n]`` table, or else one matrix an action."""
    if layout not in (None, *get_args(RewardLayout)):
        raise UsageError(f"reward_layout must be 'states_actions' or 'actions_states', not {layout!r}")
    table = np.zeros((actions, states))
    if rewards is None:
        return table, []
    table_shapes = ((states, actions), (actions, states))
    if sparse.issparse(rewards) and rewards.shape in table_shapes and states > 1:
        rewards = rewards.toarray()
    if _is_sparse(rewards):
        matrices = _matrices("rewards", rewards)
        shape = (len(matrices), *matrices[0].shape)
        if shape == (actions, states, states):
            return table, matrices
    else:
        dense = as_numbers("rewards", rewards)
        shape = dense.shape
        if shape == (states,):
            return table + dense, []
        if shape in table_shapes:
            return table + _by_action_and_state(dense, layout, actions, states), []
        if shape == (actions, states, states) or (actions == 1 and shape == (states, states)):
            return table, _matrices("rewards", dense)
    raise UsageError(
        f"with {actions} actions and {states} states, rewards must have shape ({states},), ({states}, {actions}), "
        f"({actions}, {states}) or ({actions}, {states}, {states}), not {shape}"
    )


def _by_action_and_state(table: np.ndarray, layout: RewardLayout | None, actions: int, states: int) -> np.ndarray:
    """A table of rewards in either layout, as ``[A, n]``."""
    if layout is None:
        if states == actions and not np.array_equal(table, table.T, equal_nan=True):
            raise UsageError(
                f"with {states} states and as many actions, the rewards are ambiguous: they may be [states, actions], "
                "as in pymdptoolbox, or [actions, states]. Pass reward_layout='states_actions' or 'actions_states' "
                "to MDP.from_arrays or np.savez, or name the file as FILE.npz(reward_layout=states_actions)."
            )
        return table if table.shape == (actions, states) else table.T
    turned = table.T if layout == "states_actions" else table
    if turned.shape != (actions, states):
        raise UsageError(
            f"reward_layout is {layout}, but with {states} states and {actions} actions, "
            f"rewards of shape {table.shape} have the other layout"
        )
    return turned
