"""The DQN host learns, and has none of the faults that such hosts are known for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import toy_envs
from auxtasks import AuxTask, NonFiniteLoss, UsageError, ValueTask
from auxtasks_hosts.dqn import Arena, Settings, Trainer, train
from auxtasks_hosts.mdp import action_values, load_mdp, make_policy
from auxtasks_hosts.seeds import Stream, derive, env_seeds
from auxtasks_plugins import Ensemble

BOTH_LOOPS = ["CartPole-v1", "gymnax/CartPole-v1"]
SMALL = {"hidden": (16,), "batch_size": 16, "warmup": 100, "log_every": 200, "eval_episodes": 2}


def small(**changes):
    return Settings(**SMALL | changes)


def head_outputs(result, label):
    head = result.params["tasks"][label]
    return result.features @ np.asarray(head["kernel"]) + np.asarray(head["bias"])


@pytest.mark.slow
def test_it_learns_cartpole():
    assert train("CartPole-v1", "random_cumulants", steps=30_000).eval_return > 150  # random play gets 22


@pytest.mark.parametrize("main", ["q", "ensemble", "rem", "quantile(heads=10)", "categorical(low=0, high=1, heads=11)"])
@pytest.mark.slow
def test_each_main_task_learns_a_maze(main):
    assert train("tabular/grid(rows=4, columns=4)", main=main, steps=10_000).eval_return == 1


@pytest.mark.slow
def test_it_learns_a_stochastic_mdps_optimal_action_values():
    name, settings = "chain(states=4, slip=0.3)", Settings(discount=0.7, epsilon=1, batch_size=256)
    mdp = load_mdp(name)
    expected = action_values(mdp, make_policy(mdp, "optimal", 0.7), 0.7)
    np.testing.assert_allclose(
        head_outputs(train(f"tabular/{name}", steps=20_000, settings=settings), "q"), expected, atol=0.15
    )


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("env", ["Steady-v0", "tabular/one.npz"])
def test_a_time_limit_is_not_an_ending(env, n_step, tmp_path, monkeypatch):
    class Constant(ValueTask):
        def cumulant(self, step):
            return 1.0

    monkeypatch.chdir(tmp_path)
    np.savez("one.npz", transitions=np.ones((2, 1, 1)), rewards=[1])
    settings = small(discount=0.9, time_limit=5, target_every=40, learning_rate=0.01, n_step=n_step)
    result = train(env, Constant(), steps=6000, settings=settings)
    np.testing.assert_allclose([head_outputs(result, label) for label in ("q", "constant")], 10, atol=0.05)
    assert result.eval_return == result.log[-1]["train_return"] == 5


class Watcher(AuxTask):
    """Logs what the learner is shown."""

    horizon = 4

    def loss(self, step):
        return 0.0, {"reward": step.batch.mean(step.batch.reward), "ahead": step.batch.future.obs.shape[1]}


@pytest.mark.parametrize("env", BOTH_LOOPS)
@pytest.mark.slow
def test_a_task_of_weight_zero_leaves_a_run_unchanged(env):
    plain = train(env, steps=3000, settings=small())
    watched = train(env, ["0*random_cumulants + 0*rem", 0 * Watcher()], steps=3000, settings=small())
    jax.tree.map(np.testing.assert_array_equal, plain.params["encoder"], watched.params["encoder"])
    np.testing.assert_array_equal(plain.eval_returns, watched.eval_returns)
    np.testing.assert_array_equal(plain.curve("train_return"), watched.curve("train_return"))
    assert watched.log[-1]["watcher/ahead"] == 4 and watched.log[-1]["q/gradient_share"] == 1


@pytest.mark.parametrize("env", BOTH_LOOPS)
def test_only_the_seed_decides_a_run(env):
    trainer = Trainer(env, settings=small())
    first, other, again = (trainer.run(1000, seed=seed) for seed in (0, 1, 0))
    assert first.log == again.log != other.log
    watched = train(env, steps=1000, settings=small(eval_every=150, log_every=70))
    np.testing.assert_array_equal(first.features, watched.features)
    assert not set(env_seeds(derive(0, Stream.ENVS), 64)) & set(env_seeds(derive(1, Stream.ENVS), 64))


@pytest.mark.parametrize(
    ("env", "setting", "seen", "score"), [("Rich-v0", "clip_rewards", 1, 30), ("Poor-v0", "sparse_rewards", 0, -30)]
)
def test_the_learner_sees_shaped_rewards_and_the_user_raw_ones(env, setting, seen, score):
    result = train(env, Watcher(), steps=400, settings=small(**{setting: True}))
    assert result.log[-1]["watcher/reward"] == seen
    assert result.eval_return == result.log[-1]["train_return"] == score


@pytest.mark.parametrize("name", toy_envs.SPACES)
def test_any_observation_and_any_first_action(name):
    trainer = Trainer(f"{name}-v0", settings=small(hidden=None))
    space, shape = toy_envs.SPACES[name]
    obs, raw = np.asarray(trainer.algorithm.objective.spec.sample.obs[0]), toy_envs.Steady(space).obs
    assert obs.shape == shape
    if name == "ChannelsFirst":
        np.testing.assert_allclose(obs, raw.transpose(1, 2, 0) / 255, rtol=1e-6)
    if name == "Shifted":
        np.testing.assert_array_equal(obs, np.eye(3)[raw + 1])
    assert trainer.run(200).eval_return == 5


@pytest.mark.parametrize(
    ("observation", "shape"), [("one_hot", (104,)), ("coordinates", (2,)), ("pixels", (11, 11, 3))]
)
def test_each_observation_of_an_mdp_tells_its_states_apart(observation, shape):
    arena = Arena("tabular/four_rooms", Settings(observation=observation))
    obs = arena.env.observe(arena.probes)
    assert obs.shape == (104, *shape) and len(np.unique(obs, axis=0)) == 104


def test_minatar_repeats_one_action_in_ten():
    env = Arena("gymnax/Breakout-MinAtar").env
    keys = jax.random.split(jax.random.key(0), (3, 20_000))
    (_, executed), _ = jax.jit(env.step)(keys[1:], env.reset(keys[0])[0], jnp.full(20_000, 2))
    assert (executed == 0).mean() == pytest.approx(0.1, abs=0.007)


def test_an_atari_step_is_four_frames_and_a_wild_action_is_refused():
    trainer = Trainer("ALE/Pong-v5", settings=Settings(replay_size=10_000))
    arena = trainer.arena
    assert trainer.loop.replay_bytes / 10_000 < 7500 and arena.env.observe(arena.probes[:1]).shape == (1, 84, 84, 4)
    episodes = arena.env.start([1])
    for _ in range(99):
        episodes.step(np.zeros(1, np.int32))
    assert episodes._emulator.step(np.zeros(1, np.int32))[4]["episode_frame_number"] == 400
    with pytest.raises(ValueError, match="hang"):
        episodes.step(np.full(1, 6, np.int32))


class LateNan(AuxTask):
    def loss(self, step):
        return step.features.mean() * jnp.where(step.count < 50, 0, jnp.nan)


class LateNanGradient(AuxTask):
    def loss(self, step):
        return 1e-6 * jnp.sqrt(step.features.sum() * jnp.maximum(50 - step.count, 0))


@pytest.mark.parametrize("env", BOTH_LOOPS)
@pytest.mark.parametrize(("task", "name"), [(LateNan(), "late_nan"), (LateNanGradient(), "late_nan_gradient")])
def test_a_nan_stops_the_run_and_names_the_task(env, task, name):
    with pytest.raises(NonFiniteLoss, match=f"'{name}'.* by step 400"):
        train(env, Ensemble() + task + Ensemble(), steps=100_000, settings=small())


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(UsageError, match=r"needs 7,069\.0 GB"):
        Trainer("ALE/Pong-v5", settings=Settings(replay_size=10**9))
