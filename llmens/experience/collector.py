"""The collector, through which every job plays: it plays a policy within the job's allowance, and stores each step."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from llmens.core.objective import RETURN, Objective
from llmens.core.seeding import MAX_EPISODES, Phase, episode_seed
from llmens.envs.checking import EnvPool
from llmens.experience.recorder import LogKey, Recorder
from llmens.experience.rollout import rollout, rollout_steps
from llmens.experience.store import Experience, play_back, read_episodes
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import Resources


def weights_path(output: Path, name: str) -> Path:
    return output / "learnt" / f"{name}.safetensors"


@dataclass(frozen=True)
class Collector:
    """One repeat of one study, as a job sees it."""

    resources: Resources
    envs: EnvPool
    seed: int
    max_steps: int
    study: str = ""
    repeat: int = 0
    output: Path | None = None
    """The folder for the job's logs and weights. Without one, nothing is stored."""
    scratch: Path | None = None
    """A folder that outlives the job, for the state from which it goes on."""
    stored: Sequence[Path] = ()
    """The folders with the logs of the run so far."""
    objective: Objective = RETURN

    def episode(self, phase: Phase, index: int, seed_index: int | None = None, state: object = None) -> Episode:
        """Start an episode, on the seed of its index unless `seed_index` is given."""
        seed = episode_seed(self.seed, self.repeat, phase, index if seed_index is None else seed_index)
        return Episode(index, seed, state, self.objective)

    def search_episodes(self, first: int = 0) -> Iterator[Episode]:
        """Start new episodes without end, from this index on."""
        return (self.episode("search", index, index % MAX_EPISODES) for index in count(first))

    def recorder(self, phase: Phase, method: str, actors: Iterable[Actor], labeller: str | None = None) -> Recorder:
        key = LogKey(self.study, self.repeat, phase, method)
        return Recorder(self.output, key, self.envs.info, [one.name for one in actors], labeller)

    def play(self, policy: Policy, episodes: Iterable[Episode], log: Recorder, length: float) -> Iterator[Episode]:
        """Yield whole episodes in their order, as many as the allowance pays for. They take about `length` steps."""
        with closing(rollout(policy, self.envs, episodes, self.max_steps, log.before_step, length)) as ended:
            for episode in ended:
                log.add(episode)
                yield episode
        log.flush()

    def play_steps(
        self, policy: Policy, episodes: Iterable[Episode], log: Recorder, most_envs: int
    ) -> Generator[list[Episode], None, None]:
        """Yield the episodes that took each step, until the allowance is spent or this is closed. Then cut the rest."""
        running: dict[int, Episode] = {}
        steps = rollout_steps(policy, self.envs, episodes, self.max_steps, log.before_step, most_envs=most_envs)
        try:
            for batch in steps:
                running.update((episode.index, episode) for episode in batch)
                for episode in (episode for episode in batch if episode.done):
                    log.add(running.pop(episode.index))
                yield batch
        finally:
            steps.close()
            for episode in (one for one in running.values() if len(one.rewards) == one.step):  # unless its step failed
                episode.truncated = episode.cut = True
                log.add(episode)
            log.flush()

    def play_back(self, policy: Policy, steps: int, wanted: Callable[[str], bool]) -> Iterator[list[Episode]]:
        """Show a policy up to so many stored steps of the `wanted` methods. Yield the episodes that took each step."""
        rows = Experience(self.stored, self.repeat).to_learn_from(steps, wanted, self.rng())
        for batch, _ in play_back(policy, read_episodes(rows), self.envs.observation_space) if rows else ():
            yield batch

    def weights_path(self, name: str) -> Path:
        assert self.output
        return weights_path(self.output, name)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.repeat])
