"""The words for where episodes end."""

import numpy as np
import pytest

from llmens.situations.regions import find_region, in_words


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
