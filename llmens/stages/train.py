"""`train`: every member of the pool as a checkpoint of ours, trained here or read from another tool's file."""

import json
import logging
import math
import shutil
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from llmens.agents.agent import FileMember, FunctionMember, Kind
from llmens.agents.functions import random_walk
from llmens.agents.pool import Pool, code_agent
from llmens.core.errors import UserError
from llmens.core.files import digest, read_arrays, write_arrays, write_json
from llmens.core.user_code import import_function
from llmens.envs.checking import CheckedEnv, EnvPool, checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.make import default_max_steps, env_info
from llmens.envs.step_count import counting_steps
from llmens.experience.budget import refuse_if_tiny
from llmens.experience.collector import Collector
from llmens.experience.jobs import RolloutJob
from llmens.experience.parquet import write_table
from llmens.experience.store import Experience, read_episodes, repeats
from llmens.importers.live import check_code_agents
from llmens.methods.trained_longer import member_seed
from llmens.policies.spec import RANDOM_PLAY, Resources, member_alone
from llmens.selection.validation import each_alone
from llmens.stages.probing import probe
from llmens.stages.stage_run import ENVIRONMENT, TEST_ENVIRONMENT, StageRun
from llmens.training.settings import TrainedMember
from llmens.workspace.jobs import OnProgress, Progress, writing_to
from llmens.workspace.paths import Workspace, agent_path
from llmens.workspace.plans import TrainPlan
from llmens.workspace.pool_record import FINDINGS, TEST_FINDINGS, PoolRecord

if TYPE_CHECKING:
    from llmens.agents.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

TRAINING_VERSION = "145342f82e835e45e542d0904cd6f2ff5056988eb585929e1f07ca58c781b3a8"
"""Part of each stored member's key. Replace it with any new text when training comes to give other weights."""
_RECORDED_STEPS = 1_000
_PROBING_SHARE = 0.05


@dataclass(frozen=True)
class TrainJob:
    """A job that trains into the store of members, where a finished one is found and an unfinished one resumes."""

    name: str
    env: EnvConfig
    member: TrainedMember
    seed: int
    folder: Path
    progress_folder: Path
    task = "train_agent"
    calls_llm = False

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

    def is_stale(self, *, has_users_code: bool) -> bool:
        """Replay the episodes that the finished member recorded. One from an earlier release has none."""
        if self.curve() is None or not (envs := EnvPool(self.env)).checked.reproducible:
            return False
        with suppress(UserError, ValueError, LookupError), closing(envs.take()) as env:
            stored = list(read_episodes(Experience([self.folder]).rows()))
            return not all(repeats(env, one, one.row["seed"]) for one in stored) if stored else has_users_code
        return True

    def _record_episodes(self, checkpoint: "Checkpoint") -> None:
        """Log an episode of the member and one of random play, which a later run replays."""
        from llmens.agents.networks import NetworkAgent

        envs = EnvPool(self.env)
        resources = Resources(Pool({"member": NetworkAgent(checkpoint)}, envs.info))
        collector = Collector(resources, envs, self.seed, _RECORDED_STEPS, output=self.folder)
        for method, spec in (("member", member_alone("member")), ("random", RANDOM_PLAY)):
            RolloutJob(method=method, spec=spec, allowance=None, episodes=1).run(collector)

    def run(self, device: str, on_progress: OnProgress) -> None:
        from llmens.training.loop import TrainingProgress, train

        on_progress = writing_to(self.progress_folder / self.folder.name, on_progress)

        def report(progress: TrainingProgress) -> None:
            note = "" if progress.recent_score is None else f"recent score {progress.recent_score:.1f}"
            on_progress(Progress(progress.step, progress.total, note))

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):  # two studies may share a member
            if self.curve() is not None:
                return
            trained = train(self.env, self.member.settings, self.seed, self.folder, device=device, progress=report)
            trained.checkpoint.save(self.agent)
            self._record_episodes(trained.checkpoint)
            steps, scores = np.array(trained.curve, np.float64).reshape(-1, 2).T
            curve = {"step": steps.astype(np.int64), "score": scores}
            write_arrays(self.folder / "curve.safetensors", "curve", {}, curve)


def build(plan: TrainPlan, run: StageRun) -> None:
    env, staging_dir = env_info(plan.env), run.staging_dir
    functions = [member for member in plan.members if isinstance(member, FunctionMember)]
    code = [code_agent(import_function(one.function), env, one.kind, one.name) for one in functions]
    if plan.budget:
        logger.info(
            "%s will play at most %s steps%s.", plan.study, f"{plan.budget:,}", " a repeat" * (plan.repeats > 1)
        )
        refuse_if_tiny(
            plan.budget, plan.env, plan.needs.episodes + plan.pool_size, plan.needs.steps, run.played().total()
        )
    with run.checking(ENVIRONMENT):
        checked = checked_env(plan.env)
        if code or any(isinstance(member, FileMember) for member in plan.members):
            random_walk(plan.env)  # which every check of an agent shares
        check_code_agents(code, plan.env)
    _write_findings(staging_dir / FINDINGS, checked)
    if plan.test_env:
        with run.checking(TEST_ENVIRONMENT):
            _write_findings(staging_dir / TEST_FINDINGS, checked_env(plan.test_env))
    if plan.objective.keys and any(isinstance(member, TrainedMember) for member in plan.members):
        _probe_before_training(
            plan, Pool({one.name: agent for one, agent in zip(functions, code, strict=True)}, env), run
        )
    files, notices = _import_files(plan, run)
    drop_stale_members(plan, run.workspace)
    jobs = _jobs(plan, run.workspace)
    _train(list(jobs.values()), plan, run)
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
    kinds = {one.name: agent.spec.kind for one, agent in zip(functions, code, strict=True)}
    kinds |= {path.stem: _kind_of(path) for path in sorted(agent_path(staging_dir, 0, "").parent.glob("*.safetensors"))}
    stochastic = [name for name, kind in kinds.items() if kind == "logits"]
    pool = {"env": env.model_dump(), "notices": notices, "stochastic": stochastic, **found}
    write_json(staging_dir / "pool.json", "pool", pool)


def _write_findings(path: Path, checked: CheckedEnv) -> None:
    write_json(path, "findings", {"conditions": [one.model_dump() for one in checked.findings]})


def _probe_before_training(plan: TrainPlan, ready: Pool, run: StageRun) -> None:
    """Other pools show what the environment reports in their first episodes. Here random play and functions must."""
    specs = each_alone(list(ready.agents)[:3]) | {"random": RANDOM_PLAY}
    for config in filter(None, [plan.env, plan.test_env]):
        steps = _PROBING_SHARE * (plan.budget or math.inf)
        probe(plan, Resources(ready, envs=EnvPool(config)), specs, default_max_steps(config), steps, run)


def _kind_of(agent: Path) -> Kind:
    from llmens.agents.checkpoint import Checkpoint

    return Checkpoint.load(agent).spec.kind


def drop_stale_members(plan: TrainPlan, workspace: Workspace) -> bool:
    """Delete the stored members whose environment has changed, and say whether there were any."""
    with counting_steps():  # training is outside the budget, and so is telling whether it must be done again
        stale = [job for job in _jobs(plan, workspace).values() if job.is_stale(has_users_code=bool(plan.env_source))]
    for job in stale:
        logger.info("%s is trained again, since its environment may have changed.", job.member.name)
        shutil.rmtree(job.folder, ignore_errors=True)  # members with equal settings share one
    return bool(stale)


def _train(jobs: list[TrainJob], plan: TrainPlan, run: StageRun) -> None:
    unfinished = [job for job in jobs if job.curve() is None]
    if jobs:
        reused = "; an earlier run trained the others" * (len(unfinished) < len(jobs))
        logger.info("Training %d of %d agents%s.", len(unfinished), len(jobs), reused)
    run.progress.begin(f"train {plan.study}", 0, sum(job.member.settings.steps for job in unfinished))
    with run.progress.watching(run.progress_folder):
        run.run_jobs(unfinished)
    run.progress.done = run.progress.total


def _import_files(plan: TrainPlan, run: StageRun) -> tuple[PoolRecord, list[str]]:
    """Convert and check the members that come from files, before any time is spent on training."""
    if not any(isinstance(member, FileMember) for member in plan.members):
        return PoolRecord(), []
    from llmens.stages.file_members import import_files

    record, notices = import_files(plan, run)
    for notice in notices:
        logger.warning("%s", notice)
    return record, notices


def _jobs(plan: TrainPlan, workspace: Workspace) -> dict[tuple[int, str], TrainJob]:
    trained = [member for member in plan.members if isinstance(member, TrainedMember)]
    return {(repeat, one.name): _job(plan, workspace, repeat, one) for repeat in range(plan.repeats) for one in trained}


def _job(plan: TrainPlan, workspace: Workspace, repeat: int, member: TrainedMember) -> TrainJob:
    """Build a member's job. Its key has the defaults filled in, so spelling one out names the same agent."""
    env = env_info(plan.env)
    seed, settings = member_seed(plan.seed, repeat, member), member.settings.suited_to(env)
    layout = ["channels first"] * env.channels_first  # release 0.1 trained on the wrong axis of such images
    layout += ["masked"] * env.masked  # and ignored masks
    config = member.training_env(plan.env)
    key = digest([config.model_dump(), plan.env_source, settings.model_dump(), seed, TRAINING_VERSION, *layout])
    name = f"train {plan.study} {member.name}" + (f" (repeat {repeat})" if plan.repeats > 1 else "")
    # Members of an environment that cannot be replayed lie among the jobs, which last only until the run has finished.
    store = workspace.members if checked_env(plan.env).reproducible else workspace.jobs / plan.study / "members"
    return TrainJob(name, config, member, seed, store / key, workspace.progress(plan.study, "train"))
