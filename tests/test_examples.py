"""Tasks in loops that are not ours."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_a_plain_dqn_takes_tasks_in_under_ten_lines_and_still_learns():
    assert (EXAMPLES / "own_dqn.py").read_text().count("# added\n") < 10
    result = runpy.run_path(f"{EXAMPLES}/own_dqn.py")["main"]()
    # The goal is six steps away, and a guess at the action would cost log 4.
    assert result["start_value"] == pytest.approx(0.9**5, abs=0.1)
    assert result["inverse_dynamics"] < np.log(4) / 3


@pytest.mark.slow
def test_an_actor_critic_learns_beside_balanced_tasks():
    lengths = runpy.run_path(f"{EXAMPLES}/actor_critic.py")["main"]()
    # Random play lasts about 22 steps.
    assert lengths[-1] > 100
