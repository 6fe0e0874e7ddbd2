"""The results of docs/theory.md on value flows, distances and bases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.integrate import solve_ivp

from auxtasks.metrics import UndefinedSubspace
from auxtasks.metrics import grassmann_distance as distance
from auxtasks_hosts import mdp as mdps
from auxtasks_hosts import tabular
from auxtasks_hosts.tabular import ebf, rsbf, spectra, subspace_flow, value_flow
from chains import DRIFT, GAMMA, LAST, WALK, line, normal, random_chain, resolvent, top_eigenvectors


def backed_up(values, times):
    for _ in range(times):
        values = LAST + GAMMA * DRIFT @ values
    return values


TARGETS = {
    "td0": lambda V: backed_up(V, 1),
    "n_step(steps=3)": lambda V: backed_up(V, 3),
    "td_lambda(trace=0.7)": lambda V: sum(0.3 * 0.7 ** (k - 1) * backed_up(V, k) for k in range(1, 80)),
    "monte_carlo": lambda V: backed_up(0 * V, 400),
}


@pytest.mark.parametrize("rule", TARGETS)
def test_each_rule_follows_its_target(rule):
    start = normal(0, 10)
    expected = solve_ivp(lambda t, V: TARGETS[rule](V) - V, (0, 3), start, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]
    np.testing.assert_allclose(value_flow(DRIFT, LAST, GAMMA, start, [3], rule).values[0], expected, rtol=0, atol=1e-9)


def test_the_span_that_each_rule_reaches():
    start = normal(0, 10, 4)

    def reached(rule, count=4):
        return subspace_flow(WALK, GAMMA, start[:, :count], [300], rule)[0]

    assert distance(reached("n_step(steps=3)"), top_eigenvectors(WALK, 4)) < 1e-9
    assert distance(reached("n_step(steps=2)", 3), top_eigenvectors(WALK, 3)) == pytest.approx(np.pi / 2, abs=1e-6)
    assert distance(reached("td_lambda(trace=0.7)"), top_eigenvectors(WALK, 4)) < 1e-9
    assert distance(reached("monte_carlo"), start) < 1e-9


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 5))
def test_distance_is_that_of_scipys_angles_and_ignores_the_basis(seed, p, q):
    X, Y = normal(seed, 12, p), normal(seed + 1, 12, q)
    assert distance(X, Y) == pytest.approx(np.linalg.norm(linalg.subspace_angles(X, Y)), abs=1e-9)
    assert distance(X, Y) == pytest.approx(distance(Y, X), abs=1e-11)
    assert distance(X, 1e-30 * X @ np.linalg.qr(normal(seed, p, p))[0]) < 1e-11
    assert distance(np.c_[X, Y], Y) < 1e-11


@pytest.mark.slow
def test_td_errors_line_up_with_the_ebfs_at_the_stated_rate():
    eigenvalues = np.cos(np.pi * np.arange(10) / 10)
    for count, starts in ((4, 200), (1, 5)):
        for seed in range(starts):
            times = [40, 60, 100] if count == 4 else [200, 220, 400]
            spans = subspace_flow(WALK, GAMMA, normal(seed, 10, count), times)
            early, middle, late = (distance(span, top_eigenvectors(WALK, count)) for span in spans)
            assert late < 1e-6
            rate = GAMMA * (eigenvalues[count - 1] - eigenvalues[count])
            assert np.log(early / middle) / 20 == pytest.approx(rate, rel=0.02)


def test_ebfs_are_ordered_by_real_part_not_modulus():
    values, vectors = np.linalg.eigh(WALK)
    assert distance(ebf(WALK, 4), vectors[:, -4:]) < 1e-12
    assert distance(ebf(WALK, 4), vectors[:, np.argsort(-abs(values))[:4]]) > 1


CYCLE = 0.8 * np.roll(np.eye(7), 1, axis=1) + 0.2 * np.eye(7)
RING = (np.roll(np.eye(8), 1, axis=1) + np.roll(np.eye(8), -1, axis=1)) / 2
TWO_SINKS = np.array([[1, 0, 0], [0.3, 0.2, 0.5], [0, 0, 1]])
JORDAN = np.array([[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0.1, 0.9], [0, 0, 0, 1]])


def hidden_jordan(block):
    """A dense chain with eigenvalues 1, then 0.05 in one Jordan block, then -0.05."""
    size = block + 2
    basis = np.linalg.qr(np.c_[np.ones(size), normal(3, size, size - 1)])[0]
    form = np.diag([1] + [0.05] * block + [-0.05]) + np.diag([0] + [0.05] * (block - 1) + [0], 1)
    return basis @ form @ basis.T


@pytest.mark.parametrize("digits", [17, 13])
@pytest.mark.parametrize(
    ("P", "undefined", "defined"),
    [(CYCLE, 2, 3), (RING, 2, 3), (TWO_SINKS, 1, 2), (JORDAN, 2, 3)]
    + [(hidden_jordan(block), cut, block + 1) for block in (2, 3, 4) for cut in range(2, block + 1)],
)
def test_a_cut_through_a_pair_a_tie_or_a_jordan_block_is_undefined(P, undefined, defined, digits):
    P = P.round(digits)
    with pytest.raises(UndefinedSubspace):
        ebf(P, undefined)
    basis = ebf(P, defined)
    assert np.abs(P @ basis - basis @ (basis.T @ P @ basis)).max() < 1e-11
    assert distance(subspace_flow(P, GAMMA, normal(0, len(P), undefined), [400])[0], basis) < 1e-9


def test_rsbfs_are_bayes_optimal():
    values = np.linalg.svd(resolvent(DRIFT), compute_uv=False)
    least = tabular.bayes_risk(DRIFT, GAMMA, rsbf(DRIFT, GAMMA, 4))
    assert least == pytest.approx(np.sum(values[4:] ** 2), abs=1e-9)
    assert (least, tabular.bayes_risk(DRIFT, GAMMA, ebf(DRIFT, 4))) == pytest.approx((4.0538, 5.2373), abs=1e-4)
    assert min(tabular.bayes_risk(DRIFT, GAMMA, normal(seed, 10, 4)) for seed in range(50)) > least
    assert distance(rsbf(WALK, GAMMA, 4), ebf(WALK, 4)) < 1e-12
    assert distance(rsbf(DRIFT, GAMMA, 4), ebf(DRIFT, 4)) == pytest.approx(0.651, abs=1e-3)
    assert distance(rsbf(DRIFT, GAMMA, 4), rsbf(DRIFT, 0.5, 4)) > 0.05


def test_rsbfs_of_a_covariance_are_eigenvectors_of_the_limit_covariance():
    root = normal(0, 10, 10)
    covariance, psi = root @ root.T, resolvent(DRIFT)
    assert distance(rsbf(DRIFT, GAMMA, 4, covariance), np.linalg.eigh(psi @ covariance @ psi.T)[1][:, -4:]) < 1e-10


def test_proto_value_functions_of_a_line_are_scaled_cosines():
    degree = np.r_[1, np.full(8, 2), 1]
    cosines = np.cos(np.pi * np.outer(np.arange(10), np.arange(3)) / 9)
    assert distance(tabular.proto_value_functions(DRIFT, 3), np.sqrt(degree)[:, None] * cosines) < 1e-10


def test_errors_keep_their_digits_long_after_the_values_have_none():
    error = value_flow(WALK, LAST, GAMMA, resolvent(WALK) @ LAST + 1, [600]).errors[0]
    np.testing.assert_allclose(error, np.exp(-60), rtol=1e-9)


def test_a_collapsed_span_has_no_distance():
    collapsed = linalg.expm(-100 * (np.eye(10) - GAMMA * WALK)) @ normal(0, 10, 4)
    for features in (collapsed, np.zeros((10, 4))):
        with pytest.raises(UndefinedSubspace, match="of 4 dimensions"):
            distance(features, ebf(WALK, 4))


def test_an_ill_conditioned_ebf_is_reported_and_any_other_is_right():
    mdp, reported = mdps.chain(slip=0.01), 0
    for policy in tabular.value_path(mdp, np.ones(30)).policies:
        P = mdp.under(policy)[0].toarray()
        try:
            basis = ebf(P, 4)
        except UndefinedSubspace:
            reported += 1
            continue
        # A chain is similar to a symmetric matrix, whose eigenvalues are accurate.
        true_values = linalg.eigvalsh_tridiagonal(np.diag(P), np.sqrt(np.diag(P, 1) * np.diag(P, -1)))[-4:]
        np.testing.assert_allclose(np.sort(np.linalg.eigvals(basis.T @ P @ basis).real), true_values, atol=1e-5)
    assert 0 < reported < 19


def test_eigenvalues_that_crowd_the_rim_of_a_disc_are_found_through_the_exponential(monkeypatch):
    P = uniform_chain(mdps.random_mdp(300))
    real_parts = np.sort(np.linalg.eigvals(P.toarray()).real)[::-1]
    count = 4 if real_parts[3] - real_parts[4] > 1e-6 else 5
    expected, find = ebf(P, count), spectra._Search._find

    def crowded_after_the_first(search, count, tolerance):
        search._crowded = bool(search.basis.size)
        return find(search, count if search._crowded else 1, tolerance)

    monkeypatch.setattr(spectra, "DENSE_STATES", 10)
    monkeypatch.setattr(spectra._Search, "_find", crowded_after_the_first)
    assert distance(ebf(P, count), expected) < 1e-9


def uniform_chain(mdp):
    return mdp.under(mdps.make_policy(mdp, "uniform", GAMMA))[0]


@pytest.mark.parametrize(
    "P",
    [
        uniform_chain(mdps.grid(14, 14)),
        uniform_chain(mdps.rooms(2, 3, 6).episodic()),
        uniform_chain(mdps.random_mdp(200, 2, 3)),
        sparse.csr_array(line(0.52, 150)),
        sparse.csr_array(0.9 * line(0.5, 150) + 0.1 * np.eye(150)[[0] * 150]),
        sparse.csr_array(linalg.block_diag(*[random_chain(0, 40)] * 3)),
    ],
    ids=["repeated", "terminating", "complex", "drifting", "hub", "three copies"],
)
def test_sparse_bases_equal_dense_ones_and_are_undefined_in_the_same_places(P, monkeypatch):
    def both():
        return [basis for K in range(1, 7) for basis in tabular.bases.reference_bases(P, GAMMA, K).values()]

    dense = both()
    monkeypatch.setattr(spectra, "DENSE_STATES", 10)
    for found, expected in zip(both(), dense, strict=True):
        assert type(found) is type(expected)
        assert isinstance(found, UndefinedSubspace) or distance(found, expected) < 1e-7
