"""Families of MDPs. Their options are those that a spec such as ``chain(states=50)`` takes."""

from typing import Literal

import numpy as np

from auxtasks.errors import UsageError, require_count
from auxtasks_hosts.mdp.finite import MDP, require_size
from auxtasks_hosts.mdp.maps import from_plan, slipping

Goal = bool | tuple[int, int]
"""True for the bottom right corner, False for none, or any (row, column)."""

Start = Literal["corner", "anywhere"]

_FOUR_ROOMS = """
    .....#.....
    .....#.....
    ...........
    .....#.....
    .....#.....
    #.####.....
    .....###.##
    .....#.....
    .....#.....
    ...........
    .....#.....
"""


def four_rooms(slip: float = 0.0, goal: Goal = True, start: Start = "corner") -> MDP:
    """The 104 cells of Sutton, Precup and Singh (1999), from one corner to a goal in the opposite one."""
    return _with_goal_and_start(np.array([list(row) for row in _FOUR_ROOMS.split()]), slip, goal, start, "four_rooms")


def grid(rows: int = 10, columns: int = 10, slip: float = 0.0, goal: Goal = True, start: Start = "corner") -> MDP:
    """An open floor, from the top left corner to a goal at the bottom right."""
    return _with_goal_and_start(_floor(rows, columns), slip, goal, start, "grid")


def rooms(
    rows: int = 2, columns: int = 3, size: int = 5, slip: float = 0.0, goal: Goal = True, start: Start = "corner"
) -> MDP:
    """``rows`` by ``columns`` square rooms of side ``size``, with a door in the middle of each inner wall."""
    for name, count in (("rows", rows), ("columns", columns), ("size", size)):
        require_count(name, count)
    plan = _floor(rows * (size + 1) - 1, columns * (size + 1) - 1)
    walls, doors = slice(size, None, size + 1), slice(size // 2, None, size + 1)
    plan[walls] = plan[:, walls] = "#"
    plan[walls, doors] = plan[doors, walls] = "."
    return _with_goal_and_start(plan, slip, goal, start, "rooms")


def chain(states: int = 30, slip: float = 0.01) -> MDP:
    """A line, with actions left and right. Left in the first state pays 2, and right in the last pays 1."""
    require_count("states", states, least=2)
    require_size(states, 4 * states)
    state, action, executed = np.indices((states, 2, 2)).reshape(3, -1)
    return MDP(
        num_states=states,
        num_actions=2,
        state=state,
        action=action,
        next_state=np.clip(state + 2 * executed - 1, 0, states - 1),
        probability=slipping(2, slip)[action, executed],
        reward=2.0 * ((state == 0) & (action == 0)) + ((state == states - 1) & (action == 1)),
        continues=np.ones(len(state), bool),
        start=np.ones(states),
        cells=np.indices((1, states)).reshape(2, -1).T,
        name="chain",
    )


def random_mdp(states: int = 50, actions: int = 4, branching: int = 3, seed: int = 0) -> MDP:
    """Each action leads to ``branching`` random states, with Dirichlet chances and a normal reward."""
    for name, count in (("states", states), ("actions", actions), ("branching", branching)):
        require_count(name, count)
    require_count("seed", seed, least=0)
    require_size(states, states * actions * branching)
    generator = np.random.default_rng(seed)
    state, action, _ = np.indices((states, actions, branching)).reshape(3, -1)
    return MDP(
        num_states=states,
        num_actions=actions,
        state=state,
        action=action,
        next_state=generator.integers(states, size=len(state)),
        probability=generator.dirichlet(np.ones(branching), states * actions).ravel(),
        reward=generator.normal(size=(states, actions))[state, action],
        continues=np.ones(len(state), bool),
        start=np.ones(states),
        name="random",
    )


def _floor(rows: int, columns: int) -> np.ndarray:
    require_count("rows", rows)
    require_count("columns", columns)
    require_size(rows * columns, 4 * rows * columns)
    return np.full((rows, columns), ".")


def _with_goal_and_start(plan: np.ndarray, slip: float, goal: Goal, start: Start, name: str) -> MDP:
    if isinstance(goal, bool):
        plan[-1, -1] = "G" if goal else "."
    elif not all(0 <= index < size for index, size in zip(goal, plan.shape, strict=True)):
        raise UsageError(f"the goal is a (row, column), counted from 0 and below {plan.shape}, not {goal}")
    elif plan[tuple(goal)] == "#":
        raise UsageError(f"the goal {goal} is in a wall")
    elif tuple(goal) == (0, 0) and start == "corner":
        raise UsageError("the goal (0, 0) is the start. Choose another cell, or start=anywhere")
    else:
        plan[tuple(goal)] = "G"
    if start == "corner":
        plan[0, 0] = "S"
    return from_plan(plan, slip, name)
