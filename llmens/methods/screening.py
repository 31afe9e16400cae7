"""Screening many checkpoints by successive halving (Karnin, Koren and Somekh, 2013), on seeds of its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from llmens.core.progress import Progress
from llmens.core.settings import Count, Settings, Share
from llmens.logs.parquet import write_table
from llmens.logs.recorder import LogKey, episode_row
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.names import AGENT_PREFIX
from llmens.methods.settings import EvaluateSettings
from llmens.policies.policy import Actor
from llmens.policies.rollout import rollout
from llmens.policies.spec import FixedSpec

SURVIVORS = 8
_MOST_BLOCKS = 25

Scores = dict[str, list[float]]
PlayRound = Callable[[Sequence[str], range], Scores]
"""It plays these members on the screening's episodes of these indices, and returns each member's scores."""


class ScreenSettings(Settings):
    episodes: Count
    """The budget of all rounds together."""
    max_steps: Count
    epsilon: Share

    @classmethod
    def for_pool(cls, size: int, evaluate: EvaluateSettings) -> "ScreenSettings":
        """Allow half a block of validation episodes for each checkpoint, and no more from the fiftieth on."""
        episodes = math.ceil(evaluate.validate_episodes * min(size / 2, _MOST_BLOCKS))
        return cls(episodes=episodes, max_steps=evaluate.max_steps, epsilon=evaluate.epsilon)


def successive_halving(members: Sequence[str], budget: int, play: PlayRound) -> Scores:
    """Drop the worse half, round by round, until `SURVIVORS` are left. Return every member's scores, the best first.

    The rounds share the budget of episodes equally, and in each all members play the same new seeds. A member that
    lasted longer stands before one that did not. Of members that tie, the earlier in `members` wins.
    """
    sizes = [len(members)]
    while sizes[-1] > SURVIVORS:
        sizes.append(max(math.ceil(sizes[-1] / 2), SURVIVORS))
    scores: Scores = {name: [] for name in members}
    ranking, played = list(members), 0
    for size in sizes[:-1]:
        episodes = range(played, played + math.ceil(budget / (len(sizes) - 1) / size))
        left = [name for name in members if name in ranking[:size]]
        for name, own in play(left, episodes).items():
            scores[name] += own
        ranking[:size], played = sorted(left, key=lambda name: -np.mean(scores[name])), episodes.stop
    return {name: scores[name] for name in ranking}


class ScreenResult(Settings):
    scores: Scores


class ScreenJob(PoolJob[ScreenResult]):
    """Let each of several members play the same episodes alone. The episodes are logged, and their steps are not."""

    members: list[str]
    first_episode: int
    episodes: int
    epsilon: float

    task = "rollout"
    result_type = ScreenResult

    def run(self, context: JobContext) -> ScreenResult:
        indices = range(self.first_episode, self.first_episode + self.episodes)
        entries = [(actor, index) for actor in range(len(self.members)) for index in indices]
        episodes = [context.episode("screen", index) for _, index in entries]
        for episode, (actor, _) in zip(episodes, entries, strict=True):
            episode.actor = actor  # without a selector it stays, so one batch holds the episodes of many members
        spec = FixedSpec(actors=[Actor(kind="member", name=name) for name in self.members], epsilon=self.epsilon)
        for done, _ in enumerate(rollout(spec.build(context.resources), context.envs, episodes, context.max_steps), 1):
            context.on_progress(Progress(done, len(episodes), "episodes"))
        scores: Scores = {name: [] for name in self.members}
        rows: list[dict[str, Any]] = []
        for one in episodes:
            name = self.members[one.actor]
            scores[name].append(one.score)
            rows.append(episode_row(LogKey(context.study, context.repeat, "screen", AGENT_PREFIX + name), one))
        if context.output:
            write_table(context.output, "episodes", rows, f"r0-screen-{self.members[0]}-{self.first_episode:06}")
        return ScreenResult(scores=scores)

    @property
    def title(self) -> str:
        others = f" and {len(self.members) - 1} more" if len(self.members) > 1 else ""
        return f"screen {self.members[0]}{others}"
