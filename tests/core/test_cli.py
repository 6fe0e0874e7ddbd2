"""The commands, as a user or a script meets them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PLUGIN = """
import jax.numpy as jnp
from auxtasks import AuxTask, Unsupported, ValueTask

print("a plugin that chatters")

class MyIdea(ValueTask):
    heads = 3
    note: str = ""

    def cumulant(self, step):
        print("and a task that does")
        return step.batch.reward[:, None] + 1

class Explodes(AuxTask):
    def loss(self, step):
        return step.features.sum() * jnp.nan

class DeepOnly(ValueTask):
    def init(self, key, spec):
        if spec.obs_shape == ():
            raise Unsupported("it needs observations")
        return super().init(key, spec)

class Typo(AuxTask):
    def loss(self, step):
        return step.featurs.sum()
"""
QUICK = ["--steps", "400", "--warmup", "100", "--hidden", "8", "--eval-episodes", "2"]


@pytest.fixture
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "ideas.py"
    path.write_text(PLUGIN)
    return ["--plugin", path]


def test_help_does_not_import_jax():
    code = "import sys, auxtasks.cli as c\ntry: c.main(['train', '--help'])\nfinally: assert 'jax' not in sys.modules"
    assert (
        "--target-every"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    )


def test_importing_changes_no_global_setting():
    code = """
import os, jax, matplotlib, numpy
def settings():
    return dict(jax.config.values), dict(os.environ), dict.copy(matplotlib.rcParams), numpy.geterr()
before = settings()
from auxtasks import *
from auxtasks_plugins import *
from auxtasks_hosts.dqn import *
from auxtasks_hosts.tabular import *
from auxtasks_benchmarks import *
assert all(old.items() <= new.items() for old, new in zip(before, settings()))
assert settings()[1] == before[1]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_list(cli, plugin):
    status, out, _ = cli("list", "--json", *plugin)
    tasks = {task["name"]: task for task in json.loads(out)}
    names = "q ensemble rem random_cumulants multi_policy multi_discount quantile categorical my_idea"
    assert status == 0 and tasks.keys() >= set(names.split())
    assert tasks["my_idea"]["options"]["heads"] == 3 and not tasks["random_cumulants"]["can_be_main"]
    assert "random_cumulants" in cli("list")[1]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("train --env CartPole-v1 --task ensembel", "Did you mean 'ensemble'"),
        ("train --env CartPole-v1 --task ensemble(hads=2)", "Did you mean 'heads'"),
        ("train --env CartPole-v1 --task ensemble(heads=0)", "at least 1"),
        ("train --env CartPole-v1 --task typo", "ideas.py, line 27"),
        ("train --env CartPole-v1 --discount 1", "[0, 1)"),
        ("train --env CartPole-v1 --discount nan", "[0, 1)"),
        ("train --env CartPole-v1 --steps 0", "at least 1"),
        ("train --env CartPole-v1 --hidden 0", "at least 1"),
        ("train --env CartPole-v1 --main random_cumulants", "such as q"),
        ("train --env CartPole-v1 --sticky-actions 0.5", "applies to"),
        ("train --env CartPole-v1 --plugin missing.py", "does not exist"),
        ("train --env CartPole-v1 --num-env 3", "--num-envs"),
        ("train --env Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("train --env CartPole-v9", "CartPole-v1"),
        ("train --env nowhere:Env-v0", "No module named 'nowhere'"),
        ("train --env Pendulum-v1", "continuous actions"),
        ("train --env gymnax/Pendulum-v1", "continuous actions"),
        ("train --env gymnax/Breakout", "Breakout-MinAtar"),
        ("train --env ALE/Pnog-v5", "ALE/Pong-v5"),
        ("train --env tabular/for_rooms", "Did you mean 'four_rooms'"),
        ("train --env tabular/random --observation pixels", "must be one_hot"),
        ("flow --mdp chain(slip=2)", "[0, 1]"),
        ("flow --mdp CartPole-v1", "FrozenLake-v1"),
        ("flow --discount -0.1", "[0, 1)"),
        ("flow --time -1", "zero or more"),
        ("flow --features 0", "at least 1"),
        ("flow --task quantile(heads=2) --solver exact", "squared TD loss"),
        ("flow --task deep_only", "it needs observations"),
        ("flow --task ensemble(blocks=5)", "5 blocks need as many features"),
        ("compare --env CartPole-v1 --task ensemble --task nothing", "unknown task 'nothing'"),
        ("compare --env CartPole-v1 --env Pendulum-v1 --task ensemble", "continuous actions"),
        ("compare --seeds 0", "at least 1"),
    ],
)
def test_bad_input_exits_2_says_what_would_work_and_writes_nothing(cli, plugin, arguments, advice, tmp_path):
    status, out, error = cli(*arguments.split(), *plugin, "--out", "run")
    assert (status, out) == (2, "") and advice in error and "Traceback" not in error
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [["flow"], ["train", "--env", "CartPole-v1", *QUICK], ["compare", "--env", "CartPole-v1", "--seeds", 1, *QUICK]],
)
@pytest.mark.slow
def test_a_folder_that_holds_something_else_is_left_alone(cli, command, tmp_path):
    command = [*command, *["--workers", 1] * (command[0] == "compare")]
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.tex").write_text("years of work")
    assert cli(*command, "--task", "rem", "--out", "run")[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for out, cause in {"run": "a different run", "mine": "not a run's", "mine/thesis.tex": "is a file"}.items():
        status, _, error = cli(*command, "--task", "ensemble", "--out", out)
        assert status == 2 and cause in error
    assert cli("paper", "figure1", "--out", "run")[0] == 2
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_train_prints_one_json_value(cli, plugin):
    status, out, _ = cli(
        "train", "--env", "CartPole-v1", "--task", "my_idea", *QUICK, *plugin, "--json", "--out", "run"
    )
    result = json.loads(out)
    assert (status, result["steps"], result["resumed_from"], result["updates"]) == (0, 400, 0, 75)
    assert result["eval_return"] >= 8 and result["steps_per_second"] > 0 and result["representation"]["srank"] <= 8
    assert json.loads(Path("run/run.json").read_text())["format"] == 2 and Path("run/training.png").stat().st_size


def test_flow_saves_what_it_prints(cli, plugin):
    Path("a $maze^$.txt").write_text("S..#\n.#..\n...G\n")
    status, out, _ = cli("flow", "--mdp", "a $maze^$.txt", "--task", "my_idea", *plugin, "--json", "--out", "run")
    features = np.load("run/flow.npz")["features"]
    assert status == 0 and features.shape == (26, 10, 4) and Path("run/flow.png").stat().st_size
    assert json.loads(out)["metrics"]["feature_norm"] == pytest.approx(np.linalg.norm(features[-1]) / 10**0.5)


@pytest.mark.slow
def test_a_nan_exits_1_and_names_the_task(cli, plugin):
    for command in (["flow"], ["train", "--env", "CartPole-v1", *QUICK]):
        status, _, error = cli(*command, "--task", "rem + explodes", *plugin, "--out", command[0])
        assert status == 1 and "task 'explodes'" in error
        assert cli(*command, "--task", "rem", "--out", command[0])[0] == 0


# Two claims of the table hold only with infinitely many runs or heads; docs/paper.md says why.
@pytest.mark.parametrize(
    ("name", "failing"), [("figure1", []), ("figure3", []), ("table1", ["one run's span", "the span of Φ "])]
)
@pytest.mark.slow
def test_paper(cli, name, failing):
    status, out, _ = cli("paper", name, "--out", "run", "--json")
    failed = [claim["claim"].strip() for claim in json.loads(out)["claims"] if not claim["holds"]]
    assert status == 0 and [claim[:14] for claim in failed] == failing
    assert Path(f"run/{name}.png").stat().st_size and Path(f"run/{name}.pdf").stat().st_size
