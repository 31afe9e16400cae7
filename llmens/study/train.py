"""`train`: every member of the pool as a checkpoint of ours, trained here or read from another tool's file."""

import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from llmens.agents.agent import FileMember, FunctionMember
from llmens.agents.live import check_code_agents
from llmens.agents.pool import code_agent
from llmens.config.plans import TrainPlan
from llmens.core.errors import UserError
from llmens.core.files import digest, read_arrays, write_arrays, write_json
from llmens.core.progress import OnProgress, Progress
from llmens.core.user_code import import_function
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.envs.make import env_info
from llmens.logs.parquet import write_table
from llmens.methods.trained_longer import member_seed
from llmens.study.jobs import RunJobs
from llmens.study.pool_record import PoolRecord
from llmens.study.workspace import Workspace, agent_path
from llmens.training.settings import TrainedMember

logger = logging.getLogger(__name__)

TRAINING_VERSION = "145342f82e835e45e542d0904cd6f2ff5056988eb585929e1f07ca58c781b3a8"
"""Part of each stored member's key. Replace it with any new text when training comes to give other weights."""


@dataclass(frozen=True)
class TrainJob:
    """A job that trains into the store of members, where a finished one is found and an unfinished one resumes."""

    name: str
    env: EnvConfig
    member: TrainedMember
    seed: int
    folder: Path
    task = "train_agent"
    calls_llm = False
    test_episodes = 0

    @property
    def agent(self) -> Path:
        return self.folder / "agent.safetensors"

    def curve(self) -> list[tuple[int, float]] | None:
        """Return the learning curve, or None if the member is unfinished or its stored files are damaged."""
        if not (self.folder / "curve.safetensors").exists():
            return None
        try:
            read_arrays(self.agent, "agent")
            _, curve = read_arrays(self.folder / "curve.safetensors", "curve")
        except (UserError, FileNotFoundError):
            logger.warning("The stored agent %s is damaged, so it is trained again.", self.member.name)
            (self.folder / "curve.safetensors").unlink()
            return None
        return list(zip(curve["step"].tolist(), curve["score"].tolist(), strict=True))

    def run(self, device: str, on_progress: OnProgress) -> None:
        from llmens.training.loop import TrainingProgress, train

        def report(progress: TrainingProgress) -> None:
            note = "" if progress.recent_score is None else f"recent score {progress.recent_score:.1f}"
            on_progress(Progress(progress.step, progress.total, "steps", note))

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):  # two studies may share a member
            if self.curve() is not None:
                return
            trained = train(self.env, self.member.settings, self.seed, self.folder, device=device, progress=report)
            trained.checkpoint.save(self.agent)
            steps, scores = np.array(trained.curve, np.float64).reshape(-1, 2).T
            curve = {"step": steps.astype(np.int64), "score": scores}
            write_arrays(self.folder / "curve.safetensors", "curve", {}, curve)


def build_pool(plan: TrainPlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs) -> None:
    env = env_info(plan.env)
    functions = [member for member in plan.members if isinstance(member, FunctionMember)]
    code = [code_agent(import_function(one.function), env, one.kind, one.name) for one in functions]
    check_code_agents(code, plan.env)
    files, notices = _import_files(plan, workspace, staging_dir, run_jobs)
    jobs = {
        (repeat, member.name): _job(plan, workspace, env, repeat, member)
        for repeat in range(plan.repeats)
        for member in plan.members
        if isinstance(member, TrainedMember)
    }
    unfinished = [job for job in jobs.values() if job.curve() is None]
    if jobs:
        reused = "; an earlier run trained the others" * (len(unfinished) < len(jobs))
        logger.info("Training %d of %d agents%s.", len(unfinished), len(jobs), reused)
    run_jobs(unfinished)
    curves = []
    for (repeat, name), job in jobs.items():
        agent_path(staging_dir, repeat, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(job.agent, agent_path(staging_dir, repeat, name))
        origin = {"study": plan.study, "repeat": repeat, "agent": name}
        curves += [origin | {"step": step, "score": score} for step, score in job.curve() or []]
    write_table(staging_dir, "learning_curves", curves)
    if conditions := [
        {"study": plan.study, "number": number, "condition": one.name, "env_kwargs": json.dumps(one.kwargs)}
        for number, one in enumerate(plan.env.conditions)
    ]:
        write_table(staging_dir, "conditions", conditions)
    found = {"files": record} if (record := files.model_dump(mode="json", exclude_defaults=True)) else {}
    write_json(staging_dir / "pool.json", "pool", {"env": env.model_dump(), "notices": notices, **found})


def _import_files(
    plan: TrainPlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs
) -> tuple[PoolRecord, list[str]]:
    """Convert and check the members that come from files, before any time is spent on training."""
    if not any(isinstance(member, FileMember) for member in plan.members):
        return PoolRecord(), []
    from llmens.study.file_members import import_files

    record, notices = import_files(plan, workspace, staging_dir, run_jobs)
    for notice in notices:
        logger.warning("%s", notice)
    return record, notices


def _job(plan: TrainPlan, workspace: Workspace, env: EnvInfo, repeat: int, member: TrainedMember) -> TrainJob:
    """Build a member's job. Its key has the defaults filled in, so spelling one out names the same agent."""
    seed, settings = member_seed(plan.seed, repeat, member), member.settings.suited_to(env)
    layout = ["channels first"] * env.channels_first  # release 0.1 trained on the wrong axis of such images
    layout += ["masked"] * env.masked  # and ignored masks
    config = member.training_env(plan.env)
    key = digest([config.model_dump(), plan.env_source, settings.model_dump(), seed, TRAINING_VERSION, *layout])
    name = f"train {plan.study} {member.name}" + (f" (repeat {repeat})" if plan.repeats > 1 else "")
    return TrainJob(name, config, member, seed, workspace.members / key)
