"""`aggregate`: each agent's mean reward in each situation."""

from pathlib import Path

import pandas as pd

from llmens.config.plans import AggregatePlan
from llmens.logs.parquet import write_table
from llmens.logs.rewards import reward_distribution
from llmens.logs.views import views_over
from llmens.study.workspace import Workspace


def aggregate_sample(plan: AggregatePlan, workspace: Workspace, staging_dir: Path) -> None:
    sampled, labelled = (workspace.finished(plan.study, stage) for stage in ("sample", "label"))
    rewards = reward_distribution(sampled, labelled, plan.interval, plan.aggregate)
    write_table(staging_dir, "reward_distribution", rewards)


def defined_situations(plan: AggregatePlan, workspace: Workspace) -> pd.DataFrame:
    """Return the table of the situations that the reward distribution refers to."""
    outputs = [workspace.finished(plan.study, stage) for stage in ("situations", "label")]
    return views_over(outputs, ["situations"]).sql("FROM situations").df()
