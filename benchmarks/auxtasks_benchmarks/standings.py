"""Each agent's standing over all its envs: its aggregate scores, and its verdicts against its baseline."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from auxtasks_benchmarks import statistics, verdicts
from auxtasks_benchmarks.statistics import Estimate, estimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvScores:
    """One agent's normalised scores on one env.

    Attributes:
        against: the name of its baseline there. That may be its own name, or no agent's.
        seeds: the seeds of the runs that finished.
        final, area: for each of those seeds, the score at the end and the AUC. NaN marks an undefined one.
        failed: how many runs failed.
    """

    against: str
    seeds: list[int]
    final: np.ndarray
    area: np.ndarray
    failed: int


Agents = Mapping[str, Mapping[str, EnvScores]]
"""Scores by agent, and then by env."""

Matches = dict[str, tuple[EnvScores, EnvScores]]
"""By env, a contender's scores and its baseline's."""


@dataclasses.dataclass(frozen=True)
class Standing:
    """One agent over all its envs, in normalised scores. Each gain is its difference from its baseline, paired by seed.

    Attributes:
        iqm, mean: of the final greedy policy's return.
        area: the AUC, which is the mean height of the learning curve, exploration included.
        iqm_gain, area_gain: their intervals are corrected for all of the study's verdicts. The others are at 95%.
        improvement: the probability that one of its runs ends above one of the baseline's.
        verdict, area_verdict: what ``iqm_gain`` and ``area_gain`` allow one to say.
        ruled_out, area_ruled_out: where there is no verdict, the size above which the data rule out a difference.
        seeds_needed, area_seeds_needed: where there is no verdict, about how many seeds an env would settle it.
        compared_envs: the envs on which its baseline ran too. The gains and verdicts are over these alone.
        failed_runs: how many of its runs failed. Its scores are those of the runs that survived.
    """

    name: str
    against: str
    envs: list[str]
    iqm: Estimate
    mean: Estimate
    area: Estimate
    iqm_gain: Estimate
    mean_gain: Estimate
    area_gain: Estimate
    improvement: Estimate
    verdict: str
    area_verdict: str
    ruled_out: float | None = None
    area_ruled_out: float | None = None
    seeds_needed: int | None = None
    area_seeds_needed: int | None = None
    compared_envs: list[str] = dataclasses.field(default_factory=list)
    failed_runs: int = 0


def standings(agents: Agents) -> dict[str, Standing]:
    """Every agent's standing, by name. Give a whole study at once, since its verdicts share one error rate."""
    if not agents:
        return {}
    matches = [_matches(name, agents) for name in agents]
    final_pairs = _on_one_grid(matches, "final")
    area_pairs = _on_one_grid(matches, "area")
    at_the_end, in_training = verdicts.judge(
        [verdicts.Score(final_pairs, statistics.iqm), verdicts.Score(area_pairs, statistics.mean)],
        [_withheld(name, agents[name], matched) for name, matched in zip(agents, matches, strict=True)],
    )
    return {
        name: _standing(name, by_env, matched, final, area)
        for (name, by_env), matched, final, area in zip(agents.items(), matches, at_the_end, in_training, strict=True)
    }


def _standing(
    name: str, by_env: Mapping[str, EnvScores], matches: Matches, final: verdicts.Judgement, area: verdicts.Judgement
) -> Standing:
    final_scores = [each.final for each in by_env.values()]
    final_pairs = [_paired(own, baseline, "final")[1] for own, baseline in matches.values()]
    baselines = [by_env[env].against for env in matches or by_env]
    return Standing(
        name=name,
        against=next(filter(None, baselines), ""),
        envs=list(by_env),
        iqm=estimate(final_scores, statistics.iqm),
        mean=estimate(final_scores),
        area=estimate([each.area for each in by_env.values()]),
        iqm_gain=final.gain,
        mean_gain=estimate(final_pairs, statistics.difference(statistics.mean)),
        area_gain=area.gain,
        improvement=statistics.estimate_improvement([(own.final, other.final) for own, other in matches.values()]),
        verdict=final.verdict,
        area_verdict=area.verdict,
        ruled_out=final.ruled_out,
        area_ruled_out=area.ruled_out,
        seeds_needed=final.seeds_needed,
        area_seeds_needed=area.seeds_needed,
        compared_envs=list(matches),
        failed_runs=sum(each.failed for each in by_env.values()),
    )


def _matches(name: str, agents: Agents) -> Matches:
    matches = {}
    for env, own in agents[name].items():
        baseline = agents.get(own.against, {}).get(env)
        if own.against != name and baseline and (baseline.seeds or baseline.failed):
            matches[env] = (own, baseline)
    return matches


def _withheld(name: str, by_env: Mapping[str, EnvScores], matches: Matches) -> str | None:
    """The verdict that an agent gets whatever its scores, if there is one."""
    if not matches:
        is_baseline = any(each.against == name for each in by_env.values())
        return verdicts.BASELINE if is_baseline else verdicts.NO_BASELINE
    if any(own.failed or baseline.failed for own, baseline in matches.values()):
        # The runs that survive may be the lucky ones.
        return verdicts.RUNS_FAILED
    if any(set(own.seeds).isdisjoint(baseline.seeds) for own, baseline in matches.values()):
        return verdicts.TOO_FEW_SEEDS
    return None


def _paired(own: EnvScores, baseline: EnvScores, score: str) -> tuple[list[int], np.ndarray]:
    """The seeds that both finished, and their ``[2, seeds]`` scores."""
    seeds = sorted(set(own.seeds) & set(baseline.seeds))
    rows = [getattr(side, score)[[side.seeds.index(seed) for seed in seeds]] for side in (own, baseline)]
    return seeds, np.stack(rows)


def _on_one_grid(matches: Sequence[Matches], score: str) -> np.ndarray:
    """``[2, agents, envs, seeds]`` pairs, with NaN where there is none."""
    envs = list(dict.fromkeys(env for matched in matches for env in matched))
    seeds = sorted({seed for matched in matches for own, _ in matched.values() for seed in own.seeds})
    columns = {seed: column for column, seed in enumerate(seeds)}
    grid = np.full((2, len(matches), len(envs), len(seeds)), np.nan)
    for agent, matched in enumerate(matches):
        by_env = {env: _paired(own, baseline, score) for env, (own, baseline) in matched.items()}
        # To drop only the undefined scores, such as those of runs that collapsed, would flatter the rest.
        if all(shared and np.isfinite(pairs).all() for shared, pairs in by_env.values()):
            for env, (shared, pairs) in by_env.items():
                grid[:, agent, envs.index(env), [columns[seed] for seed in shared]] = pairs
    return grid
