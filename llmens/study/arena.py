"""A published pool, loaded and ready to play."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from llmens.agents.agent import Agent, FunctionMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import FunctionAgent
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.config.plans import EvaluatePlan
from llmens.core.errors import UserError
from llmens.core.user_code import import_function
from llmens.envs.checking import EnvPool
from llmens.methods.build import build_policy
from llmens.methods.gate import Gate
from llmens.policies.policy import Policy
from llmens.policies.spec import PolicySpec
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import load_labeller
from llmens.study.llm_access import open_llm
from llmens.study.play import RunContext
from llmens.study.situations import stored_situations
from llmens.study.workspace import agent_path, labeller_path


class PolicyLoader:
    def __init__(self, venue: RunContext, device: str) -> None:
        self.venue = venue
        self.device = device
        plan = venue.plan
        self.games = EnvPool(plan.env)
        train = venue.workspace.finished(plan.study, "train")
        agents: dict[str, Agent] = {}
        for member in plan.members:
            if isinstance(member, FunctionMember):
                function = import_function(member.function)
                agents[member.name] = FunctionAgent(function, self.games.info.actions, member.kind, member.name)
            else:
                agents[member.name] = NetworkAgent(
                    Checkpoint.load(agent_path(train, venue.repeat, member.name)), device
                )
        temperatures = plan.evaluate.member_temperatures if isinstance(plan, EvaluatePlan) else None
        self.pool = Pool(agents, self.games.info, temperatures)

    def policy(self, recipe: PolicySpec, labeller: Labeller | None) -> Policy:
        pool, gate = self.pool, None
        if recipe.rule == "trained_longer":
            agent = NetworkAgent(Checkpoint.load(self.venue.learnt(recipe)), self.device)
            pool = Pool({recipe.actors[0].name: agent}, pool.env)
        elif recipe.rule == "gate":
            gate = Gate.load(self.venue.learnt(recipe))
        return build_policy(recipe, pool, labeller, self.games, gate)

    @contextmanager
    def labeller(self, name: str | None) -> Iterator[Labeller | None]:
        workspace, plan = self.venue.workspace, self.venue.plan
        if name is None:
            yield None
        elif name != "llm":
            yield load_labeller(name, labeller_path(workspace.finished(plan.study, "label"), name))
        else:
            assert isinstance(plan, EvaluatePlan)
            if plan.llm is None:
                raise UserError("this method calls the LLM as it plays. Put `llm` back among the study's labellers.")
            situations, _ = stored_situations(workspace.finished(plan.study, "situations"), "llm")
            with open_llm(plan.llm, workspace, plan.study, "evaluate", self.venue.staging_dir, self.device) as llm:
                yield LlmLabeller(llm, self.games.info.name, plan.description or "", situations)


@lru_cache(maxsize=1)
def arena_for(venue: RunContext, device: str) -> PolicyLoader:
    """A worker gets many jobs for the same pool, and loads it once."""
    return PolicyLoader(venue, device)
