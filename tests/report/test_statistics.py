import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.false_verdicts import clear_share, clear_share_of_repeats
from llmens.core import statistics
from llmens.core.statistics import corrected_level, mean_interval, repeats_interval, size_to_settle

TRIALS = 1000
# A true rate of 5% goes above this in one run of 1,000 trials in a hundred.
NOMINAL = stats.binom.ppf(0.99, TRIALS, 0.05) / TRIALS


def interval(values, level=0.95):
    return mean_interval(np.array(values, float), np.random.default_rng(0), level)


def test_on_a_large_normal_sample_the_interval_is_students():
    values = np.random.default_rng(1).normal(3, 2, 400)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(values) == pytest.approx((values.mean(), low, high), abs=0.02)


def test_the_interval_reaches_further_towards_a_long_tail():
    mean, low, high = interval(np.random.default_rng(1).lognormal(0, 1.5, 30))
    assert high - mean > 1.1 * (mean - low)


@pytest.mark.parametrize(("level", "smallest"), [(0.95, 6), (corrected_level(25), 10)])
def test_bounds_are_infinite_while_a_run_of_one_sign_could_be_luck(level, smallest):
    # 2 / 2**6 < 0.05 < 2 / 2**5, and 2 / 2**10 < 0.002 < 2 / 2**9.
    assert interval([5] * (smallest - 1), level) == (5, -math.inf, math.inf)
    assert interval([5] * smallest, level) == (5, 5, 5)


def test_an_interval_among_a_thousand_comparisons_draws_no_more_than_among_fifty():
    states = []
    for comparisons in (50, 1000):
        mean_interval(np.arange(30.0), rng := np.random.default_rng(0), corrected_level(comparisons))
        states.append(rng.bit_generator.state)
    assert states[0] == states[1]


@pytest.mark.parametrize("draw", ["normal", "exponential", "lognormal"])
def test_the_extended_tail_is_on_the_whole_no_narrower_than_a_fully_resampled_one(draw, monkeypatch):
    samples = getattr(np.random.default_rng(1), draw)(size=(10, 30))

    def widths():
        return np.array([np.ptp(interval(sample, corrected_level(400))) for sample in samples])

    extended = widths()
    monkeypatch.setattr(statistics, "_MAX_RESAMPLES", 10**6)
    assert 0.98 < np.mean(extended / widths()) < 1.3


def test_an_empty_sample_has_no_mean_and_no_bounds():
    mean, *bounds = interval([])
    assert math.isnan(mean)
    assert bounds == [-math.inf, math.inf]


def test_a_few_wins_among_ties_give_finite_bounds_and_no_verdict():
    _, low, high = interval([0] * 97 + [100] * 3)
    assert -math.inf < low < 0 < high < math.inf


@given(st.lists(st.integers(-1000, 1000), min_size=6, max_size=30))
def test_the_interval_holds_the_mean_and_mirrors_with_the_sample(values):
    mean, low, high = interval(values)
    assert low <= mean <= high
    assert interval([-value for value in values]) == pytest.approx((-mean, -high, -low))


@pytest.mark.parametrize(
    ("case", "size"),
    [
        ("lognormal, both", 6),
        ("lognormal, both", 30),
        ("heavy tails, both", 10),
        ("capped, both", 30),
        ("gamma against normal", 20),
    ],
)
def test_false_primary_verdicts_stay_at_their_nominal_rate(case, size):
    assert clear_share(case, size, TRIALS) <= NOMINAL


@pytest.mark.slow
def test_false_verdicts_in_a_family_stay_at_their_nominal_rate():
    assert clear_share("lognormal, both", 15, TRIALS, family=8) <= NOMINAL


@pytest.mark.slow
def test_false_verdicts_stay_at_their_nominal_rate_when_pools_differ():
    assert clear_share_of_repeats("lognormal, both", 3, TRIALS) <= NOMINAL


def test_a_real_difference_is_found():
    # The gain is half the spread of a difference, which a t test on 60 pairs finds 97 times in 100.
    assert clear_share("gamma against normal", 60, 200, gain=math.sqrt(3) / 2) > 0.9


def test_three_pools_get_the_t_interval_of_their_means():
    pools = [np.full(50, mean) for mean in (1.0, 2.0, 6.0)]
    margin = 4.3027 * math.sqrt(7 / 3)
    assert repeats_interval(pools, np.random.default_rng(0)) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-3)


def test_pools_that_agree_by_luck_keep_the_uncertainty_of_their_episodes():
    _, low, high = repeats_interval([np.array([-9.0, 11] * 5)] * 3, np.random.default_rng(0))
    assert low < 0 < 2 < high


@pytest.mark.parametrize(("effect", "size"), [(0.5, 34), (0.2, 199)])
def test_the_size_to_settle_is_that_of_the_power_tables_for_a_t_test(effect, size):
    assert size_to_settle(np.array([-1, 0, 1]) + effect, 0.95) == size
