"""A forbidden action has no part in any task's target."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import ActionValues, Batch, Future, Objective, Spec, ValueTask

ROWS, ACTIONS, FEATURES = 6, 3, 4
KEY = jax.random.key(0)


class Wanderer(ValueTask):
    """A user's task that knows nothing of masks."""

    def policy(self, step, at):
        return jnp.full_like(at.policy, 1 / ACTIONS)[:, None]


def two_steps(masks, seed=0):
    """Transitions that take action 0, given ``[B, 3, A]`` masks for their three observations."""
    generator = np.random.default_rng(seed)
    obs = generator.normal(size=(ROWS, 3, FEATURES)).astype(np.float32)
    reward = generator.normal(size=(ROWS, 2)).astype(np.float32)
    ones, action = np.ones((ROWS, 2), np.float32), np.zeros((ROWS, 2), np.int32)
    future = Future(action=action, obs=obs[:, 1:], reward=reward, continues=ones, valid=ones, action_mask=masks[:, 1:])
    batch = Batch.of(obs[:, 0], action[:, 0], reward[:, 0], ones[:, 0], obs[:, 1])
    return dataclasses.replace(batch, future=future, action_mask=masks[:, 0], next_action_mask=masks[:, 1])


def objective_of(tasks, n_step, sample=None):
    spec = Spec(
        obs_shape=(FEATURES,),
        num_actions=ACTIONS,
        feature_dim=FEATURES,
        discount=0.9,
        values=ActionValues("mse"),
        n_step=n_step,
        sample=sample,
    )
    objective = Objective(spec, lambda _, obs: obs, tasks, main="q")
    params, state = jax.jit(objective.init)(KEY, {})
    losses = jax.jit(lambda params, batch: objective.loss(params, state, batch, KEY)[1].losses)
    return params, lambda params, batch: jax.tree.map(float, losses(params, batch))


@pytest.mark.parametrize("n_step", [1, 2])
def test_the_target_is_the_best_allowed_value(n_step):
    params, losses = objective_of((), n_step)
    kernel = np.asarray(params["tasks"]["q"]["kernel"])

    @given(st.integers(0, 2**32))
    def check(seed):
        masks = np.random.default_rng(seed).random((ROWS, 3, ACTIONS)) < 0.5
        masks[..., 0] = True
        batch = two_steps(masks, seed)
        ahead = np.where(masks[:, n_step], batch.future.obs[:, n_step - 1] @ kernel, -np.inf).max(axis=1)
        target = batch.future.reward[:, :n_step] @ 0.9 ** np.arange(n_step) + 0.9**n_step * ahead
        expected = np.mean((target - batch.obs @ kernel[:, 0]) ** 2)
        assert losses(params, batch)["q"] == pytest.approx(expected, rel=1e-4)

    check()


def test_no_value_task_reads_the_heads_of_a_forbidden_action():
    batch = two_steps(np.broadcast_to([True, True, False], (ROWS, 3, ACTIONS)))
    names = ["ensemble", "rem", "multi_policy", "multi_discount", "quantile", "categorical", "hl_gauss"]
    names += ["random_cumulants", "proto_value", "virtual_goals", "past_policies"]
    tasks = [*(f"{name}(heads=3, gradient_share=None)" for name in names), Wanderer()]
    params, losses = objective_of(tasks, 1, sample=jax.tree.map(jnp.asarray, batch))

    def tempting(heads):
        bias = np.array(heads["bias"]).reshape(-1, ACTIONS)
        bias[:, 2] += 10 * (1 + np.arange(len(bias)))
        return heads | {"bias": bias.ravel()}

    tempted = params | {"tasks": {label: tempting(heads) for label, heads in params["tasks"].items()}}
    assert losses(tempted, batch) == pytest.approx(losses(params, batch))

    everything_allowed = two_steps(np.ones((ROWS, 3, ACTIONS), bool))
    before, after = (losses(each, everything_allowed) for each in (params, tempted))
    assert [label for label in before if before[label] == pytest.approx(after[label])] in ([], ["past_policies"])
