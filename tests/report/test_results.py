import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from llmens.experience.parquet import SCHEMAS
from llmens.report.results import results_table
from tests.report.synthetic import episodes_of

BEST = 100 + 30 * np.sin(np.arange(40))
NOISE = np.tile([-3.0, -1, 1, 3], 10)
"""Its mean is 0, and its standard error over 40 episodes 0.358."""


def results(**scores):
    episodes = episodes_of({"random": BEST - 80 + NOISE, "best_single": BEST, "selected": BEST, **scores})
    return results_table("study", "Env-v0", episodes, seed=0).set_index("method")


def test_pairing_finds_a_gain_far_smaller_than_the_spread_of_the_scores():
    table = results(selected=BEST + 2 + NOISE, worse=BEST - 2 + NOISE)
    assert table.loc["selected", ["n", "gain", "verdict"]].tolist() == [40, pytest.approx(2), "better"]
    # 0.358 * (2.023 + 0.177): Student's t and the allowance for skew.
    assert table.loc["selected", ["gain_low", "gain_high"]].tolist() == pytest.approx([1.21, 2.79], abs=0.01)
    assert table.loc["selected", "ci_low"] < table.loc["best_single", "mean"]
    assert table.loc["worse", "verdict"] == "worse"
    assert table["episodes_to_settle"].isna().all()


def test_only_the_primary_comparison_escapes_the_correction():
    slightly_better = BEST + 0.9 + NOISE  # t = 2.5
    table = results(selected=slightly_better, **{f"vote{index}": slightly_better + index for index in range(10)})
    assert table.loc[["selected", "vote0"], "verdict"].tolist() == ["better", "unclear"]
    assert table.loc["vote0", "gain_low"] < 0 < table.loc["selected", "gain_low"]
    assert table.loc["vote0", "episodes_to_settle"] > 40


def test_aliases_change_no_interval_and_a_real_rival_widens_it():
    real = {"selected": BEST + 5 + NOISE, "boltzmann_add": BEST + 1 + NOISE}
    aliases = {
        "average_probability": real["boltzmann_add"],
        "search:rules": real["selected"],
        "agent:best": BEST,
        "llm_ens": BEST[:10],
    }
    alone, beside_aliases, beside_rival = (
        results(**real, **more).loc["boltzmann_add", "gain_low"] for more in ({}, aliases, {"vote": BEST - NOISE})
    )
    assert alone == pytest.approx(1 - 0.358 * (2.331 + 0.226), abs=0.02)  # two comparisons, `random` being the other
    assert beside_rival < beside_aliases == alone


def test_repeats_of_one_policy_are_one_sample_and_repeats_of_different_policies_are_not():
    scores = {"random": [BEST - 80] * 2, "best_single": [BEST] * 2}
    scores |= {"vote": [BEST + 2 + NOISE, BEST + 3 + NOISE], "selected": [BEST + 2 + NOISE, BEST + 3.5 + NOISE]}
    episodes = episodes_of(scores)
    table = results_table("", "", episodes.assign(same_policy=episodes["method"] != "selected"), 0).set_index("method")
    one_run = results_table("", "", episodes.assign(repeat=0), 0).set_index("method")
    assert table.loc["vote"].equals(one_run.loc["vote"])
    assert table.loc[["vote", "selected"], "verdict"].tolist() == ["better", "unclear"]


def test_a_method_below_random_play_is_not_better_however_far_it_beats_the_best_agent():
    selected = results(random=BEST + 50, selected=BEST + 20 + NOISE).loc["selected"]
    assert selected["gain_low"] > 0
    assert selected["verdict"] == "unclear"
    assert pd.isna(selected["episodes_to_settle"])


def test_a_method_barely_above_random_play_is_told_how_many_episodes_would_settle_that():
    selected = results(random=BEST + 19.8, selected=BEST + 20 + NOISE).loc["selected"]
    assert selected["verdict"] == "unclear"
    assert selected["episodes_to_settle"] == pytest.approx(7.85 * 5.128 / 0.2**2, rel=0.01)


def test_no_number_of_episodes_tells_a_method_from_itself():
    selected = results().loc["selected"]
    assert selected[["gain", "gain_low", "gain_high", "verdict"]].tolist() == [0, 0, 0, "unclear"]
    assert pd.isna(selected["episodes_to_settle"])


def test_a_method_that_played_few_seeds_is_paired_on_those_and_has_no_bounds():
    table = results(two=BEST[:2] + np.array([4, 6]), one=BEST[:1] + 7)
    assert table.loc[["two", "one"], "n"].tolist() == [2, 1]
    assert table.loc[["two", "one"], "gain"].tolist() == pytest.approx([5, 7])
    assert table.loc[["two", "one"], ["ci_low", "ci_high", "gain_low", "gain_high"]].isna().all(axis=None)
    assert table.loc[["two", "one"], "verdict"].tolist() == ["unclear", "unclear"]
    assert table.loc["two", "episodes_to_settle"] == 7  # the first n with 2 / 2**n below 0.05 / 3
    assert table.loc["one", ["std", "episodes_to_settle"]].isna().all()


def test_equal_gains_leave_room_for_losses_that_were_not_met():
    table = results(random=[-200] * 40, best_single=[-200] * 40, selected=[-120] * 40)
    # With probability 0.025, all of 40 episodes miss an outcome whose share is 8.81%.
    assert table.loc["selected", ["gain_low", "gain_high"]].tolist() == pytest.approx([65.9, 94.1], abs=0.01)
    assert table.loc["selected", "verdict"] == "better"


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1, "unclear"),
        (0.1 + 0.2 - 0.3, 0, "unclear"),
        (np.nextafter(np.float32(0.6), np.float32(1)), np.float32(0.6), "unclear"),
        (2e-9, 1e-9, "better"),
        (1e9 + 1, 1e9, "better"),
    ],
)
def test_rounding_noise_is_no_gain_and_a_small_gain_is_no_noise(ours, theirs, verdict):
    selected = results(random=[-1] * 40, best_single=[theirs] * 40, selected=[ours] * 40).loc["selected"]
    assert selected["verdict"] == verdict and (selected["gain"] == 0) == (verdict == "unclear")


def test_the_same_episode_on_every_seed_is_one_observation():
    episodes = episodes_of({"random": NOISE, "best_single": [5] * 40, "selected": [9] * 40})
    table = results_table("study", "Env-v0", episodes, 0, same_episode=True)
    assert table["gain"].tolist() == [-5, 0, 4] and set(table["verdict"]) == {"unclear"}
    assert table[["ci_low", "gain_low", "gain_high", "episodes_to_settle"]].isna().all(axis=None)


@pytest.mark.parametrize(("random", "verdict"), [([0] * 6, "better"), ([0, 0, 0, 0, 0, 9], "unclear")])
def test_a_few_episodes_of_random_play_withhold_a_verdict_only_if_they_score_more(random, verdict):
    """The task is hard, and nobody else solves its first seeds."""
    assert (
        results(random=random, best_single=[0] * 40, selected=[0] * 8 + [1] * 32).at["selected", "verdict"] == verdict
    )


def test_a_gain_in_one_pool_of_three_is_unclear_however_many_episodes_show_it():
    scores = {"random": [BEST - 80] * 3, "best_single": [BEST] * 3, "selected": [BEST + 30 + NOISE, BEST, BEST]}
    table = results(**scores, first_pool_only=[BEST + 30 + NOISE])
    assert table.loc["selected", ["n", "gain", "verdict"]].tolist() == [120, pytest.approx(10), "unclear"]
    assert table.loc["selected", "episodes_to_settle"] == 26 * 40  # 7.85 * 300 / 10**2 + 1.92 repeats
    assert pd.isna(table.loc["first_pool_only", "gain_low"])


def test_the_table_has_the_stored_columns_and_ignores_the_order_of_the_episodes():
    episodes = episodes_of(
        {"selected": BEST + NOISE, "agent:10": BEST, "agent:2": BEST, "best_single": BEST, "random": NOISE}
    )
    table = results_table("study", "Env-v0", episodes, seed=0)
    assert list(table.columns) == SCHEMAS["results"].names
    assert table["method"].tolist() == ["random", "agent:2", "agent:10", "best_single", "selected"]
    assert table.equals(results_table("study", "Env-v0", episodes.sample(frac=1, random_state=0), seed=0))


def test_results_load_without_matplotlib():
    check = "import sys, llmens.report.results; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
