"""An Atari run goes on exactly from a checkpoint."""

import contextlib

import jax
import numpy as np
import pytest

from auxtasks_hosts.dqn import Settings, Trainer
from auxtasks_hosts.envs import atari


def game(name, **settings):
    return atari.AtariEnv(f"ALE/{name}-v5", Settings(sticky_actions=0.25, **settings).resolved("atari"))


def play(episodes, actions):
    """The results of the steps, with time as the first axis."""
    return jax.tree.map(lambda *steps: np.stack(steps), *map(episodes.step, actions))


def test_resumed_copies_play_as_the_saved_ones_do(monkeypatch):
    period = 400
    monkeypatch.setattr(atari, "RESEED_EVERY", period)
    env = game("Qbert", time_limit=330)
    actions = np.random.default_rng(0).integers(env.num_actions, size=(3 * period, 2))
    earlier, later = np.split(actions, [2 * period - 10])
    with contextlib.closing(env.start([1, 2])) as episodes:
        before = play(episodes, earlier)
        saved = episodes.save()
        after = play(episodes, later)
    with contextlib.closing(env.resume(saved)) as resumed:
        jax.tree.map(np.testing.assert_array_equal, play(resumed, later), after)

    # The run held both kinds of ending, and copies that were given new seeds at different times.
    assert before.terminated.any() and (before.ended & ~before.terminated).any() and after.ended.any()
    assert saved["seeded_at"][0] != saved["seeded_at"][1]
    assert len(saved["actions"]) < period


def test_a_replay_that_comes_out_differently_is_not_used(caplog):
    env = game("Pong")
    with contextlib.closing(env.start([1])) as episodes:
        play(episodes, np.full((30, 1), 2))
        saved = episodes.save()
    saved["actions"][:] = 3
    assert env.resume(saved) is None
    assert "start afresh" in caplog.text


def test_a_save_just_after_a_new_seed_has_no_empty_array_and_resumes(monkeypatch):
    monkeypatch.setattr(atari, "RESEED_EVERY", 20)
    env = game("Pong", time_limit=20)
    actions = np.random.default_rng(0).integers(env.num_actions, size=(20, 1))
    with contextlib.closing(env.start([1])) as episodes:
        play(episodes, actions)
        saved = episodes.save()
        after = play(episodes, actions)
    assert all(array.size for array in saved.values())
    with contextlib.closing(env.resume(saved)) as resumed:
        jax.tree.map(np.testing.assert_array_equal, play(resumed, actions), after)


@pytest.mark.slow
def test_a_run_in_two_parts_equals_an_unbroken_one_to_the_bit(tmp_path):
    tiny = {"batch_size": 4, "replay_size": 200, "warmup": 20, "eval_episodes": 1}
    settings = Settings(**tiny, num_envs=1, time_limit=60, log_every=75)
    trainer = Trainer("ALE/Qbert-v5", settings=settings, encoder="mlp(hidden=(4,))")
    whole = trainer.run(150, out=tmp_path / "whole")
    trainer.run(75, out=tmp_path / "parts")
    parts = trainer.run(150, out=tmp_path / "parts")
    assert parts.resumed_from == 75
    jax.tree.map(np.testing.assert_array_equal, whole.params, parts.params)
    assert (tmp_path / "whole/metrics.jsonl").read_text() == (tmp_path / "parts/metrics.jsonl").read_text()
