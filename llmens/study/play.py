"""Jobs that play episodes and log them."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llmens.config.plans import EvaluatePlan, TrainPlan
from llmens.core.progress import OnProgress, Progress
from llmens.core.seeding import Phase, episode_seed
from llmens.logs.recorder import Origin, Recorder
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.spec import Actor, PolicySpec
from llmens.study.workspace import Workspace

MAX_REPLAYED_STEPS = 2_000
_LARGEST_CHEAP_STATE = 4_096  # values; a flattened screen at every step would fill the memory


class _ReplayLimitError(Exception):
    """An episode of `lookahead` has grown too long to be replayed for every trial."""


def learnt_path(evaluate: Path, recipe: PolicySpec) -> Path:
    return evaluate / "learnt" / f"{recipe.weights}.safetensors"


@dataclass(frozen=True)
class RunContext:
    """One repeat of one study, in one run of a stage. Only `token` tells venues apart."""

    workspace: Workspace = field(compare=False)
    plan: TrainPlan = field(compare=False)
    repeat: int = field(compare=False)
    max_steps: int = field(compare=False)
    staging_dir: Path | None = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def episode(self, phase: Phase, index: int, trial: int | None = None) -> Episode:
        return Episode(index, episode_seed(self.plan.seed, self.repeat, phase, index if trial is None else trial))

    def recorder(self, phase: Phase, method: str, actors: Iterable[Actor], labeller: str | None) -> Recorder:
        assert self.staging_dir
        origin = Origin(self.plan.study, self.repeat, phase, method)
        return Recorder(self.staging_dir, origin, [actor.name for actor in actors], labeller)

    def learnt(self, recipe: PolicySpec) -> Path:
        return learnt_path(self.staging_dir or self.workspace.finished(self.plan.study, "evaluate"), recipe)

    def job_name(self, phase: Phase, method: str) -> str:
        return f"{phase} {self.plan.study} {method}" + (f" (repeat {self.repeat})" if self.plan.repeats > 1 else "")


class RolloutStats(NamedTuple):
    scores: Array
    steps: int
    lives: int
    """At the start of an episode."""
    trial_steps: int
    """Steps that `lookahead` tried besides those it played."""
    abandoned: bool = False
    """Whether `lookahead` gave up, because one of its episodes passed `MAX_REPLAYED_STEPS`. It then has no scores."""

    @property
    def episode_steps(self) -> float:
        return self.steps / len(self.scores)


@dataclass(frozen=True)
class RolloutJob:
    venue: RunContext
    recipe: PolicySpec
    phase: Phase
    episodes: Mapping[str, range]
    """By method. Methods that share a recipe are played once and logged under each name."""
    keep_frames_every: int | None = None

    @property
    def name(self) -> str:
        return self.venue.job_name(self.phase, ", ".join(self.episodes))

    @property
    def calls_llm(self) -> bool:
        return self.recipe.labeller == "llm"

    def run(self, device: str, on_progress: OnProgress) -> RolloutStats:
        from llmens.policies.rollout import rollout
        from llmens.study.arena import arena_for

        venue, recipe = self.venue, self.recipe
        arena = arena_for(venue, device)
        env = arena.games.info
        recorders = {name: venue.recorder(self.phase, name, recipe.actors, recipe.labeller) for name in self.episodes}
        indices = max(self.episodes.values(), key=len)
        scores, steps, lives = np.empty(len(indices)), 0, 0

        # A replay costs more with every step. Played in turn, only one episode can run up to the limit in vain.
        replays = recipe.rule == "lookahead" and arena.games.checked.maker.env_type.restores_by_replay
        keeps_every_state = env.kind == "vector" and env.shape[0] <= _LARGEST_CHEAP_STATE

        def before_step(episode: Episode) -> None:
            nonlocal lives
            if replays and episode.step >= MAX_REPLAYED_STEPS:
                raise _ReplayLimitError
            if episode.step == 0:
                lives = episode.env_state.lives
            if self.keep_frames_every:
                due = episode.step % self.keep_frames_every == 0
                if due or keeps_every_state:  # `cluster` needs more than every K-th
                    for recorder in recorders.values():
                        recorder.keep_snapshot(episode, with_frame=due and env.renders)

        with arena.labeller(recipe.labeller) as labeller:
            policy = arena.policy(recipe, labeller)
            episodes = (venue.episode(self.phase, index) for index in indices)
            ended = rollout(policy, arena.games, episodes, venue.max_steps, before_step, one_at_a_time=replays)
            try:
                for done, episode in enumerate(ended, 1):
                    scores[episode.index - indices.start] = episode.score
                    steps += episode.step
                    for method, recorder in recorders.items():
                        if episode.index in self.episodes[method]:
                            recorder.add(episode)
                    on_progress(Progress(done, len(indices), "episodes"))
            except _ReplayLimitError:
                return RolloutStats(np.empty(0), 0, 0, 0, abandoned=True)
        for recorder in recorders.values():
            recorder.flush()
        return RolloutStats(scores, steps, lives, getattr(policy.selector, "trial_steps", 0))


@dataclass(frozen=True)
class SearchJob:
    venue: RunContext
    method: str
    labeller: str
    actors: list[Actor]
    """Best first."""
    episode_steps: float

    @property
    def name(self) -> str:
        return self.venue.job_name("search", self.method.removeprefix("search:"))

    @property
    def calls_llm(self) -> bool:
        return self.labeller == "llm"

    def run(self, device: str, on_progress: OnProgress) -> PolicySpec:
        from llmens.methods.search import TableSearch
        from llmens.policies.policy import Policy
        from llmens.policies.rollout import rollout
        from llmens.policies.selectors import Table, TableChooser
        from llmens.study.arena import arena_for

        venue, plan = self.venue, self.venue.plan
        assert isinstance(plan, EvaluatePlan)
        arena = arena_for(venue, device)
        recorder = venue.recorder("search", self.method, self.actors, self.labeller)
        played = 0

        def start(index: int, table: Table, trial: int) -> Episode:
            episode = venue.episode("search", index, trial)
            episode.memory = table
            return episode

        def play_tables(pairs: Iterable[tuple[Table, int]]) -> Iterator[tuple[int, float, int]]:
            nonlocal played
            first = played
            episodes = (start(first + position, *pair) for position, pair in enumerate(pairs))
            for episode in rollout(policy, arena.games, episodes, venue.max_steps):
                played += 1
                recorder.add(episode)
                yield episode.index - first, episode.score, episode.step
                on_progress(Progress(min(search.steps, plan.search.budget_steps), plan.search.budget_steps, "steps"))

        with arena.labeller(self.labeller) as labeller:
            assert labeller
            policy = Policy(arena.pool, self.actors, plan.evaluate.epsilon, TableChooser(labeller))
            rng = np.random.default_rng([plan.seed, venue.repeat])
            search = TableSearch(play_tables, plan.search.budget_steps, self.episode_steps, rng)
            intervals = list(dict.fromkeys([plan.interval, *plan.search.intervals]))
            table = search.run(len(labeller.situations), len(self.actors), intervals)
        recorder.flush()
        return PolicySpec(
            actors=self.actors,
            epsilon=plan.evaluate.epsilon,
            rule="table",
            interval=table.interval,
            labeller=self.labeller,
            table=list(table.actors),
        )
