"""Distractors add inputs, and change nothing else."""

import numpy as np
import pytest

from auxtasks import UsageError
from auxtasks_hosts.dqn import Arena, load_run, train


@pytest.mark.parametrize("kind", ["noise", "waves"])
@pytest.mark.parametrize(
    ("env", "own"),
    [("CartPole-v1", 4), ("gymnax/CartPole-v1", 4), ("FrozenLake-v1", 16), ("tabular/chain(states=5)", 5)],
)
def test_waves_can_be_predicted_exactly_and_noise_not_at_all(env, own, kind):
    sample = Arena(env, {"distractors": 8, "distractor_kind": kind, "time_limit": 20}).sample
    now, later = (np.asarray(obs, float)[:, own:] for obs in (sample.obs, sample.next_obs))
    assert now.shape == (512, 8)
    assert now.mean() == pytest.approx(0, abs=0.1) and now.var() == pytest.approx(1, abs=0.1)
    unexplained = np.mean((now @ np.linalg.lstsq(now, later)[0] - later) ** 2)
    assert unexplained == pytest.approx(0 if kind == "waves" else 1, abs=1e-6 if kind == "waves" else 0.1)
    if own > 4:
        np.testing.assert_array_equal(np.asarray(sample.obs)[:, :own].sum(axis=1), 1)


@pytest.mark.slow
def test_a_distracted_agent_learns_loads_and_keeps_its_envs_scale(tmp_path):
    result = train("tabular/grid(rows=3, columns=3)", steps=8000, settings={"distractors": 2}, out=tmp_path)
    assert result.eval_return == 1 and result.reference_returns[1] == pytest.approx(1)
    assert load_run(tmp_path).encode(np.zeros(11)).shape == (64,)


def test_images_take_no_distractors():
    with pytest.raises(UsageError, match="appended to a vector"):
        Arena("tabular/four_rooms", {"distractors": 2, "observation": "pixels"})
