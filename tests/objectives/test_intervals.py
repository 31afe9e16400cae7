"""The objectives' figures against known answers, and their intervals against simulated truths."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from llmens.core.errors import UserError
from llmens.core.objective import Objective
from llmens.core.statistics import Interval, paired_rates_interval, rate_interval
from llmens.export.folder import Score
from llmens.export.readme import score_in_words
from llmens.report import redraw
from llmens.report.comparison import PairedScores
from llmens.report.episode_files import read_episodes, write_episodes
from llmens.report.measures import objective_remarks
from llmens.report.results import results_table
from llmens.report.text import gain_in_words, span
from llmens.workspace.params import resolve, typed_limits


@pytest.mark.parametrize(("share", "expected"), [(0.1, 0), (0.25, 0.8), (0.5, 2), (0.05, 0)])
def test_the_terms_average_to_the_mean_of_the_worst_share(share, expected):
    assert Objective(name=f"cvar:{share}").terms([9, 3, 0, 5, 1, 7, 2, 8, 4, 6]).mean() == pytest.approx(expected)


def test_rates_have_the_intervals_of_their_formulas():
    assert rate_interval(np.zeros(100)) == pytest.approx((0, 0, 1 - 0.025**0.01))
    assert rate_interval(np.arange(10) < 5) == pytest.approx((0.5, 0.1871, 0.8129), abs=1e-4)
    assert paired_rates_interval(np.zeros(98)) == pytest.approx((0, -0.0277, 0.0277), abs=1e-4)
    assert [paired_rates_interval(1.0 * (np.arange(100) < wins)).low > 0 for wins in (5, 6)] == [False, True]


@pytest.mark.parametrize(
    ("case", "size"),
    [("1% against 1%", 20), ("50% against 50%", 20), ("100% against 98%", 100), ("falls in 5%, both", 50)],
)
def test_the_interval_of_a_gain_keeps_its_level(case, size, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    assert import_module("objective_errors").miss_rates(case, size, trials=150)[0] <= 0.08


def scored(objective, **methods):
    """Each method is given as its returns and its costs."""
    rows = [
        {"method": name.replace("agent_", "agent:"), "repeat": 0, "seed": seed, "return": one, "info:cost": cost}
        for name, (returns, costs) in methods.items()
        for seed, (one, cost) in enumerate(zip(returns, np.broadcast_to(costs, len(returns)), strict=True))
    ]
    return objective.scored(pd.DataFrame(rows))


def verdict(episodes):
    return results_table("", "", episodes, 0).set_index("method").at["selected", "verdict"]


@pytest.mark.parametrize(("size", "expected"), [(49, "unclear"), (50, "better")])
def test_too_few_episodes_for_a_tail_give_no_verdict(size, expected):
    returns = np.random.default_rng(0).random(size)
    methods = {"selected": (returns + 5, 0), "best_single": (returns[::-1], 0), "random": (returns - 5, 0)}
    assert verdict(scored(Objective(name="cvar:0.1"), **methods)) == expected


@pytest.mark.parametrize(
    ("gain", "costs", "to_use", "expected"),
    [
        (5, (0, 0, 0), "selected", "better"),
        (5, (3, 0, 0), "best_single", "worse"),
        (-5, (0, 3, 0), "selected", "better"),
        (5, (3, 3, 0), "agent:safe", "unclear"),
        (5, (4, 3, 5), "best_single", "unclear"),
    ],
)
def test_keeping_a_limit_counts_before_any_gain(gain, costs, to_use, expected):
    returns, noise = np.random.default_rng(0).random((2, 30))
    levels = {"selected": gain + noise, "best_single": 0, "agent_safe": -9, "random": -20}
    methods = {name: (returns + levels[name], cost + noise) for name, cost in zip(levels, [*costs, 9], strict=True)}
    episodes = scored(Objective(limits={"cost": 1}), **methods)
    assert (PairedScores(episodes).method_to_use, verdict(episodes)) == (to_use, expected)


def test_a_cost_that_never_occurred_has_no_interval_and_shows_no_limit_to_be_kept():
    methods = dict.fromkeys(["selected", "best_single", "random"], (np.arange(20.0), 0.0))
    episodes = scored(Objective(name="-info:cost", limits={"cost": 1}), **methods)
    assert results_table("", "", episodes, 0)[["ci_low", "ci_high"]].isna().all(axis=None)
    *_, remark = objective_remarks(PairedScores(episodes), ["selected"], 0)
    assert "keeps" not in remark and "no proof: a higher total in up to about 3 of 20 episodes" in remark


def test_two_policies_that_always_succeed_may_still_differ():
    methods = dict.fromkeys(["selected", "best_single", "random"], (np.ones(20), 0))
    episodes = Objective(name="success").scored(scored(Objective(), **methods).assign(success=1.0))
    for plays_best, high in ((False, 0.126), (True, 0)):
        rows = results_table("", "", episodes.assign(plays_best=plays_best), 0).set_index("method")
        assert rows.at["selected", "gain_high"] == pytest.approx(high, abs=1e-3)


def test_a_redrawn_page_gives_no_place_to_a_method_that_breaks_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(redraw, "as_svg", lambda figure: "")
    returns, noise = np.random.default_rng(0).random((2, 30))
    methods = {"selected": (returns + 5 + noise, 3 + noise), "best_single": (returns, noise), "random": (-returns, 9)}
    episodes = scored(Objective(limits={"cost": 1}), **methods).assign(env="e", same_policy=True, same_episode=False)
    episodes = episodes.rename(columns=lambda name: name.replace("cost", "Cost, in kWh"))
    unlimited = episodes.drop(columns="limit:Cost, in kWh").assign(study="free")
    write_episodes(path := tmp_path / "e.csv", pd.concat([episodes.assign(study="held"), unlimited], ignore_index=True))
    page = redraw.redraw(read_episodes(path), "page", tmp_path).read_text()
    assert re.search(r"\| held .* worse \|\n\| free .* better \|", page) and "selected breaks it with 3." in page
    assert re.search(r"\| selected +\| +6\.[^*|]*\| +\*\*6\.", page)


def test_an_interval_has_as_many_digits_as_it_needs():
    assert span(0.21, 0.24, 1, signed=True) == "+0.21 to +0.24"
    assert span(0.004, 0.5, 1) == "0.004 to 0.500"
    assert span(0.2, 0.2, 1) == span(0.2, 0.2 + 1e-16, 1) == "0.2"
    assert gain_in_words(Interval(0.2, 0.1999, 0.2002)) == "+0.2000, interval 0.1999 to 0.2002"
    assert "499.7 to 500.1" in score_in_words(Score(mean=499.9, low=499.7, high=500.1, episodes=9))


@pytest.mark.parametrize("name", ["sucess", "cvar:1", "cvar:0", "cvar", "info:", "-return"])
def test_an_unknown_objective_is_refused_with_the_choices(name):
    content = {"studies": {"a": {"env": "CartPole-v1", "pool": "p"}}, "pools": {"p": [{"learner": "dqn"}]}}
    with pytest.raises(UserError, match=r"objective: .* Use return, success, info:KEY"):
        resolve(content | {"objective": name})


def test_a_typed_limit_may_have_dots_in_its_key():
    assert typed_limits(["episode.l=1e2", "cost = 0.5"]) == {"episode.l": 100, "cost": 0.5}
    with pytest.raises(UserError, match="KEY=VALUE"):
        typed_limits(["cost"])
