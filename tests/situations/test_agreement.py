import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score

from llmens.situations.audit import agreement


def measured(truth, labels, groups=None, count=2):
    groups = range(len(truth)) if groups is None else groups
    return agreement(truth, labels, list(map(str, groups)), count, "known", np.random.default_rng(0))


def test_a_worked_example():
    """They agree on 35 of 50 frames; chance gives 0.5 × 0.6 + 0.5 × 0.4 = 0.5; so kappa is 0.2 / 0.5."""
    found = measured([0] * 25 + [1] * 25, [0] * 20 + [1] * 5 + [0] * 10 + [1] * 15)
    assert found.confusion == [[20, 5, 0], [10, 15, 0]]
    assert (found.kappa, found.balanced_accuracy) == pytest.approx((0.4, 0.7))


def test_an_unlabelled_frame_is_wrong_and_a_situation_that_never_occurs_is_left_out():
    found = measured([0, 0, 2, 2], [0, None, 2, 2], count=3)
    assert found.confusion == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 2, 0]]
    assert found.balanced_accuracy == 0.75


@given(st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_the_figures_are_those_of_scikit_learn(rows):
    truth, labels, groups = zip(*rows, strict=True)
    found = measured(truth, labels, groups, count=4)
    filled = [-1 if label is None else label for label in labels]
    with warnings.catch_warnings(action="ignore"):
        assert found.kappa == pytest.approx(np.nan_to_num(cohen_kappa_score(truth, filled)), abs=1e-9)
        assert found.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth, filled))
    assert 0 <= found.low <= found.balanced_accuracy <= found.high <= 1


def test_a_perfect_score_on_few_frames_leaves_doubt():
    """Wilson's bound for 20 of 20 is 20 / (20 + t²), and t is 2.093 at 19 degrees of freedom."""
    found = measured([0, 1] * 10, [0, 1] * 10)
    assert (found.low, found.high) == pytest.approx((0.8203, 1), abs=1e-4)


def test_one_episode_says_nothing_about_the_next():
    found = measured([0, 1] * 50, [0, 1] * 50, [0] * 100)
    assert (found.low, found.high) == (0, 1)


@pytest.mark.parametrize("episodes", [3, 8, 25])
def test_the_interval_covers_the_truth_when_episodes_differ(episodes):
    rng = np.random.default_rng(episodes)
    groups, truth = np.repeat(np.arange(episodes), 30), np.tile([0, 0, 1], 10 * episodes)
    covered = 0
    for _ in range(200):
        right = rng.random(len(groups)) < rng.beta(4, 1, episodes)[groups]  # 0.8 on average
        found = measured(truth, np.where(right, truth, 1 - truth), groups)
        covered += found.low <= 0.8 <= found.high
    assert covered >= 184  # two standard errors below 95%
