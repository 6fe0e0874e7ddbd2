"""The baselines do what their sources do: the loss's scale, the next action, and what counts as a pixel's change."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from auxtasks import UsageError
from auxtasks_benchmarks.atari import preset
from auxtasks_benchmarks.study import load_study
from auxtasks_hosts.data.batches import as_batch
from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.dqn import Settings, Trainer
from test_objective import EVERY, GAMMA, KEY, ROWS, SPEC, huber, outputs, random_batch, set_up

BATCH, HEADS = random_batch(), 9
ATOMS = np.linspace(-4, 4, HEADS)
OPTIONS = {"quantile": "", "rem": "", "categorical": "low=-4, high=4,", "hl_gauss": "low=-4, high=4,"}


def best_actions(name, params, mixture):
    heads = outputs(params, name, BATCH.next_obs)
    if name in ("categorical", "hl_gauss"):
        return np.einsum("bma,m->ba", softmax(heads, axis=1), ATOMS).argmax(axis=1)
    return (np.einsum("bma,m->ba", heads, mixture) if name == "rem" else heads.mean(axis=1)).argmax(axis=1)


def source_loss(name, params, target, best, mixture):
    taken = outputs(params, name, BATCH.obs)[EVERY, :, BATCH.action]
    ahead = outputs(target, name, BATCH.next_obs)[EVERY, :, best]
    reward, discount = BATCH.reward[:, None], GAMMA * BATCH.continues[:, None]
    if name == "rem":
        return huber((reward + discount * ahead - taken) @ mixture).mean()
    if name == "quantile":
        errors = (reward + discount * ahead)[:, :, None] - taken[:, None]
        losses = np.abs((np.arange(HEADS) + 0.5) / HEADS - (errors < 0)) * huber(errors)
        return losses.mean(axis=1).sum(axis=1).mean()
    chances, moved = softmax(ahead, axis=1), reward + discount * ATOMS
    if name == "categorical":
        wanted = np.stack([(chances * np.interp(moved, ATOMS, unit)).sum(axis=1) for unit in np.eye(HEADS)], axis=1)
    else:
        mean = (chances * moved).sum(axis=1, keepdims=True).clip(-4, 4)
        mass = np.diff(norm.cdf(np.linspace(-4.5, 4.5, HEADS + 1), mean, 0.75))
        wanted = mass / mass.sum(axis=1, keepdims=True)
    return -(wanted * log_softmax(taken, axis=1)).sum(axis=1).mean()


def loss_and_mixture(objective, params, target, state, name):
    draws = np.asarray(jax.random.uniform(objective.steps(params, state, BATCH, KEY, target)[name].key, (HEADS,)))
    return objective.loss(params, state, BATCH, KEY, target)[1].losses[name], draws / draws.sum()


@pytest.mark.parametrize("double", ["", "double=False", "double=True"])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_main_task_has_its_sources_loss_and_the_target_network_picks_unless_double(name, double):
    objective, params, target, state = set_up((), f"{name}(heads={HEADS}, {OPTIONS[name]} {double})")
    loss, mixture = loss_and_mixture(objective, params, target, state, name)
    assert (best_actions(name, params, mixture) != best_actions(name, target, mixture)).any()
    best = best_actions(name, params if double == "double=True" else target, mixture)
    assert loss == pytest.approx(source_loss(name, params, target, best, mixture), rel=1e-4)


@pytest.mark.parametrize("double", ["", "double=False"])
@pytest.mark.parametrize("name", OPTIONS)
def test_an_auxiliary_task_follows_the_main_policy_of_the_network_that_double_names(name, double):
    objective, params, target, state = set_up(f"{name}(heads={HEADS}, control=False, {OPTIONS[name]} {double})")
    loss, mixture = loss_and_mixture(objective, params, target, state, name)
    best = best_actions("q", target if double else params, mixture)
    # Quantiles are averaged here, or they would swamp the main task.
    expected = source_loss(name, params, target, best, mixture) / (HEADS if name == "quantile" else 1)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_quantile_at_its_defaults_does_not_swamp_the_main_task():
    objective, params, target, state = set_up("quantile")
    assert objective.gradient_shares(params, state, BATCH, KEY, target)["quantile"]["share"] < 0.5


def test_qr_dqn_on_atari_has_dopamines_adam_settings():
    (contender,) = [each for each in load_study("figure4").contenders if each.name == "QR-DQN"]
    for settings in (preset("pong", "qr_dqn")["settings"], Settings(**contender.agent)):
        assert (settings.learning_rate, settings.optimizer_epsilon) == (0.00005, 0.0003125)
    assert preset("pong", "qr_dqn", Settings(learning_rate=0.1))["settings"].learning_rate == 0.1
    assert preset("pong", "ddqn")["settings"].given() == {}


def test_pixel_control_compares_the_newest_frames_and_never_the_padding():
    settings = Settings(frame_stack=3, hidden=(8,), warmup=16, replay_size=64)
    learner = Trainer("gymnax/Breakout-MinAtar", "pixel_control", settings=settings).algorithm
    frames = np.random.default_rng(0).random((ROWS, 4, 10, 10, 4)) < 0.5
    frames[::2, :2] = False
    zeros = np.zeros((ROWS, 1), np.int32)
    batch = as_batch(
        learner.env, learner.settings, Sequences(zeros, np.float32(zeros), zeros > 0, zeros == 0, np.float32(frames))
    )
    state = learner.init(*jax.random.key_data(jax.random.split(KEY)))
    step = learner.objective.steps(state.params, state.tasks, batch, KEY)["pixel_control"]
    cumulant = learner.objective.terms["pixel_control"].task.cumulant(step)
    np.testing.assert_allclose(cumulant, (frames[:, 3] != frames[:, 2]).mean(axis=-1).reshape(ROWS, -1), atol=1e-6)


def test_a_stack_must_divide_the_last_axis():
    with pytest.raises(UsageError, match="frame_stack=2 must divide"):
        dataclasses.replace(SPEC, frame_stack=2)
