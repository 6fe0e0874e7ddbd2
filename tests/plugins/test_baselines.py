"""The newer baselines: each loss against NumPy, and each task's predictions after training against the truth."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from auxtasks import ActionValues, Batch, Future, Objective, Spec
from auxtasks_plugins import SelfPredictive
from auxtasks_plugins.self_predictive import _predicted

KEY, GAMMA, FEATURES, ACTIONS, HORIZON = jax.random.key(0), 0.8, 32, 3, 3
SIDE, STATES = 3, 9
STATE, ACTION = np.divmod(np.arange(STATES * ACTIONS), ACTIONS)
ROWS = np.arange(len(STATE))
IMAGES = np.eye(STATES, dtype=np.float32).reshape(STATES, SIDE, SIDE, 1)


def moved(state, action):
    return (state + action - 1) % STATES


def paid(state, action):
    return np.float32(moved(state, action) == 0) - np.float32((state == 4) & (action == 1))


def ring():
    """Every transition of a ring of 9 states, each shown as one lit pixel. Arriving at 0 pays 1 and terminates."""
    actions = np.c_[ACTION, np.random.default_rng(0).integers(ACTIONS, size=(len(ROWS), HORIZON - 1))]
    path = (STATE[:, None] + np.c_[0 * STATE, (actions - 1).cumsum(axis=1)]) % STATES
    continues, reward = np.float32(path[:, 1:] != 0), paid(path[:, :-1], actions)
    valid = np.float32(np.c_[ROWS**0, continues[:, :-1].cumprod(axis=1)])
    future = Future(action=actions, obs=IMAGES[path[:, 1:]], reward=reward, continues=continues, valid=valid)
    weight = np.float32(np.random.default_rng(1).dirichlet(np.full(len(ROWS), 20)))
    first = {"action": ACTION, "reward": reward[:, 0], "continues": continues[:, 0], "next_obs": future.obs[:, 0]}
    return Batch(obs=IMAGES[STATE], weight=weight, future=future, **first)


BATCH = ring()


def encode(weights, obs, xp=jnp):
    return xp.tanh(obs.reshape(len(obs), -1) @ weights)


def set_up(task):
    sizes = {"obs_shape": (SIDE, SIDE, 1), "num_actions": ACTIONS, "feature_dim": FEATURES}
    spec = Spec(discount=GAMMA, values=ActionValues("mse"), sample=jax.device_put(BATCH), **sizes)
    objective = Objective(spec, encode, task, main="q")
    init = jax.jit(lambda key: objective.init(key, jax.random.normal(key, (STATES, FEATURES))))
    return objective, *(jax.device_get(init(jax.random.key(seed))) for seed in range(3))


def mlp(head, x):
    for kernel, bias in zip(head.kernels[:-1], head.biases, strict=False):
        x = np.maximum(x @ kernel + bias, 0)
    return x @ head.kernels[-1] + head.biases[-1]


def heads(params, name, obs):
    head = params["tasks"][name]
    return (encode(params["encoder"], obs, np) @ head["kernel"] + head["bias"]).reshape(len(obs), -1, ACTIONS)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def past_actions(state, obs):
    copies = [{"encoder": encoder, "tasks": {"q": head}} for encoder, head in state]
    return np.stack([heads(copy, "q", obs)[:, 0].argmax(axis=1) for copy in copies], axis=1)


def row_losses(name, params, target, state):
    batch, own = BATCH, params["tasks"][name]
    features, next_features = (encode(params["encoder"], obs, np) for obs in (batch.obs, batch.next_obs))
    if name == "infer":
        return ((mlp(own, features) - 7 * mlp(state["heads"], encode(state["encoder"], batch.obs, np))) ** 2).sum(1)
    if name == "inverse_dynamics":
        return -log_softmax(mlp(own, np.c_[features, next_features]), axis=1)[ROWS, ACTION]
    if name == "reward_prediction":
        chances, pays = log_softmax(mlp(own, np.c_[features, np.eye(ACTIONS)[ACTION]]), axis=1), batch.reward != 0
        halves = np.where(pays, 0.5 / batch.weight[pays].sum(), 0.5 / batch.weight[~pays].sum())
        return -halves * chances[ROWS, np.int32(batch.reward) + 1]
    if name == "self_predictive":
        latent, total = features, 0
        for k in range(HORIZON):
            latent = mlp(own["transition"], np.c_[unit(latent), np.eye(ACTIONS)[batch.future.action[:, k]]])
            wanted = mlp(state["projection"], unit(encode(state["encoder"], batch.future.obs[:, k], np)))
            guessed = mlp(own["predictor"], mlp(own["projection"], unit(latent)))
            total += batch.future.valid[:, k] * ((unit(guessed) - unit(wanted)) ** 2).sum(axis=1) / 2
        return total
    taken, ahead = heads(params, name, batch.obs)[ROWS, :, ACTION], heads(target, name, batch.next_obs)
    if name == "hl_gauss":
        best, centres = heads(params, "q", batch.next_obs)[:, 0].argmax(axis=1), np.linspace(-2, 2, 9)
        wanted = batch.reward + GAMMA * batch.continues * (softmax(ahead[ROWS, :, best], axis=1) @ centres)
        mass = np.diff(norm.cdf(np.linspace(-2.25, 2.25, 10), wanted[:, None], 0.75 * 0.5))
        return -(mass / mass.sum(axis=1, keepdims=True) * log_softmax(taken, axis=1)).sum(axis=1)
    if name == "proto_value":
        cumulant, value = np.asarray(state["function"](batch.obs)) >= state["thresholds"], GAMMA * ahead.mean(axis=2)
    else:
        own_best = heads(params, name, batch.next_obs).argmax(axis=2)
        actions = own_best if name == "pixel_control" else past_actions(state, batch.next_obs)
        value = (0.9 if name == "pixel_control" else GAMMA) * np.take_along_axis(ahead, actions[..., None], 2)[..., 0]
        # Doubling each pixel makes the 2 by 2 cells whole.
        change = abs(batch.next_obs - batch.obs).repeat(2, 1).repeat(2, 2).reshape(-1, 2, SIDE, 2, SIDE)
        cumulant = change.mean(axis=(2, 4)).reshape(-1, 4) if name == "pixel_control" else batch.reward[:, None]
    return ((cumulant + batch.continues[:, None] * value - taken) ** 2).mean(axis=1)


SPECS = {
    "self_predictive": f"horizon={HORIZON}, intensity=0",
    "proto_value": "heads=6, proportion=0.3",
    "infer": "beta=7",
    "inverse_dynamics": "",
    "reward_prediction": "",
    "pixel_control": "heads=4",
    "past_policies": "heads=2, period=100000",
    "hl_gauss": "heads=9, low=-2, high=2",
}


@pytest.mark.parametrize("name", SPECS)
def test_a_loss_is_its_formula(name):
    objective, (params, _), (target, _), (_, state) = set_up(f"{name}({SPECS[name]})")
    loss = jax.jit(objective.loss)(params, state, BATCH, KEY, target)[1].losses[name]
    assert loss == pytest.approx(BATCH.weight @ row_losses(name, params, target, state[name]), rel=1e-4)


@pytest.mark.parametrize("rows", [3, 300])
def test_predictions_are_the_same_whichever_product_is_taken_first(rows):
    generator = np.random.default_rng(0)
    shapes = set_up("self_predictive")[1][0]["tasks"]["self_predictive"]
    own = jax.tree.map(lambda leaf: generator.normal(size=leaf.shape).astype(np.float32), shapes)
    latents = generator.normal(size=(rows, FEATURES)).astype(np.float32)
    expected = mlp(own["predictor"], mlp(own["projection"], latents))
    np.testing.assert_allclose(_predicted(own, latents), expected, atol=1e-3)


def trained(task, updates=4000):
    objective, (params, state), _, _ = set_up(task)
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, updates))

    def update(carry, count):
        params, state, moments = carry
        grads, report = jax.grad(objective.loss, has_aux=True)(params, state, jax.device_put(BATCH), KEY, None, count)
        changes, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, changes), report.state, moments), report.metrics

    (params, state, _), logged = jax.lax.scan(update, (params, state, optimizer.init(params)), np.arange(updates))
    return jax.device_get((params, state, logged))


def true_values(cumulant, discount, choose):
    """``[rows, M]`` by dynamic programming, where ``choose`` turns ``[states, actions, M]`` into ``[states, M]``."""
    values = np.zeros(cumulant.shape)
    for _ in range(300):
        ahead = choose(values.reshape(STATES, ACTIONS, -1))[moved(STATE, ACTION)]
        values = cumulant + discount * BATCH.continues[:, None] * ahead
    return values


@pytest.mark.parametrize("name", ["proto_value", "pixel_control", "past_policies", "hl_gauss"])
def test_a_value_task_learns_its_true_values(name):
    options = {"pixel_control": "heads=9", "hl_gauss": "heads=21, low=-2, high=2"}.get(name, SPECS[name])
    params, state, _ = trained(f"{name}({options})")
    learned, reward = heads(params, name, BATCH.obs)[ROWS, :, ACTION], BATCH.reward[:, None]
    if name == "proto_value":
        inside = np.asarray(state[name]["function"](BATCH.obs)) >= state[name]["thresholds"]
        assert np.all((BATCH.weight @ inside >= 0.3) & (BATCH.weight @ inside < 0.3 + 1.5 / STATES))
        truth = true_values(inside, GAMMA, lambda values: values.mean(axis=1))
    elif name == "pixel_control":
        truth = true_values(abs(BATCH.next_obs - BATCH.obs).reshape(-1, 9), 0.9, lambda values: values.max(axis=1))
    elif name == "past_policies":
        actions = past_actions(state[name], IMAGES)[:, None]
        truth = true_values(reward.repeat(2, 1), GAMMA, lambda values: np.take_along_axis(values, actions, 1)[:, 0])
    else:
        learned = softmax(learned, axis=1) @ np.linspace(-2, 2, 21)[:, None]
        truth = true_values(reward, GAMMA, lambda values: values.max(axis=1))
    assert np.linalg.norm(learned - truth) < 0.02 * np.linalg.norm(truth)


@pytest.mark.parametrize("name", ["inverse_dynamics", "reward_prediction"])
def test_a_classifier_learns_its_labels(name):
    accuracy = trained(name, 1000)[2][f"{name}/accuracy"]
    assert accuracy[0] < 0.7 and accuracy[-1] == pytest.approx(1)


def test_infer_learns_its_first_outputs_scaled_up():
    first = set_up("infer")[1][0]
    outputs = [mlp(p["tasks"]["infer"], encode(p["encoder"], IMAGES, np)) for p in (first, trained("infer(beta=7)")[0])]
    np.testing.assert_allclose(outputs[1], 7 * outputs[0], atol=0.05)


def test_self_prediction_learns_which_state_comes_next_without_collapsing():
    params, state, _ = trained(f"self_predictive(horizon={HORIZON})", 2000)
    own, average = params["tasks"]["self_predictive"], state["self_predictive"]
    latent = mlp(own["transition"], np.c_[unit(encode(params["encoder"], BATCH.obs, np)), np.eye(ACTIONS)[ACTION]])
    guessed = mlp(own["predictor"], mlp(own["projection"], unit(latent)))
    likeness = unit(guessed) @ unit(mlp(average["projection"], unit(encode(average["encoder"], IMAGES, np)))).T
    np.testing.assert_array_equal(likeness.argmax(axis=1), moved(STATE, ACTION))


def test_the_moving_average_and_the_copies_of_the_agent_follow_their_clocks():
    objective, (params, _), _, (_, state) = set_up("self_predictive(horizon=1, decay=0.9) + past_policies(period=5)")
    after = jax.jit(lambda count: objective.loss(params, state, BATCH, KEY, None, count)[1].state)
    average = 0.9 * state["self_predictive"]["encoder"] + 0.1 * params["encoder"]
    np.testing.assert_allclose(after(0)["self_predictive"]["encoder"], average, atol=1e-6)
    renewed = [[np.array_equal(copy, params["encoder"]) for copy, _ in after(n)["past_policies"]] for n in range(25)]
    assert np.argwhere(renewed).tolist() == [[4, 1], [9, 2], [14, 3], [19, 0], [24, 1]]


def test_augmentation_shifts_atari_images_by_up_to_four_pixels_and_scales_them():
    images = np.zeros((400, 84, 84, 2), np.float32)
    images[:, 40, 50] = 1
    augmented = np.asarray(SelfPredictive().augment(KEY, images))
    _, rows, columns = np.nonzero(augmented[..., 0])
    assert set(rows) == set(range(36, 45)) and set(columns) == set(range(46, 55))
    np.testing.assert_array_equal(augmented[..., 0], augmented[..., 1])
    assert augmented.max(axis=(1, 2, 3)).std() == pytest.approx(0.05, rel=0.15)
