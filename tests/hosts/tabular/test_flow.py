"""The tabular host with tasks and settings that the theory's cases leave out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import linalg

from auxtasks import AuxTask, NonFiniteLoss, UsageError, ValueTask
from auxtasks.metrics import grassmann_distance
from auxtasks_hosts import tabular
from auxtasks_hosts.mdp import action_values, make_policy
from auxtasks_hosts.tabular import Flow
from auxtasks_plugins import Ensemble, MultiDiscount, MultiPolicy
from chains import DRIFT, GAMMA, LAST, line, mdp_of, normal, relative_error, resolvent

TWO_WAYS = mdp_of([line(0.1), line(0.8)], np.array([np.eye(10)[0], LAST]))


@given(st.integers(0, 10**6), st.sampled_from(["td0", "n_step(steps=3)", "td_lambda(trace=0.6)", "monte_carlo"]))
def test_the_exact_solver_is_the_kronecker_exponential(seed, rule):
    generator = np.random.default_rng(seed)
    P, R, weighting = 0.95 * generator.dirichlet(np.ones(6) / 3, 6), generator.normal(size=6), generator.random(6)
    task = MultiDiscount(heads=4, discounts=(0.3, 0.999))
    flow = Flow(mdp_of(P, R), task, features=3, weighting=weighting, rule=rule, seed=seed)
    system, rates = np.zeros((19, 19)), np.diag(6 * weighting / weighting.sum())
    for gamma, W in zip(task.discounts, np.hsplit(flow.start.params["multi_discount"]["kernel"], 2), strict=True):
        A = np.eye(6) - gamma * P
        generators = {"td0": A, "n_step": np.eye(6) - np.linalg.matrix_power(gamma * P, 3), "monte_carlo": np.eye(6)}
        G = rates @ generators.get(rule.partition("(")[0], resolvent(P, 0.6 * gamma) @ A)
        system[:18, :18] -= np.kron(G, W @ W.T)
        system[:18, 18] += np.outer(G @ resolvent(P, gamma) @ R, W.sum(axis=1)).ravel()
    expected = [(linalg.expm(t * system) @ np.r_[flow.start.features.ravel(), 1])[:18] for t in (0.3, 40, 900)]
    assert relative_error(flow.solve([0.3, 40, 900]).features.reshape(3, 18), np.array(expected)) < 1e-10
    np.testing.assert_allclose(system @ np.r_[flow.limit.ravel(), 1], 0, atol=1e-8)


def test_a_state_of_weight_zero_keeps_its_features():
    flow = Flow(mdp_of(DRIFT, LAST), Ensemble(), weighting=np.arange(10) > 0)
    np.testing.assert_allclose(flow.limit, flow.solve([1e5]).features[0], atol=1e-9)
    np.testing.assert_array_equal(flow.limit[0], flow.start.features[0])


@pytest.mark.parametrize("scaling", ["sum", "mean"])
def test_the_three_solvers_agree(scaling):
    flow = Flow(TWO_WAYS, "ensemble + 0.5*multi_policy + rem + random_cumulants(form=difference)", scaling=scaling)
    exact, ode, stepped = (flow.solve([2], solver=solver, step=1e-3) for solver in ("exact", "ode", "stepped"))
    assert (exact.solver, ode.solver, stepped.solver) == ("exact", "ode", "stepped")
    assert relative_error(ode.features, exact.features) < 1e-8
    assert 0 < relative_error(stepped.features, exact.features) < 1e-3


def test_heads_follow_actions_that_the_main_policy_never_takes():
    flow = Flow(TWO_WAYS, MultiPolicy(heads=2), features=2, policy=np.zeros(10))
    greedy = np.eye(2)[action_values(TWO_WAYS, flow.policy, GAMMA).argmax(axis=1)]
    assert greedy[:, 1].any()
    for head, policy in enumerate([greedy, make_policy(TWO_WAYS, "uniform", GAMMA)]):
        P, R = TWO_WAYS.under(policy)
        np.testing.assert_allclose(
            flow.limit @ flow.start.params["multi_policy"]["kernel"][:, head], resolvent(P.toarray()) @ R
        )


class Curious(ValueTask):
    def cumulant(self, step):
        return jnp.tanh(step.features[:, :1])


class Banded(ValueTask):
    """Affine at the start and far away, but not where it ends."""

    def cumulant(self, step):
        return 1.0 + 5 * (jnp.abs(step.features @ step.params["kernel"] - 10) < 1e-3)


def test_a_value_task_that_is_not_affine_gets_no_closed_form():
    flow = Flow(mdp_of(DRIFT), Curious())
    assert flow.solve([1]).solver == "ode"
    with pytest.raises(UsageError, match="needs frozen heads"):
        flow.solve(solver="exact")
    with pytest.raises(UsageError, match="only td0"):
        Flow(mdp_of(DRIFT), Curious(), rule="monte_carlo")
    with pytest.raises(UsageError, match="stops being linear"):
        Flow(mdp_of(DRIFT), Banded()).solve([1000], solver="exact")


def test_a_large_problem_read_in_parts_is_the_same_flow(monkeypatch):
    class Centred(ValueTask):
        def cumulant(self, step):
            return (step.batch.reward - step.batch.reward.mean())[:, None]

    tasks = "random_cumulants + multi_policy"
    whole = tabular.flow("chain", tasks, [5])
    monkeypatch.setattr("auxtasks_hosts.tabular.td_system.READ_NUMBERS", 47)
    monkeypatch.setattr("auxtasks_hosts.tabular.dynamics.CHECK_NUMBERS", 67)
    parts = tabular.flow("chain", tasks, [5])
    assert parts.solver == "exact" and relative_error(parts.features, whole.features) < 1e-13
    assert tabular.flow("chain", Centred(), [5]).solver == "ode"


def test_a_tasks_own_layers_learn_by_default_and_in_float64():
    class Predictor(AuxTask):
        def init(self, key, spec):
            return nnx.Linear(spec.feature_dim, 1, rngs=nnx.Rngs(key))

        def loss(self, step):
            return step.batch.mean((step.params(step.features)[:, 0] - step.batch.reward) ** 2)

    result = tabular.flow(mdp_of(DRIFT, LAST), Predictor(), [0, 30])
    bias, kernel = jax.tree.leaves(result.params)
    assert kernel.dtype == np.float64 and not np.allclose(*kernel)
    np.testing.assert_allclose((result.features[1] @ kernel[1] + bias[1])[:, 0], LAST, atol=1e-6)


def test_a_stochastic_task_is_stepped_with_fresh_keys():
    class Noisy(ValueTask):
        def cumulant(self, step):
            return step.batch.reward[:, None] + jax.random.normal(step.key)

    start = {"features": normal(0, 10, 1), "seed": 1}
    noisy = tabular.flow(mdp_of(DRIFT, LAST), Noisy(), [3], heads={"noisy": [[1.0]]}, step=1e-4, **start)
    mean = tabular.flow(mdp_of(DRIFT, LAST), "q", [3], heads={"q": [[1.0]]}, **start)
    assert noisy.solver == "stepped"
    assert 1e-5 < np.abs(noisy.features - mean.features).max() < 0.05
    with pytest.raises(UsageError, match="needs the stepped solver"):
        noisy.flow.solve(solver="ode")


def test_a_stateful_task_is_updated_once_a_step():
    class Counting(AuxTask):
        def init_state(self, key, spec, params, encoder_params):
            return 0.0

        def update_state(self, step):
            return step.state + 1

        def loss(self, step):
            return -step.state * step.batch.mean(step.features[:, 0])

    result = tabular.flow(mdp_of(DRIFT), Counting(), [1, 2], features=np.zeros((10, 1)), step=0.1)
    np.testing.assert_allclose(result.features[:, 0, 0], [0.1 * sum(range(10)), 0.1 * sum(range(20))])


def test_futures_follow_the_policy_and_end_with_the_episode():
    class ThirdReward(AuxTask):
        horizon = 3

        def loss(self, step):
            future = step.batch.future
            return -step.batch.mean(step.features[:, 0] * future.reward[:, 2] * future.valid[:, 2])

    P, R = 0.8 * DRIFT, np.arange(10.0)
    result = tabular.flow(mdp_of(P, R), ThirdReward(), [1], features=np.zeros((10, 1)), step=2e-4)
    np.testing.assert_allclose(result.features[0, :, 0], P @ P @ R, rtol=0.04)


def pulled_by(values_of):
    class Pulled(AuxTask):
        def loss(self, step):
            return -step.batch.mean((step.features * values_of(step)).sum(axis=1))

    return Pulled()


@pytest.mark.parametrize(
    "values_of",
    [
        lambda step: step.main_values(step.encode(1 - 3 * step.encoder_params, step.batch.obs)),
        lambda step: step.main_values(step.here.target_features[::-1])[::-1],
    ],
)
def test_main_values_follow_the_state_that_was_encoded(values_of):
    flow = Flow(TWO_WAYS, pulled_by(values_of), features=2)
    np.testing.assert_allclose(flow.velocity().features, action_values(TWO_WAYS, flow.policy, GAMMA))


@pytest.mark.parametrize(
    ("values_of", "features"),
    [
        (lambda step: step.main_values(step.features + 0.01), 2),
        (lambda step: step.main_values(2 * step.features).argmax(axis=1)[:, None], 2),
        (lambda step: jax.lax.map(step.main_values, 2 * step.features[None])[0], 2),
        (lambda step: step.main_values(1 * step.features), np.ones((TWO_WAYS.num_states, 2))),
    ],
)
def test_main_values_of_no_one_states_features_are_refused(values_of, features):
    with pytest.raises(UsageError, match=r"task 'pulled' asked for the main values .* no state, or to several"):
        Flow(TWO_WAYS, pulled_by(values_of), features=features)


def test_main_values_that_stop_being_recognised_end_the_flow():
    task = pulled_by(lambda step: step.main_values(step.features + (step.count > 3)))
    with pytest.raises(UsageError, match="no state"):
        tabular.flow(TWO_WAYS, task, 1.0, features=2)


def test_main_values_are_the_policys_exact_action_values():
    class Copy(AuxTask):
        def loss(self, step):
            values = (step.main_values(step.features) + step.main_values(1 * step.features) + step.here.main_values) / 3
            return -step.batch.mean((step.features * values).sum(axis=1))

    flow = Flow(TWO_WAYS, Copy(), features=2)
    np.testing.assert_allclose(flow.velocity().features, action_values(TWO_WAYS, flow.policy, GAMMA))


@pytest.mark.parametrize("solver", ["ode", "stepped"])
def test_a_loss_that_turns_nan_names_its_task(solver):
    class Fragile(AuxTask):
        def loss(self, step):
            return step.batch.mean(step.features[:, 0]) + 0 * jnp.log(step.features[:, 0].min() + 5)

    with pytest.raises(NonFiniteLoss, match="'fragile'"):
        tabular.flow(mdp_of(DRIFT), 1e-3 * Ensemble() + Fragile(), 20, solver=solver)


def test_a_flow_that_blows_up_is_reported():
    class Greedy(AuxTask):
        def loss(self, step):
            return -step.batch.mean(step.features[:, 0] ** 2)

    with pytest.raises(tabular.Diverged, match="diverges"):
        tabular.flow(mdp_of(DRIFT), Greedy(), 100)


@pytest.mark.parametrize("gamma", [1.0, 1.1])
def test_a_tasks_own_discount_of_one_or_more_has_no_limit(gamma):
    class Endless(ValueTask):
        def discount(self, step):
            return gamma

    result = tabular.flow(mdp_of(DRIFT, LAST), Endless(), 5)
    assert any(note.startswith("No limit: the flow diverges") for note in result.notes)


def test_an_undefined_basis_is_a_note_and_not_a_number():
    result = tabular.flow("grid(rows=4, columns=4)", "ensemble", 5, features=2)
    assert np.isnan(result.distances["ebf"]).all() and result.notes[0].startswith("No EBFs: eigenvalues 2 and 3 tie")


def test_a_tasks_features_can_be_measured_along_the_value_path():
    path = tabular.value_path("chain(states=8, slip=0.3)", np.ones(8))
    maps = tabular.transfer(path, "q", dimension=1, times=[2000], heads={"q": [[1.0]]})
    expected = [[grassmann_distance(mine, other) for other in path.values] for mine in path.values]
    np.testing.assert_allclose(maps.angles, expected, atol=1e-7)
    np.testing.assert_allclose(tabular.transfer(path, np.eye(8)).with_value, 0, atol=1e-12)


def test_plots_draw_on_the_axes_given():
    result = tabular.flow("four_rooms", "ensemble", 5)
    for plot in (tabular.plot_feature, tabular.plot_distances, tabular.plot_singular_values, tabular.plot_norm):
        ax = Figure().add_subplot()
        assert plot(result, ax=ax) is ax and ax.has_data()
    np.testing.assert_array_equal(tabular.plot_norm(result).lines[0].get_ydata(), result.norms)


@pytest.mark.slow
def test_a_field_that_jumps_falls_back_to_steps():
    result = Flow("chain", "q + inverse_dynamics").solve(20, progress=False)
    finer = Flow("chain", "q + inverse_dynamics").solve(20, solver="stepped", step=0.005, progress=False)
    assert result.solver == "stepped"
    assert np.linalg.norm(result.features[-1] - finer.features[-1]) < 0.05 * np.linalg.norm(finer.features[-1])
