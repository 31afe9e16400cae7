"""`llmens compare`: a race within each folder, and then one test of the agents on fresh, shared seeds."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.core.objective import Objective, ObjectiveName
from llmens.core.settings import Count, Settings, Share, Whole, key_paths, parse
from llmens.core.statistics import smallest_sample
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.make import default_max_steps, time_limit_of
from llmens.envs.step_count import OutOfStepsError, counting_steps, step_count
from llmens.experience import budget as shares
from llmens.experience.budget import LENGTH_MARGIN, Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import Played, PoolJob, RolloutStats, run_here
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.store import Experience, read_episodes, repeats
from llmens.export.ensemble import Ensemble
from llmens.methods.settings import Episodes
from llmens.report.standings import Standings, level_of_pairs
from llmens.report.text import natural_key
from llmens.selection.reporting import refuse_unreported
from llmens.selection.validation import PairedEpisodes, Specs, Validation, each_alone
from llmens.stages.compared_agents import ComparedAgents
from llmens.stages.fit_arguments import AGENT_KEYS, as_data, refuse_unknown
from llmens.stages.host import host_left_as_found
from llmens.stages.progress import RunProgress, showing_progress
from llmens.workspace.agent_import import study_name
from llmens.workspace.episode_counts import USUAL_EPISODES
from llmens.workspace.params import RuntimeSettings
from llmens.workspace.plans import SURVIVORS

logger = logging.getLogger(__name__)

_STEPS_EACH, _EPISODES_EACH = 20_000, 30  # a default budget has the larger of these for each agent
_RACES = 0.5  # the most of the budget
_MARGIN = 1.1  # for episodes that turn out longer than the first few
_REPLAYED = 3  # episodes of each agent


class _Playing(Settings):
    episodes: Episodes | None = None
    max_steps: Count | None = None
    epsilon: Share = 0.0


class CompareSettings(Settings):
    """The keys of `params.yaml` that a comparison reads. `episodes` is short for `evaluate.episodes`."""

    episodes: Episodes | None = None
    budget: Count | None = None
    seed: Whole = 0
    objective: ObjectiveName = "return"
    limits: dict[str, float] = {}
    evaluate: _Playing = _Playing()
    runtime: RuntimeSettings = RuntimeSettings()


def compare_agents(given: Any, env: EnvConfig, arguments: Mapping[str, Any], progress: bool) -> pd.DataFrame:
    """Return rows of `results`, with the `answer` and the `steps` in its `attrs`. Call it within an `object_scope`."""
    refuse_unknown("compare", arguments, [*key_paths(CompareSettings), *AGENT_KEYS])
    own = {key: as_data(value, key) for key, value in arguments.items()}
    file_settings = {key: own.pop(key) for key in arguments if key in AGENT_KEYS}
    settings = parse(CompareSettings, own, "compare")
    if settings.runtime.engine != "local" or (settings.runtime.workers or 1) > 1:
        raise UserError("a comparison plays in this one process. Of `runtime`, give only `device`.")
    with (
        host_left_as_found(),
        showing_progress(progress) as shown,
        TemporaryDirectory(prefix="llmens-") as scratch,
        counting_steps(settings.budget, lambda steps: setattr(shown, "done", steps)) as count,
    ):
        if settings.budget and settings.budget <= shares.CHECK_STEPS:
            shares.refuse_if_tiny(settings.budget, env, _episodes_at_a_glance(given))
        agents = ComparedAgents(given, env, file_settings, resolve_device(settings.runtime.device), Path(scratch))
        standings = _Comparison(agents, EnvPool(env), settings, Path(scratch, "episodes"), shown).play()
        table = standings.rows.assign(study=study_name(env), env=env.id)
    budget = f", of a budget of {settings.budget:,}" if settings.budget else ""
    words = standings.in_words(agents.folders, agents.paths, set(agents.last_of.values()))
    table.attrs = {"answer": f"{words}Played {count.played:,} environment steps{budget}.", "steps": count.played}
    return table


def _episodes_at_a_glance(given: Any) -> int:
    """Estimate the episodes that a verdict needs, for a budget that would not pay for loading the agents."""
    listed = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    folders = sum(isinstance(one, str | Path) and Path(one).is_dir() for one in listed)
    size = max(len(listed) + folders, 2)
    return math.ceil(size * smallest_sample(level_of_pairs(size)) / (1 - _RACES * bool(folders)))


class _Comparison:
    def __init__(
        self, agents: ComparedAgents, envs: EnvPool, settings: CompareSettings, scratch: Path, progress: RunProgress
    ) -> None:
        self._agents, self._envs, self._settings = agents, envs, settings
        self._scratch, self._progress = scratch, progress
        self._objective = Objective(name=settings.objective, limits=settings.limits)
        self._max_steps = settings.evaluate.max_steps or default_max_steps(envs.config)
        self._time_limit = time_limit_of(envs.config, self._max_steps)
        # The checks' steps depend on what this process has checked before, and no result may.
        steps = (settings.budget or math.inf) - max(step_count().played, shares.CHECK_STEPS)
        self._budget = Budget(self._run_jobs, 0, is_given=True, steps=steps)
        self._raced, self._tested = PairedEpisodes("screen", self._time_limit), PairedEpisodes("test")

        self._races = [
            names
            for names in agents.folders.values()
            if len(names) > (2 if any(name in agents.last_of for name in names) else SURVIVORS)
        ]
        self._size = len(agents.names) - sum(len(names) - 2 for names in self._races)
        """The number of agents in the test."""
        self._fewest = max(smallest_sample(level_of_pairs(self._size)), self._objective.fewest_episodes)
        self._named = settings.episodes or settings.evaluate.episodes
        self._most = max(self._named or max(USUAL_EPISODES, 2 * self._fewest), self._fewest)
        if self._named and self._named < self._fewest:
            logger.warning("%d episodes are too few for a verdict, so %d are played.", self._named, self._fewest)

    def play(self) -> Standings:
        losers = self._race() if self._races else []
        lasts = self._agents.last_of.values()  # which win ties
        names = sorted(set(self._agents.names) - set(losers), key=lambda name: (name not in lasts, natural_key(name)))
        specs, budget, tested = self._specs(names), self._budget, self._tested
        self._progress.begin("compare", step_count().played)
        self._measure(tested, names, budget.left)
        tested.play(specs, smallest_sample(level_of_pairs(self._size)), budget, budget.left)
        raced = {name: stats for name, stats in self._played(self._raced, losers).items() if stats.scores}
        fixed = self._check(self._played(tested, names) | raced, names)

        pair_steps, played = sum(map(tested.length, specs.values())), self._shared_episodes(names)
        usual = math.inf if self._named else self._size_of_budget(pair_steps / len(names)) / pair_steps
        episodes = int(np.clip(min(played + budget.left / _MARGIN / pair_steps, usual), self._fewest, self._most))
        self._progress.total = step_count().played + round(tested.cost(specs.values(), episodes))
        tested.play(specs, episodes, budget, budget.left)
        if (played := self._shared_episodes(names)) < (self._most if self._named else self._fewest):
            logger.warning("The budget paid for only %d episodes of each agent. Raise `budget`.", played)
        stats = {name: own.part(0, played) for name, own in self._played(tested, names).items()}
        self._warn_if_cut([length for own in stats.values() for length in own.lengths])
        is_one_episode = played > 1 and all(name in fixed or len(set(stats[name].digests)) == 1 for name in names)
        return Standings(stats, raced, self._objective, self._settings.seed, is_one_episode)

    def _race(self) -> list[str]:
        """Return those that are not tested, the best first. A folder's winner meets the last checkpoint of its run."""
        budget, raced, losers = self._budget, self._raced, []
        self._progress.begin("race the checkpoints", step_count().played)
        budget.kept = (1 - _RACES) * budget.left if self._settings.budget else 0
        raced.usual_length = length = self._measure(raced, self._races[0][:3], budget.kept or math.inf)
        entrants = sum(map(len, self._races))
        # A race and the test together take no more steps than a test of every checkpoint would.
        steps = min(budget.left, _RACES * self._size_of_budget(length))
        for names in self._races:
            share = min(steps * len(names) / entrants, (len(names) - 2) * self._most * length)
            share = max(share, 0 if self._settings.budget else len(names) * length)
            validation = Validation(raced, budget, self._most, objective=self._objective)
            order = [name.removeprefix(AGENT_PREFIX) for name in validation.race(self._specs(names), share, blocks=1)]
            last = self._agents.last_of.get(order[0])
            rival = last if last in order[1:] else order[1]
            losers += [name for name in order[1:] if name != rival]
        if unplayed := sum(not stats.scores for stats in self._played(raced, losers).values()):
            logger.warning("The budget did not pay for trying the %d earliest checkpoints. Raise `budget`.", unplayed)
        budget.kept = 0
        return losers

    def _measure(self, episodes: PairedEpisodes, names: Sequence[str], for_test: float) -> float:
        """Return the mean length of one episode of each. Refuse a test that so many steps cannot bring to a verdict."""
        budget, specs = self._budget, self._specs(names)
        length, bound = episodes.play_first(specs, budget, self._time_limit)
        count = self._fewest * self._size
        if self._settings.budget and (bound != "about" or LENGTH_MARGIN * count * length > for_test):
            count = math.ceil(count / (1 - _RACES * bool(self._races)))
            raise shares.too_small(self._settings.budget, shares.smallest_budget(count, length), count, length, bound)
        if episodes is self._raced or not self._races:
            refuse_unreported(self._objective, self._envs.info.name, episodes, specs, budget, budget.left)
        return length

    def _check(self, played: Mapping[str, RolloutStats], tested: Sequence[str]) -> list[str]:
        """Check the imported agents. Return those whose episodes differ by their own chance, and not by the seed."""
        varying = [name for name in tested if len(set(played[name].digests[:_REPLAYED])) > 1]
        limit = min(self._budget.left, shares.SCORES * (self._settings.budget or math.inf))
        count, before, fixed = step_count(), step_count().played, []
        returns = {name: [one["return"] for one in stats.measures] for name, stats in played.items()}
        with count.up_to(before + limit):
            self._agents.check_scores(returns, self._settings.seed)
        with count.up_to(before + self._budget.left), suppress(OutOfStepsError), closing(self._envs.take()) as env:
            for name in varying:
                stored = read_episodes(Experience([self._scratch / name]).rows()[:_REPLAYED])
                # Images are not stored, and equal rewards prove little unless some agent has repeated itself.
                is_sure = len(varying) < len(tested)
                if not all((is_sure or one.observations) and repeats(env, one, one.row["seed"] + 1) for one in stored):
                    break
                fixed.append(name)
        self._budget.spent += count.played - before
        return fixed

    def _warn_if_cut(self, lengths: Sequence[int]) -> None:
        longer = self._max_steps + 1
        if (cut := lengths.count(self._max_steps)) and time_limit_of(self._envs.config, longer) == longer:
            logger.warning("%d episodes were cut at %d steps by `evaluate.max_steps`.", cut, self._max_steps)

    def _size_of_budget(self, length: float) -> float:
        usual = len(self._agents.names) * max(_STEPS_EACH, _EPISODES_EACH * length)
        return self._settings.budget or min(usual, shares.default_budget(length, self._time_limit))

    def _specs(self, names: Sequence[str]) -> Specs:
        """An ensemble gets one too, since the specs of two exports may be equal although their members differ."""
        return each_alone(names, self._settings.evaluate.epsilon)

    def _played(self, episodes: PairedEpisodes, names: Sequence[str]) -> dict[str, RolloutStats]:
        return dict(zip(names, map(episodes.of, self._specs(names).values()), strict=True))

    def _shared_episodes(self, names: Sequence[str]) -> int:
        return min(len(stats.scores) for stats in self._played(self._tested, names).values())

    def _run_jobs(self, jobs: Sequence[PoolJob[Any]]) -> list[Played[Any]]:
        """Only the first test episodes are stored, to be replayed."""
        played = []
        for job in jobs:
            player = self._agents.player(name := job.spec.actors[0].name)
            is_stored = job.phase == "test" and len(self._tested.of(job.spec).scores) <= 1
            if isinstance(player, Ensemble):
                spec = player._spec.model_copy(update={"epsilon": max(player._spec.epsilon, job.spec.epsilon)})
                job, player = job.model_copy(update={"spec": spec}), player._resources
            output, seed = self._scratch / name if is_stored else None, self._settings.seed
            collector = Collector(player, self._envs, seed, self._max_steps, output=output, objective=self._objective)
            played += run_here(collector, [job])
        return played
