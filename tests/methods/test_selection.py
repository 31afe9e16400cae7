"""Races, the confirmation and the budget, on scores that are made up and so known."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from llmens.experience.budget import Budget
from llmens.experience.jobs import RolloutStats
from llmens.methods.selection import select
from llmens.methods.settings import SearchSettings
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.selection.validation import Validation


class Simulator:
    """Each policy is a mean, a (mean, spread), or a function of the episode's index. Episodes have 100 steps."""

    def __init__(self, policies, seed=0, block=40, budget=None, horizon=np.inf):
        self.policies, self.rng, self.episodes = policies, np.random.default_rng(seed), {name: [] for name in policies}
        self.specs = {name: FixedSpec(actors=[Actor(kind="member", name=name)]) for name in policies}
        self.validation = Validation(self.run_jobs, block, "", {}, budget, horizon)

    def run_jobs(self, jobs):
        return [self.play(job.spec.actors[0].name, job.first_episode, *job.episodes.values()) for job in jobs]

    def play(self, name, first, count):
        indices, policy = range(first, first + count), self.policies[name]
        self.episodes[name] += indices
        scores = map(policy, indices) if callable(policy) else self.rng.normal(*[*np.ravel(policy), 1][:2], count)
        return RolloutStats(scores=list(scores), lengths=[100] * count, steps=100 * count, top_reward=1)

    def ranking(self):
        return self.validation.ranking(self.specs)

    def select(self):
        ensembles = dict(self.specs)
        singles = {
            name: ensembles.pop(name, self.specs["best_single"]) for name in ("best_single", "best_single_tuned")
        }
        self.validation.ranking(singles)
        return select(self.validation, ensembles, singles)[0]

    def counts(self):
        return {name: len(own) for name, own in self.episodes.items()}


def picks(policies, trials=40, **keys):
    return Counter(Simulator(policies, seed, **keys).select() for seed in range(trials))


def test_hopeless_candidates_stop_after_the_first_round():
    race = Simulator({"poor": -5, "worst": -9, "good": 0, "fair": -3})
    assert race.ranking() == ["good", "fair", "poor", "worst"]
    assert race.counts() == {"poor": 10, "worst": 10, "good": 40, "fair": 40}


def test_close_candidates_are_halved_after_a_block():
    race = Simulator({str(shift): lambda index, shift=shift: (index + shift) % 10 for shift in range(8)})
    assert race.ranking() == list("01234567")
    assert list(race.counts().values()) == [80] * 4 + [40] * 4


def test_candidates_that_play_alike_go_on_as_one():
    race = Simulator({"first": np.sin, "other": lambda index: np.sin(-index) - 0.2, "twin": np.sin})
    assert race.ranking() == ["first", "twin", "other"]
    assert race.counts()["twin"] == 10 < race.counts()["first"]


def test_equal_scores_at_a_cap_do_not_make_twins():
    race = Simulator({"falls later": lambda index: 500 * (index % 15 != 14), "steady": lambda _: 500})
    assert race.ranking()[0] == "steady"


def tight_race(policies, played, episodes=14):
    """Race with steps for so many episodes, after all have played two, and some as many as `played` gives."""
    run = Simulator(policies)
    for name, spec in run.specs.items():
        run.validation.scores({name: spec}, played.get(name, 2))
    before = sum(run.counts().values())
    ranking = list(run.validation.race(run.specs, 4, 100 * episodes))
    assert sum(run.counts().values()) - before <= episodes
    return ranking


LUCKY_STARTERS = {f"lucky{k}": lambda index, k=k: (2 if index < 2 else 0) - k / 10 for k in range(11)}


def test_a_race_that_cannot_pay_for_all_candidates_spends_its_steps_on_the_leaders():
    assert tight_race({**LUCKY_STARTERS, "steady": lambda _: 1.85}, {})[0] == "steady"


def test_two_unlucky_episodes_do_not_stop_a_candidate_that_has_already_played_more():
    learnt = {"learnt": lambda index: 0 if index < 2 else 3}
    assert tight_race(LUCKY_STARTERS | learnt, {"learnt": 12})[0] == "learnt"


def test_having_played_more_does_not_win_a_race():
    policies = {**LUCKY_STARTERS, "learnt": lambda _: 1, "steady": lambda _: 2.5}
    assert tight_race(policies, {"learnt": 12})[0] == "steady"


def test_a_race_without_steps_ranks_on_what_has_been_played():
    assert tight_race(LUCKY_STARTERS, {}, episodes=0) == list(LUCKY_STARTERS)


def test_a_twin_of_the_best_agent_and_a_far_worse_ensemble_are_never_confirmed():
    run = Simulator({"best_single": np.sin, "twin": np.sin, "ruinous": -9})
    assert run.select() == "best_single" and set(run.counts().values()) == {10}


def test_a_clear_lead_stops_early_and_is_confirmed_on_seeds_that_no_race_saw():
    run = Simulator({"best_single": 0, "poor": -0.3, "good": 3})
    assert run.select() == "good"
    fresh = [index for index in run.episodes["good"] if index >= 160]
    assert fresh == list(range(160, 180)) == run.episodes["best_single"][-20:]
    assert all(len(set(own)) == len(own) for own in run.episodes.values())


def test_short_validation_does_not_throw_a_large_gain_away():
    policies = {"best_single": (68, 30), "best_single_tuned": (68, 40), "gate": (219, 190)}
    assert picks(policies, block=5)["gate"] >= 38


def test_what_randomness_alone_gains_is_not_credited_to_an_ensemble():
    assert picks({"best_single": 0, "best_single_tuned": 1, "vote": 1})["best_single_tuned"] >= 37


def test_an_agent_that_an_ensemble_clearly_beat_is_never_selected():
    """The tuned agent starts badly, so that a test of it against the best agent alone would give up at once."""
    for gain, winner in ((0.3, "fused"), (0.9, "best_single_tuned")):
        policies = {
            "best_single": lambda index: np.sin(index),
            "best_single_tuned": lambda index, gain=gain: 9 * (index % 2 * 2 - 1) + gain - 4 * (160 <= index < 162),
            "fused": lambda index: np.sin(index) + 1 + np.cos(3 * index),
        }
        assert Simulator(policies).select() == winner


@pytest.mark.parametrize("case", ["left skew against normal", "rare falls against steady"])
def test_few_ensembles_without_a_gain_are_selected_and_most_with_one(case):
    """The bound is 5%, plus one standard error of so few trials."""
    selected_share = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/selection_errors.py"))["selected_share"]
    assert selected_share(case, "no gain", 300)[0] <= 0.063
    assert selected_share(case, "gain", 150)[0] >= 0.8


@pytest.mark.parametrize("total", [30_000, 100_000])
def test_races_and_the_confirmation_keep_to_the_total_and_leave_most_to_learning(total):
    for seed in range(5):
        budget = Budget(SearchSettings(total_steps=total))
        run = Simulator({"best_single": 0, "best_single_tuned": 0.3, **dict.fromkeys("abcdef", 0.5)}, seed, 40, budget)
        run.ranking()
        learning = budget.allow_learning("fused")
        run.select()
        assert learning > total / 2 and learning + 100 * sum(run.counts().values()) <= total
        assert sum(index >= 160 for index in run.episodes["best_single"]) >= 10


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({}, 200_000),
        ({"budget_steps": 5_000}, 5_000),
        ({"gate_steps": 900_000}, 900_000),
        ({"total_steps": 9_000_000}, 300_000),
        ({"total_steps": 100_000, "gate_steps": 900_000}, 72_000),
    ],
)
def test_a_control_learns_from_as_many_steps_as_the_selected_method_and_outside_the_budget(keys, steps):
    budget = Budget(SearchSettings(**keys))
    assert budget.allow_learning("fused") == steps
    budget.selected = "fused"
    assert budget.allow_learning("trained_longer") == steps == budget.spent


def test_searches_share_their_steps_and_get_less_after_one_that_found_nothing():
    budget = Budget()
    assert budget.allow_search("search:rules", 2, 800, after_failure=False) == 150_000
    assert budget.allow_search("search:cluster", 1, 800, after_failure=True) == 75_000


def test_a_search_that_the_total_cannot_pay_for_is_skipped_with_a_notice():
    budget = Budget(SearchSettings(total_steps=30_000))
    assert budget.allow_search("search:rules", 1, 8_000, after_failure=False) == 0 == budget.spent
    assert "`search.total_steps` leaves it too few" in budget.notices[0]


@pytest.mark.parametrize(
    ("best", "is_solved"),
    [(lambda _: 100, True), (lambda _: 99, False), (lambda index: 100 - (index == 70), False)],
)
def test_nothing_learns_once_a_candidate_always_gets_the_highest_possible_score(best, is_solved):
    budget = Budget(learners=2, named=["gate"])
    Simulator({"best": best, "other": 50}, budget=budget, horizon=100).ranking()
    assert (budget.allow_learning("fused") == 0) == is_solved == bool(budget.notices)
    assert budget.allow_learning("gate") > 0
