"""What is sampled is what happened, in both kinds of storage."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import toy_envs
from auxtasks_hosts.data.replay import DeviceStorage, NumpyStorage, ReplayBuffer
from auxtasks_hosts.data.schedule import Schedule
from auxtasks_hosts.dqn import Settings
from auxtasks_hosts.envs import make_env
from auxtasks_hosts.training.loop import Actor


def filled(ring, ticks, seed, on_device):
    """Storage after play on counter envs, and the stack that the actor saw at each (episode, step)."""
    env = make_env("Counter-v0", Settings())[0]
    episodes = env.start(range(seed, seed + ring.num_envs))
    actor, seen = Actor.starting(env.first_stack(episodes.first, ring.depth)), {}
    storage = DeviceStorage.empty(ring, env) if on_device else NumpyStorage(ring, env)
    for tick in range(ticks):
        stack, actions = actor.stack, np.full(ring.num_envs, tick % 3, np.int32)
        seen |= {tuple(row[-1]): (row, tick) for row in stack}
        actor, steps = actor.after(actions, episodes.step(actions))
        if on_device:
            storage = jax.jit(DeviceStorage.written)(storage, ring.slot_of(tick), steps, stack[:, -1])
        else:
            storage.write(ring.slot_of(tick), steps, stack[:, -1])
    return storage, seen


def check_every_window(size, envs, depth, length, ticks, seed, on_device):
    ring = ReplayBuffer(size, envs, depth)
    storage, seen = filled(ring, ticks, seed, on_device)
    count = min(ticks, ring.ticks) * envs
    chosen = ring.choose(np.asarray(ticks), (np.arange(count) + 0.5) / count)
    read = jax.jit(ring.read, static_argnums=2) if on_device else ring.read
    windows = jax.device_get(read(storage, chosen, length))

    starts = [tuple(frames[depth - 1]) for frames in windows.frames]
    assert sorted(starts) == sorted(start for start, (_, tick) in seen.items() if tick >= ticks - ring.ticks)
    for (episode, step), action, reward, terminated, valid, frames in zip(starts, *windows, strict=True):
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
def test_host_windows_hold_consecutive_steps_of_one_episode(size, envs, depth, length, ticks, seed):
    check_every_window(size, envs, depth, length, ticks, seed, on_device=False)


@pytest.mark.parametrize(("envs", "depth", "length"), [(1, 4, 3), (3, 1, 1), (2, 2, 7)])
def test_device_windows_do_too(envs, depth, length):
    check_every_window(16, envs, depth, length, 50, 0, on_device=True)


def test_host_storage_keeps_no_first_frame_past_its_slot():
    storage, _ = filled(ReplayBuffer(20, 2, 4), 500, 0, on_device=False)
    assert sorted(storage.firsts) == np.flatnonzero(storage.steps.age == 0).tolist()


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 20), st.integers(0, 30), st.integers(1, 59))
def test_a_plan_honours_its_periods_wherever_it_is_cut(envs, update_every, target_every, warmup, cut):
    given = Settings(num_envs=envs, update_every=update_every, target_every=target_every, warmup=warmup, batch_size=2)
    schedule = Schedule(given.over("gymnasium"), ReplayBuffer(50, envs, 1), 3, most_ticks=60)
    whole, first, second = (schedule.plan(7, *span) for span in ((0, 60), (0, cut), (cut, 60)))
    assert whole.updates[-1] == len(whole.chosen) == max(60 * envs - warmup, 0) // update_every <= schedule.most_updates
    assert whole.sync.sum() == min(60 * envs // target_every, 60)
    for name in ("slot", "random_action", "sync", "chosen"):
        np.testing.assert_array_equal(getattr(whole, name), np.r_[getattr(first, name), getattr(second, name)])
