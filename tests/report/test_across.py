import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from llmens.envs.config import EnvInfo
from llmens.report.across import across_studies, human_normalised, improvement_shares, performance_profile
from llmens.report.comparison import paired_scores
from tests.report.synthetic import bare_study, episodes_of


def study(selected, random=10, best=30, **others):
    level = np.ones_like(selected)
    return paired_scores(
        episodes_of({"random": random * level, "best_single": best * level, "selected": selected, **others})
    )


def test_the_interquartile_mean_drops_the_best_and_worst_quarter_of_the_pools():
    # Normalised, these are 0, 1, 2 and 50.
    across = across_studies({str(score): study([score] * 8) for score in (10, 30, 50, 1010)}, seed=0)
    assert across.methods["selected"].runs.tolist() == [0, 1, 2, 50]
    assert across.methods["selected"].iqm == (1.5, 1.5, 1.5)
    assert across.methods["selected"].improvement.mean == (0 + 0.5 + 1 + 1) / 4
    assert across.methods["best_single"].iqm == (1, 1, 1)


def test_the_stratified_interval_over_repeats_is_scipys():
    rng = np.random.default_rng(0)
    runs = [rng.normal(centre, 0.3, 8) for centre in (1, 1.2, 1.5)]
    studies = {str(index): study(np.outer(10 + 20 * own, np.ones(6))) for index, own in enumerate(runs)}
    expected = stats.bootstrap(
        runs,
        lambda *drawn, axis: stats.trim_mean(np.concatenate(drawn, axis), 0.25, axis),
        method="percentile",
        rng=rng,
    )
    assert across_studies(studies, seed=0).methods["selected"].iqm[1:] == pytest.approx(
        expected.confidence_interval, abs=0.015
    )


def test_with_one_pool_a_study_the_intervals_are_scipys_over_episodes():
    rng = np.random.default_rng(0)
    best, ours = rng.normal(30, 5, (2, 60)), rng.normal(33, 5, (2, 60))
    summary = across_studies({str(i): study(ours[i], best=best[i]) for i in range(2)}, seed=0).methods["selected"]
    scores = 1 + (ours - best) / (best.mean(axis=1, keepdims=True) - 10)

    def bounds(statistic):
        seeds = [np.arange(60)] * 2
        mean = lambda *drawn: np.mean([statistic(*each) for each in enumerate(drawn)])  # noqa: E731
        return stats.bootstrap(seeds, mean, method="percentile", n_resamples=2000, rng=rng).confidence_interval

    assert summary.iqm[1:] == pytest.approx(bounds(lambda i, drawn: scores[i, drawn].mean()), abs=0.01)
    wins = bounds(lambda i, drawn: (ours[i, drawn, None] > best[i, drawn]).mean())
    assert summary.improvement[1:] == pytest.approx(wins, abs=0.01)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=20))
def test_the_probability_of_improvement_is_mann_and_whitneys(pairs):
    ours, theirs = np.array(pairs, float).T
    wins = stats.mannwhitneyu(ours, theirs, method="exact").statistic
    assert improvement_shares(ours, theirs).mean() == pytest.approx(wins / len(pairs) ** 2)


def test_a_performance_profile_counts_the_runs_strictly_above():
    assert performance_profile(np.array([0.5, 1, 1, 2]), np.array([0, 0.5, 1, 2])).tolist() == [1, 0.75, 0.25, 0]


def test_studies_without_a_scale_and_methods_that_missed_a_study_are_left_out():
    studies = {
        "a": study([40] * 8, llm_ens=[50], vote=[20] * 8),
        "b": study([40] * 8, llm_ens=[70]),
        "tied": study([40] * 8, best=10),
        "below random": study([40] * 8, best=5),
    }
    across = across_studies(studies, seed=0)
    assert (across.used, across.left_out) == (["a", "b"], ["tied", "below random"])
    assert list(across.methods) == ["best_single", "llm_ens", "selected"]
    assert across.methods["llm_ens"].iqm == (2.5, -math.inf, math.inf)


@pytest.mark.parametrize(
    ("name", "capped", "expected"), [("Boxing", False, 0.5), ("Boxing", True, None), ("Pong", False, None)]
)
def test_only_whole_listed_games_are_held_against_a_human(name, capped, expected):
    env = EnvInfo(name=name, kind="atari", shape=[210, 160, 3], actions=18, space={}, renders=True)
    assert human_normalised(bare_study({"random": [0]}, env=env, capped=capped), 6.1) == pytest.approx(expected)
