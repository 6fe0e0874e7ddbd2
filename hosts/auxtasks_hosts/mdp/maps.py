"""Grid worlds, from floor plans and from maps typed as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from auxtasks.errors import UsageError
from auxtasks_hosts.mdp.finite import MDP, require_size
from auxtasks_hosts.mdp.map_text import LEGEND, read_plan

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""The actions: up, right, down, left."""


def slipping(actions: int, slip: float) -> np.ndarray:
    """``[A, A]``: the chance of each action being executed, when a uniform one replaces it at rate ``slip``."""
    if not 0 <= slip <= 1:
        raise UsageError(f"slip is a probability, so it must lie in [0, 1], not {slip}")
    return (1 - slip) * np.eye(actions) + slip / actions


def from_plan(plan: np.ndarray, slip: float, name: str) -> MDP:
    """The grid world of a 2-D array of map symbols. States are numbered row by row."""
    cells = np.argwhere(plan != "#")
    states = len(cells)
    if not states:
        raise UsageError(f"{name} has no floor. Use {LEGEND}")
    chances = slipping(len(MOVES), slip)
    action, executed = np.nonzero(chances)
    require_size(states, states * len(action))
    index = np.full(np.add(plan.shape, 2), -1)
    index[tuple(cells.T + 1)] = np.arange(states)
    neighbours = index[tuple((cells[:, None] + 1 + MOVES[executed]).transpose(2, 0, 1))].ravel()
    state = np.repeat(np.arange(states), len(action))
    next_state = np.where(neighbours < 0, state, neighbours)
    symbols = plan[tuple(cells.T)]
    exits = np.isin(symbols, ["G", "H"])
    start = symbols == "S" if "S" in symbols else ~exits
    return MDP(
        num_states=states,
        num_actions=len(MOVES),
        state=state,
        action=np.tile(action, states),
        next_state=next_state,
        probability=np.tile(chances[action, executed], states),
        reward=symbols[next_state] == "G",
        continues=np.ones(len(state), bool),
        start=start,
        exits=exits,
        cells=cells,
        time_limit=max(200, states),
        name=name,
    )


def from_map(text: str | Iterable[Any], slip: float = 0.0, name: str = "the map") -> MDP:
    """A grid world from text or a list of rows: ``#`` wall, ``.`` floor, ``S`` start, ``G`` goal and ``H`` hole.

    Walls may instead be ``X`` or ``W``, floor ``-``, ``F`` or spaces, and the start ``A``, in either case.
    Entering a goal pays 1. Goals and holes are the MDP's ``exits``. A blocked move stays put. Without a
    start, episodes start anywhere else.
    """
    return from_plan(read_plan(text, name), slip, name)
