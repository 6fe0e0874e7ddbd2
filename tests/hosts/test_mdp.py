"""Anyone's MDP, and policies on it."""

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from auxtasks import UsageError
from auxtasks_hosts.mdp import MDP, action_values, from_map, load_mdp, make_policy, state_values
from auxtasks_hosts.mdp.resolvent import Resolvent
from auxtasks_hosts.mdp.sampling import Sampler
from chains import GAMMA, resolvent

MAP = "#####\n#S.H#\n#.#.#\n#..G#\n#####\n"


def uniform_chain(mdp):
    return mdp.under(make_policy(mdp, "uniform", GAMMA))


def random_arrays(seed):
    generator = np.random.default_rng(seed)
    transitions = generator.dirichlet(np.ones(7), (3, 6))[..., :6] * (generator.random((3, 6, 6)) < 0.7)
    return transitions, generator.normal(size=(3, 6))


def test_four_rooms_has_its_published_spectrum():
    values = np.linalg.eigvalsh(uniform_chain(load_mdp("four_rooms"))[0].toarray())
    assert len(values) == 104
    np.testing.assert_allclose(values[[-1, -2, -3, -4, -5, 0]], [1, 0.994, 0.993, 0.986, 0.929, -0.847], atol=6e-4)


@given(st.integers(0, 10**6), st.booleans())
def test_values_are_those_of_dense_algebra(seed, as_sparse):
    transitions, rewards = random_arrays(seed)
    mdp = MDP.from_arrays([sparse.csr_matrix(P) for P in transitions] if as_sparse else transitions, rewards)
    policy = np.random.default_rng(seed).dirichlet(np.ones(3), 6)
    values = resolvent(np.einsum("xa,axy->xy", policy, transitions)) @ (policy * rewards.T).sum(axis=1)
    np.testing.assert_allclose(state_values(mdp, policy, GAMMA), values, atol=1e-10)
    np.testing.assert_allclose(
        action_values(mdp, policy, GAMMA), (rewards + GAMMA * transitions @ values).T, atol=1e-10
    )

    best = np.zeros(6)
    for _ in range(400):
        best = (rewards + GAMMA * transitions @ best).max(axis=0)
    optimal = make_policy(mdp, "optimal", GAMMA)
    np.testing.assert_allclose(state_values(mdp, optimal, GAMMA), best, atol=1e-10)
    np.testing.assert_allclose(make_policy(mdp, "epsilon_greedy(epsilon=0.3)", GAMMA), 0.7 * optimal + 0.1)


def test_a_tangled_mdp_is_solved_by_iteration_and_a_grid_by_factorising():
    for name, factorises in (("random(states=5000)", False), ("grid(rows=70, columns=70)", True)):
        P, R = uniform_chain(load_mdp(name))
        solver = Resolvent.of(P, 0.999)
        values = solver.solve(R)
        assert solver.factorises == factorises
        np.testing.assert_allclose(values, R + 0.999 * P @ values, atol=1e-9)


@pytest.mark.parametrize(
    ("entry", "message"),
    [(1.5, "sum to"), (-0.1, "is -0.1"), (np.nan, "is nan"), (np.inf, "is inf")],
)
@pytest.mark.parametrize("convert", [np.array, lambda arrays: [sparse.csr_array(P) for P in arrays]])
def test_a_bad_probability_is_named_by_state_and_action(entry, message, convert):
    transitions, _ = random_arrays(0)
    transitions[2, 4, 1] = entry
    with pytest.raises(UsageError, match=f"state 4, action 2: .*{message}"):
        MDP.from_arrays(convert(transitions))


def test_other_bad_arrays_are_named():
    transitions, rewards = random_arrays(0)
    holed = np.where(np.arange(18).reshape(3, 6) == 9, np.nan, rewards)
    for arguments, message in [
        ((transitions, holed), "state 3, action 1: the reward"),
        ((transitions, rewards[:2]), r"rewards must have shape \(6,\), \(6, 3\), \(3, 6\)"),
        (([transitions[0], transitions[1][:5]],), r"action 1: the matrix must have shape \(6, 6\)"),
        ((transitions.transpose(1, 0, 2),), r"\(actions, states, states\)"),
        (([[0.5, 0.5], [1.0]],), "rectangular"),
        ((transitions, None, -np.ones(6)), "start is negative in state 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            MDP.from_arrays(*arguments)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.full((6, 3), 0.3), "state 0: .* sum to 0.9"),
        (np.tile([1.2, -0.2, 0], (6, 1)), "state 0, action 1"),
        (np.arange(6), "action 3 in state 3"),
        (np.ones((3, 6)), r"shape \(6, 3\)"),
        ("optimol", "Did you mean 'optimal'"),
    ],
)
def test_a_bad_policy_is_named(policy, message):
    with pytest.raises(UsageError, match=message):
        make_policy(MDP.from_arrays(random_arrays(0)[0]), policy, GAMMA)


def test_float32_rows_do_not_leak_or_overflow():
    mdp = MDP.from_arrays(np.random.default_rng(0).dirichlet(np.ones(50), 50).astype(np.float32))
    np.testing.assert_allclose(uniform_chain(mdp)[0].sum(axis=1), 1, rtol=0, atol=1e-14)


def test_every_npz_layout_gives_the_same_mdp(tmp_path):
    P = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    np.savez(tmp_path / "long.npz", transitions=P[None], rewards=np.zeros(4))
    np.savez_compressed(tmp_path / "short.npz", P=P)
    sparse.save_npz(tmp_path / "scipy.npz", sparse.csr_array(P))
    state, next_state = np.indices((4, 4)).reshape(2, -1)
    np.savez(tmp_path / "columns.npz", state=state, action=0 * state, next_state=next_state, probability=P.ravel())
    assert {load_mdp(path).digest() for path in tmp_path.iterdir()} == {MDP.from_arrays(P).digest()}


def test_an_npz_is_never_unpickled_and_a_stray_array_is_named(tmp_path):
    np.savez(tmp_path / "pickled.npz", transitions=np.array([{}], object))
    np.savez(tmp_path / "misspelt.npz", transitions=np.eye(2), reward=np.ones(2))
    (tmp_path / "text.npz").write_text("no archive")
    for name, message in {"pickled": "allow_pickle", "misspelt": "Did you mean 'rewards'", "text": "zip"}.items():
        with pytest.raises(UsageError, match=message):
            load_mdp(tmp_path / f"{name}.npz")


def test_a_map_means_what_it_shows():
    mdp = from_map(MAP).episodic()
    values = state_values(mdp, make_policy(mdp, "optimal", GAMMA), GAMMA)
    assert mdp.num_states == 8 and mdp.start[0] == 1
    assert values[0] == pytest.approx(GAMMA**3)


@pytest.mark.parametrize(
    "typed",
    [
        MAP.replace("\n", "\r\n"),
        "\ufeff" + MAP,
        MAP.replace("\n", "  \t\n"),
        "\n\n" + MAP.replace("\n", "\n\n"),
        "  " + MAP.replace("\n", "\n  "),
        MAP.lower().rstrip(),
        MAP.replace(".", " "),
    ],
)
def test_a_map_as_people_type_it_reads_like_a_clean_one(typed, tmp_path):
    (tmp_path / "map.txt").write_bytes(typed.encode())
    assert load_mdp(tmp_path / "map.txt").digest() == from_map(MAP).digest()


@pytest.mark.parametrize(
    ("text", "message"),
    [("S..\n.?.", "line 2, column 2"), ("S..\n\n..", "line 3 has 2 cells"), (" \n", "empty"), ("##", "no floor")],
)
def test_a_bad_map_is_named_by_line(text, message):
    with pytest.raises(UsageError, match=message):
        from_map(text)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_a_toy_text_mdp_has_the_values_of_its_env(name):
    mdp, table = load_mdp(name), gymnasium.make(name).unwrapped.P
    values = state_values(mdp, make_policy(mdp, "uniform", GAMMA), GAMMA)
    for state, row in table.items():
        backups = [sum(p * (r + GAMMA * values[y] * (not done)) for p, y, r, done in row[a]) for a in row]
        assert values[state] == pytest.approx(np.mean(backups), abs=1e-9)


@pytest.mark.parametrize(
    "name", ["grid(rows=100000, columns=100000)", "chain(states=3000000)", "random(states=1999999)"]
)
def test_a_huge_mdp_is_refused_before_it_is_built(name):
    with pytest.raises(UsageError, match="at most 2,000,000 states"):
        load_mdp(name)


def test_outcomes_are_drawn_with_their_probabilities():
    transitions, _ = random_arrays(1)
    draws = np.full(100_000, 1)
    arrived, _, continues = Sampler.of(MDP.from_arrays(transitions))(jax.random.key(0), 4 * draws, 2 * draws)
    np.testing.assert_allclose(np.bincount(arrived, continues, 6) / len(draws), transitions[2, 4], atol=5e-3)
