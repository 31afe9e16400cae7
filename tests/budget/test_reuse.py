"""A second run goes on from stored steps, unless a replay shows that they are stale."""

import shutil

import duckdb
import pytest

from tests.budget.counted import fit

SMALL = {"budget": 6_000, "labellers": ["tree"], "search": {"fused": {"passes": 2}, "distilled": {"passes": 1}}}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reuse")
    result, counted = fit(folder / "tally", out=folder / "out", **SMALL)
    shutil.copytree(folder / "out", folder / "kept")
    return folder, result.results, counted, seeds_of(folder, "test")


@pytest.fixture
def again(first):
    """Run once more in the workspace as the first run left it."""
    folder = first[0]
    shutil.rmtree(folder / "out")
    shutil.copytree(folder / "kept", folder / "out")
    return lambda **settings: fit(folder / "tally", out=folder / "out", **SMALL | settings)


def seeds_of(folder, phase):
    files = f"{folder}/out/data/studies/*/*/episodes/*.parquet"
    return {seed for (seed,) in duckdb.sql(f"SELECT seed FROM '{files}' WHERE phase = '{phase}'").fetchall()}


def score(results, method="best_single"):
    return results.set_index("method").at[method, "mean"]


def test_the_same_run_plays_only_its_checks_and_gives_the_same_results(first, again):
    result, counted = again()
    assert result.results.equals(first[1])
    assert counted < 400


def test_a_larger_budget_goes_on_from_the_stored_steps_and_tests_on_new_seeds(first, again):
    result, counted = again(budget=12_000)
    assert result.steps <= 12_000 and counted < result.steps - first[2] / 3
    assert not seeds_of(first[0], "test") & (first[3] | seeds_of(first[0], "validate") | seeds_of(first[0], "search"))


def test_a_smaller_budget_is_not_passed_by_what_was_stored(again):
    result, counted = again(budget=3_000)
    assert counted <= 3_000 and result.steps <= 3_000


@pytest.mark.slow
def test_further_members_leave_the_episodes_of_the_others_as_they_are(first, again):
    result, counted = again(members=5)
    assert counted < result.steps - 3 * 5 * 10
    assert not seeds_of(first[0], "test") & first[3]


def test_work_is_done_again_when_the_environment_pays_otherwise(first, again, monkeypatch):
    monkeypatch.setenv("STEER_PAY", "3")
    result, counted = again()
    assert score(result.results) == pytest.approx(3 * score(first[1]))
    assert counted == result.steps <= 6_000


@pytest.mark.slow
def test_work_is_done_again_for_a_member_that_acts_otherwise(first, again, monkeypatch):
    monkeypatch.setenv("STEER_SHIFT_1", "0.9")
    result, _ = again()
    fresh, _ = fit(first[0] / "tally", **SMALL)
    assert result.results.equals(fresh.results)


def test_a_finished_run_of_an_environment_that_cannot_be_seeded_is_never_reused(tmp_path):
    settings = {
        "out": tmp_path / "out",
        "kind": "unseedable",
        "budget": 1_500,
        "labellers": [],
        "search": SMALL["search"],
    }
    for _ in range(2):
        result, counted = fit(tmp_path / "tally", **settings)
        assert counted == result.steps
