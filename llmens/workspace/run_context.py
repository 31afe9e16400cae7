"""One repeat of a study in one run of a stage, and the loading of its pool, labellers and learnt weights."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import Pool, load_pool
from llmens.core.errors import UserError
from llmens.core.files import file_digest
from llmens.core.user_code import IN_PROCESS
from llmens.envs.checking import EnvPool
from llmens.experience.collector import Collector, weights_path
from llmens.experience.jobs import PoolJob
from llmens.experience.snapshots import stored_situations
from llmens.policies.spec import Resources
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import load_labeller, needs_llm
from llmens.workspace.llm_access import open_llm
from llmens.workspace.paths import Workspace, agent_path, labeller_path
from llmens.workspace.plans import EvaluatePlan, TrainPlan
from llmens.workspace.pool_record import FINDINGS, TEST_FINDINGS, stored_findings


@dataclass(frozen=True)
class RunContext:
    """What a job needs to load one repeat's pool. The plan holds only the members that play.

    Instances compare by `token` alone, so that a worker can cheaply tell whether it has that run loaded.
    """

    workspace: Workspace = field(compare=False)
    plan: TrainPlan = field(compare=False)
    repeat: int = field(compare=False)
    max_steps: int = field(compare=False)
    staging_dir: Path | None = field(compare=False)
    """The stage's new output. It is None for a command that only reads."""
    train: Path | None = field(default=None, compare=False)
    """The output of `train`, where that stage has not published it yet."""
    earlier: Sequence[Path] = field(default=(), compare=False)
    """The outputs of the earlier stages, whose episodes a job may learn from."""
    findings_file: str = field(default=FINDINGS, compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def member_names(self) -> list[str]:
        return [member.name for member in self.plan.members]

    @property
    def for_test(self) -> "RunContext":
        """The context of the test, which has the test environment in place of the study's if there is one."""
        if not (plan := self.plan).test_env:
            return self
        plan = plan.model_copy(update={"env": plan.test_env, "env_source": plan.test_env_source})
        return replace(self, plan=plan, findings_file=TEST_FINDINGS, token=f"{self.token}-test")

    def collector(self, device: str, open_models: ExitStack, output: Path, scratch: Path) -> Collector:
        plan, resources = self.plan, self.resources(device, open_models, output)
        stored = [*self.earlier, *filter(None, [self.staging_dir])]
        return Collector(
            resources,
            _envs(self),
            plan.seed,
            self.max_steps,
            plan.study,
            self.repeat,
            output,
            scratch,
            stored,
            plan.objective,
        )

    def resources(self, device: str, open_models: ExitStack, output: Path | None = None) -> Resources:
        """An LLM that a policy asks for stays open until `open_models` closes, and then logs its calls in `output`."""
        envs = _envs(self)

        @cache
        def labeller(name: str) -> Labeller:
            workspace, plan = self.workspace, self.plan
            if not needs_llm(name):
                return load_labeller(name, self._labeller_file(name))
            if not isinstance(plan, EvaluatePlan) or plan.llm is None:
                raise UserError("this method calls the LLM as it plays. Put `llm` back among the study's labellers.")
            situations, _ = stored_situations(workspace.finished(plan.study, "situations"), name)
            llm = open_models.enter_context(open_llm(plan.llm, workspace, plan.study, "evaluate", output, device))
            return LlmLabeller(llm, envs.info.name, plan.description or "", situations)

        return Resources(
            _pool(self, tuple(self.member_names), device), labeller, self.weights, envs=envs, device=device
        )

    def weights(self, name: str) -> Path:
        return weights_path(self.staging_dir or self.workspace.finished(self.plan.study, "evaluate"), name)

    def inputs(self, job: PoolJob[Any]) -> list[Any]:
        """List what a job's result depends on. Members that it does not play are no part of it, so a pool can grow."""
        plan, spec, used = self.plan, job.spec, job.members(self.member_names)
        code = sorted(content for name, content in plan.inputs.items() if name.partition("@")[0].endswith(".py"))
        members = [
            one.model_dump() if isinstance(one, FunctionMember) else _digest(self, self._agent_file(one.name))
            for one in plan.members
            if one.name in used
        ]
        inputs = [plan.env.model_dump(mode="json"), plan.env_source, code, plan.seed, self.repeat, self.max_steps]
        inputs += [plan.objective.model_dump(), members, [self._temperatures.get(name) for name in used]]
        if spec.calls_llm:
            situations, _ = stored_situations(self.workspace.finished(plan.study, "situations"), "llm")
            inputs += [plan.model_dump(mode="json", include={"llm", "description"}), repr(situations)]
        elif spec.labeller_name:
            inputs.append(_digest(self, self._labeller_file(spec.labeller_name)))
        if spec.weights_name and not job.learns_weights:
            inputs.append(file_digest(self.weights(spec.weights_name)))
        references = [spec.labeller_name, *(actor.function for actor in spec.actors)]
        if any(str(one).startswith(f"{IN_PROCESS}:") for one in references):  # nothing shows a change to these objects
            inputs.append(self.token)
        return inputs

    @property
    def _train(self) -> Path:
        return self.train or self.workspace.finished(self.plan.study, "train")

    @property
    def _temperatures(self) -> dict[str, float]:
        return self.plan.evaluate.member_temperatures if isinstance(self.plan, EvaluatePlan) else {}

    def _agent_file(self, name: str) -> Path:
        return agent_path(self._train, self.repeat, name)

    def _labeller_file(self, name: str) -> Path:
        return labeller_path(self.workspace.finished(self.plan.study, "label"), name)


def forget_loaded_pool() -> None:
    """Free the members and environments that this process keeps for its next job."""
    for cached in (_pool, _envs, _digest):
        cached.cache_clear()


@lru_cache(maxsize=2_000)
def _digest(run: RunContext, path: Path) -> str:
    return file_digest(path)


@lru_cache(maxsize=1)
def _envs(run: RunContext) -> EnvPool:
    """The environment was checked in `train`, so no worker spends steps on checking it again."""
    return EnvPool(run.plan.env, findings=stored_findings(run._train, run.findings_file))


@lru_cache(maxsize=1)
def _pool(run: RunContext, names: tuple[str, ...], device: str) -> Pool:
    """A worker gets many jobs for the same pool, and loads it once."""
    members = {
        one.name: one if isinstance(one, FunctionMember) else run._agent_file(one.name) for one in run.plan.members
    }
    return load_pool(members, _envs(run).info, run._temperatures, device)
