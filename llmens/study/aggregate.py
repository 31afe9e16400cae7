"""`aggregate`: each agent's mean reward in each situation."""

from pathlib import Path

import pandas as pd

from llmens.config.plans import AggregatePlan
from llmens.logs.parquet import write_table
from llmens.logs.rewards import reward_distribution
from llmens.logs.views import views_over
from llmens.study.workspace import Workspace


def aggregate_sample(plan: AggregatePlan, workspace: Workspace, staging_dir: Path) -> pd.DataFrame:
    """Write the reward distribution, and return the table of the situations that it refers to."""
    sampled, labelled, defined = (workspace.finished(plan.study, stage) for stage in ("sample", "label", "situations"))
    rewards = reward_distribution(sampled, labelled, plan.interval, plan.aggregate)
    write_table(staging_dir, "reward_distribution", rewards)
    return views_over([defined, labelled], ["situations"]).sql("FROM situations").df()
