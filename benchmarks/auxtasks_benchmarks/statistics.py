"""Estimates over seeds, with stratified bootstrap intervals (Agarwal et al. 2021).

Scores come as one array an env, with one entry a seed. Seeds are resampled within each env.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from auxtasks.output import number

RESAMPLES = 4000
_MOST_NUMBERS_AT_ONCE = 4_000_000

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]


class Estimate(NamedTuple):
    """A value and its interval, at 95% unless its source says otherwise. They are NaN where there is none."""

    value: Any
    low: Any = np.nan
    high: Any = np.nan

    def __str__(self) -> str:
        if np.isnan(self.low):
            return number(self.value)
        # Digits far below the interval's width are noise.
        places = 1 - int(np.floor(np.log10(self.high - self.low))) if 0 < self.high - self.low < np.inf else 6
        # An end that was rounded to zero would hide which side of zero it lies on.
        while places < 6 and any(end != 0 and round(float(end), places) == 0 for end in (self.low, self.high)):
            places += 1
        value, low, high = (number(round(float(x), min(places, 6)) + 0.0) for x in self)
        return f"{value} [{low}, {high}]"


def iqm(scores: Sequence[np.ndarray]) -> np.ndarray:
    """The mean of the middle half of all runs. Like the other statistics, it reduces the last axis."""
    # On many short rows, this is several times faster than scipy.stats.trim_mean.
    runs = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    quarter = runs.shape[-1] // 4
    return runs[..., quarter : runs.shape[-1] - quarter].mean(axis=-1)


def mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over envs of the mean over seeds."""
    return np.mean([each.mean(axis=-1) for each in scores], axis=0)


def difference(statistic: Statistic) -> Statistic:
    """On ``[2, seeds]`` pairs, the first's statistic minus the second's."""
    return lambda pairs: np.subtract(*statistic(pairs))


@functools.lru_cache(maxsize=16)
def draws(counts: tuple[int, ...], resamples: int) -> list[np.ndarray]:
    """For each count of seeds, ``[resamples, count]`` indices drawn with replacement. They never change."""
    generator = np.random.default_rng(0)
    return [generator.integers(count, size=(resamples, count)) for count in counts]


def times_drawn(drawn: np.ndarray) -> np.ndarray:
    """How often each resample holds each seed, in the shape of ``drawn``."""
    resamples, count = drawn.shape
    places = drawn + count * np.arange(resamples)[:, None]
    return np.bincount(places.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def resampled(scores: Sequence[np.ndarray], statistic: Statistic, resamples: int) -> np.ndarray:
    """The statistic of each resample, along a new last axis."""
    indices = draws(tuple(each.shape[-1] for each in scores), resamples)
    batch = max(_MOST_NUMBERS_AT_ONCE // sum(each.size for each in scores), 1)
    parts = []
    for start in range(0, resamples, batch):
        taken = [each.take(drawn[start : start + batch], axis=-1) for each, drawn in zip(scores, indices, strict=True)]
        parts.append(statistic(taken))
    return np.concatenate(parts, axis=-1)


def estimate(
    scores: Sequence[Any],
    statistic: Statistic = mean,
    resamples: int = RESAMPLES,
    widen: bool = True,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate:
    """A statistic, with its percentile interval.

    One seed gives no interval, and a missing score no value: dropping the seeds whose score is undefined, such as
    those that collapsed, would flatter the rest. The same scores always give the same interval.

    Args:
        scores: for each env, an array whose last axis is the seeds. Earlier axes are resampled together.
        widen: stretch the interval as Student's would, since with few seeds a plain one covers too rarely.
        bounds: what the statistic cannot leave.
    """
    arrays = [np.asarray(each, float) for each in scores]
    counts = [each.shape[-1] for each in arrays]
    if not arrays or min(counts) == 0 or any(np.isnan(each).any() for each in arrays):
        return Estimate(np.nan)
    value = statistic(arrays)
    if min(counts) == 1:
        return Estimate(value, value * np.nan, value * np.nan)
    stretch = _stretch(arrays) if widen else 1
    return _percentile_interval(value, resampled(arrays, statistic, resamples), stretch, bounds)


def probability_of_improvement(pairs: Sequence[Any]) -> np.ndarray:
    """The chance that a run of one agent beats a run of another on the same env. Ties count half.

    Args:
        pairs: for each env, the first agent's scores and the second's. Their numbers of seeds may differ.
    """
    return np.mean([_wins(*pair).mean() for pair in pairs])


def estimate_improvement(pairs: Sequence[Any], resamples: int = RESAMPLES, widen: bool = True) -> Estimate:
    """The probability of improvement, with its interval.

    It is about any two runs, and not two of one seed, so each agent's seeds are resampled apart, as in rliable.
    """
    sides = [np.asarray(side, float) for pair in pairs for side in pair]
    counts = tuple(side.size for side in sides)
    if not sides or min(counts) == 0 or any(np.isnan(side).any() for side in sides):
        return Estimate(np.nan)
    value = probability_of_improvement(pairs)
    if min(counts) == 1:
        return Estimate(value)
    wins = [_wins(*pair) for pair in pairs]
    weights = [times_drawn(drawn) for drawn in draws(counts, resamples)]
    by_env = [
        ((first @ won) * second).sum(axis=-1) / won.size
        for won, first, second in zip(wins, weights[::2], weights[1::2], strict=True)
    ]
    # What a run adds to the estimate is the share of the other agent's runs that it beats.
    stretch = _stretch([won.mean(axis=axis) for won in wins for axis in (1, 0)]) if widen else 1
    return _percentile_interval(value, np.mean(by_env, axis=0), stretch, (0, 1))


def _wins(first: Any, second: Any) -> np.ndarray:
    return (np.sign(np.subtract.outer(first, second)) + 1) / 2


def _percentile_interval(value: Any, replicates: np.ndarray, stretch: float, bounds: tuple[float, float]) -> Estimate:
    ends = np.quantile(replicates, [0.025, 0.975], axis=-1)
    low, high = np.clip(value + stretch * (ends - value), *bounds)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def _stretch(arrays: list[np.ndarray]) -> float:
    """Student's interval over the bootstrap's, for a mean, with Welch's degrees of freedom across envs."""
    counts = np.array([each.shape[-1] for each in arrays])
    variances = np.array([each.var(axis=-1, ddof=1).sum() for each in arrays]) / counts
    if not variances.any():
        return 1
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / (counts - 1)).sum()
    shrinkage = (shares * (counts - 1) / counts).sum()
    return special.stdtrit(freedom, 0.975) / special.ndtri(0.975) / np.sqrt(shrinkage)


def profile(scores: Sequence[Any], thresholds: np.ndarray) -> Estimate:
    """The performance profile: for each threshold, the share of runs that score above it."""
    return estimate(
        [np.asarray(each)[None] > thresholds[:, None] for each in scores], resamples=RESAMPLES // 4, bounds=(0, 1)
    )
