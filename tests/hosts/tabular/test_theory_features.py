"""The results of docs/theory.md on flows of features, through the real tasks."""

import jax
import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import solve_ivp

from auxtasks import ValueTask
from auxtasks.metrics import grassmann_distance as distance
from auxtasks.metrics import principal_subspace
from auxtasks_benchmarks.paper import reproduce
from auxtasks_hosts import mdp as mdps
from auxtasks_hosts import tabular
from auxtasks_hosts.tabular import Flow
from auxtasks_plugins import REM, Categorical, Ensemble, MultiDiscount, MultiPolicy, Quantile, RandomCumulants
from chains import (
    DRIFT,
    GAMMA,
    LAST,
    WALK,
    line,
    mdp_of,
    normal,
    random_chain,
    relative_error,
    resolvent,
    top_eigenvectors,
)

A = np.eye(10) - GAMMA * WALK
UNPAID, PAID = mdp_of(WALK), mdp_of(WALK, LAST)
VALUES = resolvent(WALK) @ LAST
HEAD_COUNTS = [64, 256, 1024, 4096]


def start_of(flow):
    return flow.start.features, np.hstack([flow.start.params[label]["kernel"] for label in flow.terms])


def error_signal(flow):
    """E, for a single task started from Φ = I, where dW/dt = E."""
    (params,) = flow.velocity().params.values()
    return params["kernel"]


def slope(errors):
    return np.polyfit(np.log(HEAD_COUNTS), np.log(errors), 1)[0]


def test_the_field_is_the_sum_of_the_tasks_semi_gradients():
    cumulants = normal(1, 10, 3)
    tasks = Ensemble(heads=5) + 0.5 * RandomCumulants(heads=3)
    flow = Flow(mdp_of(DRIFT, LAST), tasks, alpha=0.7, beta=0.2, cumulants={"random_cumulants": cumulants})
    features, heads = start_of(flow)
    errors = np.c_[np.outer(LAST, np.ones(5)), cumulants] + (GAMMA * DRIFT - np.eye(10)) @ features @ heads
    errors[:, 5:] *= 0.5
    change = flow.velocity()
    np.testing.assert_allclose(change.features, 0.7 * errors @ heads.T, rtol=0, atol=1e-10)
    head_change = np.hstack([change.params[label]["kernel"] for label in flow.terms])
    np.testing.assert_allclose(head_change, 0.2 * features.T @ errors, rtol=0, atol=1e-10)


def test_every_task_conserves_the_balance_of_features_and_heads():
    tasks = (
        "ensemble(heads=3) + rem(heads=3) + random_cumulants(heads=3) + categorical(heads=5) + multi_policy(heads=2)"
    )
    result = tabular.flow(PAID, tasks, [0, 200], alpha=0.7, beta=0.2)
    heads = np.concatenate([params["kernel"] for params in result.params.values()], axis=2)
    before, after = (0.2 * Φ.T @ Φ - 0.7 * W @ W.T for Φ, W in zip(result.features, heads, strict=True))
    assert np.abs(after - before).max() < 1e-7 < np.abs(heads[1] - heads[0]).max()


@pytest.mark.parametrize("heads", [2, 7])
def test_frozen_heads_exactly(heads):
    cumulants = normal(2, 10, heads)
    flow = Flow(UNPAID, Ensemble(heads=heads), alpha=0.6, cumulants={"ensemble": cumulants})
    start, W = start_of(flow)

    def formula(t, Φ):
        return 0.6 * ((cumulants - A @ Φ.reshape(10, 4) @ W) @ W.T).ravel()

    expected = solve_ivp(formula, (0, 30), start.ravel(), "DOP853", t_eval=[1, 30], rtol=1e-12, atol=1e-13).y.T
    result = flow.solve([1, 30])
    assert result.solver == "exact"
    np.testing.assert_allclose(result.features.reshape(2, -1), expected, rtol=0, atol=1e-8)
    inverse = np.linalg.pinv(W)
    limit = resolvent(WALK) @ cumulants @ inverse + start @ (np.eye(4) - W @ inverse)
    np.testing.assert_allclose(flow.limit, limit, rtol=0, atol=1e-8)
    np.testing.assert_allclose(flow.solve([1e9]).features[0], limit, rtol=0, atol=1e-8)


@pytest.mark.parametrize("scaling", ["mean", "sum"])
@pytest.mark.parametrize("paid", [False, True])
@pytest.mark.slow
def test_many_heads_approach_the_prediction_like_one_over_root_m(scaling, paid):
    def error(heads, seed):
        flow = Flow(PAID if paid else UNPAID, Ensemble(heads=heads), scaling=scaling, seed=seed)
        start, W = start_of(flow)
        limit = np.outer(VALUES, W.sum(axis=1)) * (paid and scaling == "sum")
        predicted = limit + linalg.expm(-5 * A) @ (start - limit)
        np.testing.assert_allclose(flow.predict().features([5])[0], predicted, rtol=0, atol=1e-10)
        return relative_error(flow.solve([5]).features[0], predicted)

    errors = [np.mean([error(heads, seed) for seed in range(40)]) for heads in HEAD_COUNTS]
    assert slope(errors) == pytest.approx(-0.5, abs=0.1)


def test_ensembles_find_the_ebfs_once_the_limit_is_taken_off():
    results = [Flow(PAID, Ensemble(heads=200), seed=seed).solve([40]) for seed in range(20)]
    assert np.median([distance(result.transient[0], top_eigenvectors(WALK, 4)) for result in results]) < 1e-2
    assert np.median([result.distances["transient_ebf"] for result in results]) < 1e-2
    assert np.median([result.distances["ebf"] for result in results]) > 0.1


def test_collapse():
    norms = Flow(UNPAID, Ensemble(heads=200)).solve([0, 100]).norms
    assert norms[1] / norms[0] < 1e-2
    limit = Flow(PAID, Ensemble(heads=200)).limit
    strengths = linalg.svdvals(limit)
    assert strengths[1] / strengths[0] < 1e-12
    assert distance(principal_subspace(limit, 1), VALUES) < 1e-10


@pytest.mark.slow
def test_a_single_trainable_head_dies_instead_of_the_features():
    flows = [Flow(UNPAID, "q", beta=1, heads={"q": normal(seed, 4, 1) / 2}, seed=seed) for seed in range(10)]
    results = [flow.solve([200]) for flow in flows]
    assert np.median([np.linalg.norm(result.params["q"]["kernel"]) for result in results]) < 1e-6
    # A start whose features collapse instead has no distance, and counts against the claim.
    assert np.median(np.nan_to_num([result.distances["ebf"] for result in results])) > 1


def test_random_cumulants_settle_on_their_values():
    cumulants = normal(0, 10, 200)
    flow = Flow(UNPAID, RandomCumulants(heads=200), cumulants={"random_cumulants": cumulants})
    limit = resolvent(WALK) @ cumulants @ np.linalg.pinv(start_of(flow)[1])
    assert relative_error(flow.solve([300]).features[0], limit) < 1e-6


@pytest.mark.slow
def test_only_the_covariance_of_random_cumulants_finds_the_rsbfs():
    mdp, psi = mdp_of(DRIFT), resolvent(DRIFT)
    limits = [Flow(mdp, RandomCumulants(heads=200, scale=1), seed=seed).limit for seed in range(2000)]
    columns, basis = np.hstack(limits), np.linalg.svd(psi)[0][:, :4]
    assert relative_error(columns @ columns.T / columns.shape[1], psi @ psi.T * 200 / 195) < 0.05
    assert 1.05 < np.mean([distance(limit, basis) for limit in limits[:200]]) < 1.4
    assert distance(principal_subspace(columns[:, :4000], 4), basis) < 0.1


def test_any_covariance():
    root = normal(0, 10, 10)
    covariance, psi = root @ root.T, resolvent(DRIFT)
    cumulants = tabular.draw_cumulants(covariance, 20_000)
    flow = Flow(mdp_of(DRIFT), RandomCumulants(heads=20_000), cumulants={"random_cumulants": cumulants})
    expected = psi @ covariance @ psi.T
    assert relative_error(flow.predict().covariance(cumulant_covariance=covariance), expected) < 1e-10
    assert relative_error(flow.predict().covariance(), expected) < 0.05
    assert relative_error(flow.limit, flow.predict().limit) < 0.05


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", ["td0", "monte_carlo"])
@pytest.mark.slow
def test_with_trainable_heads_td_finds_ebfs_and_monte_carlo_finds_rsbfs(rule, seed):
    options = {"cumulants": {"ensemble": np.eye(10)}, "beta": 1, "rule": rule, "seed": seed, "tolerance": 1e-7}
    features = tabular.flow(mdp_of(DRIFT), Ensemble(), [300], **options).features[0]
    expected = top_eigenvectors(DRIFT, 4) if rule == "td0" else np.linalg.svd(resolvent(DRIFT))[0][:, :4]
    assert distance(features, expected) < 1e-2


@pytest.mark.parametrize("family", ["policies", "discounts"])
@pytest.mark.slow
def test_several_policies_or_discounts_act_as_their_mean(family):
    def error(heads, seed):
        if family == "policies":
            half = 0.5 * Ensemble(heads=heads // 2)
            policies = {"ensemble": np.zeros(10), "ensemble_2": np.ones(10)}
            flow, mean = Flow(two_lines, half + half, policies=policies, seed=seed), GAMMA * line(0.55)
        else:
            flow, mean = Flow(UNPAID, MultiDiscount(heads=heads, discounts=(0.5, 0.99)), seed=seed), 0.745 * WALK
        predicted = linalg.expm(5 * (mean - np.eye(10))) @ flow.start.features
        np.testing.assert_allclose(flow.predict().features([5])[0], predicted, rtol=0, atol=1e-10)
        assert seed or distance(flow.predict().subspace(), top_eigenvectors(mean, 4)) < 1e-10
        return relative_error(flow.solve([5]).features[0], predicted)

    two_lines = mdp_of([line(0.2), line(0.9)])
    errors = [np.mean([error(heads, seed) for seed in range(40)]) for heads in HEAD_COUNTS]
    assert slope(errors) == pytest.approx(-0.5, abs=0.12)


def unstable_problem():
    """The first of a seeded series of deterministic problems, with one head a policy, whose G is unstable."""
    for seed in range(20_000):
        generator = np.random.default_rng(seed)
        chains, heads = np.eye(5)[generator.integers(5, size=(3, 5))], generator.normal(size=(3, 2, 1))
        matrix = sum(np.kron(np.eye(5) - 0.99 * P, w @ w.T) for P, w in zip(chains, heads, strict=True))
        if np.linalg.eigvals(matrix).real.min() < -0.01:
            return chains, heads, matrix
    raise AssertionError("no unstable problem was drawn")


@pytest.mark.parametrize("dense_unknowns", [1500, 0])
def test_a_diverging_flow_is_reported(dense_unknowns, monkeypatch):
    monkeypatch.setattr("auxtasks_hosts.tabular.linear._DENSE_UNKNOWNS", dense_unknowns)
    chains, heads, matrix = unstable_problem()
    labels = ["q", "q_2", "q_3"]
    policies = {label: np.full(5, action) for action, label in enumerate(labels)}
    options = {"features": 2, "discount": 0.99, "policies": policies, "heads": dict(zip(labels, heads, strict=True))}
    flow = Flow(mdp_of(chains), "q + q + q", **options)
    result = flow.solve([200])
    assert relative_error(result.features.ravel(), linalg.expm(-200 * matrix) @ flow.start.features.ravel()) < 1e-9
    assert any("diverges" in note for note in result.notes)
    for attempt in (lambda: flow.limit, lambda: flow.solve([1e6]), lambda: flow.solve([1e4], solver="stepped", step=1)):
        with pytest.raises(tabular.Diverged, match="diverges"):
            attempt()


def test_blocks_keep_tasks_apart():
    flow = Flow(PAID, MultiDiscount(heads=12, discounts=(0.5, 0.99), blocks=2))
    start, heads = start_of(flow)
    assert not heads[:2, 6:].any() and not heads[2:, :6].any()
    together = flow.solve([8]).features[0]
    for gamma, rows, columns in ((0.5, slice(2), slice(6)), (0.99, slice(2, 4), slice(6, 12))):
        alone = Flow(
            PAID, Ensemble(heads=6, gamma=gamma), features=start[:, rows], heads={"ensemble": heads[rows, columns]}
        )
        np.testing.assert_allclose(together[:, rows], alone.solve([8]).features[0], rtol=0, atol=1e-9)
    both_values = np.c_[resolvent(WALK, 0.5) @ LAST, resolvent(WALK, 0.99) @ LAST]
    assert distance(principal_subspace(flow.limit, 2), both_values) < 1e-9
    assert flow.predict().subspace().shape == (10, 2)

    shared = Flow(PAID, MultiDiscount(heads=20_000, discounts=(0.5, 0.99))).limit
    assert distance(principal_subspace(shared, 1), resolvent(WALK, 0.745) @ LAST) < 1e-2


def test_two_policies_in_blocks_share_the_constant():
    policies = {"ensemble": np.zeros(10), "ensemble_2": np.ones(10)}
    tasks = Ensemble(heads=200, blocks=2, block=0) + Ensemble(heads=200, blocks=2, block=1)
    subspace = Flow(mdp_of([line(0.4), DRIFT]), tasks, policies=policies).predict().subspace()
    assert subspace.shape == (10, 3)
    assert distance(subspace, np.c_[top_eigenvectors(line(0.4), 2), top_eigenvectors(DRIFT, 2)[:, 1]]) < 1e-9


# Rewards that depend on the transition, and a chance of termination that pays nothing.
CHAIN, REWARDS = 0.9 * random_chain(0), np.random.default_rng(1).uniform(size=(5, 5))
OUTCOMES = [(x, y, CHAIN[x, y], REWARDS[x, y], 0.8) for x in range(5) for y in range(5)]
OUTCOMES += [(x, x, 0.1, 0, 0) for x in range(5)]


def signal_at(task, outputs, mdp=None):
    heads = dict.fromkeys((1 * task).labelled(), outputs)
    return error_signal(
        Flow(mdp or mdp_of(CHAIN, REWARDS), task, features=np.eye(5), discount=0.8, beta=1, heads=heads)
    )


def test_quantile():
    Y, levels, expected = normal(0, 5, 4), (np.arange(4) + 0.5) / 4, np.zeros((5, 4))
    for x, y, chance, reward, discount in OUTCOMES:
        u = reward + discount * Y[y][:, None] - Y[x]
        expected[x] += chance * (np.abs(levels - (u < 0)) * np.clip(u / 0.7, -1, 1)).mean(axis=0)
    np.testing.assert_allclose(signal_at(Quantile(heads=4, kappa=0.7), Y), expected, rtol=0, atol=1e-13)
    wide, td = signal_at(Quantile(heads=1, kappa=50), Y[:, :1]), signal_at(ValueTask(), Y[:, :1])
    np.testing.assert_allclose(wide, td / 100, rtol=0, atol=1e-14)


def test_categorical():
    Y, atoms = normal(0, 5, 7), np.linspace(0, 3, 7)
    p = np.exp(Y) / np.exp(Y).sum(axis=1, keepdims=True)
    expected = -p
    for x, y, chance, reward, discount in OUTCOMES:
        moved = np.clip(reward + discount * atoms, 0, 3)
        expected[x] += chance * p[y] @ np.maximum(0, 1 - np.abs(moved[:, None] - atoms) / 0.5)
    np.testing.assert_allclose(signal_at(Categorical(heads=7, low=0, high=3), Y), expected, rtol=0, atol=1e-13)


def test_the_categorical_fixed_point_has_the_true_mean():
    p, mdp = np.full((5, 11), 1 / 11), mdp_of(CHAIN, REWARDS)
    for _ in range(100):
        p = np.maximum(p + signal_at(Categorical(heads=11, low=0, high=5), np.log(p), mdp), 1e-300)
    values = resolvent(CHAIN, 0.8) @ (CHAIN * REWARDS).sum(axis=1)
    np.testing.assert_allclose(p @ np.linspace(0, 5, 11), values, rtol=0, atol=1e-9)


@pytest.mark.parametrize("mixture", ["dirichlet", "uniform"])
def test_rem_takes_the_expectation_over_its_mixtures(mixture):
    generator = np.random.default_rng(0)
    draws = generator.exponential(size=(400_000, 6)) if mixture == "dirichlet" else generator.random((400_000, 6))
    draws /= draws.sum(axis=1, keepdims=True)
    moment, Y = REM(heads=6, mixture=mixture).coupling(None), normal(0, 5, 6)
    assert np.abs(draws.T @ draws / len(draws) - moment).max() < 1e-2 * moment.max()
    expected = signal_at(Ensemble(heads=6), Y) @ moment
    np.testing.assert_allclose(signal_at(REM(heads=6, mixture=mixture), Y), expected, rtol=0, atol=1e-13)


def test_rem_trains_the_differences_between_heads_slowly():
    def slowdown(heads, mixture):
        return 1 / heads / np.linalg.eigvalsh(REM(heads=heads, mixture=mixture).coupling(None))[0]

    assert slowdown(10, None) == pytest.approx(11)
    assert (slowdown(10, "uniform"), slowdown(200, "uniform")) == pytest.approx((27, 597), rel=0.02)


@pytest.mark.slow
def test_the_late_drift_of_figure_2_is_absent_from_accurate_solves():
    numbers = reproduce("figure2").numbers
    assert numbers["rough_share"]["accurate"][:, -1].max() < 0.01
    assert numbers["smooth_share"]["accurate"][:, -1].min() > 0.5
    assert numbers["rough_share"]["default RK45"][:, -1].max() > 0.9


def test_figure_3():
    numbers = reproduce("figure3").numbers
    assert len(numbers["values"]) == 12
    expected = {"ebf": (0.4331, 0.0473, 1e-3), "rsbf": (0.1718, 0.15, 1e-3), "random": (1.21, 0.19, 0.05)}
    for name, (elsewhere, following, allowed) in expected.items():
        assert numbers["angles"][name][~np.eye(12, dtype=bool)].mean() == pytest.approx(elsewhere, abs=allowed)
        assert np.diagonal(numbers["with_value"][name], 1).mean() == pytest.approx(following, abs=allowed)


def test_a_span_lost_to_rounding_is_reported_not_measured():
    result = Flow(UNPAID, Ensemble(heads=200)).solve([30, 150])
    assert result.distances["ebf"][0] < 0.1 and np.isnan(result.distances["ebf"][1])
    assert any("collapsed below rank 4" in note for note in result.notes)


@pytest.mark.parametrize("solver", ["ode", "stepped"])
def test_solvers_invent_no_rough_features_in_a_stiff_collapse(solver):
    heads = {"ensemble": normal(0, 4, 200)}
    flow = Flow(mdps.four_rooms(goal=False), Ensemble(heads=200), heads=heads)
    features = flow.solve([3], solver=solver, step=1.0, tolerance=1e-6).features[0]
    roughest = np.linalg.eigh(flow.transitions.toarray())[1][:, 0]
    assert np.abs(features).max() < 1e-15
    assert np.linalg.norm(roughest @ features) / np.linalg.norm(features) < 1e-4


def test_flows_are_float64_and_leave_jax_in_float32():
    result = tabular.flow("chain(states=5)", MultiPolicy(heads=2), [1], features=2)
    assert result.features.dtype == result.params["multi_policy"]["kernel"].dtype == np.float64
    assert jax.numpy.ones(1).dtype == np.float32
