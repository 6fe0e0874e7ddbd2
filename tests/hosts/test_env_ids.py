"""Ids with options, envs from plugins, Atari's spellings, and the user's own gymnax envs."""

import dataclasses
import pickle

import cloudpickle
import gymnasium
import gymnax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers import FlattenObservationWrapper
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import Registry, UsageError
from auxtasks.calls import canonical_id, parse_id
from auxtasks_hosts.envs.catalogue import find_env, make_env
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.mdp import load_mdp, make_policy, state_values
from auxtasks_hosts.training import Arena, load_run, train

TINY = {"num_envs": 1, "warmup": 8, "batch_size": 4, "hidden": (4,), "eval_episodes": 1}
PLUGIN = """
import gymnasium
import gymnax
from auxtasks_hosts.mdp import chain

def lake(slippery=True):
    return gymnasium.make("FrozenLake-v1", is_slippery=slippery)

def sea(size=4):
    return gymnax.make("DeepSea-bsuite", size=size)

def auxtasks_envs():
    return {"Lake-v0": lake, "sea": sea, "line": chain, "short": chain(states=3), "CartPole-v1": lake}
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    file = tmp_path_factory.mktemp("plugin") / "my_envs.py"
    file.write_text(PLUGIN)
    return file


def made(env, registry=None, **settings):
    found = find_env(env, registry)
    return make_env(found, EnvSettings(**settings).resolved(found.family))


def first_episode(env, action=0):
    """The steps of one episode in which an action is repeated."""
    episodes = env.film(0)
    steps = [episodes.step(np.array([action], np.int32))]
    while not steps[-1].ended[0]:
        steps.append(episodes.step(np.array([action], np.int32)))
    episodes.close()
    return steps


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=3), scalars, max_size=2)


@given(st.dictionaries(st.sampled_from(["size", "desc", "b", "a"]), values, min_size=1))
def test_an_id_keeps_its_options_and_has_one_spelling(options):
    typed = ",".join(f" {name} = {value!r}" for name, value in options.items())
    backwards = ",".join(f"{name}={value!r}" for name, value in reversed(options.items()))
    spelt = canonical_id(parse_id(f"my.module:My/Env-v0 ({typed})"))
    assert spelt == canonical_id(parse_id(f"my.module:My/Env-v0({backwards})"))
    assert parse_id(spelt)[1:] == ("my.module:My/Env-v0", options)


def test_options_reach_a_gymnasium_env_and_its_mdp():
    typed = "FrozenLake-v1(is_slippery=false, desc=[SFFG])"
    env = made(typed)
    assert env.name == "FrozenLake-v1(desc=['SFFG'], is_slippery=False)"
    assert [step.reward[0] for step in first_episode(env, action=2)] == [0, 0, 1]
    mdp = load_mdp(typed)
    assert state_values(mdp, make_policy(mdp, "optimal", 0.9), 0.9)[0] == pytest.approx(0.9**2)
    assert find_env(f"tabular/{typed}").name == f"tabular/{env.name}"
    assert len(first_episode(made("MountainCar-v0(max_episode_steps=3)"))) == 3


def test_options_reach_a_gymnax_constructor_and_its_params():
    steps = first_episode(made("gymnax/DeepSea-bsuite(size=20, randomize_actions=False, unscaled_move_cost=0.5)"), 1)
    assert steps[0].frame.shape == (1, 20, 20)
    assert len(steps) == 20 and steps[-1].terminated[0]
    assert sum(step.reward[0] for step in steps) == pytest.approx(1 - 0.5, abs=1e-5)


@pytest.mark.parametrize(
    "env, cause",
    [
        ("FrozenLake-v1(is_slipery=False)", "Did you mean 'is_slippery'"),
        ("FrozenLake-v1(is_slippery=Flase)", "True or False"),
        ("FrozenLake-v1(map_name='5x5')", "cannot make the env .*5x5"),
        ("FrozenLake-v1(map_name=8x8)", "text in quotes"),
        ("FrozenLake-v1(is_slippery=False) + b", "cannot read the id"),
        ("FrozenLake-v1(desc=open('map'))", "cannot read the id"),
        ("tabular/FrozenLake-v1(slippery=False)", "Did you mean 'is_slippery'"),
        ("gymnax/DeepSea-bsuite(sise=3)", "Did you mean 'size'"),
        ("gymnax/DeepSea-bsuite(determinstic=False)", "Did you mean 'deterministic'"),
        ("gymnax/DeepSea-bsuite(size=big)", "must be a number"),
        ("ALE/Pong-v5(mode=1)", "takes no option 'mode'"),
        ("no_such_module:Env-v0", "no_such_module"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(env, cause):
    with pytest.raises(UsageError, match=cause):
        made(env)


def test_an_option_that_is_passed_on_to_a_base_class_is_checked_too():
    class Lake(gymnasium.envs.registration.load_env_creator(gymnasium.spec("FrozenLake-v1").entry_point)):
        def __init__(self, width=2, **options):
            super().__init__(desc=["S" + "F" * width + "G"], **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(gymnasium.registry, "Wide-v0", gymnasium.envs.registration.EnvSpec("Wide-v0", Lake))
        assert len(first_episode(made("Wide-v0(width=5, is_slippery=False)"), action=2)) == 6
        with pytest.raises(UsageError, match="Did you mean 'is_slippery'"):
            made("Wide-v0(is_slipery=False)")


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "MiniGrid-DoorKey-5x5-v0(max_steps=50)"])
def test_minigrid_has_defaults_of_its_own_and_takes_a_gymnasium_envs_settings(env):
    found = find_env(f"minigrid:{env}")
    assert found.family == "minigrid"
    assert make_env(found, EnvSettings(integers="quantities").resolved(found.family)).part_shapes == ((4,), (7, 7, 3))


def test_reference_scores_hold_only_for_the_env_as_registered():
    spec = gymnasium.spec("CartPole-v1")
    assert Arena(spec).reference_scores == (22, 475)
    assert Arena("CartPole-v1(max_episode_steps=9)").reference_scores is None
    assert Arena(dataclasses.replace(spec, max_episode_steps=9)).reference_scores is None


def test_a_plugin_offers_envs_of_every_kind(plugin, cli):
    registry = Registry(plugin)
    assert made("sea(size=5, deterministic=False)", registry).frame_shape == (5, 5)
    assert made("line(states=7)", registry).mdp.num_states == 7
    assert load_mdp("short", registry).num_states == 3
    assert load_mdp("Lake-v0(slippery=False)", registry).probability.min() == 1
    with pytest.raises(UsageError, match="Did you mean 'slippery'"):
        made("Lake-v0(slipery=False)", registry)
    with pytest.raises(UsageError, match="taken by both"):
        made("CartPole-v1", registry)
    listed = cli("list", "--plugin", plugin)[1]
    assert "env Lake-v0" in listed and "slippery=True" in listed


def test_a_run_is_known_and_reopened_by_its_options(plugin, tmp_path):
    options = {"steps": 10, "settings": TINY, "out": tmp_path, "registry": Registry(plugin), "progress": False}
    train("Lake-v0( slippery=false )", **options)
    agent = load_run(tmp_path, registry=Registry(plugin))
    assert agent.env.name == "Lake-v0(slippery=False)"
    assert [step.frame[0] for step in first_episode(agent.env, action=1)] == [5, 9, 13]
    with pytest.raises(UsageError, match="slippery"):
        train("Lake-v0", **options)


@pytest.mark.parametrize("spelling", ["ale_py:ALE/Pong-v5", "ALE/Pong", "a spec"])
def test_atari_ids_that_get_the_preprocessing(spelling):
    find_env("ALE/Pong-v5")
    found = find_env(gymnasium.spec("ALE/Pong-v5") if spelling == "a spec" else spelling)
    assert (found.name, found.family) == ("ALE/Pong-v5", "atari")


@pytest.mark.parametrize(
    "env",
    [
        *("PongNoFrameskip-v4", "ale_py:Pong-v4", "Pong-v0", "PongDeterministic-v4", "Pong", "ale/pong-v5"),
        *("ALE/Pong-v4", "ALE/Pong-ram-v5", lambda: gymnasium.make("ale_py:ALE/Pong-v5")),
    ],
)
def test_other_atari_spellings_point_to_the_id_that_does(env):
    with pytest.raises(UsageError, match=r"id ALE/Pong-v5.* gets Atari's preprocessing"):
        made(env)


def test_atari_takes_the_options_that_its_emulator_has():
    env = made("ALE/Pong-v5(full_action_space=True, repeat_action_probability=0)")
    assert env.num_actions == 18 and env.details()["repeat_action_probability"] == 0
    with pytest.raises(UsageError, match="Leave one of them out"):
        made("ALE/Pong-v5(repeat_action_probability=0)", sticky_actions=0.5)


@struct.dataclass
class State(environment.EnvState):
    place: int


class Lamp(environment.Environment):
    """A grey picture that brightens by 51 at each step, for five steps."""

    default_params = environment.EnvParams(max_steps_in_episode=5)

    def look(self, state):
        return jnp.full((8, 8, 1), 51 * state.time, jnp.uint8)

    def reset_env(self, key, params):
        state = State(time=0, place=0)
        return self.look(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.look(state), state, 1.0, False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 255, (8, 8, 1), jnp.uint8)


def lamp(**members):
    return type("Lamp", (Lamp,), members)


def stepping(change):
    return lamp(step_env=lambda *arguments: change(*Lamp.step_env(*arguments)))


@pytest.mark.parametrize(
    "source, length",
    [
        (Lamp, 5),
        (Lamp(), 5),
        (lambda: Lamp(), 5),
        ((Lamp(), environment.EnvParams(max_steps_in_episode=3)), 3),
        (FlattenObservationWrapper(Lamp()), 5),
    ],
)
def test_own_gymnax_env_keeps_its_bytes_scaled_even_in_another_process(source, length):
    env = made(pickle.loads(cloudpickle.dumps(find_env(source))))
    frames = np.concatenate([step.frame for step in first_episode(env)])
    assert frames.dtype == np.uint8
    assert frames.shape[1:] == ((64,) if isinstance(source, FlattenObservationWrapper) else (8, 8, 1))
    brightness = np.asarray(env.render(frames)).reshape(length, -1).mean(axis=1)
    assert brightness == pytest.approx(np.arange(1, length + 1) / 5, abs=1e-5)


@pytest.mark.parametrize(
    "env, cause",
    [
        (stepping(lambda *results: results[:4]), "step_env must return 5 values"),
        (lamp(reset_env=lambda self, key, params: jnp.zeros(2)), "reset_env must return 2 values"),
        (lamp(step=lambda *arguments: Lamp.step_env(*arguments)), "step must return 6 values"),
        (stepping(lambda obs, *rest: (obs[:4], *rest)), r"of shape \(4, 8, 1\)"),
        (stepping(lambda obs, state, _, *rest: (obs, state, jnp.ones(2), *rest)), "reward must be one number"),
        (stepping(lambda obs, state, *rest: (obs, state.replace(place=0.5), *rest)), r"state\.place is int32"),
        (stepping(lambda obs, state, *rest: (obs, state, 1 if state.time else 0, *rest[1:])), "step_env raised"),
        (lamp(look=lambda self, state: jnp.full((8, 8, 1), 0.5)), "says uint8"),
        (lamp(look=lambda self, state: jnp.zeros(3, jnp.uint8)), "its observation space has"),
        (lamp(look=lambda self, state: {"image": jnp.zeros(3)}), "observation space is a Box"),
        (lamp(look=lambda _, state: state.time, observation_space=lambda *_: spaces.Discrete(4)), "observation 4"),
        (lamp(action_space=lambda *_: spaces.Box(0, jnp.inf, (1,))), "bound"),
    ],
)
def test_a_broken_gymnax_env_is_named_with_the_cause(env, cause):
    with pytest.raises(UsageError, match=f"Lamp.*{cause}"):
        made(env)


def test_a_minatar_game_is_one_as_an_object_too():
    assert find_env(gymnax.make("Breakout-MinAtar")).family == "minatar"


def test_a_gymnax_env_may_observe_a_dict_with_a_mask():
    def look(self, state):
        return {"image": Lamp.look(self, state), "action_mask": jnp.array([False, True])}

    def step_env(self, key, state, action, params):
        obs, state, _, done, info = Lamp.step_env(self, key, state, action, params)
        return obs, state, action.astype(float), done, info

    env = lamp(look=look, step_env=step_env, observation_space=lambda *_: None)
    result = train(env, steps=80, settings={"warmup": 40, "batch_size": 4, "conv_features": 8, "log_every": 40})
    assert [row["train_return"] for row in result.log] == [5, 5] and result.eval_return == 5
