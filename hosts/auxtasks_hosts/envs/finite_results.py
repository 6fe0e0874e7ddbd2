"""Blame a compiled env for its NaNs. Nothing can be raised inside its loop, so its results are looked at afterwards."""

from collections.abc import Mapping

import jax
import numpy as np

from auxtasks import PyTree, RunFailed
from auxtasks_hosts.envs.base import Environment


def require_finite(env: Environment, when: str, results: Mapping[str, PyTree]) -> None:
    """``results`` holds arrays by what they are, such as "a reward"."""
    for what, arrays in results.items():
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
            raise RunFailed(f"the env {env.name} gave {what} that is NaN or infinite, {when}. Mend the env.")
