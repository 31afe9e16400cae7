"""Which endings are failures, in tasks whose answer is known, and the words for where they happen."""

import numpy as np
import pandas as pd
import pytest

from llmens.logs.failures import EARLY_END, PENALTY, TIME_LIMIT, failure_kinds
from llmens.situations.regions import find_region, in_words


def kinds(terminated, truncated=(), agents="one"):
    """Each episode is given as the list of its rewards."""
    episodes = [*terminated, *truncated]
    rows = [(len(one), sum(one), place >= len(terminated), one[-1]) for place, one in enumerate(episodes)]
    table = pd.DataFrame(rows, columns=["steps", "score", "truncated", "last_reward"]).assign(agent=agents)
    return failure_kinds(table, np.concatenate([one[:-1] for one in episodes])).tolist()


LENGTHS = [9, 12, 20, 33, 33]
NOISE = np.random.default_rng(0).normal(0, 2, 50).tolist()


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        ([[1] * n for n in LENGTHS], [[1] * 50], [EARLY_END] * 5 + [""]),
        ([[1] * n for n in LENGTHS], [], [EARLY_END] * 5),
        ([[1] * n for n in [*LENGTHS, 50, 50, 50]], [], [EARLY_END] * 5 + [""] * 3),
        ([[-1] * n + [0] for n in LENGTHS], [[-1] * 50], [""] * 5 + [TIME_LIMIT]),
        ([[-1] * n for n in LENGTHS], [[-1] * 50], [""] * 5 + [TIME_LIMIT]),
        ([[*NOISE[:20], -100], [*NOISE[:30], 100]], [NOISE], [PENALTY, "", TIME_LIMIT]),
        ([[0, 0, 1], [0, 0], [0, 0, 0, 0]], [], ["", EARLY_END, EARLY_END]),
        ([], [NOISE, [-1] * 50], ["", ""]),
        ([[8 / n] * n for n in (4, 8, 16, 32, 64)], [], [""] * 5),
        ([[-1], [-2], [-3], [-1]], [], [""] * 4),
    ],
    ids=["pole", "no limit", "own limit", "acrobot", "car", "lander", "lake", "pendulum", "corridor", "bandit"],
)
def test_an_ending_is_judged_by_the_rewards(terminated, truncated, expected):
    assert kinds(terminated, truncated) == expected


def test_a_fall_is_a_failure_although_the_agent_that_falls_sooner_scores_more():
    fast, slow = [[3] * n for n in range(20, 30)], [[1] * n for n in range(40, 50)]
    assert kinds(fast + slow, agents=["fast"] * 10 + ["slow"] * 10) == [EARLY_END] * 20


def states(rng, count):
    return {name: rng.uniform(-1, 1, count) for name in ("height", "speed", "angle", "fuel")}


def test_a_region_is_described_by_the_variables_that_define_it():
    every = states(np.random.default_rng(0), 4000)
    inside = (every["height"] < -0.5) & (np.abs(every["angle"]) > 0.6)
    region = find_region(*({name: one[rows] for name, one in every.items()} for rows in (inside, ~inside)), 3)
    assert in_words(region) == "height is at most -0.5 and angle is at least 0.6 either way"


@pytest.mark.parametrize("count", [1, 5, 30])
def test_states_that_are_like_the_others_are_rarely_given_a_region(count):
    rng = np.random.default_rng(count)
    assert sum(bool(find_region(states(rng, count), states(rng, 500), 3)) for _ in range(100)) <= 5
