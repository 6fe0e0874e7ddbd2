"""Estimates against formulas, their coverage by simulation, and the verdicts that they give."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from auxtasks.host import HostMetrics, SeedResult
from auxtasks.metrics import linear_cka
from auxtasks_benchmarks import Comparison, statistics, verdicts
from auxtasks_benchmarks.runs import Variant
from auxtasks_benchmarks.statistics import difference, estimate, iqm
from auxtasks_hosts.envs.scores import reference_scores
from auxtasks_hosts.mdp import from_map

HOSTS = {"dqn": HostMetrics(title="DQN")}


@given(st.integers(0, 999), st.integers(1, 4))
def test_each_statistic_is_its_formula(seed, envs):
    pairs = list(np.random.default_rng(seed).integers(5, size=(envs, 2, 8)).astype(float))
    first, second = np.swapaxes(pairs, 0, 1)
    middle = [np.sort(side.ravel())[2 * envs : 6 * envs].mean() for side in (first, second)]
    wins = np.sign(first[:, :, None] - second[:, None]).mean() / 2 + 0.5
    assert difference(iqm)(pairs) == pytest.approx(middle[0] - middle[1])
    assert statistics.probability_of_improvement(pairs) == pytest.approx(wins)
    np.testing.assert_allclose(
        statistics.profile(first, np.array([1.5, 3])).value, [(first > t).mean() for t in (1.5, 3)]
    )


def test_intervals_are_over_seeds_and_repeatable():
    apart = np.array([10.0, 100, 200, 350, 500])
    result = estimate([apart])
    student = stats.t.interval(0.95, 4, apart.mean(), stats.sem(apart))
    assert result == estimate([apart]) and result[1:] == pytest.approx(student, abs=20)
    assert np.isnan(estimate([[3.0]])[1:]).all() and estimate([[3.0, 3.0]]) == (3, 3, 3)
    assert np.isnan(estimate([[1, None, 2]]).value)
    # Envs far apart add no width, since each keeps its own seeds.
    assert estimate([[0, 0, 0], [100, 100, 100]]) == (50, 50, 50)


@pytest.mark.parametrize(("envs", "seeds"), [(1, 5), (4, 10)])
def test_intervals_cover_the_truth_about_as_often_as_they_claim(envs, seeds):
    generator, trials = np.random.default_rng(0), 400
    draws = generator.gamma(4, size=(trials, envs, 2, seeds)) * np.arange(1, envs + 1)[:, None, None]
    # Both sides have one distribution, so the true difference is zero.
    intervals = np.array([estimate(trial, difference(iqm), resamples=400)[1:] for trial in draws])
    assert 0.92 <= np.mean((intervals[:, 0] <= 0) & (intervals[:, 1] >= 0)) <= 0.99


def comparison(returns, scores=(10, 20)):
    variant = Variant(host="dqn", env="e", name="q", against="q", steps=1, scores=scores)
    variants = [dataclasses.replace(variant, name=name) for name in returns]
    runs = [
        variant.run(
            SeedResult(
                seed=seed, metrics={"eval_return": x, "train_return": x}, error=ValueError() if x is None else None
            )
        )
        for variant in variants
        for seed, x in enumerate(returns[variant.name])
    ]
    return Comparison("", HOSTS, variants, runs, [])


def test_a_verdict_needs_enough_seeds_no_failure_and_an_interval_clear_of_zero():
    base = np.array([10.0, 30, 14, 22, 18, 26])
    ideas = {
        "up": base + 1,
        "down": base - 1,
        "same": base[::-1],
        "few": base[:4] + 9,
        "failing": [*base[:5] + 9, None],
    }
    standings = comparison({"q": base} | ideas).standings
    assert [standing.verdict for standing in standings.values()] == [
        *("baseline", "better", "worse", "no verdict"),
        *("no verdict: under 5 seeds", "no verdict: runs failed"),
    ]
    assert (standings["q"].iqm.value, standings["up"].iqm_gain.value) == pytest.approx((1, 0.1))


def standings_of(final, area):
    """From two ``[agents, envs, seeds]`` arrays, the standings of all but the first agent, which is their baseline."""
    variants = []
    runs = []
    for agent, env in np.ndindex(final.shape[:2]):
        names = {"env": f"e{env}", "name": f"a{agent}", "against": "a0"}
        variant = Variant(host="dqn", steps=1, scores=(0, 1), **names)
        variants.append(variant)
        for seed, (x, y) in enumerate(zip(final[agent, env], area[agent, env], strict=True)):
            runs.append(variant.run(SeedResult(seed=seed, metrics={"eval_return": x, "train_return": y})))
    return list(Comparison("", HOSTS, variants, runs, []).standings.values())[1:]


def judged(final, area):
    """The same study's ``[scores, contenders]`` judgements, without the cost of the standings' other intervals."""
    pairs = [np.stack(np.broadcast_arrays(scores[1:], scores[:1])) for scores in (final, area)]
    return verdicts.judge([verdicts.Score(pairs[0], iqm), verdicts.Score(pairs[1], statistics.mean)])


def too_many(studies):
    """A count of false verdicts that a rule with a true rate of 5% reaches in under 1% of simulations."""
    return stats.binom.isf(0.01, studies, 0.05) + 1


def test_a_study_of_equal_agents_rarely_names_a_winner_or_a_loser():
    studies = np.random.default_rng(0).normal(size=(40, 2, 8, 2, 5))
    said = [{word for x in standings_of(*study) for word in (x.verdict, x.area_verdict)} for study in studies]
    assert sum(words != {"no verdict"} for words in said) < too_many(len(studies))


NOISE = {
    "skewed": lambda noise: np.exp(noise),
    "all or nothing": lambda noise: (noise > 0).astype(float),
    "envs of unequal noise": lambda noise: noise * np.geomspace(1, 10, noise.shape[-2])[:, None],
    "agents that share their luck": lambda noise: noise[:, :, 1:] + 3 * noise[:, :, :1],
    "envs that are nearly copies": lambda noise: 0.2 * noise + noise[..., :1, :],
}


@pytest.mark.parametrize(("envs", "seeds"), [(1, 5), (4, 5), (2, 10)])
@pytest.mark.parametrize("kind", NOISE)
def test_false_verdicts_stay_rare_whatever_the_noise(kind, envs, seeds):
    studies = NOISE[kind](np.random.default_rng(0).normal(size=(200, 2, 8, envs, seeds)))
    said = [{each.verdict for score in judged(*study) for each in score} for study in studies]
    assert sum(words != {"no verdict"} for words in said) < too_many(len(studies))


@pytest.mark.parametrize(("envs", "seeds", "effect"), [(1, 5, 10), (2, 5, 4), (4, 5, 2.5), (4, 10, 1.3)])
def test_a_real_difference_is_found_and_each_verdict_agrees_with_its_interval(envs, seeds, effect):
    studies = np.random.default_rng(0).normal(size=(100, 2, 8, envs, seeds))
    studies[:, :, 1] += effect
    studies[:, :, 2] -= effect
    results = [judged(*study) for study in studies]
    for contender, word in enumerate(["better", "worse"]):
        assert np.mean([score[contender].verdict == word for result in results for score in result]) > 0.8
    for each in (each for result in results for score in result for each in score):
        value, low, high = each.gain
        assert low < value < high and (each.verdict == "better", each.verdict == "worse") == (low > 0, high < 0)


def test_on_one_env_the_verdicts_on_a_mean_are_holms_of_paired_t_tests():
    noise = np.random.default_rng(0).normal(size=(2, 1, 1, 12))
    pairs = np.repeat(noise - noise.mean(axis=-1, keepdims=True), 4, axis=1)
    error = stats.sem(pairs[0, 0, 0] - pairs[1, 0, 0])
    # Holm's levels are 0.0125, 0.0167, 0.025 and 0.05, so it finds three, where Bonferroni would find two.
    pairs[0] += error * stats.t.isf(np.array([0.001, 0.002, 0.018, 0.2]) / 2, 11)[:, None, None]
    (found,) = verdicts.judge([verdicts.Score(pairs, statistics.mean)])
    assert [each.verdict for each in found] == ["better", "better", "better", "no verdict"]
    assert found[3].gain[1:] == pytest.approx(stats.ttest_rel(*pairs[:, 3, 0]).confidence_interval(), abs=0.1 * error)
    assert [found] == verdicts.judge([verdicts.Score(pairs, statistics.mean)])


def test_the_seeds_that_are_said_to_be_needed_find_the_difference_four_times_in_five():
    generator = np.random.default_rng(0)
    pilot = stats.zscore(generator.normal(size=(1, 1, 6)), axis=-1, ddof=1) + 0.5
    ((first,),) = verdicts.judge([verdicts.Score(np.stack([pilot, 0 * pilot]), statistics.mean)])
    larger = generator.normal(0.5, 1, size=(4000, first.seeds_needed))
    assert np.mean(stats.ttest_1samp(larger, 0, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.05)


def test_tied_runs_rule_nothing_out_and_an_undefined_score_gives_no_verdict():
    final = np.zeros((4, 1, 5))
    final[2:] = 1
    final[3, 0, 0] = np.nan
    tied, solved, undefined = standings_of(final, final)
    assert (tied.verdict, tied.ruled_out, tied.seeds_needed) == ("no verdict", None, None)
    assert (solved.verdict, undefined.verdict) == ("better", "no verdict") and np.isnan(undefined.iqm_gain.value)


def test_an_end_of_an_interval_is_not_rounded_to_zero():
    assert str(statistics.Estimate(0.25, 0.002, 0.5)) == "0.25 [0.002, 0.5]"


def test_the_probability_of_improvement_resamples_the_two_agents_apart():
    baseline = np.random.default_rng(0).normal(size=30)
    final = np.stack([baseline, baseline + 0.1])[:, None]
    value, low, high = standings_of(final, final)[0].improvement

    def chance(first, second, axis):
        return (first[..., None] > second[..., None, :]).mean(axis=(-1, -2))

    apart = stats.bootstrap((baseline + 0.1, baseline), chance, method="percentile", rng=0).confidence_interval
    assert value == pytest.approx(chance(baseline + 0.1, baseline, -1))
    assert (low, high) == pytest.approx(tuple(apart), abs=0.02)


def test_an_unknown_env_is_normalised_by_its_runs_and_an_mdp_exactly():
    assert comparison({"q": [1, 2], "a": [5, 3]}, scores=None).scales == {"e": (1, 5)}
    # One of four actions reaches the goal, and there are two tries.
    assert reference_scores(from_map("SG"), time_limit=2) == pytest.approx((1 - 0.75**2, 1))


def test_similarity_is_the_mean_cka_between_different_seeds():
    plain, features = comparison({"q": [0] * 3, "a": [0] * 3}), np.random.default_rng(0).random((6, 9, 4))
    runs = [dataclasses.replace(run, features=x) for run, x in zip(plain.runs, features, strict=True)]
    by_agent = features.reshape(2, 3, 9, 4)
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    expected = [[np.mean([linear_cka(a[i], b[j]) for i, j in pairs]) for b in by_agent] for a in by_agent]
    np.testing.assert_allclose(dataclasses.replace(plain, runs=runs).similarity("e")[1], expected)
