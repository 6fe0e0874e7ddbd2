"""Policies on a finite MDP, and their exact values."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from auxtasks.calls import construct, parse_call
from auxtasks.errors import UsageError, require_discount, unknown
from auxtasks_hosts.mdp.finite import MDP, ROUNDING, as_numbers
from auxtasks_hosts.mdp.resolvent import Resolvent

type PolicyLike = str | os.PathLike[str] | ArrayLike

_TIE = 1e-11


def state_values(mdp: MDP, policy: np.ndarray, discount: float) -> np.ndarray:
    """``[n]``: V^π."""
    require_discount("discount", discount)
    transitions, rewards = mdp.under(policy)
    return Resolvent.of(transitions, discount).solve(rewards) if rewards.any() else np.zeros(mdp.num_states)


def action_values(mdp: MDP, policy: np.ndarray, discount: float) -> np.ndarray:
    """``[n, A]``: Q^π. Values within rounding of a state's best equal it, so an argmax takes the lowest."""
    return _backup(mdp, state_values(mdp, policy, discount), discount)


def _backup(mdp: MDP, values: np.ndarray, discount: float) -> np.ndarray:
    returns = mdp.probability * (mdp.reward + discount * mdp.continues * values[mdp.next_state])
    table = np.bincount(mdp.state * mdp.num_actions + mdp.action, returns).reshape(mdp.num_states, -1)
    best = table.max(axis=1, keepdims=True)
    return np.where(table >= best - _TIE * np.abs(table).max(axis=1, keepdims=True), best, table)


def policy_iteration(mdp: MDP, policy: np.ndarray, discount: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each policy with its values, from ``policy`` until one repeats. Ties go to the lowest action."""
    previous = None
    while True:
        values = state_values(mdp, policy, discount)
        yield policy, values
        improved = np.eye(mdp.num_actions)[_backup(mdp, values, discount).argmax(axis=1)]
        # Once no value rises, further changes of policy would only follow rounding error.
        stalled = previous is not None and (values - previous <= _TIE * np.abs(values).max()).all()
        if stalled or np.array_equal(improved, policy):
            return
        policy, previous = improved, values


def make_policy(mdp: MDP, policy: PolicyLike, discount: float) -> np.ndarray:
    """``[n, A]`` probabilities.

    Args:
        policy: ``"uniform"``, ``"optimal"``, ``"epsilon_greedy(epsilon=0.1)"`` about the optimal policy,
            ``[n, A]`` probabilities, ``[n]`` actions, or a ``.npy`` file that holds either.
        discount: what the optimal policy is optimal for.
    """

    def uniform() -> np.ndarray:
        return np.full((mdp.num_states, mdp.num_actions), 1 / mdp.num_actions)

    def optimal() -> np.ndarray:
        for best, _ in policy_iteration(mdp, uniform(), discount):  # noqa: B007
            pass
        return best

    def epsilon_greedy(epsilon: float = 0.1) -> np.ndarray:
        if not 0 <= epsilon <= 1:
            raise UsageError(f"epsilon must lie in [0, 1], not {epsilon}")
        return (1 - epsilon) * optimal() + epsilon * uniform()

    if isinstance(policy, os.PathLike) or (isinstance(policy, str) and policy.endswith(".npy")):
        policy = read_array(policy)
    if not isinstance(policy, str):
        return _checked(mdp, as_numbers("the policy", policy))
    named = {"uniform": uniform, "optimal": optimal, "epsilon_greedy": epsilon_greedy}
    call = parse_call(policy, "policy")
    if call.name not in named:
        raise UsageError(unknown("policy", policy, named) + " Or give a .npy file.")
    return construct(named[call.name], call)


def read_array(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        return np.load(Path(path).expanduser(), allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"cannot read {path} as a .npy array: {error}") from None


def _checked(mdp: MDP, policy: np.ndarray) -> np.ndarray:
    states, actions = mdp.num_states, mdp.num_actions
    if policy.shape == (states,):
        known = np.isin(policy, np.arange(actions))
        if not known.all():
            raise UsageError(
                f"the policy takes action {policy[known.argmin()]:g} in state {known.argmin()}, "
                f"but the actions are 0 to {actions - 1}"
            )
        return np.eye(actions)[policy.astype(int)]
    if policy.shape != (states, actions):
        raise UsageError(f"the policy must have shape ({states}, {actions}) or ({states},), not {policy.shape}")
    if not (policy >= 0).all():
        state, action = np.argwhere(~(policy >= 0))[0]
        raise UsageError(f"state {state}, action {action}: the policy's probability is {policy[state, action]}")
    totals = policy.sum(axis=1)
    is_wrong = np.abs(totals - 1) > ROUNDING
    if is_wrong.any():
        state = is_wrong.argmax()
        raise UsageError(f"state {state}: the policy's probabilities sum to {totals[state]:.9g}, not 1")
    return policy / totals[:, None]
