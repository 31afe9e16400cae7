"""One repeat of a study in one run of a stage, and the loading of its pool, labellers and learnt weights."""

import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import Pool, load_pool
from llmens.config.plans import EvaluatePlan, TrainPlan
from llmens.core.errors import UserError
from llmens.envs.checking import EnvPool
from llmens.methods.jobs import weights_path
from llmens.policies.spec import Resources
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import load_labeller, needs_llm
from llmens.study.llm_access import open_llm
from llmens.study.pool_record import with_playing_members
from llmens.study.provenance import identity
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace, agent_path, labeller_path


@dataclass(frozen=True)
class RunContext:
    """What a job needs to load one repeat's pool.

    Instances compare by `token` alone, so that a worker can cheaply tell whether it has that pool loaded.
    """

    workspace: Workspace = field(compare=False)
    plan: TrainPlan = field(compare=False)
    repeat: int = field(compare=False)
    max_steps: int = field(compare=False)
    staging_dir: Path | None = field(compare=False)
    """The stage's new output. It is None for a command that only reads."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def resources(self, device: str, open_models: ExitStack, output: Path | None = None) -> Resources:
        """An LLM that a policy asks for stays open until `open_models` closes, and then logs its calls in `output`."""
        pool, envs = _pool_and_envs(self, device)

        @cache
        def labeller(name: str) -> Labeller:
            workspace, plan = self.workspace, self.plan
            if not needs_llm(name):
                return load_labeller(name, labeller_path(workspace.finished(plan.study, "label"), name))
            if not isinstance(plan, EvaluatePlan) or plan.llm is None:
                raise UserError("this method calls the LLM as it plays. Put `llm` back among the study's labellers.")
            situations, _ = stored_situations(workspace.finished(plan.study, "situations"), name)
            llm = open_models.enter_context(open_llm(plan.llm, workspace, plan.study, "evaluate", output, device))
            return LlmLabeller(llm, envs.info.name, plan.description or "", situations)

        return Resources(pool, labeller, self.weights, envs=envs, device=device)

    def weights(self, name: str) -> Path:
        return weights_path(self.staging_dir or self.workspace.finished(self.plan.study, "evaluate"), name)

    @property
    def temperatures(self) -> dict[str, float]:
        return self.plan.evaluate.member_temperatures if isinstance(self.plan, EvaluatePlan) else {}

    @cached_property
    def inputs(self) -> list[Any]:
        """What every job of this run depends on."""
        plan = self.plan
        pool = identity(self.workspace, plan.study, "train")
        return [pool, sorted(plan.inputs.values()), self.repeat, self.max_steps, self.temperatures]

    @property
    def llm_inputs(self) -> Any:
        return self.plan.model_dump(mode="json", include={"llm", "description"})


def forget_loaded_pool() -> None:
    """Free the members and environments that this process keeps for its next job."""
    _pool_and_envs.cache_clear()


@lru_cache(maxsize=1)
def _pool_and_envs(run: RunContext, device: str) -> tuple[Pool, EnvPool]:
    """A worker gets many jobs for the same pool, and loads it once."""
    plan, envs = with_playing_members(run.plan, run.workspace), EnvPool(run.plan.env)
    train = run.workspace.finished(plan.study, "train")
    members = {
        one.name: one if isinstance(one, FunctionMember) else agent_path(train, run.repeat, one.name)
        for one in plan.members
    }
    return load_pool(members, envs.info, run.temperatures, device), envs
