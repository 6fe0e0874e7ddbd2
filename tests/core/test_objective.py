"""The interface, and the built-in tasks' deep losses against NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from auxtasks import (
    ActionValues,
    AuxTask,
    Batch,
    Future,
    Objective,
    Spec,
    TaskError,
    UsageError,
    ValueTask,
)
from auxtasks_plugins import REM, Categorical, Quantile

ROWS, INPUTS, FEATURES, ACTIONS, GAMMA = 16, 5, 8, 3, 0.9
SPEC = Spec(obs_shape=(INPUTS,), num_actions=ACTIONS, feature_dim=FEATURES, discount=GAMMA)
KEY = jax.random.key(0)
EVERY = np.arange(ROWS)
BUILT_IN = ["q", "ensemble", "rem", "random_cumulants", "multi_policy", "multi_discount", "quantile", "categorical"]


def encode(weights, obs):
    return jnp.tanh(obs @ weights)


def random_batch(seed=0):
    generator = np.random.default_rng(seed)
    obs, next_obs = generator.normal(size=(2, ROWS, INPUTS)).astype(np.float32)
    return Batch(
        obs=obs,
        next_obs=next_obs,
        action=generator.integers(ACTIONS, size=ROWS),
        reward=2 * generator.normal(size=ROWS).astype(np.float32),
        continues=(generator.random(ROWS) < 0.7).astype(np.float32),
        weight=np.full(ROWS, 1 / ROWS, np.float32),
    )


def set_up(tasks, main="q", spec=SPEC):
    """An objective, with parameters, a target that differs from them, and state."""
    objective = Objective(spec, encode, tasks, main=main)
    (params, state), (target, _) = (
        objective.init(key, jax.random.normal(key, (INPUTS, FEATURES))) for key in jax.random.split(KEY)
    )
    return objective, params, target, state


def outputs(params, label, obs):
    """[B, M, A], in NumPy."""
    head = jax.device_get(params["tasks"][label])
    return (np.tanh(obs @ np.asarray(params["encoder"])) @ head["kernel"] + head["bias"]).reshape(len(obs), -1, ACTIONS)


def huber(error):
    return np.where(np.abs(error) <= 1, error**2 / 2, np.abs(error) - 0.5)


@pytest.mark.parametrize("loss", ["huber", "mse"])
@pytest.mark.parametrize("double", [True, False])
def test_the_gradient_of_q_is_that_of_a_hand_written_dqn(double, loss):
    spec = dataclasses.replace(SPEC, values=ActionValues(loss))
    objective, params, target, state = set_up((), f"q(double={double})", spec)
    batch = random_batch()

    def q(params, obs):
        return jnp.tanh(obs @ params["encoder"]) @ params["tasks"]["q"]["kernel"] + params["tasks"]["q"]["bias"]

    def by_hand(params):
        best = q(params if double else target, batch.next_obs).argmax(axis=1)
        wanted = batch.reward + GAMMA * batch.continues * q(target, batch.next_obs)[EVERY, best]
        error = q(params, batch.obs)[EVERY, batch.action] - wanted
        return (error**2 if loss == "mse" else jnp.where(abs(error) <= 1, error**2 / 2, abs(error) - 0.5)).mean()

    got = jax.grad(objective.loss, has_aux=True)(params, state, batch, KEY, target)[0]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), got, jax.grad(by_hand)(params))


def expected_loss(name, task, params, target, state, batch, key):
    online, ahead = outputs(params, name, batch.obs), outputs(target, name, batch.next_obs)
    online_ahead, best = outputs(params, name, batch.next_obs), outputs(params, "q", batch.next_obs)[:, 0].argmax(1)
    taken, heads = online[EVERY, :, batch.action], online.shape[1]
    reward, discount = batch.reward[:, None], GAMMA * batch.continues[:, None]
    own_best = np.take_along_axis(ahead, online_ahead.argmax(2)[..., None], 2)[..., 0]
    if name == "ensemble":
        return huber(reward + discount * own_best - taken).mean()
    if name == "multi_discount":
        gammas = 1 - 1 / np.geomspace(1, 1 / (1 - GAMMA), heads + 1)[1:]
        return huber(reward + gammas * batch.continues[:, None] * own_best - taken).mean()
    if name == "multi_policy":
        epsilon = np.linspace(0, 1, heads)
        value = (1 - epsilon) * ahead[EVERY, :, best] + epsilon * ahead.mean(axis=2)
        return huber(reward + discount * value - taken).mean()
    if name == "random_cumulants":
        now, later = (np.asarray(state[name]["function"](obs)) for obs in (batch.obs, batch.next_obs))
        cumulant = now if task.form == "state" else np.tanh((later - now) / np.sqrt(((later - now) ** 2).mean(axis=0)))
        return huber(task.scale * cumulant + discount * ahead[EVERY, :, best] - taken).mean()
    if name == "rem":
        draws = np.asarray(jax.random.uniform(key, (heads,)))
        now, later, choosing = (np.einsum("m,bma->ba", draws / draws.sum(), x) for x in (online, ahead, online_ahead))
        return huber(reward[:, 0] + discount[:, 0] * later[EVERY, choosing.argmax(1)] - now[EVERY, batch.action]).mean()
    if name == "quantile":
        errors = (reward + discount * ahead[EVERY, :, best])[:, :, None] - taken[:, None]
        return (np.abs((np.arange(heads) + 0.5) / heads - (errors < 0)) * huber(errors)).mean()
    atoms, projected = np.linspace(-2, 4, heads), np.zeros((ROWS, heads))
    for (row, _), chance, moved in zip(
        np.ndindex(ROWS, heads), softmax(ahead[EVERY, :, best], 1).flat, (reward + discount * atoms).flat, strict=True
    ):
        place = np.interp(moved, atoms, np.arange(heads))
        projected[row, int(place)] += chance * (1 - place % 1)
        projected[row, min(int(place) + 1, heads - 1)] += chance * (place % 1)
    return -(projected * log_softmax(taken, axis=1)).sum(axis=1).mean()


@pytest.mark.parametrize(
    "spec",
    [
        "ensemble",
        "rem",
        "multi_discount",
        "multi_policy",
        "random_cumulants",
        "random_cumulants(form=difference, scale=1)",
        "quantile(heads=7)",
        "quantile(heads=40)",
        "categorical(heads=9, low=-2, high=4)",
    ],
)
def test_each_deep_loss_is_its_formula(spec):
    batch, name = random_batch(), spec.partition("(")[0]
    objective, params, target, state = set_up(spec, spec=dataclasses.replace(SPEC, sample=batch))
    key = objective.steps(params, state, batch, KEY, target)[name].key
    expected = expected_loss(name, objective.terms[name].task, params, target, state, batch, key)
    assert objective.loss(params, state, batch, KEY, target)[1].losses[name] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_task_honours_row_weights_and_frozen_heads_and_leaves_its_target_alone(name):
    objective, params, target, state = set_up(f"{name}(heads=4, frozen=True)")
    label, batch = list(objective.terms)[-1], random_batch()

    @jax.jit
    def loss(params, target, batch):
        return objective.loss(params, state, batch, KEY, target)[1].losses[label]

    split = jax.tree.map(lambda column: np.r_[column, column[:1]], batch)
    split.weight[[0, -1]] /= 2
    assert loss(params, target, split) == pytest.approx(loss(params, target, batch).item(), rel=1e-5)
    grads, target_grads = jax.grad(loss, (0, 1))(params, target, batch)
    assert np.any(grads["encoder"])
    assert not any(np.any(leaf) for leaf in jax.tree.leaves((grads["tasks"], target_grads)))


def test_what_each_main_task_acts_on():
    obs = random_batch().obs
    for main, expected in {
        "ensemble": lambda y: y.mean(axis=1),
        "rem": lambda y: y.mean(axis=1),
        "quantile": lambda y: y.mean(axis=1),
        "categorical": lambda y: np.einsum("bma,m->ba", softmax(y, axis=1), np.linspace(-10, 10, 51)),
    }.items():
        objective, params, _, _ = set_up((), main)
        values = objective.main_values(params, encode(params["encoder"], obs))
        np.testing.assert_allclose(values, expected(outputs(params, main, obs)), atol=1e-5)


@pytest.mark.parametrize("base", [Quantile, Categorical])
def test_a_stochastic_policy_mixes_distributions(base):
    class Following(base):
        chances: tuple = ()

        def policy(self, step, at):
            return jnp.array(self.chances)[None, None]

    def mean_loss(*chances):
        objective, params, target, state = set_up(Following(heads=5, chances=chances))
        losses = jax.vmap(lambda key: objective.loss(params, state, random_batch(), key, target)[1].losses["following"])
        return losses(jax.random.split(KEY, 2000)).mean().item()

    assert mean_loss(0.3, 0, 0.7) == pytest.approx(0.3 * mean_loss(1, 0, 0) + 0.7 * mean_loss(0, 0, 1), rel=5e-3)


def test_rems_draws_have_the_second_moment_of_its_exact_loss():
    for mixture in ("uniform", "dirichlet"):
        task, batch = REM(heads=4, control=False, mixture=mixture), random_batch()
        losses = []
        for exact in (False, True):
            spec = dataclasses.replace(SPEC, values=ActionValues("mse"), exact=exact)
            objective, params, target, state = set_up(task, spec=spec)
            reports = jax.vmap(objective.loss, (None, None, None, 0, None))(
                params, state, batch, jax.random.split(KEY, 4000), target
            )[1]
            losses.append(reports.losses["rem"].mean().item())
        assert losses[0] == pytest.approx(losses[1], rel=5e-3)


def test_an_n_step_return_stops_at_a_cut_and_bootstraps_from_the_final_observation():
    objective, params, target, state = set_up((), spec=dataclasses.replace(SPEC, n_step=3))
    first, second, third = (dataclasses.replace(random_batch(i), continues=np.ones(ROWS, np.float32)) for i in range(3))
    future = Future(
        action=np.c_[first.action, second.action, third.action],
        obs=np.stack([first.next_obs, second.next_obs, third.next_obs], axis=1),
        reward=np.c_[first.reward, second.reward, np.full(ROWS, 1000, np.float32)],
        continues=np.ones((ROWS, 3), np.float32),
        valid=np.tile(np.float32([1, 1, 0]), (ROWS, 1)),
    )
    best = outputs(params, "q", second.next_obs)[:, 0].argmax(axis=1)
    wanted = first.reward + GAMMA * second.reward + GAMMA**2 * outputs(target, "q", second.next_obs)[EVERY, 0, best]
    expected = huber(wanted - outputs(params, "q", first.obs)[EVERY, 0, first.action]).mean()
    got = objective.loss(params, state, dataclasses.replace(first, future=future), KEY, target)[0]
    assert got == pytest.approx(expected, rel=1e-5)


@given(st.permutations(["ensemble", "rem", "random_cumulants", "ensemble"]), st.integers(0, 3))
def test_a_tasks_numbers_do_not_depend_on_its_company(names, position):
    _, params, _, state = set_up(names)
    name = names[position]
    _, alone, _, alone_state = set_up(name)
    assert list(params["tasks"]).count("ensemble_2") == 1
    own, same = (params["tasks"][name], state[name]), (alone["tasks"][name], alone_state[name])
    jax.tree.map(np.testing.assert_array_equal, own, same)
    assert not np.array_equal(params["tasks"]["ensemble"]["kernel"], params["tasks"]["ensemble_2"]["kernel"])


def test_the_total_is_the_weighted_sum_and_shares_follow_the_weights():
    class Twin(AuxTask):
        def loss(self, step):
            return step.batch.mean(step.features.sum(axis=1)), {"answer": 42}

    class Opposite(AuxTask):
        def loss(self, step):
            return -step.batch.mean(step.features.sum(axis=1))

    objective, params, _, state = set_up(Twin() + 3 * Opposite() + 0 * Twin(), main=None)
    total, report = objective.loss(params, state, random_batch(), KEY)
    assert total == pytest.approx(-2 * report.losses["twin"].item()) and report.metrics["twin/answer"] == 42
    shares = objective.gradient_shares(params, state, random_batch(), KEY)
    assert [float(share["share"]) for share in shares.values()] == pytest.approx([0.25, 0.75, 0])
    assert [float(share["cosine"]) for share in shares.values()] == pytest.approx([1, -1, 0])


def test_a_setting_without_an_annotation_takes_effect():
    class Wide(ValueTask):
        heads = 50

    assert (Wide().heads, Wide(heads=3).heads) == (50, 3)
    with pytest.raises(TypeError, match="set gamma"):
        type("Shadowing", (ValueTask,), {"discount": 0.5})


@pytest.mark.parametrize(
    ("base", "methods", "message"),
    [
        (AuxTask, {}, "must define loss"),
        (AuxTask, {"loss": lambda self, step: step.features.sum(axis=1)}, "must be a scalar"),
        (AuxTask, {"loss": lambda self, step: step.nothing}, r"AttributeError at .*test_objective.py, line \d+"),
        (ValueTask, {"cumulant": lambda self, step: step.batch.reward}, r"return x\[:, None\]"),
        (ValueTask, {"policy": lambda self, step, at: at.policy}, "policy must have shape"),
        (ValueTask, {"update_state": lambda self, step: step.count}, "update_state must keep the layout"),
    ],
)
def test_a_tasks_mistake_is_named(base, methods, message):
    objective, params, _, state = set_up(type("Faulty", (base,), {"__module__": __name__} | methods)())
    with pytest.raises(TaskError, match=f"task 'faulty' raised .*{message}"):
        objective.loss(params, state, random_batch(), KEY)


@pytest.mark.parametrize("main", ["random_cumulants", "q + ensemble"])
def test_the_main_task_must_be_one_that_can_act(main):
    with pytest.raises(UsageError, match="cannot be the main task"):
        set_up((), main)


@pytest.mark.parametrize("shape", [(3,), (10, 10, 4), (84, 84, 2)])
def test_a_random_function_is_standardised_on_the_sample(shape):
    obs = 100 + 7 * np.random.default_rng(0).random((ROWS, *shape), np.float32)
    obs = obs if len(shape) == 1 else (obs - 100) / 7
    spec = dataclasses.replace(SPEC, obs_shape=shape, sample=dataclasses.replace(random_batch(), obs=obs))
    values = spec.random_function(KEY, 6)(obs)
    np.testing.assert_allclose([values.mean(axis=0), values.std(axis=0)], [[0] * 6, [1] * 6], atol=1e-3)
