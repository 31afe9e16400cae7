"""Work on a pool that can run in any process: what such a job is given, and the job that plays episodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

import numpy as np

from llmens.core.progress import OnProgress, Progress
from llmens.core.seeding import Phase, episode_seed
from llmens.core.settings import Settings
from llmens.envs.checking import EnvPool
from llmens.envs.failures import playing
from llmens.logs.recorder import LogKey, Recorder
from llmens.methods.names import parse_name
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor
from llmens.policies.rollout import rollout
from llmens.policies.selectors import CannotPlayError
from llmens.policies.spec import AnySpec, Resources

Result = TypeVar("Result", bound=Settings)

_LARGEST_CHEAP_STATE = 4_096  # values; a flattened screen at every step would fill the memory


def weights_path(output: Path, name: str) -> Path:
    return output / "learnt" / f"{name}.safetensors"


@dataclass(frozen=True)
class JobContext:
    """One repeat of one study, as a job sees it."""

    resources: Resources
    envs: EnvPool
    seed: int
    max_steps: int
    study: str = ""
    repeat: int = 0
    output: Path | None = None
    """The folder for the job's logs and weights. Without one, nothing is logged."""
    scratch: Path | None = None
    """A folder that outlives a killed job, for the state from which it resumes."""
    on_progress: OnProgress = lambda _: None

    def episode(self, phase: Phase, index: int, seed_index: int | None = None, state: Any = None) -> Episode:
        """Start an episode, on the seed of its index unless `seed_index` is given."""
        seed = episode_seed(self.seed, self.repeat, phase, index if seed_index is None else seed_index)
        return Episode(index, seed, state)

    def weights_path(self, name: str) -> Path:
        assert self.output
        return weights_path(self.output, name)

    def run_here(self, jobs: Sequence["PoolJob[Result]"]) -> list[Result]:
        """Run jobs one after another in this process."""
        results = []
        for job in jobs:
            with playing(job.title):
                results.append(job.run(self))
        return results

    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.repeat])

    def recorder(self, phase: Phase, method: str, actors: Iterable[Actor], labeller: str | None) -> Recorder:
        key, name = LogKey(self.study, self.repeat, phase, method), parse_name(method)
        return Recorder(self.output, key, name.without_subset, name.subset, [one.name for one in actors], labeller)


class PoolJob(Settings, Generic[Result]):
    """A job is its fields. With the same fields and inputs it gives the same result, so it is never run twice."""

    task: ClassVar[Literal["train_agent", "rollout", "fit_method"]] = "fit_method"
    result_type: ClassVar[type[Settings]]

    def run(self, context: JobContext) -> Result:
        raise NotImplementedError

    @property
    def title(self) -> str:
        """What the job does, for progress bars and the Prefect UI."""
        raise NotImplementedError

    @property
    def labeller_name(self) -> str | None:
        """The labeller that the job reads."""
        return None

    @property
    def weights_name(self) -> str | None:
        """The learnt file that the job reads."""
        return None


class RunPoolJobs(Protocol):
    def __call__(self, jobs: Sequence[PoolJob[Result]]) -> list[Result]:
        """Run the jobs, perhaps side by side, and return their results in order."""


class RolloutStats(Settings):
    scores: list[float] = []
    """The score of each episode, in the order of their indices."""
    lengths: list[int] = []
    """The steps of each episode."""
    steps: int = 0
    top_reward: float = 0.0
    """The highest reward of any step, or 0 if none was positive."""
    lives: int = 0
    """The lives with which an episode starts."""
    simulated_steps: int = 0
    """The environment steps that the selector tried besides the episodes' own."""
    gave_up: str | None = None
    """Why the policy could not finish an episode. It then has no scores."""

    @property
    def episode_steps(self) -> float:
        return self.steps / len(self.scores)


class RolloutJob(PoolJob[RolloutStats]):
    """Play one policy on consecutive seeds of a phase, and log every step."""

    spec: AnySpec
    phase: Phase
    episodes: dict[str, int]
    """The count for each method that plays this spec. They are played once, and logged under each name."""
    first_episode: int = 0
    keep_frames_every: int | None = None

    task = "rollout"
    result_type = RolloutStats

    def run(self, context: JobContext) -> RolloutStats:
        spec, env, count = self.spec, context.envs.info, max(self.episodes.values())
        labeller = spec.labeller_name
        recorders = {name: context.recorder(self.phase, name, spec.actors, labeller) for name in self.episodes}
        keeps_every_state = env.kind == "vector" and env.shape[0] <= _LARGEST_CHEAP_STATE
        scores, lengths, top_reward, simulated, lives = [0.0] * count, [0] * count, 0.0, 0, 0

        def before_step(episode: Episode) -> None:
            nonlocal lives
            if episode.step == 0:
                lives = episode.env_state.lives
            if self.keep_frames_every:
                due = episode.step % self.keep_frames_every == 0
                if due or keeps_every_state:  # `cluster` needs more than every K-th
                    for recorder in recorders.values():
                        recorder.keep_snapshot(episode, with_frame=due and env.renders)

        episodes = (context.episode(self.phase, self.first_episode + place) for place in range(count))
        ended = rollout(spec.build(context.resources), context.envs, episodes, context.max_steps, before_step)
        try:
            for done, episode in enumerate(ended, 1):
                place = episode.index - self.first_episode
                scores[place], lengths[place] = episode.score, episode.step
                top_reward = max(top_reward, *episode.rewards)
                simulated += episode.simulated_steps
                for method, recorder in recorders.items():
                    if place < self.episodes[method]:
                        recorder.add(episode)
                context.on_progress(Progress(done, count, "episodes"))
        except CannotPlayError as error:
            return RolloutStats(gave_up=str(error))
        for recorder in recorders.values():
            recorder.flush()
        return RolloutStats(
            scores=scores,
            lengths=lengths,
            steps=sum(lengths),
            top_reward=top_reward,
            lives=lives,
            simulated_steps=simulated,
        )

    @property
    def title(self) -> str:
        return f"{self.phase} {', '.join(self.episodes)}"

    @property
    def labeller_name(self) -> str | None:
        return self.spec.labeller_name

    @property
    def weights_name(self) -> str | None:
        return self.spec.weights_name
