"""Any edit that changes what a part of a run computes changes its fingerprint, and no other edit does."""

import dataclasses
import itertools
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import Objective, Registry, Spec
from auxtasks.identity import (
    Fingerprint,
    encoder_fingerprint,
    metric_fingerprints,
    optimizer_fingerprint,
    task_fingerprints,
)
from auxtasks.identity.programs import program_digest
from auxtasks_hosts.envs.catalogue import make_env
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.networks.adapters import as_network
from auxtasks_hosts.training.env_identity import env_fingerprint

TASK = """
import jax, jax.numpy as jnp, numpy as np, optax
from auxtasks import AuxTask

scale = 2.0
config = {"power": 2}
weights = [1.0, 3.0]
table = np.arange(4.0)

class Helper:
    offset = 0.5

@jax.jit
def jitted(x):
    return x + table[None]

def squash(x):
    return jnp.clip(x, -100, 100)

class Idea(AuxTask):
    transform: object = squash
    weight_schedule = staticmethod(optax.piecewise_constant_schedule(1.0, {500_000: 0.1}))

    def init(self, key, spec):
        return spec.mlp(key, spec.feature_dim, 4)

    def init_state(self, key, spec, params, encoder_params):
        return jnp.zeros(())

    def update_state(self, step):
        return 0.9 * step.state + step.features.mean()

    def loss(self, step):
        target = jax.lax.stop_gradient(step.next_features[:, :4]) + float(open("number.txt").read())
        errors = self.transform(jitted(step.params(step.features)) - target - Helper.offset)
        return scale * weights[1] * step.batch.mean((errors ** config["power"]).sum(axis=1))
"""
TASK_EDITS = {
    "a lower-case constant": ("scale = 2.0", "scale = 2.5"),
    "a dict": ('"power": 2', '"power": 4'),
    "a list": ("[1.0, 3.0]", "[1.0, 4.0]"),
    "a helper class": ("offset = 0.5", "offset = 0.6"),
    "an array behind a jitted helper": ("arange(4.0)", "arange(4.0)[::-1]"),
    "a limit that a probe would never reach": ("-100, 100", "-100, 101"),
    "a late part of its schedule": ("500_000: 0.1", "500_000: 0.2"),
    "its initial weights": ("spec.mlp(key,", "spec.mlp(jax.random.fold_in(key, 1),"),
    "the decay of a state that starts at zero": ("0.9 * step.state", "0.8 * step.state"),
    "a gradient alone": ("jax.lax.stop_gradient(step.next_features[:, :4])", "step.next_features[:, :4]"),
}
HARMLESS_TASK_EDITS = {
    "a comment": ("scale = 2.0", "scale = 2.0  # why"),
    "a docstring": ("class Idea(AuxTask):", 'class Idea(AuxTask):\n    """An idea."""'),
    "an unrelated class": ("class Helper:", "class Other(AuxTask):\n    pass\n\nclass Helper:"),
    "a renamed variable": ("errors", "residuals"),
    "a factor of one": ("return scale *", "return 1.0 * scale *", "- Helper.offset)", "- Helper.offset) * 1.0 + 0.0"),
    "a penalty of weight zero": ("        return scale *", "        return 0.0 * (step.features**2).sum() + scale *"),
}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_number(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("number.txt").write_text("1")


def edited(source, edit):
    for old, new in zip(edit[::2], edit[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def script(source, monkeypatch):
    """Run some source as a script or a notebook does: as __main__, with no file to read it from."""
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(source, vars(module))
    return module


def fingerprint_of(task):
    spec = Spec(obs_shape=(3,), num_actions=2, feature_dim=6)
    objective = Objective(spec, lambda weights, obs: jnp.tanh(obs @ weights), task, main="q")
    return task_fingerprints(objective, jax.ShapeDtypeStruct((3, 6), np.float32), 8, 16)["task idea"]


def stored(fingerprint, **changes):
    return dataclasses.replace(Fingerprint(**fingerprint.to_json(with_numbers="made_with" in changes)), **changes)


@pytest.mark.parametrize("name", TASK_EDITS | HARMLESS_TASK_EDITS)
def test_an_edit_to_a_task(name, monkeypatch):
    before = stored(fingerprint_of(script(TASK, monkeypatch).Idea()))
    after = fingerprint_of(script(edited(TASK, (TASK_EDITS | HARMLESS_TASK_EDITS)[name]), monkeypatch).Idea())
    assert (after.change_since(before) is not None) == (name in TASK_EDITS)


def test_a_file_that_a_task_reads_and_a_function_given_as_an_option(monkeypatch):
    idea = script(TASK, monkeypatch).Idea
    before = stored(fingerprint_of(idea()))
    assert fingerprint_of(idea(transform=jnp.tanh)).change_since(before)
    Path("number.txt").write_text("100")
    assert fingerprint_of(idea()).change_since(before)


@pytest.mark.parametrize("name", ["a lower-case constant", "a late part of its schedule", "a gradient alone"])
def test_after_an_upgrade_the_numbers_decide(name, monkeypatch):
    original = fingerprint_of(script(TASK, monkeypatch).Idea())
    before = stored(original, code="traced otherwise", made_with="other packages")
    assert original.change_since(before) is None
    assert fingerprint_of(script(edited(TASK, TASK_EDITS[name]), monkeypatch).Idea()).change_since(before)


OPERATIONS = [jnp.sin, jnp.tanh, jnp.square, lambda x: x + 1, lambda x: 2 * x, lambda x: x[::-1], jnp.cumsum]
NEUTRAL = [lambda x: 1.0 * x, lambda x: x + 0.0, lambda x: x / 1, jax.jit(lambda x: x), lambda x: x + 0 * jnp.sin(x)]


@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=4), st.sampled_from(NEUTRAL), st.integers(0, 4))
def test_a_neutral_operation_anywhere_leaves_a_digest_alone_and_any_other_changes_it(operations, neutral, place):
    def digest_of(steps):
        def program(x):
            return list(itertools.accumulate(steps, lambda value, step: step(value), initial=x))[-1]

        return program_digest(jax.make_jaxpr(program)(np.ones(3, np.float32)))

    assert digest_of([*operations[:place], neutral, *operations[place:]]) == digest_of(operations)
    assert digest_of([*operations[:place], jnp.cos, *operations[place:]]) != digest_of(operations)


def test_the_weights_of_an_encoder():
    def fingerprint(seed):
        network = as_network(nnx.Linear(3, 4, rngs=nnx.Rngs(seed)), jnp.zeros((2, 3)))
        return encoder_fingerprint(network.init, network.apply, (3,))

    assert fingerprint(0).change_since(fingerprint(0)) is None
    assert fingerprint(1).change_since(fingerprint(0))
    assert fingerprint(1).change_since(stored(fingerprint(0), made_with="other packages"))


def test_a_late_part_of_an_optimisers_schedule():
    def fingerprint(factor):
        optimizer = optax.adam(optax.piecewise_constant_schedule(1e-3, {200_000: factor}))
        return optimizer_fingerprint(optimizer, {"weights": jax.ShapeDtypeStruct((3,), np.float32)})

    assert fingerprint(0.1).change_since(fingerprint(0.1)) is None
    assert fingerprint(0.2).change_since(fingerprint(0.1))
    assert fingerprint(0.2).change_since(stored(fingerprint(0.1), made_with="other packages"))


ENV = """
import gymnasium, numpy as np

rewards = {"usual": 1.0, "rare": 10.0}
calls = []

class Mine(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    length = 5

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        return np.float32(self.np_random.uniform(size=2))

    def step(self, action):
        calls.append(action)
        with open("log.txt", "a") as log:
            log.write("step")
        self.time += 1
        reward = rewards["usual"] if self.time < 1000 else rewards["rare"] * 2 + float(open("number.txt").read())
        return self.look(), reward, self.time == self.length, False, {}
"""
UNSEEDED = ("self.np_random.uniform", "np.random.default_rng().uniform")
ENV_EDITS = {
    "its reward": ('"usual": 1.0', '"usual": 100.0'),
    "a value that a probe would never reach": ('"rare": 10.0', '"rare": 11.0'),
    "code that a probe would never reach": ('["rare"] * 2', '["rare"] * 3'),
    "a class attribute": ("length = 5", "length = 6"),
}
HARMLESS_ENV_EDITS = {
    "a comment": ("calls = []", "\n\ncalls = []  # why"),
    "docstrings": ("def look(self):", 'def look(self):\n        """Look."""', "Env):", 'Env):\n    """An env."""'),
    "an unrelated class": ("class Mine", "class Other:\n    pass\n\nclass Mine"),
}


def env_fingerprint_of(source, monkeypatch):
    return env_fingerprint(make_env(script(source, monkeypatch).Mine, EnvSettings().resolved("gymnasium")))


@pytest.mark.parametrize("seeding", [(), UNSEEDED], ids=["seeded", "ignores its seed"])
@pytest.mark.parametrize("name", ENV_EDITS | HARMLESS_ENV_EDITS)
def test_an_edit_to_a_python_env(name, seeding, monkeypatch):
    source = edited(ENV, seeding)
    before = stored(env_fingerprint_of(source, monkeypatch))
    after = env_fingerprint_of(edited(source, (ENV_EDITS | HARMLESS_ENV_EDITS)[name]), monkeypatch)
    assert (after.change_since(before) is not None) == (name in ENV_EDITS)


def test_a_file_that_an_env_rarely_reads(monkeypatch):
    before = stored(env_fingerprint_of(ENV, monkeypatch))
    Path("number.txt").write_text("2")
    assert "the file number.txt" in env_fingerprint_of(ENV, monkeypatch).change_since(before)


def test_under_another_python_an_envs_behaviour_decides(monkeypatch):
    before = stored(env_fingerprint_of(ENV, monkeypatch), code="other bytecode", made_with="another Python")
    assert env_fingerprint_of(ENV, monkeypatch).change_since(before) is None
    assert env_fingerprint_of(edited(ENV, ("reward, self", "2 * reward, self")), monkeypatch).change_since(before)


def test_an_edit_to_a_metric():
    def fingerprint(value):
        Path("metric.py").write_text(f"def auxtasks_metrics():\n    return {{'mine': lambda features: {value}}}")
        return metric_fingerprints(Registry("metric.py"))["metric mine"]

    assert fingerprint("1  # why\n").change_since(fingerprint("1")) is None
    assert fingerprint("100").change_since(fingerprint("1"))
