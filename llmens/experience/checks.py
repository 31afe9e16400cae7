"""Great Expectations suites that decide whether a stage's output may be published.

Each function returns the claims that held, and adds them to `checks.json` in the folder that it checks.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig

from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.envs.actions import ActionSpace
from llmens.experience.parquet import read_table
from llmens.experience.views import sql_file, views_over

MAX_UNLABELLED = 0.5
_FEW_UNLABELLED = f"at most {MAX_UNLABELLED:.0%} of frames are unlabelled"
_CURES = {_FEW_UNLABELLED: " (mend the rules, or use a model that follows the format; `llm_calls` has its replies)"}
_one_at_a_time = threading.Lock()  # Great Expectations keeps the batch in one context for the whole process


def check_steps(folder: Path, actions: ActionSpace) -> list[str]:
    bounds = {"low": actions.low.tolist(), "high": actions.high.tolist()}
    facts = views_over([folder], ["steps", "episodes"]).execute(sql_file("episode_facts"), bounds).df()
    return _validate(
        folder,
        "steps",
        facts,
        "episode",
        {
            "there is at least one episode": gxe.ExpectTableRowCountToBeBetween(min_value=1),
            "each episode is logged once": gxe.ExpectColumnValuesToBeUnique(column="episode"),
            "each episode has steps and a score": gxe.ExpectColumnValuesToNotBeNull(column="misplaced_steps"),
            "no episode has a gap or a doubled step": _at_most("misplaced_steps", 0),
            "each step has an action and a finite reward": _at_most("broken_steps", 0),
            "step rewards sum to the episode's score": _at_most("score_error", 1e-9),
            "no action lies below the action space": _at_most("actions_too_low", 0),
            "no action lies above the action space": _at_most("actions_too_high", 0),
        },
    )


def check_labels(folder: Path, situations: Mapping[str, int]) -> list[str]:
    """Check the labels against the number of `situations` that each labeller has."""
    query = """
        SELECT labeller, min(situation) AS lowest, max(situation) AS highest,
            avg((situation IS NULL)::INT) AS unlabelled,
            count(*) FILTER ((situation IS NULL) = (status = 'ok')) AS wrong_status,
            count(*) - count(DISTINCT (repeat, phase, method, episode, step)) AS doubled
        FROM labels GROUP BY ALL
    """
    facts = views_over([folder], ["labels"]).execute(query).df()
    if facts.empty:
        return []
    facts["beyond"] = (facts["highest"] + 1 - facts["labeller"].map(situations)).astype(float)
    return _validate(
        folder,
        "labels",
        facts.astype({"lowest": float}),
        "labeller",
        {
            "each labeller is known": gxe.ExpectColumnValuesToBeInSet(column="labeller", value_set=list(situations)),
            "each situation is known": _at_most("beyond", 0),
            "no situation is negative": gxe.ExpectColumnValuesToBeBetween(column="lowest", min_value=0),
            "a label has a situation exactly when its status is ok": _at_most("wrong_status", 0),
            "no step is labelled twice": _at_most("doubled", 0),
            _FEW_UNLABELLED: _at_most("unlabelled", MAX_UNLABELLED),
        },
    )


def check_rewards(folder: Path, agents: Sequence[str], situations: pd.DataFrame, interval: int) -> list[str]:
    cells = read_table(folder, "reward_distribution").to_pandas()
    if cells.empty:
        return []
    cells["situation"] = cells["labeller"] + " " + cells["situation"].astype(str)
    cells["cell"] = cells["agent"] + " in " + cells["situation"] + ", repeat " + cells["repeat"].astype(str)
    cells["steps_a_segment"] = cells["steps"] / cells["segments"]
    known = list(situations["labeller"] + " " + situations["situation"].astype(str))
    return _validate(
        folder,
        "the reward distribution",
        cells,
        "cell",
        {
            "each cell stands once": gxe.ExpectColumnValuesToBeUnique(column="cell"),
            "each agent is known": gxe.ExpectColumnValuesToBeInSet(column="agent", value_set=list(agents)),
            "each situation is known": gxe.ExpectColumnValuesToBeInSet(column="situation", value_set=known),
            "each cell has a mean": gxe.ExpectColumnValuesToNotBeNull(column="mean"),
            "no spread is negative": gxe.ExpectColumnValuesToBeBetween(column="std", min_value=0),
            "a segment has 1 to K steps": gxe.ExpectColumnValuesToBeBetween(
                column="steps_a_segment", min_value=1, max_value=interval
            ),
        },
    )


def _at_most(column: str, limit: float) -> Any:
    return gxe.ExpectColumnValuesToBeBetween(column=column, max_value=limit)


@cache
def _batch_definition() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return (
        context.data_sources.add_pandas("logs").add_dataframe_asset("facts").add_batch_definition_whole_dataframe("all")
    )


def _validate(
    folder: Path, what: str, facts: pd.DataFrame, name_column: str, expectations: Mapping[str, Any]
) -> list[str]:
    with _one_at_a_time:
        batch = _batch_definition().get_batch({"dataframe": facts})
        suite = gx.ExpectationSuite(what)
        for claim, expectation in expectations.items():
            expectation.meta = {"claim": claim}
            suite.add_expectation(expectation)
        results = batch.validate(suite, result_format="SUMMARY").results
    by_claim = {result.expectation_config.meta["claim"]: result for result in results}
    failures = []
    for claim in expectations:
        if not by_claim[claim].success:
            rows = by_claim[claim].result.get("partial_unexpected_index_list", [])[:3]
            where = f" (not so in: {'; '.join(facts.loc[rows, name_column])})" if rows else ""
            failures.append(f"\n  expected that {claim}{_CURES.get(claim, '')}{where}")
    if failures:
        raise UserError(f"{what} failed validation, so nothing was published:{''.join(failures)}")
    path = folder / "checks.json"
    suites = read_json(path, "checks")["suites"] if path.exists() else {}
    suites[what] = [{"claim": claim, "success": bool(by_claim[claim].success)} for claim in expectations]
    write_json(path, "checks", {"suites": suites})
    return list(expectations)
