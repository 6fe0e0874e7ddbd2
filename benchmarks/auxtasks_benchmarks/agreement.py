"""How well the flow's ranking of some contenders predicts an agent's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

FEWEST_RANKED = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agreement:
    """The rankings of an agent host and of the flow, on one env.

    Attributes:
        score: the metric whose mean over seeds both are ranked by.
        contenders: how many are ranked, the baseline among them.
        spearman: the rank correlation. It is NaN if either side ties them all.
    """

    host: str
    env: str
    score: str
    contenders: int
    spearman: float


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: Sequence[float]) -> np.ndarray:
    """Ties share the mean of their ranks. Importing scipy.stats for this would slow every command."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
