"""The exact score of frozen features, against a plain loop over goals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import UsageError
from auxtasks_hosts.mdp import goal_transfer, load_mdp


def by_hand(mdp, features):
    n, actions = mdp.num_states, mdp.num_actions
    moves = np.zeros((actions, n, n))
    np.add.at(moves, (mdp.action, mdp.state, mdp.next_state), mdp.probability)
    basis = np.c_[features, np.ones(n)]
    projection = basis @ np.linalg.pinv(basis, rcond=1e-3)
    totals = np.zeros(3)
    for goal in range(n):
        rewards, onward = moves[:, :, goal], 0.95 * moves * (np.arange(n) != goal)

        def value_of(policy, rewards=rewards, onward=onward):
            return np.linalg.solve(np.eye(n) - (policy[..., None] * onward).sum(0), (policy * rewards).sum(0))

        def nearly_greedy(q):
            best = q >= q.max(0) - 1e-9
            return 0.95 * best / best.sum(0) + 0.05 / actions

        q = np.zeros((actions, n))
        for _ in range(60):
            q = np.clip((rewards + onward @ q.max(0)) @ projection, 0, 1)
        best = uniform = np.full((actions, n), 1 / actions)
        for _ in range(20):
            best = nearly_greedy(rewards + onward @ value_of(best))
        totals += [np.delete(value_of(policy), goal).sum() for policy in (uniform, nearly_greedy(q), best)]
    return (totals[1] - totals[0]) / (totals[2] - totals[0])


@given(
    st.integers(0, 999), st.integers(1, 8), st.sampled_from(["grid(rows=3, columns=4, slip=0.2)", "random(states=9)"])
)
def test_the_score_is_that_of_a_plain_loop(seed, count, name):
    mdp = load_mdp(name)
    features = np.random.default_rng(seed).normal(size=(mdp.num_states, count))
    assert goal_transfer(mdp, features) == pytest.approx(by_hand(mdp, features), abs=1e-3)


def test_one_hot_features_score_one_and_no_features_zero():
    mdp = load_mdp("four_rooms")
    assert goal_transfer(mdp, np.eye(104)) == pytest.approx(1, abs=0.005)
    assert goal_transfer(mdp, np.zeros((104, 3))) == pytest.approx(0, abs=0.1)
    with pytest.raises(UsageError, match="each of the 104 states"):
        goal_transfer(mdp, np.eye(3))


def test_a_grid_takes_any_goal_cell():
    mdp = load_mdp("four_rooms(goal=(1, 8), start=anywhere)")
    assert mdp.cells[mdp.exits].tolist() == [[1, 8]] and np.count_nonzero(mdp.start) == 103
    for goal, complaint in {"(0, 5)": "in a wall", "(11, 0)": "counted from 0", "(0, 0)": "is the start"}.items():
        with pytest.raises(UsageError, match=complaint):
            load_mdp(f"four_rooms(goal={goal})")
