import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import rankdata

from llmens.envs.actions import draw
from llmens.methods.committees import COMMITTEES
from llmens.policies.combiners import combine

# At temperature 1 the members' probabilities are these rows.
SHARES = np.array([[[0.5, 0.4, 0.1]], [[0.5, 0.3, 0.2]], [[0.05, 0.8, 0.15]]])
SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(2, 5))
PREFERENCES = arrays(np.float64, SHAPES, elements=st.integers(-30, 30).map(lambda tenths: tenths / 10))


def combined(name, preferences, temperature=1.0, uniforms=None, own=1.0):
    members, batch, _ = preferences.shape
    uniforms = np.random.default_rng(0).random((members, batch)) if uniforms is None else uniforms
    return combine(name, preferences, np.ones(members) * own, temperature, uniforms)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("majority_vote", [1, 0, 0]),
        ("rank_vote", [0.5, 0.5, 0]),  # ranks sum to 7, 7 and 4
        ("aggregation", [0, 1, 0]),
        ("boltzmann_add", [0.35, 0.5, 0.15]),
        ("average_probability", [0.35, 0.5, 0.15]),
        ("boltzmann_multiply", np.array([0.0125, 0.096, 0.003]) / 0.1115),
        ("boltzmann_average", np.exp([0.7, 1.0, 0.3]) / np.exp([0.7, 1.0, 0.3]).sum()),
    ],
)
def test_worked_example(name, expected):
    assert combined(name, np.log(SHARES), temperature=0.5)[0] == pytest.approx(expected)


def test_rank_vote_elects_the_action_that_everyone_likes_second():
    preferences = np.array([[[9.0, 5, 0, 1]], [[0, 5, 9, 1]], [[0, 5, 1, 9]]])
    assert combined("rank_vote", preferences).tolist() == [[0, 1, 0, 0]]


def test_three_sampled_votes_of_70_percent_win_78_percent_of_the_time():
    preferences = np.log(np.tile([0.7, 0.3], (3, 20_000, 1)))
    assert combined("sampled_vote", preferences)[:, 0].mean() == pytest.approx(0.7**3 + 3 * 0.7**2 * 0.3, abs=0.01)


def test_each_member_has_its_own_temperature():
    preferences = np.log(np.array([[[9.0, 1]], [[1, 2]]]))
    assert combined("boltzmann_add", preferences, own=np.array([2, 0.5]))[0, 0] == pytest.approx((3 / 4 + 1 / 5) / 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [one.name for one in COMMITTEES if "discrete" in one.action_kinds])
def test_scales_mix_without_overflow(name):
    preferences = np.array([[[1e300, -1e300, 0]], [[-1e-9, 1e-9, 0]], [[-1e6, 1e6, 0]]])
    probabilities = combined(name, preferences, temperature=1e-3, own=1e-3)
    assert probabilities.min() >= 0 and probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", [one.name for one in COMMITTEES if "discrete" in one.action_kinds])
@settings(max_examples=30)
@given(preferences=PREFERENCES, seed=st.integers(0, 99))
def test_the_order_of_members_does_not_matter(name, preferences, seed):
    assert np.array_equal(
        combined(name, preferences), combined(name, np.random.default_rng(seed).permutation(preferences))
    )


@settings(max_examples=30)
@given(preferences=PREFERENCES)
def test_rank_vote_gives_tied_actions_their_mean_rank(preferences):
    ranks = rankdata(preferences, axis=-1).sum(axis=0)
    assert np.array_equal(combined("rank_vote", preferences) > 0, ranks == ranks.max(axis=-1, keepdims=True))


@pytest.mark.parametrize("name", [one.name for one in COMMITTEES if "discrete" in one.action_kinds])
def test_memory_is_linear_in_the_actions(name):
    preferences = np.random.default_rng(0).normal(size=(3, 10, 4672))
    tracemalloc.start()
    try:
        combined(name, preferences)
        assert tracemalloc.get_traced_memory()[1] < 30 * preferences.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["majority_vote", "rank_vote", "aggregation"])
@settings(max_examples=30)
@given(preferences=PREFERENCES)
def test_a_pool_of_one_plays_as_its_member(name, preferences):
    assert np.array_equal(combined(name, preferences[:1]) > 0, preferences[0] == preferences[0].max(-1, keepdims=True))


def test_an_action_without_probability_is_never_drawn():
    assert draw(np.tile([0, 0.5, 0, 0.5, 0], (4, 1)), np.array([0, 0.49, 0.5, 1 - 1e-16])).tolist() == [1, 1, 3, 3]
