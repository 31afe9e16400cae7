"""What `situations.html.jinja` shows of a study: its scores by condition, and each labeller's situations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from llmens.core.statistics import corrected_level
from llmens.envs.config import condition_index
from llmens.experience.names import parse_name
from llmens.methods.choices import Choices
from llmens.methods.tables import TableSpec
from llmens.report.comparison import PairedScores, gain_of, in_order, verdict_of
from llmens.report.method_names import title_of
from llmens.report.results import StudyResults
from llmens.report.situation_figures import reward_grid, rewards_figure
from llmens.report.situation_rows import situation_table
from llmens.report.study_data import StudyData

_ORDER = ["rules", "llm", "student", "tree", "cluster"]
_MOST_AGENTS = 12


def labeller_parts(data: StudyData, picture: Callable[..., dict[str, Any]]) -> list[dict[str, Any]]:
    """`picture` embeds a figure under a name. The labeller `shuffled` is left out, since its labels are random."""
    parts, names = [], sorted(set(data.situations["labeller"]) - {"shuffled"})
    for name in sorted(names, key=lambda name: [*_ORDER, name].index(name)):
        situations = data.situations[data.situations["labeller"] == name].sort_values("situation")
        cells = data.reward_distribution.query("labeller == @name and repeat == 0").dropna(subset="mean")
        is_drawn = len(cells) and not (data.sampled and data.sampled.tie)
        grid = reward_grid(cells, data.situation_names(name)) if is_drawn else None
        parts.append(
            {
                "name": name,
                "situations": situations,
                "table": situation_table(name, situations, data.sampled),
                "rewards": None if grid is None else picture(rewards_figure(grid), "rewards", name),
                "hidden_agents": 0 if grid is None else cells["agent"].nunique() - grid.shape[1],
                "tables": [_tables_on(name, choices) for choices in data.choices],
            }
        )
    return parts


def condition_part(data: StudyData, results: StudyResults) -> dict[str, Any] | None:
    """Return the mean scores under each condition, and the gains of `selected`, whose intervals hold together."""
    if not (count := len(data.conditions)) or (data.test_env and not data.has_reference):
        return None
    episodes = data.reference if data.test_env else results.episodes  # a test environment has no conditions
    scores = PairedScores(episodes)
    scores = scores if scores.objective.share == 1 else scores.measure("return")

    def conditions_of(scores: pd.DataFrame | pd.Series) -> Any:
        return np.array([condition_index(seed, count) for seed in scores.index.get_level_values("seed")])

    table, lead = scores.table, scores.lead("selected")
    means = table.groupby(conditions_of(table)).mean().reindex(range(count))
    ranked = table.mean().sort_values(ascending=False, kind="stable").index
    agents = [method for method in ranked if parse_name(method).is_agent]
    first = ["selected", "best_single", *agents[:_MOST_AGENTS]]
    leads = [lead[conditions_of(lead) == place].dropna() for place in range(count)]
    gains = [gain_of(own, results.seed, corrected_level(count)) if len(own) else None for own in leads]
    return {
        "conditions": data.conditions,
        "heading": "Mean score" + " on env" * bool(data.test_env)
        if scores.objective == results.scores.objective
        else "Mean return",
        "episodes": list(map(len, leads)),
        "first": {title_of(method): means[method].tolist() for method in first},
        "others": {title_of(method): means[method].tolist() for method in ranked if method not in first},
        "gains": [(gain, verdict_of(gain) if gain else "unclear") for gain in gains],
    }


def _tables_on(labeller: str, choices: Choices) -> dict[str, TableSpec]:
    """Return the tables of who acts in each situation of one labeller, by method."""
    return {
        method: spec
        for method in in_order(choices.recipes)
        if isinstance(spec := choices.recipes[method], TableSpec) and spec.labeller == labeller
    }
