"""What a folder does when the code or the defaults have changed since it was written."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import auxtasks_plugins
from auxtasks import Registry, UsageError, ValueTask
from auxtasks.identity.format1 import recorded
from auxtasks.identity.format1_tasks import built_in_is_unchanged
from auxtasks_benchmarks import Contender, Study, compare, dry_run, load_comparison
from auxtasks_hosts.dqn import Settings, Trainer, load_run, train
from auxtasks_hosts.envs.catalogue import env_of_format1, make_env
from auxtasks_hosts.tabular import flow
from auxtasks_plugins import RandomCumulants

STORED = Path(__file__).parents[2] / "stored"
CHAIN = "tabular/chain(states=6)"
TINY = {"warmup": 20, "hidden": (4,), "batch_size": 4, "replay_size": 40, "log_every": 40, "eval_episodes": 1}
IDEA = (STORED / "tasks1/idea.py").read_text()

scale = 1.0


class Scaled(ValueTask):
    def cumulant(self, step):
        return scale


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(*contenders, **changes):
    options = {"envs": CHAIN, "hosts": "dqn", "seeds": 1, "steps": 80, "agent": TINY} | changes
    return Study(contenders=contenders, **options)


def run(study, plugin=(), **options):
    return compare(study, out="study", registry=Registry(plugin), progress=False, **{"workers": 1} | options)


def pending(study, plugin=()):
    runs = dry_run(study, out="study", registry=Registry(plugin))[0]
    return [each["task"] for each in runs if each["status"] == "pending"]


@pytest.fixture
def change_a_default(monkeypatch):
    def of_setting(name, value):
        monkeypatch.setitem(Settings.declared, name, dataclasses.replace(Settings.declared[name], default=value))

    def of_random_cumulants(name, value):
        monkeypatch.setattr(RandomCumulants.__dataclass_fields__[name], "default", value)
        monkeypatch.setitem(RandomCumulants.__init__.__kwdefaults__, name, value)

    return of_setting, of_random_cumulants


@pytest.mark.slow
def test_a_run_is_refused_after_an_edit_and_says_what_changed(monkeypatch):
    trainer = Trainer(CHAIN, Scaled(), settings=TINY)
    first = trainer.run(80)
    monkeypatch.setitem(globals(), "scale", 100.0)
    # The trainer has compiled the old task, which must not be stored under the new one's identity.
    assert trainer.run(80, out="run").log[-1]["scaled/loss"] > 1000 * first.log[-1]["scaled/loss"]
    monkeypatch.setitem(globals(), "scale", 1.0)
    with pytest.raises(UsageError, match="the task scaled computes something else"):
        train(CHAIN, Scaled(), steps=160, settings=TINY, out="run")


def test_a_flow_follows_a_global_that_has_changed(monkeypatch):
    small = flow("chain", Scaled(), 5, out="flow").norms[-1]
    monkeypatch.setitem(globals(), "scale", 100.0)
    assert flow("chain", Scaled(), 5).norms[-1] > 10 * small
    with pytest.raises(UsageError, match="the task scaled computes something else"):
        flow("chain", Scaled(), 5, out="flow")


@pytest.mark.slow
def test_a_study_reruns_what_an_edit_changes_and_nothing_else(monkeypatch):
    plugin, both = Path("idea.py"), study("idea", "random_cumulants")
    metric = "\ndef auxtasks_metrics():\n    return {'mine': lambda features: 1}\n"
    plugin.write_text(IDEA + metric)
    first = run(both, plugin)

    neutral = IDEA.replace("    def", '    """Words."""\n    gain: float = 1.0\n\n    def').replace(
        "[:, None]", "[:, None] * self.gain"
    )
    plugin.write_text(neutral + metric + "\nclass Other(ValueTask):\n    pass  # why\n")
    assert pending(both, plugin) == []
    plugin.write_text(IDEA + metric.replace(": 1", ": 100"))
    assert pending(both, plugin) == ["q", "idea", "random_cumulants"]

    plugin.write_text(IDEA.replace("+ 1", "+ 50") + metric)
    assert run(both, plugin).runs[1].metrics["feature_norm"] != first.runs[1].metrics["feature_norm"]
    plugin.write_text(IDEA + metric)
    assert pending(both, plugin) == []
    monkeypatch.setattr(RandomCumulants, "cumulant", lambda self, step: 500.0)
    assert pending(both, plugin) == ["random_cumulants"]


@pytest.mark.slow
def test_a_worker_with_other_code_refuses_to_run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("stale_idea.py").write_text(IDEA)
    import stale_idea

    # The workers import the edited module, while this process still holds the old one.
    Path("stale_idea.py").write_text(IDEA.replace("+ 1", "+ 100"))
    baseline, idea = run(study(stale_idea.Idea()), workers=2).runs
    assert baseline.status == "ok" and idea.status == "failed"
    assert "the task idea computes something else" in idea.error and "restart" in idea.error


@pytest.mark.slow
def test_an_edited_env_module_is_never_pooled_with_its_old_self(cli):
    source = "import gymnasium, toy_envs\nclass Mine(toy_envs.Steady):\n    def step(self, action):\n"
    source += "        return self.obs, {}, True, False, {{}}\ngymnasium.register('Edited-v0', Mine)"
    for seed, reward in enumerate((1, 1, 100)):
        Path("edited_env.py").write_text(source.format(reward))
        sys.modules.pop("edited_env", None)
        command = ["train", "--env", "edited_env:Edited-v0", "--steps", 8, "--hidden", 4, "--seed"]
        assert cli(*command, seed, "--out", seed)[0] == 0
    status, _, error = cli(*command, 0, "--out", 0)
    assert status == 2 and "the env computes something else" in error
    joined = load_comparison("0", "1", "2")
    assert [joined.values("dqn", env, "q", "eval_return").tolist() for env in joined.by_env("dqn")] == [[1, 1], [100]]


@pytest.mark.slow
def test_a_run_keeps_its_defaults_and_says_so(change_a_default, caplog):
    of_setting, of_task = change_a_default
    whole = train(CHAIN, "random_cumulants", steps=160, settings=TINY)
    train(CHAIN, "random_cumulants", steps=80, settings=TINY, out="run")
    of_setting("learning_rate", 0.01)
    of_task("heads", 3)
    for steps in (120, 160):
        resumed = train(CHAIN, "random_cumulants", steps=steps, settings=TINY, out="run")
    jax.tree.map(np.testing.assert_array_equal, whole.params, resumed.params)
    assert "random_cumulants.heads=100 (now 3), learning_rate=0.0005 (now 0.01)" in caplog.text
    # To ask for the new default is to ask for another run.
    with pytest.raises(UsageError, match="heads is '100' there, and '3' here"):
        train(CHAIN, "random_cumulants(heads=3)", steps=200, settings=TINY, out="run")


@pytest.mark.slow
def test_a_study_keeps_its_defaults_for_new_contenders_too(change_a_default):
    of_setting, of_task = change_a_default
    swept = Contender("random_cumulants", grid={"heads": [10, 3]})
    first = run(study(swept))
    of_setting("learning_rate", 0.01)
    of_task("heads", 3)
    of_task("scale", 7.0)
    assert pending(study(swept, "rem")) == ["rem"]
    grown = run(study(swept, "rem"))
    assert [each.metrics for each in grown.runs[:3]] == [each.metrics for each in first.runs]
    assert {variant.description["agent"]["learning_rate"] for variant in grown.variants} == {5e-4}
    assert any("learning_rate=0.0005 (now 0.01)" in note for note in grown.notes)


@pytest.mark.slow
def test_each_run_records_what_made_it(monkeypatch):
    from auxtasks import provenance

    run(study())
    train(CHAIN, steps=80, settings=TINY, out="run")
    monkeypatch.setitem(provenance.package_versions(), "scipy", "99")
    runs = run(study(seeds=2)).runs
    assert [each.versions["scipy"] == "99" for each in runs] == [False, True]
    assert runs[0].versions["jax"] == jax.__version__ and runs[0].device.startswith("cpu")
    train(CHAIN, steps=160, settings=TINY, out="run")
    manifest = json.loads(Path("run/run.json").read_text())
    assert manifest["versions"]["scipy"] != "99" and manifest["device"].startswith("cpu")
    assert [(each["from_step"], each["versions"]["scipy"]) for each in manifest["resumed_with"]] == [(80, "99")]


@pytest.mark.slow
def test_a_report_holds_a_task_against_the_baseline_with_its_own_settings():
    train(CHAIN, steps=80, settings=TINY | {"learning_rate": 1e-6}, out="slow")
    train(CHAIN, steps=80, settings=TINY, out="usual")
    train(CHAIN, "0*ensemble", steps=80, settings=TINY, out="idle")
    joined = load_comparison("slow", "usual", "idle")
    assert joined.standings["q + 0*ensemble"].against == "q #2"
    assert load_comparison("slow", "idle").standings["q + 0*ensemble"].verdict == "no verdict: no baseline"
    # These are the exact returns of random and of optimal play.
    assert joined.scales[CHAIN] == pytest.approx((50, 392.977), abs=1e-3)
    assert load_comparison(STORED / "tasks1/plugin").scales == joined.scales


def test_a_format1_run_of_a_users_task_resumes_until_that_is_edited(caplog):
    shutil.copytree(STORED / "tasks1", ".", dirs_exist_ok=True)

    def resume(steps):
        return train(CHAIN, "idea", main="rem", steps=steps, settings=TINY, out="plugin", registry=Registry("idea.py"))

    Path("idea.py").write_text(IDEA.replace("+ 1", "+ 2"))
    with pytest.raises(UsageError, match="the source of the task idea has changed"):
        resume(120)
    Path("idea.py").write_text(IDEA)
    assert resume(120).resumed_from == 80 and "rem.double=True (now None)" in caplog.text
    # It now has today's fingerprints, to which a comment makes no difference.
    Path("idea.py").write_text(IDEA + "# why")
    assert resume(160).resumed_from == 120


def test_a_format1_run_of_a_corrected_task_opens_and_is_never_pooled():
    shutil.copytree(STORED / "tasks1/corrected", "old")
    options = {"main": "quantile(heads=3)", "steps": 80, "settings": TINY}
    with pytest.raises(UsageError, match="quantile has been corrected"):
        train(CHAIN, **options, out="old")
    assert load_run("old").action_values(0).shape == (2,)
    train(CHAIN, **options | {"main": "quantile(heads=3, double=True)"}, seed=1, out="new")
    assert [len(names) for names in load_comparison("old", "new").by_env("dqn").values()] == [2]


def test_a_format1_run_of_an_unchanged_task_is_pooled_with_a_new_seed():
    folder = shutil.copytree(STORED / "format1/python", Path("old"))
    # A name leaves out the options that were at their defaults, and one of those has changed since.
    result = (folder / "result.json").read_text()
    (folder / "result.json").write_text(result.replace("(heads=2)", "(gradient_share=None, heads=2)"))
    settings = load_run(folder).settings
    train(
        "CartPole-v1", "random_cumulants(heads=2, gradient_share=None)", steps=80, seed=1, settings=settings, out="new"
    )
    assert len(load_comparison(folder, "new").variants) == 1


def test_a_format1_study_grows_and_loses_nothing():
    shutil.copytree(STORED / "study1", "study")
    old = load_comparison("study").runs
    agent = {name: value for name, value in TINY.items() if name != "replay_size"}
    grown = study("random_cumulants(heads=2)", hosts=("tabular", "dqn"), seeds=2, agent=agent)
    assert run(grown).runs[::2] == old and pending(grown) == []
    assert load_comparison("study").runs[::2] == old


CORRECTED = {
    "categorical": {"flow", "frame", "stack", "main"},
    "hl_gauss": {"flow", "frame", "stack", "main"},
    "pixel_control": {"stack"},
    "quantile": {"main"},
}


@pytest.mark.parametrize("name", recorded()["tasks"])
@pytest.mark.slow
def test_the_changelog_names_every_built_in_that_computes_something_else_than_in_format1(name):
    assert name in auxtasks_plugins.auxtasks_tasks()
    problems = {*recorded()["tasks"][name]["numbers"], *(["stack"] if name in CORRECTED else [])}
    assert {each for each in problems if not built_in_is_unchanged(name, each)} == CORRECTED.get(name, set())
    assert name not in CORRECTED or f"`{name}`" in (STORED.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")


def test_a_format1_run_of_an_atari_games_raw_screens_still_finds_them():
    settings = Settings().resolved("gymnasium")
    for spelling in ("ale_py:ALE/Pong-v5", "ale_py:PongNoFrameskip-v4"):
        assert make_env(env_of_format1(spelling), settings).frame_shape == (210, 160, 3)
    assert env_of_format1("ALE/Pong-v5") == "ALE/Pong-v5"
