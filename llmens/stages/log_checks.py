"""What each stage's logs must meet before they are published."""

from llmens.envs.make import env_info
from llmens.experience.checks import check_labels, check_rewards, check_steps
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.parquet import read_table, table_parts
from llmens.stages.aggregate import defined_situations
from llmens.stages.label import LabelSummary
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import AggregatePlan, EvaluatePlan, LabelPlan, Plan, SamplePlan


def validate_output(plan: Plan, run: StageRun) -> list[str]:
    """Run the Great Expectations suites of a plan's stage, and return the claims that held. Some stages have none."""
    claims, staging_dir = [], run.staging_dir
    if isinstance(plan, SamplePlan | EvaluatePlan) or (
        isinstance(plan, LabelPlan) and table_parts(staging_dir, "episodes")
    ):
        claims += check_steps(staging_dir, env_info(plan.env).action_space)
    if isinstance(plan, LabelPlan | EvaluatePlan):
        labelled = staging_dir if isinstance(plan, LabelPlan) else run.finished("label")
        audits = LabelSummary.load(labelled).audits
        claims += check_labels(staging_dir, {audit.labeller: len(audit.situations) for audit in audits})
    if isinstance(plan, AggregatePlan):
        methods = read_table(run.finished("sample"), "episodes", ["method"])["method"].unique()
        agents = [method.removeprefix(AGENT_PREFIX) for method in methods.to_pylist()]
        claims += check_rewards(staging_dir, agents, defined_situations(run), plan.interval)
    return claims
