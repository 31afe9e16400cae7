"""Validation episodes: playing them once for each policy, and racing candidates on them by successive halving."""

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from llmens.core.statistics import lead_z_score
from llmens.methods.budget import Budget
from llmens.methods.jobs import RolloutJob, RolloutStats, RunPoolJobs
from llmens.methods.names import parse_name
from llmens.policies.combiners import Array
from llmens.policies.spec import PolicySpec

Specs = Mapping[str, PolicySpec]

RACE_BLOCKS = 4
"""The blocks of seeds that races may see. The fresh seeds of the confirmation come after them."""
USUAL_BLOCKS = 2
"""The most blocks in which a method, or the ranking of the members, picks its best candidate."""

_FIRST_ROUND = 10
_FEWEST = 2  # episodes that every candidate plays, whatever the budget
_HOPELESS = 2.33  # standard errors, which is 1% one-sided
_DISTINCT_OUTCOMES = 3  # agents that all reach a cap, or all fail, have equal scores without playing alike
_SOLVED_EPISODES = 20


@dataclass
class ValidationRecord:
    """The episodes that one policy has played, on consecutive seeds."""

    name: str
    """The name under which they are logged."""
    scores: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    lives: int = 0
    top_reward: float = 0.0


ValidationCache = dict[tuple[str, bool], ValidationRecord]
"""What has been played, by a spec's key and whether the seeds are the fresh ones."""


class Validation:
    """Scores on validation seeds, paid for from `budget`. Equal specs are played once, under their first name.

    A block is `episodes` long. No episode lasts beyond `horizon` steps.
    """

    def __init__(
        self,
        run_jobs: RunPoolJobs,
        episodes: int,
        subset: str,
        cache: ValidationCache,
        budget: Budget | None = None,
        horizon: float = math.inf,
    ) -> None:
        self._run_jobs = run_jobs
        self._subset = subset
        self._cache = cache
        self._horizon = horizon
        self._races: dict[object, dict[str, float]] = {}
        self._first_stats: dict[str, RolloutStats] = {}
        self.block = episodes
        self.ceiling: float | None = None
        """The highest possible score, once a policy has got it in every episode."""
        self.budget = budget or Budget()

    def scores(self, specs: Specs, episodes: int, *, fresh: bool = False) -> dict[str, Array]:
        """Return the scores on the first so many seeds, and play those that are missing."""
        keys = {name: (spec.key, fresh) for name, spec in specs.items()}
        jobs: dict[tuple[str, bool], RolloutJob] = {}
        for name, key in keys.items():
            played = self._cache.setdefault(key, ValidationRecord(parse_name(name).in_subset(self._subset)))
            if len(played.scores) < episodes and key not in jobs:
                jobs[key] = RolloutJob(
                    spec=specs[name].simplest(),
                    phase="validate",
                    episodes={played.name: episodes - len(played.scores)},
                    first_episode=fresh * RACE_BLOCKS * self.block + len(played.scores),
                )
        for key, stats in zip(jobs, self._run_jobs(list(jobs.values())) if jobs else [], strict=True):
            played = self._cache[key]
            played.scores += stats.scores
            played.lengths += stats.lengths
            played.lives, played.top_reward = stats.lives, max(played.top_reward, stats.top_reward)
            self.budget.spent += stats.steps
        return {name: np.array(self._cache[key].scores[:episodes]) for name, key in keys.items()}

    def raced(self, spec: PolicySpec) -> ValidationRecord:
        """Return the episodes that a policy has played in races so far."""
        return self._cache.get((spec.key, False)) or ValidationRecord("")

    def stats(self, spec: PolicySpec) -> RolloutStats:
        """Return the statistics of a policy's first race.

        They go into the fields of jobs, so they must not change with later races, or finished jobs would run again.
        """
        return self._first_stats[spec.key]

    def ranking(self, specs: Specs, blocks: int = USUAL_BLOCKS) -> list[str]:
        """Return the names, the best first. Ties keep their order."""
        return list(self.means(specs, blocks))

    def means(self, specs: Specs, blocks: int = 1) -> dict[str, float]:
        """Race the candidates, and return each one's mean over the episodes that it lasted, the best first."""
        key = (*((name, spec.key) for name, spec in specs.items()), blocks)
        if key not in self._races:
            self._races[key] = self.race(specs, blocks, self.budget.for_race())
        return self._races[key]

    def race(self, specs: Specs, blocks: int, steps: float, rival: PolicySpec | None = None) -> dict[str, float]:
        """Play rounds on shared seeds, each doubling the episodes, for at most so many blocks and about so many steps.

        A candidate stops when it plays like an earlier one, or is far behind the leader. Once a block has been played,
        or from the start if the steps are few, the worse half stops as well (Karnin et al., 2013). If the steps cannot
        pay for another round, halving goes on until they can. Candidates that play like `rival` or are far behind it
        are left out of the result.
        """
        alive, stopped, lasted, episodes = dict(specs), list[str](), dict[str, int](), 0
        twins: dict[str, list[str]] = {name: [] for name in specs}
        limit = self.budget.spent + steps
        while alive and (not episodes or (len(alive) > 1 and episodes < blocks * self.block)):
            planned = min(2 * episodes or _FIRST_ROUND, self.block * (blocks if episodes >= self.block else 1))
            affordable = self._affordable(alive, episodes, planned, limit)
            if episodes and affordable == episodes and len(alive) == 2:
                break
            episodes = max(affordable, _FEWEST)
            scores = self.scores(alive, episodes)
            lasted |= dict.fromkeys(alive, episodes)
            distinct: list[str] = []
            for name, spec in alive.items():
                if twin := next((one for one in distinct if self._play_alike(spec, alive[one])), None):
                    twins[twin] += [name, *twins[name]]
                elif not (rival and (self._play_alike(spec, rival) or self._is_hopeless(spec, rival))):
                    distinct.append(name)
            order = sorted(distinct, key=lambda name: -scores[name].mean())
            # A leader's first episodes may have missed its rare falls, so the runner-up always plays a whole block.
            safe = 1 if episodes >= self.block else 2
            kept = order[:safe] + [one for one in order[safe:] if not self._is_hopeless(alive[one], alive[order[0]])]
            if affordable < planned:  # a candidate whose next episodes are already played costs nothing to keep
                kept[1:] = sorted(kept[1:], key=lambda name: len(self.raced(alive[name]).scores) == episodes)
            if episodes >= self.block or affordable < planned:
                kept = kept[: max(2, math.ceil(len(order) / 2))]
            stopped = [name for name in order if name not in kept] + stopped
            alive = {name: spec for name, spec in alive.items() if name in kept}

        means = {name: float(np.mean(self.raced(specs[name]).scores[:count])) for name, count in lasted.items()}
        ranking = [*sorted(alive, key=lambda name: -means[name]), *stopped]
        for name, count in lasted.items():
            played = self.raced(specs[name])
            stats = RolloutStats(scores=played.scores[:count], steps=sum(played.lengths[:count]), lives=played.lives)
            self._first_stats.setdefault(specs[name].key, stats)
        if ranking and rival is None:
            self._note_if_solved(ranking[0], specs[ranking[0]], limit)
        return {one: means[name] for name in ranking for one in (name, *twins[name])}

    def z_score(self, spec: PolicySpec, rival: PolicySpec, ours: Array, theirs: Array) -> float:
        """Test a lead on paired scores, allowing for one more pair as bad as anything either policy has shown.

        The added pair guards against a rare bad episode that these scores happen to lack.
        """
        lowest = min([ours.min(), *self.raced(spec).scores])
        highest = max([theirs.max(), *self.raced(rival).scores])
        return lead_z_score(ours - theirs, min(lowest - theirs.mean(), ours.mean() - highest))

    def episode_steps(self, specs: Iterable[PolicySpec]) -> list[float]:
        """Estimate the steps of an episode of each policy. One that has not played counts as the longest that has."""
        lengths = [self.raced(spec).lengths for spec in specs]
        known = [] if all(lengths) else [np.mean(one.lengths) for one in self._cache.values() if one.lengths]
        return [sum(own) / len(own) if own else float(max(known, default=0)) for own in lengths]

    def _affordable(self, specs: Specs, episodes: int, planned: int, limit: float) -> int:
        """Return how far the next round may go, if the rounds that halving still needs share the steps equally."""
        if math.isinf(limit):
            return planned
        if not self._cache:
            self.scores(specs, _FEWEST)  # nothing is known of the episodes' lengths yet
        distinct = list({spec.key: spec for spec in specs.values()}.values())
        played, lengths = np.array([len(self.raced(one).scores) for one in distinct]), self.episode_steps(distinct)
        share = max(0, limit - self.budget.spent) / max(1, math.ceil(math.log2(len(distinct))))
        counts = range(episodes + 1, planned + 1)
        return episodes + bisect.bisect(counts, share, key=lambda count: np.maximum(count - played, 0) @ lengths)

    def _play_alike(self, spec: PolicySpec, other: PolicySpec) -> bool:
        ours, theirs = self.raced(spec), self.raced(other)
        shared = min(len(ours.scores), len(theirs.scores))
        if ours.scores[:shared] != theirs.scores[:shared] or ours.lengths[:shared] != theirs.lengths[:shared]:
            return False
        return ours is theirs or len(set(zip(ours.scores[:shared], ours.lengths, strict=False))) >= _DISTINCT_OUTCOMES

    def _is_hopeless(self, spec: PolicySpec, leader: PolicySpec) -> bool:
        ours, theirs = self.raced(spec).scores, self.raced(leader).scores
        shared = min(len(ours), len(theirs))
        return shared > _FEWEST and lead_z_score(np.subtract(theirs[:shared], ours[:shared]), 0.0) > _HOPELESS

    def _note_if_solved(self, name: str, spec: PolicySpec, limit: float) -> None:
        """Tell the budget of a policy that always earns the highest reward yet seen at every step that there can be."""
        if self.ceiling or spec.calls_llm or len(set(self.raced(spec).scores)) > 1:
            return
        lengths = {length for played in self._cache.values() for length in played.lengths}
        scores = {score for played in self._cache.values() for score in played.scores}
        # If all episodes are equally long although their scores differ, the environment has a fixed length.
        horizon = lengths.pop() if len(lengths) == 1 < len(scores) else self._horizon
        ceiling = horizon * max(played.top_reward for played in self._cache.values())
        if ceiling > 0 and math.isclose(self.raced(spec).scores[0], ceiling):
            episodes = self._affordable({name: spec}, 0, max(USUAL_BLOCKS * self.block, _SOLVED_EPISODES), limit)
            is_enough = _SOLVED_EPISODES <= episodes <= RACE_BLOCKS * self.block
            if is_enough and not np.ptp(self.scores({name: spec}, episodes)[name]):
                self.budget.solved_by, self.ceiling = name, self.raced(spec).scores[0]
