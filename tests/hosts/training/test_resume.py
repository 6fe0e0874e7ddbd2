"""Stopping and going on."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from auxtasks import AuxTask, UsageError
from auxtasks.folders import claim
from auxtasks_hosts.dqn import Settings, Trainer, load_run

SMALL = {"hidden": (16,), "batch_size": 16, "warmup": 100, "log_every": 300, "eval_episodes": 2, "replay_size": 500}


class Tracker(AuxTask):
    """Its state starts as the encoder's own arrays, and holds a key and a bare number too."""

    def init_state(self, key, spec, params, encoder_params):
        return {"average": encoder_params, "key": key, "updates": 0.0}

    def update_state(self, step):
        average = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, step.state["average"], step.encoder_params)
        return {"average": average, "key": jax.random.split(step.state["key"])[0], "updates": step.state["updates"] + 1}

    def loss(self, step):
        gap = step.features - step.encode(step.state["average"], step.batch.next_obs)
        return step.batch.mean(gap**2).mean() * jax.random.uniform(step.state["key"]), {"seen": step.state["updates"]}


@pytest.mark.slow
def test_a_run_in_two_parts_equals_an_unbroken_one_to_the_bit(tmp_path):
    trainer = Trainer("gymnax/CartPole-v1", ["rem", Tracker()], settings=Settings(**SMALL, n_step=2, frame_stack=2))
    whole = trainer.run(2000, out=tmp_path / "whole")
    trainer.run(1000, out=tmp_path / "parts")
    with (tmp_path / "parts/metrics.jsonl").open("a") as log:
        log.write('{"step": 1200}\n{"step": 15')
    resumed = trainer.run(2000, out=tmp_path / "parts")
    assert (whole.resumed_from, resumed.resumed_from) == (0, 1000)
    jax.tree.map(np.testing.assert_array_equal, whole.params, resumed.params)
    assert (tmp_path / "whole/metrics.jsonl").read_text() == (tmp_path / "parts/metrics.jsonl").read_text()
    np.testing.assert_array_equal(trainer.run(2000, out=tmp_path / "parts").eval_returns, whole.eval_returns)


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("env", ["CartPole-v1", "tabular/chain"])
@pytest.mark.slow
def test_periods_and_state_hold_over_five_resumes(env, envs, tmp_path):
    settings = Settings(**SMALL | {"warmup": 0, "log_every": 60}, num_envs=envs, update_every=4, target_every=7)
    trainer = Trainer(env, Tracker(), settings=settings)
    for steps in (93, 180, 213, 399, 501, 600):
        result = trainer.run(steps, out=tmp_path)
    assert [row["step"] for row in result.log] == list(range(60, 601, 60))
    last = result.log[-1]
    assert (last["updates"], last["target_syncs"], last["tracker/seen"]) == (150, 85, 142)
    assert last["epsilon"] == pytest.approx(1 - 0.95 * 600 / 20_000)


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4"])
def test_one_of_gymnasiums_own_envs_resumes_in_mid_episode(env, tmp_path):
    trainer = Trainer(env, settings=Settings(**SMALL, time_limit=30, eval_every=200))
    whole = trainer.run(800)
    trainer.run(412, out=tmp_path)
    resumed = trainer.run(800, out=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, whole.params, resumed.params)
    assert resumed.log == whole.log


def test_a_python_envs_replay_carries_on(tmp_path):
    class Oldest(AuxTask):
        def loss(self, step):
            return 0.0, {"empty": step.batch.mean(step.batch.reward == 0)}

    trainer = Trainer("CartPole-v1", Oldest(), settings=Settings(**SMALL))
    trainer.run(400, out=tmp_path)
    assert {row["oldest/empty"] for row in trainer.run(1200, out=tmp_path).log} == {0}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_what_cannot_resume_is_refused_and_loses_nothing(tmp_path):
    trainer = Trainer("CartPole-v1", settings=Settings(**SMALL, checkpoint_every=400))
    trainer.run(800, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="seed is 0 there, and 1 here"):
        trainer.run(800, seed=1, out=tmp_path)
    with pytest.raises(UsageError, match="more than the 400 asked for"):
        trainer.run(400, out=tmp_path)
    with claim(tmp_path, "train", trainer.describe(0).description), pytest.raises(UsageError, match="another process"):
        trainer.run(1200, out=tmp_path)
    assert contents(tmp_path) == before

    largest = max((path for path in before if "800" in path.parts), key=lambda path: len(before[path]))
    largest.write_bytes(before[largest][:1000] + bytes(len(before[largest]) - 1000))
    with pytest.raises(UsageError, match="800 is damaged"):
        trainer.run(1200, out=tmp_path)
    (tmp_path / "checkpoints/800").rename(tmp_path / "damaged")
    assert trainer.run(1200, out=tmp_path).resumed_from == 400


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.slow
def test_the_same_command_goes_on_after_a_signal(stop, tmp_path, cli):
    period = "400" if stop == signal.SIGKILL else "0"
    command = ["train", "--env", "tabular/chain", "--hidden", "8", "--log-every", "400", "--json"]
    # A shell that runs us in the background has SIGINT ignored, and a child would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    endless = ["--checkpoint-every", period, "--steps", "100000000", "--out", "a"]
    process = subprocess.Popen([sys.executable, "-m", "auxtasks", *command, *endless])
    signal.signal(signal.SIGINT, previous)
    log = tmp_path / "a/metrics.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 5):
        time.sleep(0.01)
    process.send_signal(stop)
    assert process.wait() == (-9 if stop == signal.SIGKILL else 130)

    steps = 400 * (log.read_text().count("\n") + 5)
    resumed, whole = (json.loads(cli(*command, "--steps", steps, "--out", out)[1]) for out in "ab")
    assert resumed["resumed_from"] >= 2000 and resumed["representation"] == whole["representation"]
    assert log.read_text() == (tmp_path / "b/metrics.jsonl").read_text()


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parents[2].glob("stored/format*/*")), ids=lambda path: path.name
)
def test_a_run_stored_by_an_earlier_release_opens_and_goes_on(folder, tmp_path):
    """The folders were written by the release of their format. Never write them again: add new ones."""
    run = shutil.copytree(folder, tmp_path / "run")
    stored, result = (json.loads((run / name).read_text()) for name in ("run.json", "result.json"))
    agent = load_run(run)
    assert agent.step == result["steps"] == 80
    trainer = Trainer(
        result["env"],
        "random_cumulants(heads=2, gradient_share=None)",
        settings=Settings(**stored["settings"]["agent"]),
    )
    measured = trainer.run(80, out=run).representation
    assert {name: measured[name] for name in result["representation"]} == pytest.approx(
        result["representation"], rel=1e-4
    )
    longer = trainer.run(160, out=run)
    assert (longer.resumed_from, longer.updates, longer.log[0]["step"]) == (80, 35, 40)
