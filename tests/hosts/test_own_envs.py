"""Gymnasium envs as people bring them: the checks, the observations, the actions and the masks."""

import contextlib
import itertools
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from auxtasks import AuxTask, RunFailed, UsageError
from auxtasks_hosts.data.fixed_replay import FixedReplay
from auxtasks_hosts.data.loading import load_dataset
from auxtasks_hosts.dqn import Settings, load_run, train
from auxtasks_hosts.envs.actions import ListedActions
from auxtasks_hosts.envs.catalogue import make_env
from auxtasks_hosts.envs.layout import Packing
from auxtasks_hosts.envs.parts import parts_of
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.networks.encoders import default_encoder
from auxtasks_hosts.training import collect


class Toy(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(2)
    reward = 1.0
    steps = 0

    def look(self):
        return np.float32([0.1, 0.2, 0.3])

    def info(self):
        return {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        self.steps += 1
        return self.look(), self.reward, self.t == 5, False, self.info()


def toy(**members):
    return type("Toy", (Toy,), members)


def showing(space, obs=None, **members):
    space.seed(0)
    shown = space.sample() if obs is None else obs
    return toy(observation_space=space, look=lambda self: shown, **members)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def made(source, **settings):
    return make_env(source, EnvSettings(**settings).resolved("gymnasium"))


def first_seen(env):
    with contextlib.closing(env.start([0])) as episodes:
        return np.asarray(jax.jit(env.render)(episodes.first))[0]


def play(env, steps):
    with contextlib.closing(env.start([0, 1])) as episodes:
        return [episodes.step(np.zeros(2, np.int32)) for _ in range(steps)]


def old_step(self, action):
    return *Toy.step(self, action)[:3], {}


OldGym = type("Env", (), {"__module__": "gym.core"})
BROKEN = {
    "reset returned one value.*old gym": toy(reset=lambda self, seed=None, options=None: self.look()),
    "reset of.*old gym": toy(reset=lambda self: Toy.reset(self)),
    "step returned 4 values.*old gym": toy(step=old_step),
    "step of.*old gym": lambda: gymnasium.wrappers.TimeLimit(toy(step=old_step)(), 9),
    "gymnasium.Env, not Toy.*old gym": type("Toy", (OldGym,), {}),
    "0.5, of dtype float64.*uint8": showing(pixels(8, 8, 1), np.full((8, 8, 1), 0.5)),
    "holds 256 at": showing(pixels(8, 8, 1), np.full((8, 8, 1), 256)),
    "holds 4, which is outside": toy(observation_space=spaces.Discrete(4), look=lambda self: self.t),
    r"holds 2 at index \[1\], which is outside": showing(spaces.Box(0, 1, (2,)), [0, 2]),
    r"has shape \(1,\)": showing(spaces.Box(0, 1, (3,)), np.ones(1)),
    r"\['a'\] is missing": showing(spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
    r"\[1\] holds 7": showing(spaces.Tuple([pixels(8, 8, 1), spaces.Discrete(2)]), (np.ones((8, 8, 1), np.uint8), 7)),
    "holds inf": showing(spaces.Box(-np.inf, np.inf, (1,)), [np.inf]),
    "reward is nan": toy(reward=float("nan")),
    "reward must be one number": toy(reward=np.ones(2)),
    "ZeroDivisionError.*test_own_envs.py": toy(look=lambda self: 1 / 0),
    "allows no action": toy(info=lambda self: {"action_mask": [self.t != 2, 0]}),
    "mask has 3 entries": toy(info=lambda self: {"action_mask": [1, 1, 1]}),
    "must hold 1 for each": toy(info=lambda self: {"action_mask": [0, -np.inf]}),
    "8,192 combinations.*4,096": toy(action_space=spaces.MultiBinary(13)),
    "no fixed size": toy(observation_space=spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_env_is_refused_with_its_name_and_the_cause(cause):
    with pytest.raises(UsageError, match=cause) as caught:
        made(BROKEN[cause])
    assert BROKEN[cause].__name__ in str(caught.value)


def later(before, after):
    return lambda self: after if self.steps > 210 else before


BREAKING_LATER = {
    "holds nan": toy(look=later([0, 0, 0], [0, np.nan, 0])),
    "has shape": toy(look=later([0, 0, 0], 0.5)),
    "reward is inf": toy(reward=property(later(1.0, np.inf))),
    "none did when": toy(info=later({}, {"action_mask": [1, 0]})),
    "read as codes below 16": toy(
        observation_space=pixels(5, 5, 1), look=later(*np.uint8([3, 99]).repeat(25).reshape(2, 5, 5, 1))
    ),
}


@pytest.mark.parametrize("cause", BREAKING_LATER)
def test_an_env_that_breaks_later_is_named(cause):
    env = made(BREAKING_LATER[cause])
    with pytest.raises(RunFailed, match=f"Toy.*{cause}"):
        play(env, 220)


def test_harmless_liberties_are_accepted():
    env = made(
        showing(spaces.Box(0, 1, (3,)), np.float64([-0.05, 0.5, 1.1]), reward=np.full(1, 2), info=lambda _: None)
    )
    (result,) = play(env, 1)
    np.testing.assert_allclose(result.frame[0], [-0.05, 0.5, 1.1], rtol=1e-6)
    assert result.reward.tolist() == [2, 2]


def test_an_env_may_reuse_its_array_and_is_alone_while_it_is_checked():
    live = [0]
    shared = np.zeros(3, np.float32)

    def look(self):
        shared[:] = self.t / 5
        return shared

    env = made(toy(look=look, __init__=lambda _: live.append(live[-1] + 1), close=lambda _: live.append(live[-1] - 1)))
    env.inspect()
    assert (max(live), live[-1]) == (1, 0)
    last = play(env, 5)[-1]
    assert (last.frame == 1).all() and (last.current == 0).all()


@pytest.mark.parametrize(
    "shape, setting, axes",
    [
        ((3, 12, 14), "auto", (1, 2, 0)),
        ((20, 8, 8), "auto", (1, 2, 0)),
        ((6, 7, 2), "auto", (0, 1, 2)),
        ((3, 8, 3), "first", (1, 2, 0)),
        ((3, 8, 3), "last", (0, 1, 2)),
        ((2, 3, 9, 9), "auto", (2, 3, 0, 1)),
        ((2, 9, 9, 3), "auto", (1, 2, 0, 3)),
    ],
)
def test_an_image_has_its_channels_last_and_its_oldest_frame_first(shape, setting, axes):
    source = showing(pixels(*shape))
    expected = source().look().transpose(axes) / 255
    seen = first_seen(made(source, channel_axis=setting))
    np.testing.assert_allclose(seen, expected.reshape(*expected.shape[:2], -1), rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 8, 3), (4, 4, 4), (5, 6, 7), (3, 40, 4), (2, 3, 8, 3)])
def test_an_ambiguous_channel_axis_is_refused(shape):
    with pytest.raises(UsageError, match=r"ambiguous.*--channel-axis"):
        made(showing(spaces.Dict(view=pixels(*shape))))


@pytest.mark.parametrize("low, high, dtype, count", [(0, 255, np.uint8, 16), (0, 5, np.uint8, 6), (-1, 5, int, 7)])
def test_small_codes_become_one_hot(low, high, dtype, count):
    grid = np.random.default_rng(0).integers(6, size=(5, 5, 2)).astype(dtype)
    source = showing(spaces.Box(low, high, grid.shape, dtype), grid)
    np.testing.assert_array_equal(first_seen(made(source)), np.eye(count)[grid - low].reshape(5, 5, -1))
    divisor = high if dtype == np.uint8 else 1
    np.testing.assert_allclose(first_seen(made(source, integers="quantities")), grid / divisor, rtol=1e-6)


LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [2, 3]]),
        spaces.MultiBinary(3),
        spaces.Box(-5, 5, (2, 2)),
        spaces.Box(-5, 5, ()),
        spaces.Box(-300, 300, (2,), int),
    ]
)
NESTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@given(NESTS, st.integers(0, 99))
def test_parts_are_packed_without_loss_and_as_gymnasium_flattens_them(inner, seed):
    space = spaces.Tuple([inner, pixels(5, 5, 3)], seed=seed)
    obs = space.sample()
    np.testing.assert_array_equal(
        Packing(parts_of("", spaces.Tuple([inner]))).pack(obs), np.float32(spaces.flatten(inner, obs[0]))
    )
    packing = Packing(parts_of("", space))
    frame = packing.pack(obs)
    assert (frame.dtype, frame.shape) == (np.uint8, packing.shape)
    unpacked = np.concatenate([packing.unpack(frame, index) for index in range(len(packing.parts))])
    np.testing.assert_array_equal(np.float32(unpacked), np.float32(spaces.flatten(space, obs)))


def mixed_space():
    inner = spaces.Tuple([pixels(3, 6, 6), spaces.Discrete(3)])
    return spaces.Dict(a=spaces.Box(-9, 9, (2,)), b=inner, c=pixels(5, 5, 1), d=spaces.Text(5))


def test_images_in_a_nest_are_scaled_and_text_is_left_out(caplog):
    source = showing(mixed_space())
    env = made(source)
    obs = source().look()
    parts = [obs["a"], obs["b"][0].transpose(1, 2, 0) / 255, np.eye(3)[obs["b"][1]], obs["c"] / 255]
    np.testing.assert_allclose(first_seen(env), np.concatenate([part.ravel() for part in parts]), rtol=1e-6)
    assert env.part_shapes == tuple(part.shape for part in parts)
    assert (env.frame_dtype, env.frame_shape) == (np.uint8, (2 * 4 + 108 + 3 + 25,))
    assert "['d'] is text" in caplog.text
    np.testing.assert_array_equal(jax.jit(env.traced_frames)({**obs, "d": None}), env.to_frames(obs))
    assert env.picture(env.to_frames(obs)).shape == (6, 6, 3)


def test_each_image_gets_convolutions_over_its_own_stacked_frames():
    shapes = ((2,), (5, 5, 1), (4, 6, 3))
    encoder = default_encoder((2 * 99,), nnx.Rngs(0), Settings().resolved("gymnasium"), shapes)
    obs = np.random.default_rng(0).random((1, 2, 99), np.float32)
    layers = nnx.jit(lambda encoder, obs: encoder(obs)[1])(encoder, obs.reshape(1, -1))
    assert set(layers) == {"part2_conv1", "part3_conv1", "dense1"}
    corner = np.concatenate(obs[0, :, 27:].reshape(2, 4, 6, 3), axis=-1)[:3, :3]
    expected = np.maximum(corner.ravel() @ np.asarray(encoder.towers[2][0].dense.kernel[...]), 0)
    np.testing.assert_allclose(layers["part3_conv1"][0, 0, 0], expected, atol=1e-5)


def test_minigrid_is_read_as_codes_beside_its_direction():
    env = made("minigrid:MiniGrid-Empty-5x5-v0")
    obs, _ = gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0").reset(seed=0)
    direction, image = np.split(first_seen(env), [4])
    assert direction.argmax() == obs["direction"]
    np.testing.assert_array_equal(image.reshape(7, 7, 3, 16).argmax(axis=-1), obs["image"])


@pytest.mark.parametrize(
    "space, options",
    [
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [(1, 2), (-1, 0, 1)]),
        (spaces.MultiDiscrete([[2], [2]]), [(0, 1)] * 2),
        (spaces.MultiBinary([2, 2]), [(0, 1)] * 4),
    ],
)
def test_several_choices_are_one_set_of_actions(space, options):
    actions = made(toy(action_space=space)).actions
    taken = actions.to_env(np.arange(actions.count))
    assert all(map(space.contains, taken))
    assert [tuple(action.ravel()) for action in taken] == list(itertools.product(*options))
    assert actions.from_env(taken).tolist() == list(range(actions.count))


def test_a_mask_for_each_choice_allows_their_combinations():
    actions = ListedActions("", spaces.MultiDiscrete([2, 3]))
    for xp in (np, jnp):
        allowed = np.asarray(actions.allowed(xp.asarray([0, 1, 1, 0, 1])))
        assert actions.to_env(np.flatnonzero(allowed)).tolist() == [[1, 0], [1, 2]]


def changing_mask(self):
    """Action t % 2 alone is allowed, except that step 2 says nothing and the terminal state allows nothing."""
    return {} if self.t == 2 else {"action_mask": np.int8([self.t % 2 == 0, self.t % 2 == 1]) * (self.t < 5)}


MASKED_OBSERVATION = toy(
    observation_space=spaces.Dict(action_mask=spaces.MultiBinary(2), view=pixels(5, 5, 1)),
    look=lambda self: {"action_mask": [1, 1], "view": np.full((5, 5, 1), 99)} | changing_mask(self),
)


@pytest.mark.parametrize(
    "source, distractors", [(toy(info=changing_mask), 0), (toy(info=changing_mask), 2), (MASKED_OBSERVATION, 0)]
)
def test_frames_say_which_actions_are_allowed(source, distractors):
    env = made(source, distractors=distractors)
    results = play(env, 5)
    frames = np.stack([result.frame[0] for result in results] + [results[-1].current[0]])
    expected = [[0, 1], [1, 1], [0, 1], [1, 0], [1, 1], [1, 0]]
    assert env.masks_actions
    np.testing.assert_array_equal(env.action_mask(frames), expected)
    np.testing.assert_array_equal(jax.jit(env.action_mask)(frames), expected)
    if source is not MASKED_OBSERVATION:
        assert first_seen(env).shape == (3 + distractors,)


def test_a_dataset_keeps_the_masks_of_an_info(tmp_path):
    collect("Taxi-v4", steps=100, out=tmp_path / "taxi.npz", progress=False)
    dataset = load_dataset(tmp_path / "taxi.npz")
    taxi = gymnasium.make("Taxi-v4").unwrapped
    expected = np.array([taxi.action_mask(state) for state in dataset.columns.observations])
    assert expected[np.arange(100), dataset.columns.actions].all()
    for source in ("Taxi-v4", dataset.spaces):
        env = made(source)
        frames = FixedReplay(dataset, env, 1).read(np.array([np.arange(100)] * 2), 1).frames
        states = env.to_observations(frames)
        assert env.action_mask(frames)[:, 1].tolist() == [taxi.action_mask(state).tolist() for state in states[:, 1]]


@pytest.mark.slow
def test_a_nested_env_with_several_choices_from_training_to_a_dataset(tmp_path):
    source = showing(mixed_space(), action_space=spaces.MultiDiscrete([2, 3], start=[1, 0]))
    settings = Settings(num_envs=1, warmup=20, batch_size=8, eval_episodes=1, frame_stack=2, conv_features=8)
    result = train(source, steps=40, settings=settings, out=tmp_path / "run", progress=False)
    assert result.eval_return == 5

    agent = load_run(tmp_path / "run", env=source)
    stack = [source().look()] * 2
    assert agent.encode([stack] * 3).shape == (3, 8)
    assert np.isclose(result.features, agent.encode(stack), atol=1e-5).all(axis=1).any()
    assert source.action_space.contains(agent.act(stack))
    for first, second in [(0, 0), (1, 2)]:
        mask = (np.eye(2, dtype=np.int8)[first], np.eye(3, dtype=np.int8)[second])
        assert agent.act(stack, action_mask=mask).tolist() == [first + 1, second]
    assert agent.record_gif(tmp_path / "episode.gif") == 5
    with Image.open(tmp_path / "episode.gif") as film:
        assert film.width == film.height

    collect(source, steps=10, policy=agent, out=tmp_path / "data.npz", progress=False)
    dataset = load_dataset(tmp_path / "data.npz")
    without_the_env = made(dataset.env())
    assert without_the_env.part_shapes == agent.env.part_shapes
    assert json.loads(json.dumps(without_the_env.details())) == without_the_env.details()
    seen = jax.jit(without_the_env.render)(dataset.columns.observations[:1])
    np.testing.assert_array_equal(seen[0], first_seen(agent.env))


SMALL = {"num_envs": 1, "log_every": 20, "eval_episodes": 2, "hidden": (8,)}
HOSTS = {"dqn": SMALL | {"warmup": 20, "batch_size": 8, "eval_epsilon": 0.5}, "ppo": SMALL | {"rollout_steps": 16}}


@pytest.mark.parametrize("host", HOSTS)
def test_a_masked_action_is_never_taken_and_never_bootstrapped_from(host):
    taken = []

    def step(self, action):
        taken.append((self.t, action))
        return Toy.step(self, action)

    class Spy(AuxTask):
        def loss(self, step):
            return 0.0, {"forbidden": (step.next.policy * ~step.batch.next_action_mask).sum()}

    def info(self):
        return {"action_mask": np.arange(3) != self.t % 3}

    env = toy(step=step, info=info, action_space=spaces.Discrete(3))
    log = train(env, Spy(), steps=80, host=host, settings=HOSTS[host]).log
    assert {(t % 3, action) for t, action in taken} == set(itertools.permutations(range(3), 2))
    assert log[-1]["spy/forbidden"] == 0


def test_a_run_with_one_env_never_has_two_alive(tmp_path):
    alive = [0]
    env = toy(__init__=lambda self: alive.append(alive[-1] + 1), close=lambda self: alive.append(alive[-1] - 1))
    train(env, steps=60, settings=HOSTS["dqn"] | {"eval_every": 20}, out=tmp_path)
    assert (max(alive), alive[-1]) == (1, 0)
