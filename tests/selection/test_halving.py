"""Successive halving, on scores that are made up and so known."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmens.experience.jobs import RolloutStats
from llmens.selection.halving import successive_halving


class Contest:
    """Each candidate is a mean with normal noise, or a function of the episode's index. Episodes have 100 steps."""

    def __init__(self, candidates, seed=0):
        self.candidates, self.rng, self.scores = candidates, np.random.default_rng(seed), defaultdict(list)

    def played(self, candidate):
        return RolloutStats(scores=self.scores[candidate])

    def cost(self, candidates, episodes):
        return 100 * sum(max(episodes - len(self.scores[one]), 0) for one in candidates)

    def play(self, candidates, episodes):
        steps = self.cost(candidates, episodes)
        for name in candidates:
            one, indices = self.candidates[name], range(len(self.scores[name]), episodes)
            self.scores[name] += [float(one(index)) if callable(one) else self.rng.normal(one) for index in indices]
        return steps

    def race(self, episodes=np.inf, most=80, survivors=1):
        return successive_halving(self, list(self.candidates), 100 * episodes, most, survivors)

    @property
    def counts(self):
        return [len(self.scores[name]) for name in self.candidates]


def test_each_round_drops_the_worse_half_and_doubles_the_episodes():
    """Equal means, and noise that no two candidates share, so that none is hopeless."""
    contest = Contest({shift: lambda index, shift=shift: (index + shift) % 10 for shift in range(8)})
    assert contest.race() == list(range(8))
    assert contest.counts == [80, 80, 40, 40, 20, 20, 20, 20]


def test_hopeless_candidates_stop_after_ten_episodes_and_the_runner_up_after_twenty():
    contest = Contest({"poor": -5, "worst": -9, "good": 0, "fair": -3})
    assert contest.race() == ["good", "fair", "poor", "worst"]
    assert contest.counts == [10, 10, 20, 20]


def test_a_leader_whose_first_episodes_miss_its_falls_is_found_out():
    contest = Contest({"falls": lambda index: 2 - 100 * (index % 15 == 14), "steady": lambda _: 1})
    assert contest.race() == ["steady", "falls"]


def test_scores_that_differ_by_rounding_alone_are_a_tie():
    assert Contest({"first": lambda _: 0.3, "second": lambda _: 0.1 + 0.2}).race() == ["first", "second"]


def test_episodes_that_were_played_before_cost_nothing():
    contest = Contest({"lucky": lambda index: 2 * (index < 2), "steady": lambda _: 1})
    contest.play(["lucky", "steady"], 12)
    assert contest.race(episodes=0) == ["steady", "lucky"] and contest.counts == [12, 12]


@pytest.mark.parametrize("members_episodes", [5, 19])
def test_a_race_with_no_steps_left_counts_every_episode_that_was_played(members_episodes):
    """The learnt policy falls on the only two seeds that a weak rival has played."""
    contest = Contest(dict.fromkeys(["member", "tuned", "learnt"]))
    contest.scores |= {"member": [370] * members_episodes, "tuned": [477] * 2, "learnt": [459, 452, *[4200] * 4]}
    assert contest.race(episodes=0) == ["learnt", "tuned", "member"]


def test_steps_for_fewer_episodes_than_candidates_leave_the_last_ones_out():
    contest = Contest({name: lambda _, name=name: name for name in range(5)})
    assert contest.race(episodes=3) == [2, 1, 0, 3, 4] and contest.counts == [1, 1, 1, 0, 0]


def test_a_candidate_that_missed_the_hard_seeds_does_not_lead_for_that():
    contest = Contest({"cut short": None, "whole": None})
    contest.scores |= {"cut short": [1.0, 1.0], "whole": [2.0, 2.0, -50.0]}
    contest.play = lambda *_: 0
    assert contest.race(most=3) == ["whole", "cut short"]


@pytest.mark.parametrize("seed", range(3))
def test_the_planted_best_of_200_survives_although_seeds_matter_far_more(seed):
    rng = np.random.default_rng(seed)
    means = rng.permutation([*np.linspace(0, 5, 199), 7])
    contest = Contest({mean: lambda index, mean=mean: mean + 50 * np.sin(index) + rng.normal() for mean in means})
    assert contest.race(episodes=1000, survivors=8)[0] == 7


@given(st.lists(st.floats(-3, 3), max_size=30), st.integers(0, 2000), st.integers(1, 100), st.integers(1, 8))
def test_a_race_ranks_every_candidate_once_and_keeps_to_its_limits(means, episodes, most, survivors):
    contest = Contest(dict(enumerate(means)), seed=episodes)
    ranking = contest.race(episodes, most, survivors)
    assert sorted(ranking) == list(range(len(means)))
    assert sum(contest.counts) <= episodes and max(contest.counts, default=0) <= most
    counts = [contest.counts[one] for one in ranking]
    assert counts == sorted(counts, reverse=True)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.integers(20, 500))
def test_without_noise_the_ranking_is_exact_and_ties_keep_their_order(means, episodes):
    contest = Contest(
        {name: lambda index, mean=mean: mean + 100 * np.sin(index) for name, mean in enumerate(means)},
    )
    assert contest.race(episodes) == sorted(range(len(means)), key=lambda name: -means[name])
