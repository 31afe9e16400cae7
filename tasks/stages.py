"""One task a stage: build a draft with the library, validate it, publish it.

Each imports what it needs when it runs, since a stage is a process of its own under DVC.
"""

from collections.abc import Sequence
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from llmens.config import plans
from llmens.config.params import RuntimeSettings
from llmens.envs.make import env_info
from llmens.logs.parquet import read_table, write_table
from llmens.methods.names import AGENT_PREFIX
from llmens.study.provenance import begin, begin_report
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import PrefectJobs
from llmens_tasks.progress import progress_of


@task(cache_policy=NO_CACHE, task_run_name="gather the pool of {plan.study}")
def train(plan: plans.TrainPlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.study.train import build_pool

    staging_dir = begin(workspace, "train", plan)
    build_pool(plan, workspace, staging_dir, PrefectJobs(runtime, plan.env))
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="name the situations of {plan.study}")
def situations(plan: plans.SituationsPlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.study.situations import define_situations

    staging_dir = begin(workspace, "situations", plan)
    define_situations(plan, workspace, staging_dir, runtime.own_device)
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="profile the agents of {plan.study}")
def sample(plan: plans.SamplePlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.study.sample import sample_pool

    staging_dir = begin(workspace, "sample", plan)
    sample_pool(plan, workspace, staging_dir, PrefectJobs(runtime, plan.env))

    from llmens.logs.checks import check_steps

    check_steps(staging_dir, env_info(plan.env).actions)
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="label the frames of {plan.study}")
def label(plan: plans.LabelPlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.logs.checks import check_labels
    from llmens.study.label import label_sample

    staging_dir = begin(workspace, "label", plan)
    with progress_of(f"label {plan.study}") as on_progress:
        counts = label_sample(plan, workspace, staging_dir, runtime.own_device, on_progress)
    check_labels(staging_dir, counts)
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="aggregate the rewards of {plan.study}")
def aggregate(plan: plans.AggregatePlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.logs.checks import check_rewards
    from llmens.logs.rewards import reward_distribution
    from llmens.logs.views import views_over
    from llmens_tasks.artifacts import show_table

    staging_dir = begin(workspace, "aggregate", plan)
    sampled, labelled, defined = (workspace.finished(plan.study, stage) for stage in ("sample", "label", "situations"))
    table = reward_distribution(sampled, labelled, plan.interval, plan.aggregate)
    named = views_over([defined, labelled], ["situations"]).sql("FROM situations").df()
    methods = read_table(sampled, "episodes", ["method"])["method"].unique().to_pylist()
    check_rewards(table, [method.removeprefix(AGENT_PREFIX) for method in methods], named, plan.interval)
    write_table(staging_dir, "reward_distribution", table)
    shown = table.to_pandas().merge(named)[["repeat", "labeller", "name", "agent", "mean", "std", "steps"]]
    show_table(f"rewards {plan.study}", shown.rename(columns={"name": "situation"}), "Mean reward a step")
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="evaluate the methods of {plan.study}")
def evaluate(plan: plans.EvaluatePlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    from llmens.study.evaluate import evaluate_pool
    from llmens.study.label import LabelSummary

    staging_dir = begin(workspace, "evaluate", plan)
    evaluate_pool(plan, workspace, staging_dir, PrefectJobs(runtime, plan.env))

    from llmens.logs.checks import check_labels, check_steps

    check_steps(staging_dir, env_info(plan.env).actions)
    audits = LabelSummary.load(workspace.finished(plan.study, "label")).audits
    check_labels(staging_dir, {audit.labeller: len(audit.situations) for audit in audits})
    return workspace.publish(staging_dir)


@task(cache_policy=NO_CACHE, task_run_name="write the report")
def report(studies: Sequence[plans.ReportPlan], workspace: Workspace) -> Path:
    from llmens.logs.views import translate_errors
    from llmens.report.write import write_report
    from llmens.study.findings import gather_findings
    from llmens_tasks.artifacts import show_table

    with translate_errors():
        findings = [gather_findings(plan, workspace) for plan in studies]
    staging_dir = begin_report(workspace, [plan.study for plan in studies])
    results = write_report(staging_dir, findings, studies[0].seed)
    for study, table in results.groupby("study"):
        show_table(f"results {study}", table.drop(columns=["study", "env"]), "Test scores; gain is over best_single")
    return workspace.publish(staging_dir)
