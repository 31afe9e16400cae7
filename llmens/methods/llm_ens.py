"""The rule of the LLM-Ens paper: in each situation, the agent with the highest mean reward R acts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.selectors import label_now
from llmens.policies.spec import RewardMemory
from llmens.situations.labeller import Labeller


def reward_memory(rows: Sequence[Mapping[str, Any]], agents: Sequence[str], situations: int) -> RewardMemory:
    """From one labeller's rows of the reward distribution."""
    mean, weight = np.zeros((2, situations, len(agents)))
    for row in rows:
        cell = row["situation"], agents.index(row["agent"])
        mean[cell], weight[cell] = row["mean"], row["steps"]
    return RewardMemory(mean=mean.tolist(), weight=weight.tolist())


def best_agents(mean: Array, weight: Array) -> list[int]:
    """[situations, agents] to an agent for each situation. Ties, and situations that nobody met, go to the first.

    A cell that was never visited is missing, not zero: zero would win wherever rewards are negative.
    """
    known = np.where(weight > 0, mean, -np.inf)
    tied = np.isclose(known, known.max(axis=-1, keepdims=True), rtol=1e-12, atol=0)
    return [int(agent) for agent in tied.argmax(axis=-1)]


class OnlineChooser:
    """Goes on updating R with the rewards of play. Every episode starts from the profiled R."""

    def __init__(self, labeller: Labeller, memory: RewardMemory, interval: int) -> None:
        self.labeller = labeller
        self.memory = memory
        self.interval = interval

    def choose(self, episodes: Sequence[Episode]) -> None:
        due = [episode for episode in episodes if episode.step % self.interval == 0]
        for episode in due:
            self._learn(episode)
        for episode, situation in zip(due, label_now(self.labeller, due), strict=True):
            episode.actor = 0 if situation is None else best_agents(*episode.memory)[situation]

    def _learn(self, episode: Episode) -> None:
        if episode.step == 0:
            episode.memory = np.array(self.memory.mean), np.array(self.memory.weight)
        elif episode.situation is not None:
            mean, weight = episode.memory
            cell = episode.situation, episode.actor
            weight[cell] += self.interval
            mean[cell] += (sum(episode.rewards[-self.interval :]) - self.interval * mean[cell]) / weight[cell]
