"""How well fixed features serve for reaching new goals, computed exactly on a finite MDP."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from auxtasks.errors import UsageError
from auxtasks_hosts.mdp.finite import MDP

DISCOUNT = 0.95
EPSILON = 0.05
ROUNDS = 60
MOST_GOALS = 128

_WEAKEST_DIRECTION = 1e-3
_TIE = 1e-9
# After so many backups, what is left of the discount is below 1e-4.
_BACKUPS = 180


def goal_transfer(mdp: MDP, features: ArrayLike) -> float:
    """Score ``[n, K]`` features by the policies that linear fitted Q-iteration finds on them, for every goal.

    Each state in turn is the goal, which pays 1 and ends the episode. Above 128 states, 128 of them are drawn.
    The score is the discounted value of the 0.05-greedy policy, as a mean over goals and starts. It is scaled so
    that random play scores 0 and the best 0.05-greedy policy scores 1. It is NaN if those two are equal.
    """
    features = np.asarray(features, float)
    if features.ndim != 2 or len(features) != mdp.num_states:
        raise UsageError(f"the features must have a row for each of the {mdp.num_states} states, not {features.shape}")
    return _goal_problems(mdp).score(features)


class _GoalProblems:
    """One problem for each goal. Values are ``[states, goals]``, and action values ``[actions, states, goals]``."""

    def __init__(self, mdp: MDP) -> None:
        states, actions = mdp.num_states, mdp.num_actions
        goals = np.sort(np.random.RandomState(0).permutation(states)[:MOST_GOALS])
        self._is_goal = np.arange(states)[:, None] == goals
        places = (mdp.action * states + mdp.state, mdp.next_state)
        arrivals = sparse.csr_array((mdp.probability, places), shape=(actions * states, states))
        self._rewards = (arrivals @ self._is_goal.astype(float)).reshape(actions, states, -1)
        self._transitions = sparse.csr_array((DISCOUNT * mdp.probability * mdp.continues, places), shape=arrivals.shape)
        self._worst = self._mean_value(np.full((actions, 1, 1), 1 / actions))
        self._best = self._mean_value(None)

    def score(self, features: np.ndarray) -> float:
        if self._best - self._worst < _TIE or not np.isfinite(features).all():
            return np.nan
        with_constant = np.c_[features, np.ones(len(features))]
        directions, strengths, _ = np.linalg.svd(with_constant, full_matrices=False)
        basis = directions[:, strengths > _WEAKEST_DIRECTION * strengths[0]]
        action_values = np.zeros_like(self._rewards)
        for _ in range(ROUNDS):
            targets = self._backup(action_values.max(axis=0))
            action_values = np.clip(basis @ (basis.T @ targets), 0, 1)
        # Ties are shared, or rounding would decide them.
        greedy = action_values >= action_values.max(axis=0) - _TIE
        policy = (1 - EPSILON) * greedy / greedy.sum(axis=0) + EPSILON / len(greedy)
        return float((self._mean_value(policy) - self._worst) / (self._best - self._worst))

    def _backup(self, values: np.ndarray) -> np.ndarray:
        action_values = (self._transitions @ np.where(self._is_goal, 0, values)).reshape(self._rewards.shape)
        action_values += self._rewards
        return action_values

    def _mean_value(self, policy: np.ndarray | None) -> float:
        """Over all goals, and all starts but the goal itself. None stands for the best ε-greedy policy."""
        values = np.zeros(self._is_goal.shape)
        for _ in range(_BACKUPS):
            action_values = self._backup(values)
            if policy is None:
                values = (1 - EPSILON) * action_values.max(axis=0) + EPSILON * action_values.mean(axis=0)
            else:
                values = np.einsum("asg,asg->sg", policy, action_values)
        starts = values[~self._is_goal]
        return float(starts.mean()) if starts.size else 0.0


@functools.lru_cache(4)
def _goal_problems(mdp: MDP) -> _GoalProblems:
    return _GoalProblems(mdp)
