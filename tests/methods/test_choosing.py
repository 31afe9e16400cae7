"""The paper's rule and the search, on scores that are made up and so known."""

import numpy as np
import pytest

from llmens.experience.jobs import RolloutStats
from llmens.methods.llm_ens import best_agents
from llmens.methods.search import TableSearch
from llmens.methods.tables import Table


def test_a_cell_never_visited_is_missing_and_not_zero():
    mean, weight = np.array([[-2, 0, -1], [0, 0, 0], [3, 3, 1]]), np.array([[5, 0, 5], [0, 0, 0], [1, 1, 1]])
    assert best_agents(mean, weight) == [2, 0, 0]


def searched(score, budget, seed):
    """Every episode has 100 steps. A seed's effect is far larger than what a table can gain."""
    noise = np.random.default_rng(seed)

    def play(pairs, length):
        scores = [float(score(table) + 100 * np.sin(trial) + noise.normal()) for table, trial in pairs]
        return RolloutStats(scores=scores, lengths=[100] * len(pairs))

    search = TableSearch(play, budget, 100, np.random.default_rng(seed))
    return search.run(4, 3, [30, 4]), search.steps


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_the_planted_table_and_interval(seed):
    def score(table):
        return np.equal(table.actors, (2, 0, 1, 1)).sum() + (table.interval == 4)

    assert searched(score, 200_000, seed)[0] == Table((2, 0, 1, 1), 4)


@pytest.mark.parametrize("budget", [800, 1_000, 2_100, 5_000, 30_000])
def test_the_search_keeps_to_its_budget(budget):
    assert budget / 2 <= searched(lambda table: 0, budget, 0)[1] <= budget


@pytest.mark.parametrize("episodes", [0, 5, 7, 30])
def test_a_search_whose_episodes_are_far_longer_than_expected_ends_with_its_steps(episodes):
    left = [episodes]

    def play(pairs, length):
        paid, left[0] = pairs[: left[0]], max(left[0] - len(pairs), 0)
        return RolloutStats(scores=[-float(sum(table.actors)) for table, _ in paid], lengths=[100] * len(paid))

    search = TableSearch(play, 100 * episodes, 5, np.random.default_rng(0))
    assert len(search.run(4, 3, [30]).actors) == 4 and search.steps == 100 * episodes
