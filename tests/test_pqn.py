"""A host from another package: examples/pqn, installed as its users would install it."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from auxtasks import UsageError
from auxtasks_hosts.training import Trainer, load_run

PACKAGE = Path(__file__).parents[1] / "examples/pqn"
MODULE = "auxtasks_pqn"
# A rollout holds 64 transitions, and an update takes 4 gradient steps.
SMALL = {"hidden": (8,), "num_envs": 4, "rollout_steps": 16, "epochs": 2, "minibatches": 2, "eval_episodes": 1}
TRAIN = ["train", "--host", "pqn", "--env", "gymnax/CartPole-v1", "--hidden", 8, "--rollout-steps", 8, "--out", "run"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PACKAGE], check=True)
    return folder


@pytest.fixture(autouse=True)
def pqn(site, monkeypatch):
    """The installed module. Other tests in this process must not find its host."""
    monkeypatch.syspath_prepend(site)
    yield importlib.import_module(MODULE)
    del sys.modules[MODULE]


@pytest.mark.parametrize("env", ["gymnax/CartPole-v1", "CartPole-v1"], ids=["compiled", "python"])
def test_lambda_returns_match_a_numpy_loop_at_every_kind_of_ending(env, pqn, monkeypatch):
    seen, update = [], pqn.PQN.update

    def recording_update(self, state, batch):
        next_values = self.action_values(state.params, batch.next_obs)
        jax.debug.callback(lambda *arrays: seen.append(jax.tree.map(np.array, arrays)), batch, next_values)
        return update(self, state, batch)

    monkeypatch.setattr(pqn.PQN, "update", recording_update)
    discount, trace, envs = 0.9, 0.7, SMALL["num_envs"]
    # Random play drops the pole within 14 steps in about a quarter of its episodes.
    settings = SMALL | {"discount": discount, "trace": trace, "time_limit": 14}
    result = Trainer(env, host="pqn", settings=settings).run(5 * 64, progress=False)
    assert (len(seen), result.updates) == (5, 5 * 4)

    cases = set()
    for batch, next_values in seen:
        expected = np.zeros(64)
        for row in reversed(range(64)):
            next_row, best = row + envs, next_values[row].max()
            if not batch.continues[row]:
                case, rest = "termination", 0
            elif next_row >= 64:
                case, rest = "end of the rollout", best
            elif (batch.next_obs[row] != batch.obs[next_row]).any():
                case, rest = "time limit", best
            else:
                case, rest = "ordinary step", (1 - trace) * best + trace * expected[next_row]
            cases.add(case)
            expected[row] = batch.reward[row] + discount * rest
        np.testing.assert_allclose(batch.extras["lambda_return"], expected, rtol=1e-5, atol=1e-5)
    assert cases == {"termination", "end of the rollout", "time limit", "ordinary step"}


@pytest.mark.slow
def test_a_run_cut_in_mid_rollout_equals_an_unbroken_one(tmp_path):
    trainer = Trainer("gymnax/CartPole-v1", "self_predictive", host="pqn", settings=SMALL | {"log_every": 100})
    whole = trainer.run(640, out=tmp_path / "whole")
    trainer.run(3 * 64 + 20, out=tmp_path / "parts")
    resumed = trainer.run(640, out=tmp_path / "parts")
    assert (resumed.resumed_from, resumed.updates) == (212, 10 * 4)
    jax.tree.map(np.testing.assert_array_equal, whole.params, resumed.params)
    assert resumed.log == whole.log


@pytest.mark.slow
def test_the_python_loop_learns_at_the_defaults_and_resumes(tmp_path):
    trainer = Trainer("CartPole-v1", host="pqn")
    trainer.run(1000, out=tmp_path)
    result = trainer.run(30_000, out=tmp_path)
    assert (result.resumed_from, result.updates) == (1000, 30_000 // 256 * 16)
    # Random play lasts about 22 steps.
    assert result.eval_return > 100


@pytest.mark.slow
def test_train_takes_a_task_and_the_hosts_own_flag_and_leaves_a_run_that_opens(cli):
    status, out, error = cli(*TRAIN, "--task", "inverse_dynamics", "--epochs", 3, "--steps", 640, "--json")
    assert status == 0, error
    result = json.loads(out)
    assert (result["tasks"], result["updates"]) == ("q_lambda + inverse_dynamics", 10 * 3 * 4)
    agent = load_run("run")
    assert (agent.step, agent.action_values(np.zeros(4)).shape) == (640, (2,))
    status, out, error = cli("report", "run", "--json")
    assert status == 0, error
    assert [run["host"] for run in json.loads(out)["runs"]] == ["pqn"]


def test_list_and_check_show_the_host(cli):
    status, out, _ = cli("list", "--json")
    assert status == 0
    assert "pqn" in next(task["hosts"] for task in json.loads(out) if task["name"] == "inverse_dynamics")
    status, out, _ = cli("check", "inverse_dynamics")
    assert status == 0
    assert "the pqn host" in " ".join(out.split())


@pytest.mark.slow
def test_an_edit_to_the_code_refuses_a_resume_and_one_to_a_comment_does_not(cli, site, tmp_path, monkeypatch):
    assert cli(*TRAIN, "--steps", 64)[0] == 0

    def resume_with_a_copy(name, old, new, steps):
        copy = shutil.copytree(site, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        module = copy / f"{MODULE}.py"
        assert old in module.read_bytes()
        module.write_bytes(module.read_bytes().replace(old, new))
        monkeypatch.syspath_prepend(copy)
        del sys.modules[MODULE]
        return cli(*TRAIN, "--steps", steps)

    assert resume_with_a_copy("commented", b"# optax counts", b"# Optax counts", steps=128)[0] == 0
    status, _, error = resume_with_a_copy("edited", b"(1 - trace) * next_value", b"next_value", steps=192)
    assert status == 2
    assert "algorithm" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"main": "q"}, "q cannot be PQN's main task"),
        ({"settings": {"minibatches": 5}}, "must divide a rollout's 256 transitions"),
        ({"tasks": "self_predictive(horizon=5)", "settings": {"rollout_steps": 4}}, "rollout_steps to at least 5"),
    ],
)
def test_what_cannot_work_is_refused_before_training(arguments, message):
    with pytest.raises(UsageError, match=message):
        Trainer("gymnax/CartPole-v1", host="pqn", **arguments)


@pytest.mark.slow
def test_a_study_compares_a_task_with_the_hosts_own_baseline(cli):
    study = ["--host", "pqn", "--env", "gymnax/Acrobot-v1", "--task", "inverse_dynamics"]
    status, out, error = cli("compare", *study, "--seeds", 1, "--steps", 512, "--workers", 1, "--out", "out", "--json")
    assert status == 0, error
    runs = json.loads(out)["runs"]
    assert {(run["host"], run["status"]) for run in runs} == {("pqn", "ok")}
    assert [run["task"] for run in runs] == ["q_lambda", "inverse_dynamics"]
    assert runs[-1]["metrics"]["gradient_share"] > 0
    assert "PQN" in Path("out/report/report.html").read_text(encoding="utf-8")
