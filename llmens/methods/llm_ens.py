"""The rule of the LLM-Ens paper: in each situation, the agent with the highest mean reward R acts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from llmens.core.settings import Count, Settings
from llmens.methods.method import FitContext, FitResult
from llmens.methods.tables import SwitchingMethod, TableSpec, labelling_in_words
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, due_rows, label_rows
from llmens.policies.spec import PolicySpec, Resources
from llmens.situations.labeller import Labeller

Rewards = tuple[Array, Array]
"""R, and the steps behind each of its cells, both as [situations, agents]. No steps mark a missing cell."""


class RewardMemory(Settings):
    """`Rewards` as they are stored."""

    mean: list[list[float]]
    weight: list[list[float]]


def mean_rewards(rows: Sequence[Mapping[str, Any]], agents: Sequence[str], situations: int) -> Rewards:
    """Arrange one labeller's rows of the reward distribution. Rows of other agents are ignored."""
    mean, weight = np.zeros((2, situations, len(agents)))
    for row in rows:
        if row["agent"] in agents:
            cell = row["situation"], agents.index(row["agent"])
            mean[cell], weight[cell] = row["mean"], row["steps"]
    return mean, weight


def best_agents(mean: Array, weight: Array) -> list[int]:
    """Return the best agent of each situation. Ties, and situations that nobody met, go to the first.

    A cell that was never visited is missing, not zero: zero would win wherever rewards are negative.
    """
    known = np.where(weight > 0, mean, -np.inf)
    tied = np.isclose(known, known.max(axis=-1, keepdims=True), rtol=1e-12, atol=0)
    return [int(agent) for agent in tied.argmax(axis=-1)]


class OnlineSelector(NamedTuple):
    """Each episode's state is its own R, which starts as the profiled one and takes in the rewards of play."""

    labeller: Labeller
    profiled: Rewards
    interval: int

    def initial_state(self, rng: np.random.Generator) -> Rewards:
        return self.profiled

    def select(self, batch: Sequence[Episode], states: Sequence[Rewards]) -> dict[int, Decision[Rewards]]:
        decisions = {}
        for row, taken in label_rows(self.labeller, batch, due_rows(batch, self.interval)).items():
            rewards, situation = self._updated(states[row], batch[row]), taken.label.situation
            decisions[row] = Decision(0 if situation is None else best_agents(*rewards)[situation], rewards, taken)
        return decisions

    def _updated(self, rewards: Rewards, episode: Episode) -> Rewards:
        if episode.situation is None:
            return rewards
        mean, weight, cell = rewards[0].copy(), rewards[1].copy(), (episode.situation, episode.actor)
        weight[cell] += self.interval
        mean[cell] += (sum(episode.rewards[-self.interval :]) - self.interval * mean[cell]) / weight[cell]
        return mean, weight


class OnlineSpec(PolicySpec):
    rule: Literal["online"] = "online"
    interval: Count
    labeller: str
    memory: RewardMemory

    reads_rewards = True

    def selector(self, resources: Resources) -> OnlineSelector:
        labeller = resources.labeller(self.labeller)
        mean, weight, count = np.array(self.memory.mean), np.array(self.memory.weight), len(labeller.situations)
        if not mean.shape == weight.shape == (count, len(self.actors)):
            raise ValueError(f"it lacks a mean reward for each actor in each of the labeller's {count} situations")
        return OnlineSelector(labeller, (mean, weight), self.interval)

    def describe(self, situations: Mapping[int, str]) -> str:
        opening = labelling_in_words(self.labeller, self.interval)
        return f"{opening}, and the agent with the highest mean reward in it so far acts."


class LlmEns(SwitchingMethod):
    name = "llm_ens"
    description = "In each situation, the member with the highest mean reward there when it played alone."
    opt_in: Sequence[str] = ("llm_ens:tree", "llm_ens:first_rules", "llm_ens:shuffled")
    costly: Sequence[str] = ("llm_ens",)

    def fit(self, context: FitContext) -> FitResult:
        """The actors come best first, so a tie in R goes to the better member."""
        settings, agents, specs = context.settings, [member.name for member in context.ranking], {}
        common = {"actors": context.ranking, "epsilon": settings.evaluate.epsilon, "interval": settings.interval}
        for name, labeller in self.wanted_labellers(context).items():
            rows = [row for row in context.profile.rewards if row["labeller"] == labeller]
            rewards = mean_rewards(rows, agents, len(context.profile.audits[labeller].situations))
            specs[name] = self.spec(rewards, labeller=labeller, **common)
        return FitResult(specs)

    def spec(self, rewards: Rewards, **fields: Any) -> PolicySpec:
        return TableSpec(table=best_agents(*rewards), **fields)


class LlmEnsOnline(LlmEns):
    name = "llm_ens_online"
    description = "LLM-Ens, with each member's mean reward in each situation updated during the episode."
    costly = ("llm_ens_online",)
    opt_in = (*costly, "llm_ens_online:tree", "llm_ens_online:first_rules", "llm_ens_online:shuffled")

    def spec(self, rewards: Rewards, **fields: Any) -> PolicySpec:
        return OnlineSpec(memory=RewardMemory(mean=rewards[0].tolist(), weight=rewards[1].tolist()), **fields)

    def controls(self, name: str) -> list[str]:
        """It has no fixed table to play on shuffled labels."""
        return super().controls(name)[:-1]
