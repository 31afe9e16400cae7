"""Work on a pool that can run in any process, and the job that plays one policy's episodes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from llmens.core.objective import Measures
from llmens.core.seeding import HELD_OUT, Phase
from llmens.core.settings import Settings
from llmens.envs.failures import playing
from llmens.envs.step_count import OutOfStepsError, counting_steps, step_count
from llmens.experience.collector import Collector
from llmens.experience.recorder import Recorder
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.selectors import CannotPlayError
from llmens.policies.spec import AnySpec

Result = TypeVar("Result", bound=Settings)

_BY_EPISODE = ("scores", "measures", "lengths", "digests")


class Played(NamedTuple, Generic[Result]):
    result: Result
    steps: int


class PoolJob(Settings, Generic[Result]):
    """A job is its fields. With the same fields and inputs it gives the same result, so it is never run twice."""

    method: str
    """The name under which its steps are logged and counted."""
    spec: AnySpec
    """The policy that it plays or starts from, which names the members, the labeller and the weights that it needs."""
    allowance: int | None
    """The most steps that it may play. None is no limit."""
    episode_steps: float = 1
    """A guess of an episode's length."""
    phase: Phase = "search"

    task: ClassVar[Literal["train_agent", "rollout", "fit_method"]] = "fit_method"
    result_type: ClassVar[type[Settings]]
    learns_weights: ClassVar[bool] = False
    """Whether it writes the weights of `spec`, as opposed to reading them."""

    def run(self, collector: Collector) -> Result:
        raise NotImplementedError

    @property
    def title(self) -> str:
        """What the job does, for the Prefect UI."""
        return f"learn {self.method}"

    @property
    def expected_steps(self) -> int:
        return self.allowance or 0

    def members(self, pool: Sequence[str]) -> list[str]:
        """List the members of the pool that its result depends on."""
        return self.spec.needs(pool)

    def identity(self) -> dict[str, Any]:
        """Return the fields that tell it from other jobs. Its size is not among them, so a larger budget reuses it."""
        return self.model_dump(mode="json", exclude={"allowance", "episode_steps"})

    def is_answered_by(self, earlier: Self, played: Played[Result]) -> bool:
        """Say whether a stored job of the same identity, which kept within this allowance, will do.

        A job that cannot go on from where it ended is done again only with more than twice the steps.
        """
        return self.allowance is None or earlier.allowance is None or self.allowance <= 2 * earlier.allowance


def run_here(collector: Collector, jobs: Sequence[PoolJob[Result]]) -> list[Played[Result]]:
    """Run jobs one after another in this process. Their steps count as those of the present block."""
    outer, played = step_count(), []
    for job in jobs:
        with playing(job.title), counting_steps(job.allowance, lambda own: outer.report(outer.played + own)) as count:
            played.append(Played(job.run(collector), count.played))
        outer.played += count.played
    return played


class RolloutStats(Settings):
    scores: list[float] = []
    """The objective's score of each finished episode, in the order of their seeds."""
    measures: list[Measures] = []
    reported: list[str] = []
    """The keys of `info` that any of them reported."""
    lengths: list[int] = []
    digests: list[int] = []
    """A checksum of each episode's observations and rewards."""
    lives: int = 0
    """The lives with which an episode starts."""
    gave_up: str | None = None
    """Why the policy could not finish an episode."""

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> "RolloutStats":
        stats, lives = cls(), 0
        for episode in episodes:
            stats.scores.append(episode.objective_score)
            stats.measures.append(episode.measures)
            stats.reported.extend(key for key in episode.info.totals if key not in stats.reported)
            stats.lengths.append(episode.step)
            stats.digests.append(episode.digest)
            lives = lives or episode.first_lives
        return stats.model_copy(update={"lives": lives})

    def followed_by(self, later: "RolloutStats") -> "RolloutStats":
        lists = {name: getattr(self, name) + getattr(later, name) for name in _BY_EPISODE}
        reported = list(dict.fromkeys(self.reported + later.reported))
        return RolloutStats(**lists, reported=reported, lives=self.lives or later.lives, gave_up=later.gave_up)

    def part(self, start: int, stop: int) -> "RolloutStats":
        return self.model_copy(update={name: getattr(self, name)[start:stop] for name in _BY_EPISODE})


PlayCandidates = Callable[[Sequence[tuple[Any, int]], float], RolloutStats]
"""It plays (candidate, index of a seed) pairs of a guessed length, in their order. It may run out of steps."""


def candidate_player(collector: Collector, policy: Policy, log: Recorder) -> PlayCandidates:
    """Each episode's state is the candidate that it plays, so that a generation of a search plays in one batch."""
    indices = itertools.count()

    def play(pairs: Sequence[tuple[Any, int]], length: float) -> RolloutStats:
        episodes = (collector.episode("search", next(indices), seed, candidate) for candidate, seed in pairs)
        return RolloutStats.of(collector.play(policy, episodes, log, length))

    return play


class RolloutJob(PoolJob[RolloutStats]):
    """Play one policy on consecutive seeds of a phase."""

    episodes: int
    first_episode: int = 0
    first_seed: int = 0
    """The index of the seed of episode 0."""
    aliases: dict[str, int] = {}
    """Other methods that play this spec, and how many of the episodes are logged under each of their names."""
    keep_frames_every: int | None = None
    max_steps: int | None = None
    """Where episodes are cut, if that is sooner than in the study's others."""

    task = "rollout"
    result_type = RolloutStats

    def run(self, collector: Collector) -> RolloutStats:
        spec, first, names = self.spec, self.first_episode, (self.method, *self.aliases)
        log, *others = (collector.recorder(self.phase, name, spec.actors, spec.labeller_name) for name in names)
        log.keeps_frames_every = self.keep_frames_every
        new = (collector.episode(self.phase, one, self.first_seed + one) for one in range(first, first + self.episodes))
        collector = replace(collector, max_steps=min(self.max_steps or collector.max_steps, collector.max_steps))

        def logged() -> Iterable[Episode]:
            with suppress(OutOfStepsError):  # a selector may play trials of its own
                for episode in collector.play(spec.build(collector.resources), new, log, self.episode_steps):
                    for other, count in zip(others, self.aliases.values(), strict=True):
                        if episode.index < first + count:
                            other.add(episode)
                    yield episode

        try:
            stats = RolloutStats.of(logged())
        except CannotPlayError as error:
            return RolloutStats(gave_up=str(error))
        for recorder in (log, *others):
            recorder.flush()
        return stats

    @property
    def title(self) -> str:
        return f"{self.phase} {', '.join([self.method, *self.aliases])}"

    @property
    def expected_steps(self) -> int:
        return round(self.episodes * self.episode_steps)

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({} if self.phase in HELD_OUT else {"episodes": None})

    def is_answered_by(self, earlier: Self, played: Played[RolloutStats]) -> bool:
        """Fewer episodes will do, since the caller asks again for the rest. In a race, so will more."""
        count = len(played.result.scores)
        if not count:
            return self.allowance == earlier.allowance
        return count <= self.episodes or self.phase in ("validate", "screen")
