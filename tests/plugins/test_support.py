"""The default atoms of categorical and hl_gauss hold the returns."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

from auxtasks import Batch, Objective, Spec
from auxtasks_hosts import tabular
from auxtasks_hosts.dqn import train
from auxtasks_hosts.mdp import action_values, load_mdp, make_policy

KEY, STATES, GAMMA = jax.random.key(0), 3, 0.9
BOTH = pytest.mark.parametrize("name", ["categorical", "hl_gauss"])


def line(pay, ends=False):
    """Three states in a row. The last one pays, and then ends the episode or repeats."""
    states = jnp.eye(STATES)
    continues = [1, 1, 0 if ends else 1]
    return Batch.of(states, jnp.zeros(STATES, int), [0, 0, pay], continues, states[np.array([1, 2, 2])])


def own_loop(task, batch, refresh=True):
    """Train on ``batch``, after a sample in which nothing paid."""
    spec = Spec(obs_shape=(STATES,), num_actions=1, feature_dim=STATES, discount=GAMMA, sample=line(0))
    objective, optimizer = Objective(spec, lambda weights, obs: obs @ weights, main=task), optax.adam(0.01)
    params, state = objective.init(KEY, jnp.eye(STATES))

    def update(carry, count):
        params, target, state, moments = carry
        grads, report = jax.grad(objective.loss, has_aux=True)(params, state, batch, KEY, target, count)
        changes, moments = optimizer.update(grads, moments)
        params = optax.apply_updates(params, changes)
        if refresh:
            params = objective.refresh_params(params, report.state)
        return (params, optax.periodic_update(params, target, count, 20), report.state, moments), None

    (params, _, state, _), _ = jax.lax.scan(update, (params, params, state, optimizer.init(params)), np.arange(4000))
    return objective, params, state


def values_of(objective, params):
    return np.asarray(objective.main_values(params, params["encoder"]))[:, 0]


@BOTH
@pytest.mark.parametrize(("pay", "ends"), [(5, False), (-5, False), (1000, True), (1, True)])
def test_values_are_learned_in_real_units_though_the_sample_saw_no_reward(name, pay, ends):
    objective, params, _ = own_loop(name, line(pay, ends))
    last = pay if ends else pay / (1 - GAMMA)
    np.testing.assert_allclose(values_of(objective, params), last * GAMMA ** np.array([2, 1, 0]), rtol=0.02)
    assert np.abs(params["tasks"][name]["atoms"]).max() <= max(10, 1.26 * abs(last))


@BOTH
def test_a_loop_that_does_not_refresh_its_params_learns_the_same_returns(name):
    objective, params, state = own_loop(name, line(5), refresh=False)
    np.testing.assert_allclose(values_of(objective, objective.refresh_params(params, state)), [40.5, 45, 50], rtol=0.02)


@pytest.mark.parametrize(
    ("options", "pay", "ends"),
    [("low=-2, high=3", 5, (-2, 3)), ("high=3", 5, (-10, 3)), ("low=-2", -5, (-2, 10)), ("grow=False", 5, (-10, 10))],
)
def test_an_end_that_is_given_stays(options, pay, ends):
    _, params, _ = own_loop(f"categorical({options})", line(pay))
    np.testing.assert_allclose(params["tasks"]["categorical"]["atoms"], np.linspace(*ends, 51), atol=1e-5)


def test_a_row_of_weight_0_does_not_widen_the_atoms():
    batch = dataclasses.replace(line(1000), weight=jnp.array([0.5, 0.5, 0]))
    assert own_loop("categorical", batch)[1]["tasks"]["categorical"]["atoms"][-1] == 10


@BOTH
@pytest.mark.slow
def test_dqn_learns_the_chains_largest_value(name):
    mdp = load_mdp("chain")
    truth = action_values(mdp, make_policy(mdp, "optimal", 0.95), 0.95)
    result = train("tabular/chain", main=name, steps=30_000)
    head = jax.device_get(result.params["tasks"][name])
    logits = (result.features @ head["kernel"] + head["bias"]).reshape(mdp.num_states, -1, mdp.num_actions)
    learned = np.einsum("sma,m->sa", softmax(logits, axis=1), head["atoms"])
    assert learned.max() == pytest.approx(truth.max(), rel=0.05)


@BOTH
@pytest.mark.slow
def test_the_default_atoms_are_fine_enough_for_a_maze_that_pays_1(name):
    assert train("tabular/grid(rows=4, columns=4)", main=name, steps=10_000).eval_return == 1


@BOTH
@pytest.mark.parametrize("env", ["chain", "random", "Taxi-v4"])
@pytest.mark.slow
def test_the_flows_atoms_hold_every_value(name, env):
    mdp = load_mdp(env)
    atoms = tabular.Flow(mdp, name, discount=0.95).start.params[name]["atoms"]
    for policy in ("optimal", "uniform"):
        truth = action_values(mdp, make_policy(mdp, policy, 0.95), 0.95)
        assert atoms[0] < truth.min() and truth.max() < atoms[-1]
