"""How a task joins a sum: schedules, stopped gradients and balancing."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import AuxTask, Batch, Objective, Registry, Spec, UsageError
from auxtasks_hosts.dqn import Settings, train
from auxtasks_hosts.tabular import flow
from auxtasks_plugins import Ensemble

KEY, SPEC = jax.random.key(0), Spec(obs_shape=(3,), num_actions=2, feature_dim=4)
OBS = np.random.default_rng(0).normal(size=(2, 8, 3)).astype(np.float32)
ONES = np.ones(8, np.float32)
BATCH = Batch(obs=OBS[0], next_obs=OBS[1], action=np.zeros(8, int), reward=ONES, continues=ONES, weight=ONES / 8)


class Pull(AuxTask):
    """Its state sets its loss's scale. It reaches the encoder by its own pass, as one that augments does."""

    column: int = 0

    def init(self, key, spec):
        return jnp.ones(())

    def init_state(self, key, spec, params, encoder_params):
        return jnp.ones(())

    def loss(self, step):
        features = step.encode(step.encoder_params, step.batch.obs) + step.next_features
        return step.state * step.params * step.batch.mean(features[:, self.column])


def set_up(tasks, main=None):
    objective = Objective(SPEC, lambda weights, obs: obs @ weights, tasks, main=main)
    params, state = objective.init(KEY, jax.random.normal(KEY, (3, 4)))
    gradient = jax.jit(jax.grad(objective.loss, has_aux=True))
    return state, lambda state, count=0: jax.device_get(gradient(params, state, BATCH, KEY, None, count))


def pulls(grads):
    """Each column of the encoder belongs to one task."""
    return np.linalg.norm(grads["encoder"], axis=0)


@pytest.mark.parametrize("schedule", [((10, 1), (20, 0)), optax.linear_schedule(1, 0, 10, transition_begin=10)])
def test_a_schedule_multiplies_the_weight(schedule):
    state, gradient = set_up(Pull() + 4 * Pull(column=1, weight_schedule=schedule))
    for count, weight in {0: 4, 15: 2, 10**6: 0}.items():
        grads, report = gradient(state, count)
        assert pulls(grads)[1] / pulls(grads)[0] == pytest.approx(weight, abs=1e-6) == report.metrics["pull_2/weight"]


def test_the_flow_follows_a_schedule():
    result = flow("chain", "ensemble(weight_schedule=((0, 1), (50, 0)))", [0, 2, 4], progress=False)
    assert not np.allclose(result.features[0], result.features[1])
    np.testing.assert_array_equal(result.features[1], result.features[2])


def test_a_stopped_task_trains_its_own_parameters_alone():
    state, gradient = set_up(Pull(stop_gradient=True))
    grads = gradient(state)[0]
    assert not grads["encoder"].any() and grads["tasks"]["pull"] != 0


BALANCED = set_up(Pull() + Pull(column=1, gradient_share=0.3) + Pull(column=2, gradient_share=0.1))


@given(st.lists(st.floats(-6, 6), min_size=3, max_size=3))
def test_balanced_tasks_take_their_shares_at_any_scale_and_their_heads_learn_unscaled(powers):
    state, gradient = BALANCED
    scales = dict(zip(["pull", "pull_2", "pull_3"], np.float32(10 ** np.array(powers)), strict=True))
    grads = gradient(state | scales)[0]
    np.testing.assert_allclose(pulls(grads)[:3] / pulls(grads).sum(), [0.6, 0.3, 0.1], rtol=1e-4)
    assert grads["tasks"]["pull_2"] == pytest.approx(scales["pull_2"] * gradient(state)[0]["tasks"]["pull_2"], rel=1e-4)


def test_a_balanced_task_outlasts_the_main_gradient_and_yields_when_it_returns():
    state, gradient = BALANCED
    never = pulls(gradient(state | {"pull": np.float32(0)})[0])
    np.testing.assert_allclose(never[1], never[2])
    history = []
    for main in [1] + [0] * 200 + [1] * 60:
        grads, report = gradient(state | {"pull": np.float32(main)})
        state = report.state
        history.append(pulls(grads)[1])
    assert [history[200] / history[0], history[-1] / history[0]] == pytest.approx([1e-3, 1], rel=1e-2)


@pytest.mark.slow
def test_in_dqn_a_share_holds_at_any_scale_and_a_probe_changes_nothing():
    def run(tasks):
        return train("tabular/chain", tasks, steps=12_000, settings=Settings(log_every=200), progress=False)

    result = run("random_cumulants(heads=10, scale=100, gradient_share=0.25) + infer(beta=1.01, gradient_share=0.1)")
    shares = [result.curve(f"{label}/gradient_share")[1].mean() for label in ("random_cumulants", "infer")]
    assert shares == pytest.approx([0.25, 0.1], rel=0.25)
    alone, probed = run(()), run(Ensemble(stop_gradient=True))
    np.testing.assert_array_equal(alone.features, probed.features)
    assert not probed.curve("ensemble/gradient_share")[1].any()


def test_the_flow_says_that_it_does_not_balance():
    assert "kept a plain weight" in " ".join(flow("chain", "q + ensemble(gradient_share=0.2)", 1).notes)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("rem(gradient_share=1)", "between 0 and 1"),
        ("rem(gradient_share=0.5) + rem(gradient_share=0.5)", "add up to less than 1"),
        ("rem(weight_schedule=((5, 1), (5, 0)))", "rising updates"),
        ("rem(weight_schedule=((0, 1), (5, -1)))", "zero or more"),
        ("rem(weight_schedule=())", "two or more"),
        ("rem(weight_schedule=(1, 0))", "weight_schedule must be"),
    ],
)
def test_bad_mixing_is_refused(spec, message):
    with pytest.raises(UsageError, match=message):
        set_up(Registry().parse(spec), "q")


def test_default_shares_shrink_to_fit():
    class Greedy(Pull):
        gradient_share = 0.5

    state, gradient = set_up(Pull() + Pull(column=1, gradient_share=0.5) + Greedy(column=2) + Greedy(column=3))
    norms = pulls(gradient(state)[0])
    np.testing.assert_allclose(norms / norms.sum(), [0.2, 0.5, 0.15, 0.15], rtol=1e-4)


@jax.custom_vjp
def doubled_backwards(x):
    return x


doubled_backwards.defvjp(lambda x: (x, None), lambda _, grad: (2 * grad,))


class Winding(AuxTask):
    """It goes through each kind of control flow that reverse-mode differentiation allows."""

    def loss(self, step):
        def turn(x, scale):
            return jax.lax.cond(scale > 1, jax.checkpoint(jnp.tanh), doubled_backwards, scale * x), None

        features = jax.lax.scan(turn, step.features, jnp.arange(1.0, 4))[0]
        return step.batch.mean(jax.lax.fori_loop(0, 2, lambda _, x: jnp.sin(x), features).sum(axis=1))


class Constant(AuxTask):
    def loss(self, step):
        return 1.0


def test_each_tasks_gradient_from_the_shared_pass_is_its_own():
    def encode(weights, obs):
        return obs @ weights

    tasks = {"winding": Winding(), "pull": Pull(), "constant": Constant()}
    together = Objective(SPEC, encode, list(tasks.values()))
    start = together.init(KEY, jax.random.normal(KEY, (3, 4)))
    shared = jax.jit(together.gradients)(*start, BATCH, KEY)
    for label, task in tasks.items():
        alone = jax.jit(jax.grad(Objective(SPEC, encode, task).loss, has_aux=True))(*start, BATCH, KEY)[0]
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-5), shared[label], alone)
