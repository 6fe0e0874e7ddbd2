"""Specs and plugins."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import Registry, UsageError
from auxtasks_hosts.dqn import load_run
from auxtasks_hosts.networks.adapters import by_name
from auxtasks_plugins import Ensemble, MultiDiscount, RandomCumulants

IDEA = "from auxtasks import ValueTask\nclass {}(ValueTask):\n    heads = 3\n"
HOOK = "import auxtasks\n@auxtasks.hookimpl\ndef {}():\n    return {}\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make a package visible as pip would leave it."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        module = f"{name}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(source)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[auxtasks]\nsame = {module}\n")

    return install


def test_a_spec_is_a_weighted_sum():
    expected = Ensemble() + 0.5 * RandomCumulants(heads=20, form="difference") + 1.5 * MultiDiscount(discounts=(0, 0.5))
    spec = " ensemble +\n 0.5*(random_cumulants(heads=20, form=difference) + multi_discount(discounts=[0, .5]) * 3)"
    assert Registry().parse(spec) == expected


@given(st.lists(st.tuples(st.floats(0, 100).map(lambda x: round(x, 6)), st.integers(1, 99), st.booleans()), min_size=1))
def test_a_sum_prints_as_a_spec_that_means_the_same(terms):
    first, *rest = (weight * Ensemble(heads=heads, frozen=frozen) for weight, heads, frozen in terms)
    tasks = sum(rest, first)
    assert Registry().parse(str(tasks)) == tasks


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ensembel", "Did you mean 'ensemble'"),
        ("ensemble(head=3)", "Did you mean 'heads'"),
        ("ensemble(heads=0)", "at least 1"),
        ("ensemble(heads=2.5)", "must be int"),
        ("ensemble(heads=10000000)", "at most"),
        ("ensemble(gamma=1)", r"\[0, 1\)"),
        ("multi_discount(discounts=(0.5, 1.0))", r"\[0, 1\)"),
        ("quantile(kappa=0)", "above 0"),
        ("ensemble(blocks=2, block=2)", "below blocks"),
        ("ensemble(3)", "need names"),
        ("ensemble(heads=2, heads=3)", "twice"),
        ("-1*ensemble", "zero or more"),
        ("1e999*ensemble", "finite"),
        ("ensemble - rem", "not a name"),
        ("", "cannot read"),
        ("__import__('os').system('touch pwned')", "not a name"),
        ("ensemble(heads=open('pwned', 'w'))", "not a number"),
        ("q+" * 5000 + "q", "at most 4,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_spec_says_what_would_work(spec, message):
    with pytest.raises(UsageError, match=message):
        Registry().parse(spec)


def test_a_plugin_file_needs_no_hook_and_may_come_from_windows(tmp_path):
    file = tmp_path / "my ideas.py"
    file.write_bytes(b"\xef\xbb\xbf" + (IDEA.format("MyIdea") + IDEA.format("_Base")).replace("\n", "\r\n").encode())
    registry = Registry([file, file])
    assert set(registry.tasks) - set(Registry().tasks) == {"my_idea"}
    assert registry.tasks["my_idea"]().heads == 3


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('boom')",
        "import sys; sys.exit(3)",
        "def broken(:",
        "nothing = 1",
        HOOK.format("auxtasks_task", "{}"),
        HOOK.format("auxtasks_tasks", "1 / 0"),
        HOOK.format("auxtasks_tasks", "{'x': int}"),
    ],
)
def test_a_broken_plugin_is_named_and_hides_no_other(source, install, caplog):
    install("aaa", source)
    install("zzz", IDEA.format("Idea") + HOOK.format("auxtasks_tasks", "{'idea': Idea}"))
    registry = Registry()
    assert {"idea", "ensemble"} <= set(registry.tasks)
    assert [name.split()[0] for name in registry.broken] == ["aaa"]
    assert "plugin aaa" in caplog.text
    with pytest.raises(UsageError, match=r"plugin aaa .* is broken"):
        registry.tasks["missing"]


def test_a_duplicate_name_is_an_error_that_names_both_plugins(install, cli):
    for name in ("first", "second"):
        install(name, IDEA.format("Idea") + HOOK.format("auxtasks_tasks", "{'idea': Idea}"))
    with pytest.raises(UsageError, match=r"'idea' is taken by both first .* and second"):
        Registry().parse("idea")
    status, _, error = cli("list")
    assert status == 2 and "first" in error and "second" in error


OFFERS = """
import numpy as np
from flax import linen, nnx
from auxtasks import hookimpl
from auxtasks_hosts.mdp import MDP

class Narrow(nnx.Module):
    def __init__(self, obs_shape, rngs, width: int = 5):
        self.dense = nnx.Linear(obs_shape[0], width, rngs=rngs)
    def __call__(self, obs):
        return self.dense(obs)

def ring(states: int = 6):
    return MDP.from_arrays(np.roll(np.eye(states), 1, axis=1), np.eye(states)[0])

@hookimpl
def auxtasks_encoders():
    return {"narrow": Narrow, "dense": linen.Dense}

@hookimpl
def auxtasks_mdps():
    return {"ring": ring}

@hookimpl
def auxtasks_metrics():
    return {"entries": np.size, "fragile": lambda features: 1 / 0}
"""


@pytest.mark.slow
def test_a_package_offers_encoders_mdps_and_metrics(install, cli, caplog):
    install("offers", OFFERS)
    assert all(name in cli("list")[1] for name in ("encoder narrow", "width=5", "MDP ring", "metric entries"))
    flowed = json.loads(cli("flow", "--mdp", "ring(states=7)", "--time", 1, "--json")[1])["metrics"]
    assert (flowed["entries"], flowed["fragile"]) == (7 * 4, None) and "metric fragile" in caplog.text
    train = ["train", "--env", "tabular/ring", "--steps", 8, "--json", "--encoder"]
    assert json.loads(cli(*train, "narrow(width=3)", "--out", "run")[1])["representation"]["entries"] == 6 * 3
    assert load_run("run").encode(0).shape == (3,)
    assert "narrow(width=3)" in cli(*train, "narrow(width=4)", "--out", "run")[2]
    assert "Did you mean 'width'" in cli(*train, "narrow(widht=4)")[2]
    assert "larger image" in cli(*train, "nature")[2]
    assert by_name("dense(features=9)", Registry()).features == 9


def test_list_shows_each_tasks_package_hosts_and_defaults(cli):
    tasks = {task["name"]: task for task in json.loads(cli("list", "--json")[1])}
    assert (tasks["rem"]["package"], tasks["rem"]["hosts"]) == ("auxtasks", ["dqn", "ppo", "tabular"])
    assert (tasks["pixel_control"]["hosts"], tasks["pixel_control"]["inputs"]) == (["dqn", "ppo"], ["image"])
    assert tasks["past_policies"]["hosts"] == ["dqn", "ppo"] and tasks["past_policies"]["options"]["period"] == 500


@pytest.mark.parametrize(
    ("name", "message"), [("taken", "not an empty folder"), ("ensemble", "is taken"), ("3d", "no usable name")]
)
def test_new_refuses_a_bad_folder_and_writes_nothing(cli, tmp_path, name, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    status, _, err = cli("new", name)
    assert status == 2 and message in err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes.txt", "taken"]
