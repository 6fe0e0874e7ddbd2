"""The standard error of each contender's difference from its baseline, and that error's degrees of freedom."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxtasks_benchmarks import statistics
from auxtasks_benchmarks.statistics import Statistic

_RESAMPLES = 1000
# Normalised scores that are closer than this differ only by rounding.
_ROUNDING = 1e-12
# Few seeds can agree by luck, above all when a run either solves its env or does not. So a pair of agents is never
# taken to vary by less than this share of the variance of the study's median pair.
_LEAST_SHARE_OF_USUAL_VARIANCE = 0.5


class Differences(NamedTuple):
    """Each array has one entry a contender.

    Attributes:
        value: the difference from the baseline. It is NaN if the two share no run.
        error, freedom: its standard error, and that error's degrees of freedom. Both need two seeds on every env.
        seeds: the fewest seeds that the two share on any of their envs.
    """

    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    seeds: np.ndarray


class Correlation(NamedTuple):
    """An estimate of the ``[envs, envs]`` correlations, and the degrees of freedom behind it."""

    matrix: np.ndarray
    freedom: int


def differences(pairs: np.ndarray, statistic: Statistic) -> Differences:
    """Bootstrap the paired differences of a statistic.

    Args:
        pairs: ``[2, contenders, envs, seeds]``, each contender's scores and then its baseline's. NaN marks no run.
    """
    present = ~np.isnan(pairs).any(axis=0)
    correlation = _correlation_between_envs(pairs, present)
    shortfall = _variance_shortfall(pairs, present)
    unknown = np.full(len(present), np.nan)
    result = Differences(unknown.copy(), unknown.copy(), unknown.copy(), seeds=np.zeros(len(present), int))
    # Contenders that ran on the same envs and seeds are resampled in one go.
    layouts: dict[bytes, list[int]] = {}
    for contender in np.flatnonzero(present.any(axis=(1, 2))):
        layouts.setdefault(present[contender].tobytes(), []).append(int(contender))
    for group in layouts.values():
        layout = present[group[0]]
        envs = np.flatnonzero(layout.any(axis=1))
        counts = layout[envs].sum(axis=1)
        scores = [pairs[:, group, env][..., layout[env]] for env in envs]
        result.value[group] = statistics.difference(statistic)(scores)
        result.seeds[group] = counts.min()
        if counts.min() > 1:
            variances = _variance_by_env(scores, statistic)
            variances *= _amplification(scores, statistic, np.sqrt(variances.sum(axis=-1)))[:, None] ** 2
            variances += shortfall[group][:, envs] / counts / len(envs) ** 2
            among_these = Correlation(correlation.matrix[np.ix_(envs, envs)], correlation.freedom)
            result.error[group], result.freedom[group] = _combine(variances, among_these, counts)
    result.value[np.abs(result.value) < _ROUNDING] = 0
    result.error[result.error < _ROUNDING] = 0
    return result


def _variance_by_env(scores: list[np.ndarray], statistic: Statistic) -> np.ndarray:
    """``[contenders, envs]``: the bootstrap's variance, divided among the envs by their seeds' influence on it.

    The envs' own variances would not do for that, since an env whose runs the IQM trims has no influence.
    """
    replicates = statistics.resampled(scores, statistics.difference(statistic), _RESAMPLES)
    replicates -= replicates.mean(axis=-1, keepdims=True)
    counts = np.array([each.shape[-1] for each in scores])
    drawn = statistics.draws(tuple(counts.tolist()), _RESAMPLES)
    influence = np.stack([((replicates @ statistics.times_drawn(each)) ** 2).sum(axis=-1) for each in drawn], axis=-1)
    shares = _ratio(influence, influence.sum(axis=-1, keepdims=True))
    return replicates.var(axis=-1, keepdims=True) * shares * counts / (counts - 1)


def _amplification(scores: list[np.ndarray], statistic: Statistic, error: np.ndarray) -> np.ndarray:
    """How many times the statistic's difference is the mean's, from 1 up to the 2 of a mean over half the runs.

    On all-or-nothing scores the IQM magnifies a lucky difference until it sticks at all or at nothing. There it
    hardly moves between resamples, so its bootstrap error would be least just when it misleads most.
    """
    own = np.abs(statistics.difference(statistic)(scores))
    of_the_mean = np.abs(statistics.difference(statistics.mean)(scores))
    # The ratio of two differences that both lie within two errors of zero would be noise.
    divisor = np.max([of_the_mean, own / 2, 2 * error], axis=0)
    return np.maximum(_ratio(own, divisor), 1)


def _combine(variances: np.ndarray, correlation: Correlation, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The error of a sum over correlated envs, and Satterthwaite's degrees of freedom.

    Independent envs have nearly Welch's degrees of freedom, and copies of one env have those of that env alone.
    """

    def over_pairs_of_envs(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return ((values @ weights) * values).sum(axis=-1)

    if_independent = variances.sum(axis=-1, keepdims=True)
    # A negative correlation is far more likely to be noise than real, so it never narrows an interval.
    variance = np.maximum(if_independent[:, 0], over_pairs_of_envs(np.sqrt(variances), correlation.matrix))
    shares = _ratio(variances, if_independent)
    noise_of_variances = over_pairs_of_envs(shares / np.sqrt(counts - 1), correlation.matrix**2)
    noise_of_correlations = over_pairs_of_envs(shares, 1 - correlation.matrix**2) / correlation.freedom
    freedom = _ratio(np.ones(len(shares)), noise_of_variances + noise_of_correlations)
    return np.sqrt(variance), np.maximum(freedom, counts.min() - 1)


def _correlation_between_envs(pairs: np.ndarray, present: np.ndarray) -> Correlation:
    """How one seed's differences on two envs move together, pooled over the contenders.

    A seed gives the same initial weights and random draws on every env, so like envs are not independent evidence.
    """
    residuals = _centred(pairs[0] - pairs[1], present)
    sizes = np.linalg.norm(residuals, axis=(1, 2))
    varies = sizes > _ROUNDING
    # Each contender has the same say, however noisy it is.
    residuals = residuals[varies] / sizes[varies, None, None]
    over_runs = ([0, 2], [0, 2])
    products = np.tensordot(residuals, residuals, over_runs)
    squares = np.tensordot(residuals**2, present[varies], over_runs)
    matrix = _ratio(products, np.sqrt(squares * squares.T))
    np.fill_diagonal(matrix, 1)
    seeds = present[varies].any(axis=1).sum(axis=-1)
    return Correlation(matrix, max(int((seeds - 1).sum()), 1))


def _variance_shortfall(pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
    """``[contenders, envs]``: what must be added to a pair's variance between seeds to make it believable."""
    counts = present.sum(axis=-1)
    variances = _ratio((_centred(pairs, present) ** 2).sum(axis=(0, -1)), counts - 1)
    usual = np.zeros(counts.shape[1])
    for env in np.flatnonzero((counts > 1).any(axis=0)):
        usual[env] = np.median(variances[counts[:, env] > 1, env])
    return np.maximum(_LEAST_SHARE_OF_USUAL_VARIANCE * usual - variances, 0)


def _centred(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Scores minus their mean over seeds, and zero where there is no run."""
    sums = np.where(present, scores, 0).sum(axis=-1, keepdims=True)
    return np.where(present, scores - _ratio(sums, present.sum(axis=-1, keepdims=True)), 0)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Zero where there is nothing to divide by."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)
