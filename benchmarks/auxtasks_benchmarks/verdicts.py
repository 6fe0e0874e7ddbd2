"""Verdicts that hold for a whole study: paired t-tests, corrected together by Holm's method (Holm 1979)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from auxtasks_benchmarks.standard_errors import Differences, differences
from auxtasks_benchmarks.statistics import Estimate, Statistic

FEWEST_SEEDS = 5
FALSE_VERDICT_RATE = 0.05
POWER = 0.8
SMALL_DIFFERENCE = 0.05
"""In normalised scores. Seeds are never planned for a smaller difference than this."""

BETTER = "better"
WORSE = "worse"
UNDECIDED = "no verdict"
BASELINE = "baseline"
NO_CURVE = "no verdict: no curve"
NO_BASELINE = "no verdict: no baseline"
RUNS_FAILED = "no verdict: runs failed"
TOO_FEW_SEEDS = f"no verdict: under {FEWEST_SEEDS} seeds"


@dataclasses.dataclass(frozen=True)
class Score:
    """One measure on which some contenders are judged. Higher is better.

    Attributes:
        pairs: ``[2, contenders, envs, seeds]``, each contender's scores and then its baseline's. NaN marks no run.
        statistic: what sums an agent up over envs and seeds.
        withheld: for each contender, the verdict that it gets in place of a test, or None to test it.
    """

    pairs: np.ndarray
    statistic: Statistic
    withheld: Sequence[str | None] | None = None


@dataclasses.dataclass(frozen=True)
class Judgement:
    """What the data say of one contender on one score.

    Attributes:
        gain: its difference from the baseline. The interval is corrected for the whole study, so a contender that
            is tested is better or worse exactly when the interval excludes zero.
        ruled_out: where there is no verdict, the size above which the data rule out a difference, either way.
        seeds_needed: where there is no verdict, about how many seeds an env would settle it, in all.
    """

    verdict: str
    gain: Estimate
    ruled_out: float | None = None
    seeds_needed: int | None = None


def judge(scores: Sequence[Score]) -> list[list[Judgement]]:
    """For each score, each contender's judgement. Give all of a study's scores at once: they share one error rate."""
    if not scores:
        return []
    found = [differences(score.pairs, score.statistic) for score in scores]
    reasons = [score.withheld or [None] * score.pairs.shape[1] for score in scores]
    p_values = []
    for each, withheld in zip(found, reasons, strict=True):
        testable = np.array([reason is None for reason in withheld], bool)
        p_values.append(_p_values(each)[testable & (each.seeds >= FEWEST_SEEDS)])
    level = holm_level(np.concatenate(p_values))
    return [
        [_judgement(each, contender, level, reason) for contender, reason in enumerate(withheld)]
        for each, withheld in zip(found, reasons, strict=True)
    ]


def holm_level(p_values: np.ndarray) -> float:
    """The level at which Holm's method stops. It rejects exactly the hypotheses whose p-values lie below that."""
    levels = FALSE_VERDICT_RATE / np.arange(len(p_values), 0, -1)
    stops = levels[np.sort(p_values) >= levels]
    return float(stops[0]) if stops.size else FALSE_VERDICT_RATE


def _p_values(found: Differences) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(found.value == 0, 0, np.abs(found.value) / found.error)
    return 2 * special.stdtr(found.freedom, -t)


def _judgement(found: Differences, contender: int, level: float, withheld: str | None) -> Judgement:
    value, error, freedom, seeds = (each[contender] for each in found)
    margin = special.stdtrit(freedom, 1 - level / 2) * error
    gain = Estimate(float(value), float(value - margin), float(value + margin))
    if withheld:
        return Judgement(withheld, gain)
    if seeds >= FEWEST_SEEDS and gain.low > 0:
        return Judgement(BETTER, gain)
    if seeds >= FEWEST_SEEDS and gain.high < 0:
        return Judgement(WORSE, gain)
    verdict = TOO_FEW_SEEDS if 0 < seeds < FEWEST_SEEDS else UNDECIDED
    if np.isnan(error) or error == 0:
        # With no spread to go by, as when no run of either agent ever scores, nothing is ruled out.
        return Judgement(verdict, gain)
    needed = _seeds_needed(max(abs(value), SMALL_DIFFERENCE) / error, freedom, int(seeds), level)
    return Judgement(verdict, gain, float(abs(value) + margin), needed)


def _seeds_needed(effect: float, freedom: float, seeds: int, level: float) -> int:
    """The seeds at which a difference of ``effect`` of today's standard errors is found with a chance of ``POWER``."""
    fewest = max(seeds + 1, FEWEST_SEEDS)
    # The count for a known variance is a lower bound, and Student's is never far above it.
    if_known = seeds * ((special.ndtri(1 - level / 2) + special.ndtri(POWER)) / effect) ** 2
    counts = max(fewest, np.floor(if_known)) + np.arange(50)
    freedoms = freedom * (counts - 1) / (seeds - 1)
    needed_effect = special.stdtrit(freedoms, 1 - level / 2) + special.stdtrit(freedoms, POWER)
    enough = counts[effect * np.sqrt(counts / seeds) >= needed_effect]
    return int(enough[0] if enough.size else counts[-1])
