"""The tasks that are meant for transfer: each loss against NumPy, on rows of unequal weight."""

import jax
import numpy as np
import pytest

from auxtasks import ActionValues, Batch, Objective, Spec, StateValues, Unsupported, UsageError
from auxtasks_plugins import Contrastive, Laplacian, Reconstruction, VirtualGoals

KEY, STATES, ACTIONS, FEATURES = jax.random.key(0), 6, 2, 4
STATE, ACTION = np.divmod(np.arange(STATES * ACTIONS), ACTIONS)
NEXT_STATE = np.clip(STATE + 2 * ACTION - 1, 0, STATES - 1)
ROWS = np.arange(len(STATE))
WEIGHT = np.float32(np.random.default_rng(0).dirichlet(np.full(len(ROWS), 5)))
CONTINUES = np.float32(NEXT_STATE != 0)
INDICES = np.arange(STATES)
VECTORS = np.float32(np.random.default_rng(1).normal(size=(STATES, 3)) * [1, 10, 0.1])
IMAGES = np.float32(np.random.default_rng(2).random((STATES, 4, 4, 2)))


def encode(weights, obs):
    return weights[obs] if obs.ndim == 1 else obs.reshape(len(obs), -1) @ weights


def evaluate(task, observations):
    """The loss on a chain with no main task, then every state's features, and the task's parameters and state."""
    ends = {"obs": observations[STATE], "next_obs": observations[NEXT_STATE]}
    batch = jax.device_put(Batch(action=ACTION, reward=0 * WEIGHT, continues=CONTINUES, weight=WEIGHT, **ends))
    tabular = observations.ndim == 1
    kind = (
        {"num_states": STATES, "values": StateValues(), "exact": True} if tabular else {"values": ActionValues("mse")}
    )
    spec = Spec(obs_shape=observations.shape[1:], num_actions=ACTIONS, feature_dim=FEATURES, sample=batch, **kind)
    objective = Objective(spec, encode, task)
    weights = 0.3 * jax.random.normal(KEY, (STATES if tabular else observations[0].size, FEATURES))
    params, state = jax.jit(objective.init)(KEY, weights)
    ((label, loss),) = jax.jit(objective.loss)(params, state, batch, KEY, params)[1].losses.items()
    return jax.device_get((loss, encode(weights, observations), params["tasks"][label], state[label]))


def mlp(head, x):
    for kernel, bias in zip(head.kernels[:-1], head.biases, strict=False):
        x = np.maximum(x @ kernel + bias, 0)
    return x @ head.kernels[-1] + head.biases[-1]


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize("observations", [VECTORS, INDICES], ids=["rows", "merged states"])
def test_contrastive_is_infonce_with_weighted_candidates(observations):
    loss, features, params, _ = evaluate(Contrastive(temperature=0.5), observations)
    guesses = unit(mlp(params["predictor"], np.c_[features[STATE], np.eye(ACTIONS)[ACTION]]))
    odds = np.exp(guesses @ unit(mlp(params["projection"], features[NEXT_STATE])).T / 0.5)
    assert loss == pytest.approx(-WEIGHT @ np.log(odds.diagonal() / (odds @ WEIGHT)), abs=1e-4)


def test_laplacian_is_the_graph_s_quadratic_form_and_a_penalty():
    loss, features, _, _ = evaluate(Laplacian(beta=3), INDICES)
    edges = np.zeros((STATES, STATES))
    np.add.at(edges, (STATE, NEXT_STATE), WEIGHT)
    edges = (edges + edges.T) / 2
    degrees = edges.sum(axis=1)
    roughness = np.trace(features.T @ (np.diag(degrees) - edges) @ features)
    penalty = np.linalg.norm(np.cov(features.T, aweights=degrees, bias=True) - np.eye(FEATURES)) ** 2
    assert loss == pytest.approx((roughness + 3 * penalty) / FEATURES, rel=1e-4)


def goal_distances(state):
    return ((np.asarray(state["function"](VECTORS))[:, None] - state["goals"][None]) ** 2).sum(axis=2)


def test_virtual_goals_are_distinct_states_that_pay_and_end_the_return():
    loss, features, params, state = evaluate(VirtualGoals(heads=STATES, gamma=0.8, scale=2, proportion=0), VECTORS)
    goals = goal_distances(state).argmin(axis=0)
    assert sorted(goals) == list(range(STATES))
    values = (features @ params["kernel"] + params["bias"][None]).reshape(STATES, STATES, ACTIONS)
    targets = np.where(NEXT_STATE[:, None] == goals, 2, 0.8 * CONTINUES[:, None] * values[NEXT_STATE].max(axis=2))
    assert loss == pytest.approx(WEIGHT @ ((targets - values[STATE, :, ACTION]) ** 2).mean(axis=1), rel=1e-4)


def test_a_goal_holds_as_many_of_its_nearest_states_as_its_proportion_allows():
    state = evaluate(VirtualGoals(heads=4, proportion=0.6), VECTORS)[3]
    visits = np.bincount(NEXT_STATE, WEIGHT)
    for distances, limit in zip(goal_distances(state).T, state["limits"], strict=True):
        nearest_first = distances.argsort()
        assert set(np.flatnonzero(distances < limit)) == set(nearest_first[visits[nearest_first].cumsum() <= 0.6])


def test_virtual_goals_ask_for_a_sample():
    with pytest.raises(Unsupported, match="sample"):
        VirtualGoals().init_state(KEY, Spec(obs_shape=(3,), num_actions=2, feature_dim=4), None, None)


@pytest.mark.parametrize(
    ("observations", "entries"),
    [
        (VECTORS, VECTORS / np.ptp(VECTORS, axis=0)),
        (IMAGES, IMAGES.reshape(STATES, 2, 2, 2, 2, 2).mean(axis=(2, 4)).reshape(STATES, -1)),
        (INDICES, np.eye(STATES)),
    ],
    ids=["vector", "image", "tabular"],
)
def test_reconstruction_is_the_squared_error_of_standardised_entries(observations, entries):
    loss, features, decoder, _ = evaluate(Reconstruction(side=2), observations)
    centred = entries[STATE] - WEIGHT @ entries[STATE]
    target = centred / np.sqrt(WEIGHT @ (centred**2).mean(axis=1))
    assert loss == pytest.approx(WEIGHT @ ((mlp(decoder, features[STATE]) - target) ** 2).mean(axis=1), rel=1e-4)


def test_the_atari_decoder_has_under_a_million_parameters():
    spec = Spec(obs_shape=(84, 84, 4), num_actions=18, feature_dim=512, frame_stack=4)
    decoder = jax.eval_shape(lambda key: Reconstruction().init(key, spec), KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(decoder)) < 1_000_000


@pytest.mark.parametrize(
    ("task", "option", "value"),
    [
        (Contrastive, "temperature", 0),
        (Laplacian, "beta", 0),
        (VirtualGoals, "proportion", 1),
        (Reconstruction, "side", 0),
    ],
)
def test_a_bad_option_is_refused_by_name(task, option, value):
    with pytest.raises(UsageError, match=option):
        task(**{option: value})
