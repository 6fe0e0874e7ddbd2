"""PPO against NumPy's formulas, on both loops and both kinds of action."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import AuxTask, Unsupported, UsageError
from auxtasks_benchmarks import Study, compare
from auxtasks_hosts.ppo import train
from auxtasks_hosts.ppo.algorithm import advantages
from auxtasks_hosts.ppo.policies import Gaussian
from auxtasks_hosts.training import Trainer, load_run

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 16, "epochs": 2, "minibatches": 2, "eval_episodes": 1}


class Aim(gymnasium.Env):
    """Pays for an action near 13, for ever."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Box(10, 14, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([500]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.float32([500]), -abs(float(action[0]) - 13), False, False, {}


@given(st.integers(0, 1000))
def test_an_advantage_is_the_discounted_sum_of_its_episodes_td_errors(seed):
    generator = np.random.default_rng(seed)
    errors, decay = generator.normal(size=(6, 2)), 0.9 * (generator.random((6, 2)) < 0.7)
    expected = [sum(decay[t:k].prod(axis=0) * errors[k] for k in range(t, 6)) for t in range(6)]
    np.testing.assert_allclose(jax.jit(advantages)(errors, decay), expected, atol=1e-5)


def test_the_gaussian_is_scipys():
    mean, std, action = np.array([[0.5, -1]]), np.array([[2, 0.3]]), np.array([[0.1, 0.2]])
    ours, theirs = Gaussian(mean, np.log(std)), scipy.stats.norm(mean, std)
    assert ours.log_probability(action) == pytest.approx(theirs.logpdf(action).sum(axis=1), rel=1e-5)
    assert ours.entropy() == pytest.approx(theirs.entropy().sum(axis=1), rel=1e-5)


@pytest.mark.parametrize("terminates, value", [(False, 2), (True, 1)])
@pytest.mark.slow
def test_a_time_limit_is_bootstrapped_through_and_an_ending_is_not(terminates, value):
    class OneStep(Aim):
        def step(self, action):
            return np.float32([500]), 1.0, terminates, not terminates, {}

    class Returns(AuxTask):
        def loss(self, step):
            return 0.0, {"mean": step.batch.mean(step.batch.extras["return"])}

    log = train(OneStep, Returns(), steps=3200, settings=SMALL | {"discount": 0.5, "log_every": 320}).log
    assert log[-1]["returns/mean"] == pytest.approx(value, abs=0.1)


@pytest.mark.slow
def test_it_learns_cartpole():
    assert train("gymnax/CartPole-v1", steps=60_000, progress=False).eval_return > 300


def test_it_learns_a_continuous_action_within_the_envs_own_bounds(tmp_path):
    train(Aim, steps=4000, settings=SMALL | {"time_limit": 4, "learning_rate": 3e-3, "discount": 0}, out=tmp_path)
    agent = load_run(tmp_path, env=Aim)
    assert agent.act([500]) == pytest.approx([13], abs=0.3)
    # Unless the statistics had been saved, an observation of 500 would give large features.
    assert np.abs(agent.encode([500])).max() < 10


@pytest.mark.parametrize("env", ["gymnax/Pendulum-v1", "Pendulum-v1"])
@pytest.mark.slow
def test_a_run_cut_in_mid_rollout_equals_an_unbroken_one(env, tmp_path):
    trainer = Trainer(env, "self_predictive(horizon=2)", host="ppo", settings=SMALL | {"log_every": 64})
    whole = trainer.run(192)
    trainer.run(84, out=tmp_path)
    resumed = trainer.run(192, out=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, whole.params, resumed.params)
    assert resumed.log == whole.log


@pytest.mark.slow
def test_a_probe_changes_nothing_though_gradients_are_clipped():
    plain, probed = (
        train("tabular/chain", tasks, steps=96, settings=SMALL) for tasks in ((), "1000*ensemble(stop_gradient=True)")
    )
    np.testing.assert_allclose(plain.features, probed.features, atol=1e-6)


@pytest.mark.slow
def test_a_task_reaches_only_the_encoder_that_it_attaches_to():
    class Pull(AuxTask):
        def loss(self, step):
            return step.batch.mean(((step.features - 1) ** 2).sum(axis=1))

    settings = SMALL | {"separate_encoders": True, "clip_gradient": 0, "epochs": 1}
    plain, pulled = (
        train("tabular/chain", tasks, steps=32, settings=settings) for tasks in ((), Pull(attach="critic"))
    )
    gaps = jax.tree.map(lambda one, other: np.abs(one - other).max(), plain.params["encoder"], pulled.params["encoder"])
    assert max(jax.tree.leaves(gaps["actor"])) < 1e-6 < 1e-4 < max(jax.tree.leaves(gaps["critic"]))


@pytest.mark.slow
def test_the_tasks_for_continuous_actions_all_train_the_encoder():
    names = "random_cumulants ensemble multi_discount self_predictive contrastive inverse_dynamics reconstruction"
    row = train("gymnax/Pendulum-v1", names.split(), steps=64, settings=SMALL).log[-1]
    assert all(row[f"{name}/gradient_norm"] > 0 and np.isfinite(row[f"{name}/loss"]) for name in names.split())


@pytest.mark.slow
def test_it_runs_on_atari_from_the_command_line(cli):
    sizes = ["--num-envs", 2, "--rollout-steps", 4, "--hidden", 4, "--time-limit", 5, "--eval-episodes", 1]
    status, out, _ = cli("train", "--host", "ppo", "--env", "ALE/Pong-v5", "--steps", 16, *sizes, "--json")
    assert (status, json.loads(out)["updates"]) == (0, 2 * 4 * 4)


@pytest.mark.slow
def test_a_study_pretrains_with_continuous_actions_and_ppo_keeps_the_frozen_encoder():
    stage = {"env": "gymnax/Pendulum-v1", "steps": 80, "agent": {"warmup": 40, "batch_size": 8}}
    agent = SMALL | {"freeze_encoder": True}
    study = Study(
        envs=stage["env"], hosts="ppo", contenders="inverse_dynamics", seeds=1, steps=64, agent=agent, pretrain=stage
    )
    runs = {(run.host, run.baseline): run for run in compare(study, workers=1, progress=False).runs}
    np.testing.assert_allclose(runs["ppo", False].features, runs["pretrain", False].features, atol=1e-6)
    assert not np.allclose(runs["ppo", False].features, runs["ppo", True].features)


@pytest.mark.parametrize(
    "env, options, advice",
    [
        ("Pendulum-v1", {"host": "dqn"}, "--host ppo"),
        (type("Wild", (Aim,), {"action_space": spaces.Box(-jnp.inf, jnp.inf, (1,))}), {}, "bound"),
        ("CartPole-v1", {"tasks": "self_predictive(horizon=17)", "settings": SMALL}, "rollout_steps to at least 17"),
        ("CartPole-v1", {"main": "q"}, "--host dqn"),
        ("CartPole-v1", {"tasks": "ensemble(attach=actor)"}, "separate_encoders"),
        ("CartPole-v1", {"settings": {"minibatches": 7}}, "must divide"),
    ],
)
def test_bad_input_is_told_what_would_work(env, options, advice):
    with pytest.raises(UsageError, match=advice):
        Trainer(env, **{"host": "ppo"} | options)


def test_a_task_that_lists_actions_refuses_continuous_ones():
    with pytest.raises(Unsupported, match="continuous"):
        Trainer("Pendulum-v1", "multi_policy", host="ppo")
