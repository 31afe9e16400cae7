"""The budget against the environment's own count of its steps."""

import logging
import re

import gymnasium
import numpy as np
import pytest

import llmens
from llmens.experience.budget import default_budget
from tests.budget.counted import KINDS, fit
from tests.pipeline.workspaces import query

QUICK = {"search": {"fused": {"passes": 2}, "distilled": {"passes": 1}}}
NAMED = [{}, {"methods": ["*"]}, {"methods": ["fused", "search:*"], "learning_controls": True}, {"episodes": 12}]


def smallest_of(error):
    return int(re.search(r"would do is \D*([\d,]+)", str(error))[1].replace(",", ""))


def drawn_case(number):
    """Every kind of environment comes in turn. The pool, the episodes, the budget and what is named are drawn."""
    rng = np.random.default_rng(number)
    return {
        "kind": KINDS[number % len(KINDS)],
        "members": int(rng.integers(1, 6)),
        "length": int(rng.choice([1, 4, 15])),
        "budget": int(np.exp(rng.uniform(np.log(1_000), np.log(12_000)))),
        "evaluate": NAMED[rng.integers(len(NAMED))],
        "workers": 2 if number % 7 == 2 else 1,
        "seed": number,
    }


@pytest.mark.parametrize(
    "number", [one if one in (3, 4) else pytest.param(one, marks=pytest.mark.slow) for one in range(24)]
)
def test_no_run_passes_its_budget_and_every_step_is_accounted_for(tmp_path, number):
    case, tally = drawn_case(number), tmp_path / "tally"
    try:
        result, counted = fit(tally, **case, **QUICK)
    except llmens.UserError as error:
        assert tally.stat().st_size <= case["budget"] < smallest_of(error)
        case["budget"] = smallest_of(error)
        result, counted = fit(tally, **case, **QUICK)
    assert counted == result.steps <= case["budget"]
    assert f"Played {counted:,} environment steps" in result.answer
    assert result.results.set_index("method").at["best_single", "n"] >= 6


@pytest.mark.parametrize("budget", [30, 900])
def test_a_small_budget_is_refused_with_one_that_gives_a_verdict(tmp_path, budget):
    with pytest.raises(llmens.UserError, match="too small for a verdict") as refusal:
        fit(tally := tmp_path / "tally", budget=budget)
    assert tally.stat().st_size <= budget
    result, counted = fit(tally, budget=(needed := smallest_of(refusal.value)), **QUICK)
    assert counted <= needed < 1_500
    assert result.results["gain_low"].notna().all()


@pytest.mark.slow
def test_named_episodes_raise_a_default_budget_and_never_a_given_one(tmp_path, caplog):
    named = {"evaluate": {"episodes": 1_200, "methods": ["best_single"]}, "labellers": [], "members": 1}
    with pytest.raises(llmens.UserError, match="too small") as refusal:
        fit(tmp_path / "tally", budget=5_000, **named)
    assert smallest_of(refusal.value) > 1_200 * 10
    with caplog.at_level(logging.INFO, "llmens"):
        result, _ = fit(tmp_path / "tally", **named)
    announced = int(re.search(r"will play up to about ([\d,]+) steps", caplog.text)[1].replace(",", ""))
    assert 1_200 * 10 < result.steps <= announced
    assert result.results.set_index("method").at["selected", "n"] == 1_200


def test_a_default_run_says_its_budget_first_keeps_to_it_and_tests_no_loser(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "llmens"):
        result, counted = fit(tmp_path / "tally", out=tmp_path / "out", **QUICK)
    announced = int(re.search(r"will play at most ([\d,]+) steps", caplog.text)[1].replace(",", ""))
    assert announced / 2 < counted <= announced
    assert set(result.results["method"]) == {"selected", "best_single", "random"}

    by_phase = dict(query(tmp_path / "out", "SELECT phase, sum(steps) FROM spending GROUP BY ALL"))
    assert set(by_phase) == {"check", "sample", "search", "validate", "test"} and sum(by_phase.values()) == counted
    assert by_phase["test"] <= announced / 4 < by_phase["search"]


@pytest.mark.parametrize(
    ("length", "limit", "budget"),
    [(1, None, 20_000), (100, None, 80_000), (30, 500, 80_000), (600, 1_000, 300_000), (2_000, None, 600_000)],
)
def test_the_default_budget_follows_the_length_of_episodes(length, limit, budget):
    assert default_budget(length, limit) == budget


class Corridor(gymnasium.Env):
    """Only 20 steps forward in a row end an episode, which random play never takes."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.place = (self.place + 1) * (action == 0)
        return self.np_random.random(1, np.float32), -1.0, bool(self.place == 20), False, {}


@pytest.mark.parametrize("budget", [2_500, None])
def test_random_play_that_never_ends_does_not_take_the_test_with_it(budget):
    settings = {"labellers": [], "runtime": {"workers": 1}, "search": {"gate_steps": 100, "fused": {"passes": 1}}}
    result = llmens.fit([lambda _: 0], Corridor, budget=budget, progress=False, **settings)
    rows = result.results.set_index("method")
    assert result.steps <= (budget or 21_000) and rows.at["selected", "n"] >= 6
    assert rows.at["random", "mean"] < rows.at["selected", "mean"] == -20
