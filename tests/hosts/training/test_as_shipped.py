"""The claims that depend on how XLA compiles, with its optimiser on, as users have it.

XLA reads its flags once, so each check runs in a process of its own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from auxtasks_hosts.dqn import Settings, Trainer, train
from auxtasks_hosts.training import python_loop

# The default network and batch, since the kernels that XLA picks depend on their sizes.
SHORT = {"warmup": 100, "log_every": 300, "eval_episodes": 2, "replay_size": 500, "epsilon_steps": 300}


def assert_equal_to_the_bit(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def a_resumed_run_equals_an_unbroken_one():
    trainer = Trainer("gymnax/CartPole-v1", "rem", settings=Settings(**SHORT, n_step=2))
    whole = trainer.run(2000)
    with tempfile.TemporaryDirectory() as folder:
        trainer.run(1004, out=folder)
        resumed = trainer.run(2000, out=folder)
    assert resumed.resumed_from == 1004
    assert_equal_to_the_bit((whole.params, whole.eval_returns), (resumed.params, resumed.eval_returns))
    assert_equal_to_the_bit(whole.curve("q/loss"), resumed.curve("q/loss"))


def a_task_of_weight_zero_changes_nothing():
    for env in ("tabular/four_rooms", "CartPole-v1"):
        plain = train(env, steps=1500, settings=Settings(**SHORT))
        watched = train(env, "0*random_cumulants + 0*rem", steps=1500, settings=Settings(**SHORT))
        assert_equal_to_the_bit(plain.params["encoder"], watched.params["encoder"])
        assert_equal_to_the_bit(plain.eval_returns, watched.eval_returns)


def updating_while_the_envs_step_changes_nothing():
    results = []
    for cores in (1, 2):
        with mock.patch.object(python_loop.loky, "cpu_count", return_value=cores):
            results.append(train("CartPole-v1", steps=1500, settings=Settings(**SHORT, update_every=3, n_step=3)))
    assert_equal_to_the_bit(*(result.params for result in results))


def a_convolutional_agent_learns_a_maze():
    # Random play reaches the goal in eight steps about twice in a hundred tries.
    settings = Settings(observation="pixels", time_limit=8, batch_size=32, epsilon_steps=6000, learning_rate=1e-3)
    result = train("tabular/grid(rows=4, columns=4)", steps=12_000, settings=settings)
    assert "conv1/dormant_share" in result.log[-1]
    assert result.eval_return == 1


CHECKS = {
    check.__name__: check
    for check in (
        a_resumed_run_equals_an_unbroken_one,
        a_task_of_weight_zero_changes_nothing,
        updating_while_the_envs_step_changes_nothing,
        a_convolutional_agent_learns_a_maze,
    )
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if "learns" in name else [pytest.mark.slow]) for name in CHECKS]
)
def test_with_the_optimiser_on(name):
    variables = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
    # Apart from the other tests' programs, so that none of those can be loaded in place of an optimised one.
    variables["JAX_COMPILATION_CACHE_DIR"] = str(Path(os.environ["XDG_CACHE_HOME"], "jax-optimised"))
    finished = subprocess.run([sys.executable, __file__, name], env=variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


if __name__ == "__main__":
    CHECKS[sys.argv[1]]()
