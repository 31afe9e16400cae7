"""Search for a situation-to-actor table by whole-episode score: the cross-entropy method, then successive halving."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from llmens.core.objective import RETURN, Objective
from llmens.experience.budget import LENGTH_MARGIN, SEARCHES
from llmens.experience.collector import Collector
from llmens.experience.jobs import PlayCandidates, PoolJob, RolloutStats, candidate_player
from llmens.experience.names import AGENT_PREFIX, parse_name
from llmens.methods.controller import NAME as CONTROLLER
from llmens.methods.method import FitContext, FitResult
from llmens.methods.tables import SwitchingMethod, Table, TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, PolicySpec
from llmens.selection.halving import successive_halving
from llmens.selection.validation import USUAL_BLOCKS

_GENERATIONS = 8
_GROUP = 6  # tables that play one seed, and are judged against each other
_MAX_GROUPS = 40
_ELITE_SHARE = 0.25
_LEARNING_RATE = 0.6
_HALVING_SHARE = 0.35
_FINALISTS = 8
_SUGGESTED_SHARE = 0.4  # of the first generation's draws in each situation
_SEARCHED_COMMITTEES = 3
_BLENDED_MEMBERS = 2
_BLEND_SHARES = (0.25, 0.5)
_MAX_HALVING_SEEDS = 60
MIN_EPISODES = _GROUP + 2
"""One generation and a comparison of two finalists."""
_WORTHWHILE_EPISODES = 40  # a search that the user did not name is skipped with fewer
SHARED_STEPS = 300_000  # searches with a named `budget_steps` share this many or that many, whichever is more


class TableSearch:
    """Actors come best first, and the search starts from actor 0 everywhere. It is the `Contest` of its finalists."""

    def __init__(
        self,
        play: PlayCandidates,
        budget_steps: int,
        episode_steps: float,
        rng: np.random.Generator,
        objective: Objective = RETURN,
    ) -> None:
        self._play = play
        self._objective = objective
        self._budget = budget_steps
        self._episode_steps = episode_steps
        self._rng = rng
        self._seeds = 0
        """The seeds that the generations have used. The finalists play those after them."""
        self._played: dict[Table, RolloutStats] = defaultdict(RolloutStats)
        self.steps = 0

    def run(self, situations: int, actors: int, intervals: Sequence[int], suggested: Table | None = None) -> Table:
        """A `suggested` table draws the first generation towards itself, and is always among the finalists.

        A table's genes are its actor in each situation and, last, its interval. `shares` has each gene's distribution.
        """
        prior = 1 / np.arange(1, actors + 1)
        shares = [prior / prior.sum()] * situations + [np.full(len(intervals), 1 / len(intervals))]
        for gene, actor in enumerate(suggested.actors if suggested else ()):
            shares[gene] = shares[gene] + _SUGGESTED_SHARE * (np.eye(actors)[actor] - shares[gene])
        candidates = [Table((0,) * situations, intervals[0])]
        for generation in range(_GENERATIONS):
            left = self._budget * (1 - _HALVING_SHARE) - self.steps
            if generation and _GROUP * self._episode_steps > left:
                break
            allowance = left / (_GENERATIONS - generation)
            groups = int(np.clip(allowance / self._episode_steps / _GROUP, 1, _MAX_GROUPS))
            genes = np.array([self._rng.choice(len(share), groups * _GROUP, p=share) for share in shares]).T
            tables = [_table(row, intervals) for row in genes]
            played = self._results([(table, self._seeds + row // _GROUP) for row, table in enumerate(tables)])
            self._seeds += groups
            if len(played.scores) < _GROUP:
                break
            elite = self._elite(played.part(0, len(played.scores) // _GROUP * _GROUP))
            for gene, share in enumerate(shares):
                observed = np.bincount(genes[elite, gene], minlength=len(share)) / len(elite)
                shares[gene] = share + _LEARNING_RATE * (observed - share)
            commonest = [table for table, _ in Counter(tables[row] for row in elite).most_common(3)]
            candidates = [_table([share.argmax() for share in shares], intervals), *commonest, *candidates]
        candidates[1:1] = [suggested] if suggested else []
        finalists = list(dict.fromkeys(candidates))[:_FINALISTS]
        return successive_halving(self, finalists, self._budget - self.steps, _MAX_HALVING_SEEDS, 1, self._objective)[0]

    def _elite(self, played: RolloutStats) -> list[int]:
        """Return the episodes that lead their group by the most. Those that pass a limit come last."""
        scores = self._objective.terms(played.scores).reshape(-1, _GROUP)
        order = np.argsort((scores.mean(axis=1, keepdims=True) - scores).ravel(), kind="stable").tolist()
        order.sort(key=lambda row: self._objective.excess(played.measures[row : row + 1]))
        return list(order[: max(2, int(len(order) * _ELITE_SHARE))])

    def played(self, candidate: Table) -> RolloutStats:
        return self._played[candidate]

    def cost(self, candidates: Sequence[Table], episodes: int) -> float:
        return self._episode_steps * sum(max(episodes - len(self._played[one].scores), 0) for one in candidates)

    def play(self, candidates: Sequence[Table], episodes: int) -> float:
        missing = [
            (one, seed) for seed in range(episodes) for one in candidates if seed >= len(self.played(one).scores)
        ]
        results = self._results([(table, self._seeds + seed) for table, seed in missing])
        for row, (table, _) in enumerate(missing[: len(results.scores)]):
            self._played[table] = self._played[table].followed_by(results.part(row, row + 1))
        return sum(results.lengths)

    def _results(self, pairs: Sequence[tuple[Table, int]]) -> RolloutStats:
        if (results := self._play(pairs, self._episode_steps)).lengths:
            self.steps += (steps := sum(results.lengths))
            self._episode_steps = steps / len(results.lengths)
        return results


def _table(genes: Iterable[int | np.integer], intervals: Sequence[int]) -> Table:
    *actors, interval = map(int, genes)
    return Table(tuple(actors), intervals[interval if len(set(actors)) > 1 else 0])


class SearchJob(PoolJob[TableSpec]):
    spec: TableSpec
    """The table that the search starts from. It holds the actors, the best first, and the labeller."""
    allowance: int
    intervals: list[int]
    suggested: list[int] | None = None
    """The table that the members' advantages suggest, at the last of `intervals`."""

    result_type = TableSpec

    def run(self, collector: Collector) -> TableSpec:
        start = self.spec
        log = collector.recorder("search", self.method, start.actors, start.labeller)
        play = candidate_player(collector, start.build(collector.resources), log)
        search = TableSearch(play, self.allowance, self.episode_steps, collector.rng(), collector.objective)
        suggested = _table([*self.suggested, -1], self.intervals) if self.suggested else None
        table = search.run(len(start.table), len(start.actors), self.intervals, suggested)
        return start.model_copy(update={"table": list(table.actors), "interval": table.interval})

    @property
    def title(self) -> str:
        return f"search {self.method.removeprefix('search:')}"


class Search(SwitchingMethod):
    name = "search"
    description = "Who acts in each situation is chosen by a search for the best score of whole episodes."
    opt_in = costly = ("search:llm",)

    def fit(self, context: FitContext) -> FitResult:
        """A table that does not beat its best actor on validation episodes gives way to that actor.

        Where the budget pays for no search, the table that the members' advantages suggest is tried alone.
        """
        if not (labellers := self.wanted_labellers(context)):
            return FitResult()
        settings, validation, alone = context.settings, context.validation, _possible_actors(context)
        ranking, specs = validation.ranking(alone), dict[str, PolicySpec]()
        best, length = ranking[0], validation.episodes.length(alone[ranking[0]])
        for place, (name, labeller) in enumerate(labellers.items()):
            start = TableSpec(
                actors=[alone[one].actors[0] for one in ranking],
                epsilon=settings.evaluate.epsilon,
                interval=settings.interval,
                labeller=labeller,
                table=[0] * len(context.profile.audits[labeller].situations),
            )
            intervals, suggested = list(dict.fromkeys([settings.interval, *settings.search.intervals])), None
            rivals = {best: alone[best]}
            if suggestion := context.profile.suggestions.get(labeller):
                intervals = [*(one for one in intervals if one != suggestion.interval), suggestion.interval]
                places = {name: place for place, name in enumerate(ranking)}  # a subset may lack the member
                suggested = [places.get(AGENT_PREFIX + member, 0) for member in suggestion.members]
                rivals[f"{name}@suggested"] = start.model_copy(update={"table": suggested, "interval": intervals[-1]})
            if steps := _search_steps(context, place, len(labellers), length):
                job = SearchJob(
                    method=parse_name(name).in_subset(context.subset.name),
                    spec=start,
                    allowance=steps,
                    episode_steps=length,
                    intervals=intervals,
                    suggested=suggested,
                )
                [rivals[name]] = context.budget.run([job])
            if len(rivals) == 1:
                context.budget.skipped.append(name)
                continue
            winner = validation.ranking(rivals, 1 if start.calls_llm else USUAL_BLOCKS)[0]
            specs[name] = start if winner == best else rivals[winner]
        return FitResult(specs)

    def controls(self, name: str) -> list[str]:
        """Situations that somebody named must also beat those of the tree, and a search on shuffled labels."""
        *others, shuffled = super().controls(name)
        labeller = parse_name(name).argument or "tree"
        rivals = ["search:tree", "search:shuffled"] if labeller not in ("tree", "cluster", "shuffled") else []
        return [*others, *rivals, shuffled]


def _search_steps(context: FitContext, place: int, searches: int, length: float) -> int:
    """Return the steps of one of so many searches. Those that the user did not name share theirs among fewer."""
    settings, budget = context.settings.search, context.budget
    share, cap = SEARCHES * budget.size, settings.budget_steps
    named = settings.steps_each or (cap and min(cap, max(cap, SHARED_STEPS) // searches))
    if named or context.settings.evaluate.methods:
        steps = max(share / searches, LENGTH_MARGIN * MIN_EPISODES * length)
        return budget.allow(settings.steps_each or steps, named or round(max(share, steps)))
    searches = min(searches, int(share / (_WORTHWHILE_EPISODES * length)))
    return budget.allow(share / searches) if place < searches else 0


def _possible_actors(context: FitContext) -> dict[str, PolicySpec]:
    """Return who may act in a searched table: the members, the best few committees, blends and the controller."""
    committees = {name: spec for name, spec in context.ensembles.items() if isinstance(spec, FixedSpec)}
    controller = {CONTROLLER: committees.pop(CONTROLLER)} if CONTROLLER in committees else {}
    distinct: dict[str, str] = {}
    for name in context.validation.ranking(committees, 1):
        distinct.setdefault(committees[name].key, name)
    joining = list(distinct.values())[:_SEARCHED_COMMITTEES] if context.settings.search.committees else []
    members = {AGENT_PREFIX + member.name: context.alone(member) for member in context.ranking}
    return {**members, **{name: committees[name] for name in joining}, **_blends(context), **controller}


def _blends(context: FitContext) -> dict[str, PolicySpec]:
    """Return blends of the best member's continuous actions with those of each of the next few members."""
    best, *others = (member.name for member in context.ranking[: 1 + _BLENDED_MEMBERS])
    if context.env.action_space.kind != "box" or not context.settings.search.committees:
        return {}
    return {
        f"mean_action@{share}x{other}": context.alone(
            Actor(kind="committee", name=f"{best}+{share}x{other}", members=[best, other], weights=[1 - share, share])
        )
        for other in others
        for share in _BLEND_SHARES
    }
