"""Study files, grids and suites, without running them."""

import json
from pathlib import Path

import pytest

from auxtasks import Registry
from auxtasks_benchmarks import load_study
from auxtasks_benchmarks.study import suites
from auxtasks_benchmarks.variants import expand

STUDY = """
seeds = [3, 5]
steps = 2e3
hosts = "dqn"
envs = ["CartPole-v1", { id = "CartPole-v1", name = "short", steps = 1500, agent.time-limit = 20 }]

[[contenders]]
task = "rem + 0.5*ensemble"
grid = { weight = [1, 0.1], rem.heads = [2] }

[[contenders]]
name = "QR"
main = "quantile(heads=3)"

[grid]
hidden = [[8], [8, 8]]
"""


def test_grids_expand_and_each_agent_setting_has_its_own_baseline(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    found = [each for each in expand(load_study(tmp_path / "study.toml"), Registry()) if each.env == "CartPole-v1"]
    names = ["q", "rem(heads=2) + 0.5*ensemble", "0.1*rem(heads=2) + 0.05*ensemble", "QR"]
    expected = [(f"{name} [hidden={x}]", f"q [hidden={x}]", {"hidden": x}) for x in ((8,), (8, 8)) for name in names]
    assert [(each.name, each.against, each.config.settings) for each in found] == expected
    assert (str(found[3].config.main), str(found[2].config.tasks)) == ("quantile(heads=3)", names[2])


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    clean = load_study(tmp_path / "study.toml")
    (tmp_path / "study.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    assert load_study(tmp_path / "study.toml") == clean


def test_a_dry_run_lists_the_runs_under_the_flags_and_writes_nothing(cli, tmp_path):
    Path("study.toml").write_text(STUDY)
    status, out, _ = cli(
        "compare", "study.toml", "--dry-run", "--json", "--task", "rem", "--env", "short", "--seeds", 3
    )
    runs = json.loads(out)["runs"]
    assert status == 0 and [(run["seed"], run["steps"]) for run in runs] == [(3, 1500), (5, 1500), (6, 1500)] * 4
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("seed = 3", "Did you mean 'seeds'"),
        ("[agent]\nlearning_rat = 0.1", "Did you mean 'learning_rate'"),
        ("[agent]\nseeds = 3", "Move it above"),
        ("learning_rate = 0.1", "agent.learning_rate"),
        ("[[contenders]]\ntaks = 'rem'", "Did you mean 'task'"),
        ("contenders = 'rem'\ngrid.haeds = [1]", "Did you mean 'heads'"),
        ("contenders = 'rem'\ngrid.heads = [0]", "at least 1"),
        ("contenders = 'rem'\ngrid.heads = 3", "grid"),
        ("contenders = [{name = 'a', task = 'rem'}, {name = 'a', task = 'q'}]", "both called 'a'"),
        ("envs = ['CartPole-v1', {id = 'CartPole-v1', steps = 9}]", "both called"),
        ("envs = 'CartPole-v1'\ncontenders = 'pixel_control'", "needs images"),
        ("envs = 'CartPole-v1'\nhosts = 'tabular'", "needs an env such as"),
        ("seeds = [1, 1]", "none repeated"),
        ("steps = '100'", "must be int"),
        ("main = “q”", "straight quotes"),
        ("", "empty"),
        (f"seeds = 10000\ngrid.heads = {list(range(1, 99))}", "at most 100,000"),
    ],
    ids=lambda text: text[:25],
)
def test_a_bad_study_exits_2_with_advice_and_writes_nothing(cli, tmp_path, text, advice):
    Path("study.toml").write_text(text, encoding="utf-8")
    status, _, error = cli("compare", "study.toml")
    assert status == 2 and advice in error and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", [*suites(), *Path(__file__).parents[2].glob("benchmarks/studies/*")], ids=str)
def test_a_shipped_study_expands_and_takes_fewer_steps(name):
    study = load_study(name).overridden(steps=1000)
    assert len(expand(study, Registry())) > 1 and {env.steps for env in study.env_list} == {None}
