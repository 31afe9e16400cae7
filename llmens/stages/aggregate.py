"""`aggregate`: each agent's mean reward in each situation."""

import pandas as pd

from llmens.experience.parquet import write_table
from llmens.experience.rewards import reward_distribution
from llmens.experience.views import views_over
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import AggregatePlan


def build(plan: AggregatePlan, run: StageRun) -> None:
    rewards = reward_distribution(run.finished("sample"), run.finished("label"), plan.interval, plan.aggregate)
    write_table(run.staging_dir, "reward_distribution", rewards)


def defined_situations(run: StageRun) -> pd.DataFrame:
    """Return the table of the situations that the reward distribution refers to."""
    return views_over([run.finished("situations"), run.finished("label")], ["situations"]).sql("FROM situations").df()
