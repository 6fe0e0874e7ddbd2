"""What is sampled is what happened, in both kinds of storage."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import toy_envs
from auxtasks_hosts.data.replay import DeviceStorage, NumpyStorage, ReplayBuffer
from auxtasks_hosts.data.schedule import Schedule, replay
from auxtasks_hosts.dqn import Settings
from auxtasks_hosts.envs.catalogue import make_env
from auxtasks_hosts.training.loop import Actor


def filled(buffer, ticks, seed, on_device):
    """Storage after play on counter envs, and the stack that the actor saw at each (episode, step)."""
    env = make_env("Counter-v0", Settings().resolved("gymnasium"))
    episodes = env.start(range(seed, seed + buffer.num_envs))
    actor, seen = Actor.starting(env.first_stack(episodes.first, buffer.depth)), {}
    storage = DeviceStorage.empty(buffer, env) if on_device else NumpyStorage(buffer, env)
    for tick in range(ticks):
        stack, actions = actor.stack, np.full(buffer.num_envs, tick % 3, np.int32)
        seen |= {tuple(row[-1]): (row, tick) for row in stack}
        actor, steps = actor.after(actions, episodes.step(actions))
        if on_device:
            storage = jax.jit(DeviceStorage.written)(storage, buffer.slot_of(tick), steps, stack[:, -1])
        else:
            storage.write(buffer.slot_of(tick), steps, stack[:, -1])
    return storage, seen


def check_every_sequence(size, envs, depth, length, ticks, seed, on_device):
    buffer = ReplayBuffer(size, envs, depth)
    storage, seen = filled(buffer, ticks, seed, on_device)
    count = min(ticks, buffer.vector_steps) * envs
    chosen = buffer.choose(np.asarray(ticks), (np.arange(count) + 0.5) / count)
    read = jax.jit(buffer.read, static_argnums=2) if on_device else buffer.read
    sequences = jax.device_get(read(storage, chosen, length))

    starts = [tuple(frames[depth - 1]) for frames in sequences.frames]
    assert sorted(starts) == sorted(start for start, (_, tick) in seen.items() if tick >= ticks - buffer.vector_steps)
    for (episode, step), action, reward, terminated, valid, frames in zip(starts, *sequences[:5], strict=True):
        stack, tick = seen[episode, step]
        np.testing.assert_array_equal(frames[:depth], stack)
        np.testing.assert_array_equal(stack[:, 0] == episode, np.arange(1 - depth, 1) + step >= 0)
        steps = int(min(length, toy_envs.length_of(episode) - step, ticks - tick))
        times = step + 1 + np.arange(steps)
        assert valid.tolist() == [True] * steps + [False] * (length - steps)
        np.testing.assert_array_equal(frames[depth:][valid], np.c_[[episode] * steps, times])
        np.testing.assert_array_equal([reward[valid], action[valid]], [10 * times, (tick + np.arange(steps)) % 3])
        ends = (times == toy_envs.length_of(episode)) & toy_envs.terminates(episode)
        np.testing.assert_array_equal(terminated[valid], ends)


@given(
    st.integers(1, 40), st.integers(1, 3), st.integers(1, 4), st.integers(1, 7), st.integers(1, 60), st.integers(0, 99)
)
@example(16, 1, 4, 3, 50, 0)
def test_numpy_sequences_hold_consecutive_steps_of_one_episode(size, envs, depth, length, ticks, seed):
    check_every_sequence(size, envs, depth, length, ticks, seed, on_device=False)


@pytest.mark.parametrize(("envs", "depth", "length"), [(1, 4, 3), (3, 1, 1), (2, 2, 7)])
def test_device_sequences_do_too(envs, depth, length):
    check_every_sequence(16, envs, depth, length, 50, 0, on_device=True)


def test_numpy_storage_keeps_no_first_frame_past_its_slot():
    storage, _ = filled(ReplayBuffer(20, 2, 4), 500, 0, on_device=False)
    assert sorted(storage.firsts) == np.flatnonzero(storage.steps.age == 0).tolist()


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 20), st.integers(0, 30), st.integers(1, 59))
def test_a_schedule_honours_its_periods_wherever_it_is_cut(envs, update_every, target_every, warmup, cut):
    rule = replay(size=50, batch_size=2, update_every=update_every, target_every=target_every, warmup=warmup)
    schedule = Schedule(rule, ReplayBuffer(50, envs, 1), lambda steps: 0.5, draw_range=3, longest=60)
    whole, first, second = (schedule.stretch(7, *span) for span in ((0, 60), (0, cut), (cut, 60)))
    assert whole.updates[-1] == len(whole.chosen) == max(60 * envs - warmup, 0) // update_every <= schedule.most_updates
    assert whole.sync.sum() == min(60 * envs // target_every, 60)
    for name in ("slot", "random_action", "sync", "chosen"):
        np.testing.assert_array_equal(getattr(whole, name), np.r_[getattr(first, name), getattr(second, name)])
