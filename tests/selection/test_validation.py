"""Paired episodes and races on them, where an episode's score is its index and each policy has a known length."""

import math

from hypothesis import given
from hypothesis import strategies as st

from llmens.experience.budget import Budget
from llmens.experience.jobs import Played, RolloutStats
from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.selection.validation import PairedEpisodes, Validation


def lasting(steps, name=""):
    return FixedSpec(actors=[Actor(kind="member", name=f"{name}_{steps}")])


def budget_of(steps, *, is_given=True):
    """Return a budget and the list of its jobs. An episode that the allowance cuts off is paid for, and lost."""
    jobs = []

    def run(job):
        jobs.append(job)
        length = int(job.spec.actors[0].name.partition("_")[2])
        played = min(job.episodes * length, math.inf if job.allowance is None else job.allowance)
        indices = range(job.first_episode, job.first_episode + played // length)
        return Played(RolloutStats(scores=list(indices), lengths=[length] * len(indices)), played)

    return Budget(lambda some: list(map(run, some)), steps, is_given, steps), jobs


def test_only_the_missing_episodes_are_played():
    (budget, jobs), episodes, spec = budget_of(1000), PairedEpisodes("validate"), lasting(10)
    for count in (3, 2, 5):
        episodes.play({"one": spec}, count, budget, budget.left)
    assert [(job.first_episode, job.episodes) for job in jobs] == [(0, 3), (3, 2)]
    assert (episodes.of(spec).scores, budget.spent) == ([0, 1, 2, 3, 4], 50)
    assert (episodes.cost([spec, spec], 7), episodes.cost([lasting(99)], 7)) == (20, 70)


def test_a_table_that_never_switches_shares_the_test_episodes_of_its_actor():
    (budget, jobs), episodes, spec = budget_of(1000), PairedEpisodes("test"), lasting(10)
    table = TableSpec(actors=spec.actors, labeller="rules", table=[0, 0], interval=5)
    episodes.play({"table": table, "alone": spec}, {"table": 3, "alone": 8}, budget, budget.left)
    assert [(job.method, job.episodes, job.aliases) for job in jobs] == [("alone", 8, {"table": 3})]


def test_too_few_steps_are_shared_so_that_the_episodes_stay_paired():
    (budget, _), episodes = budget_of(1000), PairedEpisodes("test")
    specs = {"short": lasting(10), "long": lasting(40)}
    episodes.play(specs, 1, budget, budget.left)
    episodes.play(specs, 100, budget, 450)
    assert [len(episodes.of(spec).scores) for spec in specs.values()] == [10, 10]


def test_what_a_short_policy_leaves_goes_to_a_long_one():
    (budget, _), episodes = budget_of(600), PairedEpisodes("validate")
    episodes.play({"short": lasting(1), "long": lasting(50)}, 10, budget, budget.left)
    assert len(episodes.of(lasting(50)).scores) == 10 and budget.spent == 510


@given(
    st.lists(st.integers(1, 200), min_size=1, max_size=6),
    st.lists(st.integers(1, 40), max_size=4),
    st.integers(0, 9000),
)
def test_play_keeps_to_its_steps_and_to_consecutive_seeds(lengths, counts, steps):
    (budget, _), episodes = budget_of(steps), PairedEpisodes("validate")
    specs = {str(place): lasting(length) for place, length in enumerate(lengths)}
    for count in counts:
        episodes.play(specs, count, budget, budget.left)
    assert budget.spent <= steps
    for spec in specs.values():
        scores = episodes.of(spec).scores
        assert scores == list(range(len(scores))) and len(scores) <= max(counts, default=0)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=12), st.integers(0, 20_000), st.sampled_from([None, 5]))
def test_a_race_never_passes_a_given_budget_however_wrong_its_guess_of_lengths(lengths, steps, block):
    (budget, _), specs = budget_of(steps), {f"m{place}": lasting(one, place) for place, one in enumerate(lengths)}
    ranking = Validation(PairedEpisodes("validate"), budget, block).race(specs, steps, 2)
    assert sorted(ranking) == sorted(specs) and budget.spent <= steps


def test_named_validation_episodes_raise_a_default_budget():
    (budget, _), specs = budget_of(100, is_given=False), {"a": lasting(10, "a"), "b": lasting(10, "b")}
    Validation(PairedEpisodes("validate"), budget, block=15).race(specs, 0, 2)
    assert (budget.spent, budget.left) == (600, 100)


def test_twins_race_as_one_and_stand_together():
    (budget, jobs), specs = budget_of(1000), {"a": lasting(1), "b": lasting(2), "twin": lasting(1)}
    assert Validation(PairedEpisodes("validate"), budget).race(specs, 1000, 1) == ["a", "twin", "b"]
    assert {job.method for job in jobs} == {"a", "b"}
