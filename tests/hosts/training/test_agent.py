"""What users bring to the DQN host, and what they take from a finished run."""

import json
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from PIL import Image

import toy_envs
from auxtasks import AuxTask, UsageError
from auxtasks_benchmarks import atari
from auxtasks_hosts.dqn import Arena, Settings, Trainer, load_run, train
from auxtasks_hosts.mdp import from_map

QUICK = Settings(batch_size=16, warmup=100, log_every=200, eval_episodes=2)


class Tanh(nnx.Module):
    def __init__(self, obs_shape, rngs):
        self.layer = nnx.Linear(obs_shape[0], 6, rngs=rngs)

    def __call__(self, obs):
        return jnp.tanh(self.layer(obs))


class LinenTanh(linen.Module):
    @linen.compact
    def __call__(self, obs):
        return jnp.tanh(linen.Dense(6, name="layer")(obs))


@pytest.mark.parametrize("encoder", [Tanh, Tanh((4,), nnx.Rngs(0)), LinenTanh()], ids=["class", "instance", "linen"])
def test_a_users_encoder_trains_and_loads(encoder, tmp_path):
    result = train("CartPole-v1", "rem", steps=400, settings=QUICK, encoder=encoder, out=tmp_path)
    layer, head = result.params["encoder"]["layer"], result.params["tasks"]["q"]
    assert np.any(layer["bias"])
    obs = np.random.default_rng(0).normal(size=(5, 4))
    features = np.tanh(obs @ np.asarray(layer["kernel"]) + np.asarray(layer["bias"]))
    agent = load_run(tmp_path, encoder=encoder)
    np.testing.assert_allclose(agent.encode(obs), features, atol=1e-5)
    assert agent.act(obs[0]) == (features[0] @ head["kernel"] + head["bias"]).argmax()
    with pytest.raises(UsageError, match="Pass it again"):
        load_run(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": lambda shape, rngs: nnx.BatchNorm(4, rngs=rngs)}, "no parameter"),
        ({"encoder": linen.BatchNorm(use_running_average=False)}, "no parameter"),
        ({"encoder": lambda shape, rngs: nnx.Linear(7, 3, rngs=rngs)}, "fails on observations"),
        ({"encoder": Tanh, "settings": Settings(hidden=(8,))}, "would ignore"),
        ({"optimizer": optax.sgd(0.1), "settings": Settings(learning_rate=0.1)}, "would ignore"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Trainer("CartPole-v1", **options)


@pytest.mark.slow
def test_a_users_optimiser_is_used_spares_frozen_heads_and_is_part_of_the_run(tmp_path):
    def run(steps, decay, out=None):
        optimizer = optax.chain(optax.scale(0), optax.add_decayed_weights(-decay))
        return train(
            "CartPole-v1", "rem(frozen=True)", steps=steps, settings=QUICK, optimizer=optimizer, out=out
        ).params

    before, after = run(100, 0.01), run(140, 0.01, tmp_path)
    np.testing.assert_allclose(after["tasks"]["q"]["kernel"], 0.99**10 * before["tasks"]["q"]["kernel"], rtol=1e-5)
    np.testing.assert_array_equal(after["tasks"]["rem"]["kernel"], before["tasks"]["rem"]["kernel"])
    with pytest.raises(UsageError, match="the optimizer computes something else"):
        run(200, 0.02, tmp_path)


def test_clipping_bounds_an_update_and_layer_norm_bounds_the_features():
    def run(steps):
        settings = Settings(warmup=100, clip_gradient=1e-3, layer_norm=True, hidden=(16,), eval_episodes=1)
        return train("CartPole-v1", steps=steps, settings=settings, optimizer=optax.sgd(1))

    before, after = run(100), run(104)
    assert optax.tree.norm(optax.tree.sub(after.params, before.params)) == pytest.approx(1e-3, rel=1e-2)
    assert np.linalg.norm(before.features, axis=1).max() <= 4


@pytest.mark.slow
def test_an_env_from_a_factory_a_module_or_an_mdp(cli, tmp_path):
    def shifted():
        return toy_envs.Steady(gymnasium.spaces.Discrete(3, start=-1), gymnasium.spaces.Discrete(2, start=5))

    assert train(shifted, steps=8, settings=Settings(time_limit=7), out="a").eval_return == 7
    agent = load_run("a", env=shifted)
    assert agent.act(-1) in (5, 6) and agent.action_values([-1, 0, 1]).shape == (3, 2)
    with pytest.raises(UsageError, match="from -1 to 1"):
        agent.act(2)
    shared = shifted()
    with pytest.raises(UsageError, match="same env twice"):
        train(lambda: shared, steps=8)

    source = "import gymnasium, toy_envs\ngymnasium.register('Mine-v0', toy_envs.Steady, max_episode_steps=9)"
    (tmp_path / "my_envs.py").write_text(source)
    assert json.loads(cli("train", "--env", "my_envs:Mine-v0", "--steps", 8, "--json")[1])["eval_return"] == 9
    assert train(from_map("S.G"), steps=3000).eval_return == 1


@pytest.mark.slow
def test_a_finished_run_acts_evaluates_and_is_filmed(tmp_path):
    result = train("tabular/grid(rows=3, columns=3)", "ensemble", steps=6000, out=tmp_path / "run")
    agent = load_run(tmp_path / "run")
    np.testing.assert_allclose(agent.encode(np.arange(9)), result.features, atol=1e-6)
    assert (agent.step, agent.act(7), agent.act(5), agent.evaluate(3).tolist()) == (6000, 1, 2, [1, 1, 1])
    assert agent.record_gif(tmp_path / "maze.gif") == 1
    with Image.open(tmp_path / "maze.gif") as film:
        assert film.n_frames == 5
    assert result.log[-1]["value_probe"] < 1e-3 and 0 < result.log[-1]["cka_to_start"] < 1


def test_other_loggers_get_every_row(tmp_path):
    rows = []
    result = train("CartPole-v1", steps=600, settings=QUICK, out=tmp_path, callback=rows.append, tensorboard=True)
    assert rows == result.log and [row["step"] for row in rows] == [200, 400, 600]
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"q/loss") == 3


def test_a_task_that_sends_no_gradient_is_flagged_once(caplog):
    class Detached(AuxTask):
        def loss(self, step):
            return jax.lax.stop_gradient(step.features).sum()

    train("CartPole-v1", Detached(), steps=600, settings=QUICK)
    assert caplog.text.count("'detached' sent no gradient") == 1


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_loses_no_checkpoint(cli):
    command = ["train", "--env", "CartPole-v1", "--warmup", "100000", "--log-every", "100000", "--out", "run", "--json"]
    assert cli(*command, "--steps", 400)[0] == 0
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000,) * 2); runpy.run_module('auxtasks')"
    )
    done = subprocess.run([sys.executable, "-c", limited, *command, "--steps", "20000"], capture_output=True, text=True)
    # orbax's abandoned writes may print errors of their own beside ours.
    assert done.returncode == 1 and "auxtasks: error: cannot save a checkpoint" in done.stderr
    assert json.loads(cli(*command, "--steps", 800)[1])["resumed_from"] == 400


@pytest.mark.slow
def test_an_atari_cut_keeps_its_true_last_frame_and_a_lost_life_ends_nothing():
    def outcomes(limit):
        episodes = Arena("ALE/Breakout-v5", Settings(time_limit=limit)).env.start([3])
        return [episodes.step(np.ones(1, np.int32)) for _ in range(60)], episodes

    (cut, _), (whole, episodes) = outcomes(15), outcomes(0)
    assert [i for i, outcome in enumerate(cut) if outcome.ended[0]] == [14, 29, 44, 59] and not cut[14].terminated[0]
    np.testing.assert_array_equal(cut[14].frame, whole[14].frame)
    assert not np.array_equal(cut[14].frame, cut[13].frame) and np.array_equal(cut[14].current, episodes.first)
    assert episodes._emulator.step(np.ones(1, np.int32))[4]["lives"] < 5 and not any(o.ended[0] for o in whole)


@pytest.mark.slow
def test_a_named_agent_trains_on_a_named_game_and_its_protocol_is_saved(cli, tmp_path):
    short = ["--steps", 48, "--warmup", 40, "--replay-size", 100, "--time-limit", 100, "--eval-episodes", 1]
    status, out, _ = cli("atari", "--game", "sparse_pong", "--agent", "ddqn_rc", *short, "--out", "run", "--json")
    run = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert (status, json.loads(out)["updates"], list(run["tasks"])) == (0, 2, ["q", "random_cumulants"])
    assert json.loads(out)["eval_return"] < 0 and run["agent"]["sparse_rewards"]
    protocol = {"repeat_action_probability": 0.25, "frameskip": 4, "full_action_space": False, "episodic_life": False}
    assert protocol.items() <= run["env_details"].items()
    assert load_run("run").encode(np.zeros((4, 84, 84))).shape == (512,)
    assert all(env in gymnasium.registry for env, _ in atari.GAMES.values())
