"""Random actions and no-op starts in evaluation."""

import contextlib
import json

import numpy as np
import pytest

from auxtasks import UsageError
from auxtasks.identity.format1 import recorded
from auxtasks_hosts.dqn import Settings, load_run, train
from auxtasks_hosts.envs.catalogue import make_env

SMALL = {"hidden": (8,), "batch_size": 4, "warmup": 100, "eval_episodes": 300}


@pytest.mark.parametrize("env", ["CartPole-v1", "gymnax/CartPole-v1"])
def test_evaluation_explores_at_its_own_rate_and_changes_no_learning(env):
    greedy, random = (train(env, steps=200, settings=Settings(**SMALL, eval_epsilon=rate)) for rate in (0, 1))
    assert random.eval_return == pytest.approx(22.2, abs=2.5)  # the mean of random play
    assert greedy.eval_return != pytest.approx(22.2, abs=2.5)
    np.testing.assert_array_equal(greedy.features, random.features)


def test_atari_seeds_play_different_episodes_without_sticky_actions():
    settings = Settings(sticky_actions=0).resolved("atari")
    env = make_env("ALE/Pong-v5", settings)
    assert (settings.eval_epsilon, settings.eval_noops) == (0.001, 30)

    def films(start):
        with contextlib.closing(start([1, 2, 3, 4])) as episodes:
            frames = [episodes.step(np.full(4, 2 + step // 5 % 2, np.int32)).frame for step in range(40)]
        return [film.tobytes() for film in np.stack(frames, axis=1)]

    assert len(set(films(env.start))) == 1
    assert len(set(films(env.start_evaluation))) == 4
    assert films(env.start_evaluation) == films(env.start_evaluation)


def test_eval_noops_is_the_most_frames_that_pass():
    env = make_env("ALE/Pong-v5", Settings(eval_noops=2).resolved("atari"))
    with contextlib.closing(env.start_evaluation(list(range(16)))) as episodes:
        frames = episodes._emulator.step(np.zeros(16, np.int32))[4]["episode_frame_number"]
    assert set(frames - 4) == {0, 1, 2}


def test_only_atari_has_noop_starts():
    with pytest.raises(UsageError, match="eval_noops applies to atari"):
        train("CartPole-v1", steps=4, settings=Settings(eval_noops=3))


@pytest.mark.slow
def test_a_run_that_records_neither_setting_is_evaluated_without_them(tmp_path):
    settings = Settings(hidden=(4,), replay_size=100, time_limit=5, eval_episodes=1, eval_noops=7)
    train("ALE/Pong-v5", steps=4, settings=settings, out=tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    agent = manifest["settings"]["agent"]
    assert (agent.pop("eval_epsilon"), agent.pop("eval_noops")) == (0.001, 7)
    # This is how format 1 described the run.
    del manifest["settings"]["fingerprints"]
    manifest["settings"]["agent"] = {
        name: agent[name] for name in agent.keys() & recorded()["settings"]["atari"].keys()
    }
    manifest["settings"]["tasks"]["q"]["code"] = None
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    loaded = load_run(tmp_path)._algorithm.settings
    assert (loaded.eval_epsilon, loaded.eval_noops) == (0, 0)
