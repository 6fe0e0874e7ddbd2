"""Each agent's standing over all its envs: its aggregate scores, and its verdicts against its baseline."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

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
"""One host's scores by agent, and then by env."""

Matches = dict[str, tuple[EnvScores, EnvScores]]
"""By env, a contender's scores and its baseline's."""


@dataclasses.dataclass(frozen=True)
class Standing:
    """One agent over all its envs, in normalised scores. Each gain is its difference from its baseline, paired by seed.

    Attributes:
        host: the host that ran it and its baseline.
        iqm, mean: of the host's score at the end.
        area: the AUC, which is the mean height of the learning curve. It is NaN if the host has no curve.
        iqm_gain, area_gain: their intervals are corrected for all of the study's verdicts. The others are at 95%.
        improvement: the probability that one of its runs ends above one of the baseline's.
        verdict, area_verdict: what ``iqm_gain`` and ``area_gain`` allow one to say.
        ruled_out, area_ruled_out: where there is no verdict, the size above which the data rule out a difference.
        seeds_needed, area_seeds_needed: where there is no verdict, about how many seeds an env would settle it.
        compared_envs: the envs on which its baseline ran too. The gains and verdicts are over these alone.
        failed_runs: how many of its runs failed. Its scores are those of the runs that survived.
    """

    name: str
    host: str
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


def standings(hosts: Mapping[str, Agents], with_curves: Collection[str]) -> dict[str, dict[str, Standing]]:
    """Every standing, by host and then by name. Give a whole study at once, since its verdicts share one error rate.

    Args:
        with_curves: the hosts that have a learning curve, and so a verdict in training.
    """
    matches = {host: {name: _matches(name, agents) for name in agents} for host, agents in hosts.items()}
    scores = []
    for host, agents in hosts.items():
        matched = list(matches[host].values())
        withheld = [_withheld(name, agents[name], matches[host][name]) for name in agents]
        scores.append(verdicts.Score(_on_one_grid(matched, "final"), statistics.iqm, withheld))
        if host not in with_curves:
            withheld = [reason if reason == verdicts.BASELINE else verdicts.NO_CURVE for reason in withheld]
        scores.append(verdicts.Score(_on_one_grid(matched, "area"), statistics.mean, withheld))
    judged = verdicts.judge(scores)
    return {
        host: {
            name: _standing(host, name, agents[name], matches[host][name], final, area)
            for name, final, area in zip(agents, at_the_end, in_training, strict=True)
        }
        for (host, agents), at_the_end, in_training in zip(hosts.items(), judged[::2], judged[1::2], strict=True)
    }


def _standing(
    host: str,
    name: str,
    by_env: Mapping[str, EnvScores],
    matches: Matches,
    final: verdicts.Judgement,
    area: verdicts.Judgement,
) -> Standing:
    final_scores = [each.final for each in by_env.values()]
    final_pairs = [_paired(own, baseline, "final")[1] for own, baseline in matches.values()]
    baselines = [by_env[env].against for env in matches or by_env]
    return Standing(
        name=name,
        host=host,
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
