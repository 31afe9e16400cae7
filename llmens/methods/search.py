"""Search for a situation-to-actor table by whole-episode score: the cross-entropy method, then successive halving."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from llmens.core.progress import Progress
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.method import FitContext, FitResult
from llmens.methods.names import AGENT_PREFIX, parse_name
from llmens.methods.tables import SwitchingMethod, Table, TableSpec
from llmens.methods.validation import USUAL_BLOCKS
from llmens.policies.policy import Actor
from llmens.policies.rollout import rollout
from llmens.policies.spec import FixedSpec, PolicySpec

PlayTables = Callable[[Iterable[tuple[Table, int]]], Iterator[tuple[int, float, int]]]
"""It plays (table, index of a seed) pairs, and yields (position, score, steps) in any order."""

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
"""One generation and a comparison of two finalists, which are played however small the budget is."""


class TableSearch:
    """Actors come best first, and the search starts from actor 0 everywhere.

    The generations stop early enough to leave successive halving its episodes. Once the budget is spent, no episode
    starts but those of the first generation's first seed, and of one seed in each round of the halving.
    """

    def __init__(self, play: PlayTables, budget_steps: int, episode_steps: float, rng: np.random.Generator) -> None:
        self._play = play
        self._budget = budget_steps
        self._episode_steps = episode_steps
        self._rng = rng
        self._seed_indices = itertools.count()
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
            limit = self._budget - min(_HALVING_SHARE * self._budget, self._halving_steps(_FINALISTS))
            if generation and self.steps + _GROUP * self._episode_steps > limit:
                break
            allowance = (self._budget * (1 - _HALVING_SHARE) - self.steps) / (_GENERATIONS - generation)
            groups = int(np.clip(allowance / self._episode_steps / _GROUP, 1, _MAX_GROUPS))
            genes = np.array([self._rng.choice(len(share), groups * _GROUP, p=share) for share in shares]).T
            tables = [_table(row, intervals) for row in genes]
            scores = self._scores([tables[start : start + _GROUP] for start in range(0, len(tables), _GROUP)], limit)
            merit = (scores - scores.mean(axis=1, keepdims=True)).ravel()
            elite = np.argsort(-merit, kind="stable")[: max(2, int(len(merit) * _ELITE_SHARE))]
            for gene, share in enumerate(shares):
                observed = np.bincount(genes[elite, gene], minlength=len(share)) / len(elite)
                shares[gene] = share + _LEARNING_RATE * (observed - share)
            commonest = [table for table, _ in Counter(tables[row] for row in elite).most_common(3)]
            candidates = [_table([share.argmax() for share in shares], intervals), *commonest, *candidates]
        left = max(self._budget - self.steps, _HALVING_SHARE * self._budget)  # episodes may have run over
        finalists = max((count for count in range(2, _FINALISTS + 1) if self._halving_steps(count) <= left), default=2)
        candidates[1:1] = [suggested] if suggested else []
        return self._successive_halving(list(dict.fromkeys(candidates))[:finalists])

    def _halving_steps(self, finalists: int) -> float:
        """Estimate the steps of a successive halving that plays one seed in each round."""
        return finalists * self._episode_steps + self._halving_steps((finalists + 1) // 2) if finalists > 1 else 0.0

    def _successive_halving(self, tables: list[Table]) -> Table:
        """Return the table that is left after dropping the worse half, round by round, on shared seeds."""
        totals = dict.fromkeys(tables, 0.0)
        while len(tables) > 1:
            allowance = (self._budget - self.steps) / np.ceil(np.log2(len(tables)))
            seeds = int(np.clip(allowance / self._episode_steps / len(tables), 1, _MAX_HALVING_SEEDS))
            for table, total in zip(tables, self._scores([tables] * seeds, self._budget).sum(axis=0), strict=True):
                totals[table] += total
            tables = sorted(tables, key=lambda table: -totals[table])[: (len(tables) + 1) // 2]
        return tables[0]

    def _scores(self, groups: Sequence[Sequence[Table]], limit: float) -> NDArray[np.float64]:
        """Return scores as [groups, tables]. The first group always plays, the others until `limit` steps are spent."""
        pairs = ((table, seed) for group, seed in zip(groups, self._seed_indices, strict=False) for table in group)
        first = itertools.islice(pairs, len(groups[0]))
        others = itertools.takewhile(lambda _: self.steps < limit, pairs)
        scores = np.full((len(groups), len(groups[0])), np.nan)
        lengths = []
        for position, score, steps in self._play(itertools.chain(first, others)):
            scores.flat[position] = score
            self.steps += steps
            lengths.append(steps)
        if lengths:
            self._episode_steps = float(np.mean(lengths))
        return np.asarray(scores[~np.isnan(scores).any(axis=1)])


def _table(genes: Iterable[int | np.integer], intervals: Sequence[int]) -> Table:
    *actors, interval = map(int, genes)
    return Table(tuple(actors), intervals[interval if len(set(actors)) > 1 else 0])


class SearchJob(PoolJob[TableSpec]):
    method: str
    start: TableSpec
    """The spec that the search starts from. It holds the actors, the best first, and the labeller."""
    intervals: list[int]
    budget_steps: int
    episode_steps: float
    suggested: list[int] | None = None
    """The table that the members' advantages suggest, at the last of `intervals`."""

    result_type = TableSpec

    def run(self, context: JobContext) -> TableSpec:
        start, budget, played = self.start, self.budget_steps, 0
        policy = start.build(context.resources)
        recorder = context.recorder("search", self.method, start.actors, start.labeller)

        def play_tables(pairs: Iterable[tuple[Table, int]]) -> Iterator[tuple[int, float, int]]:
            nonlocal played
            first = played
            episodes = (
                context.episode("search", first + place, seed, table) for place, (table, seed) in enumerate(pairs)
            )
            for episode in rollout(policy, context.envs, episodes, context.max_steps):
                played += 1
                recorder.add(episode)
                yield episode.index - first, episode.score, episode.step
                context.on_progress(Progress(min(search.steps, budget), budget, "steps"))

        search = TableSearch(play_tables, budget, self.episode_steps, context.rng())
        suggested = _table([*self.suggested, -1], self.intervals) if self.suggested else None
        table = search.run(len(start.table), len(start.actors), self.intervals, suggested)
        recorder.flush()
        return start.model_copy(update={"table": list(table.actors), "interval": table.interval})

    @property
    def title(self) -> str:
        return f"search {self.method.removeprefix('search:')}"

    @property
    def labeller_name(self) -> str:
        return self.start.labeller


class Search(SwitchingMethod):
    name = "search"
    description = "Who acts in each situation is chosen by a search for the best score of whole episodes."
    opt_in = costly = ("search:llm",)
    shared_costs = ("sample", "ranking")

    def fit(self, context: FitContext) -> FitResult:
        """A table that does not beat its best actor on validation episodes gives way to that actor."""
        if not (labellers := self.wanted_labellers(context)):
            return FitResult()
        settings, validation, actors_alone = context.settings, context.validation, _possible_actors(context)
        ranking = validation.ranking(actors_alone)
        best, specs, failed = ranking[0], dict[str, PolicySpec](), False
        episode_steps = validation.stats(actors_alone[best]).episode_steps
        for place, (name, labeller) in enumerate(labellers.items()):
            start = TableSpec(
                actors=[actors_alone[one].actors[0] for one in ranking],
                epsilon=settings.evaluate.epsilon,
                interval=settings.interval,
                labeller=labeller,
                table=[0] * len(context.profile.audits[labeller].situations),
            )
            if known := _known_answer(start, context):
                specs[name] = known
                continue
            left, fewest = len(labellers) - place, MIN_EPISODES * episode_steps
            if not (steps := context.budget.allow_search(name, left, fewest, after_failure=failed)):
                continue
            intervals, suggested = list(dict.fromkeys([settings.interval, *settings.search.intervals])), None
            if suggestion := context.profile.suggestions.get(labeller):
                intervals = [*(one for one in intervals if one != suggestion.interval), suggestion.interval]
                places = {name: place for place, name in enumerate(ranking)}  # a subset may lack the member
                suggested = [places.get(AGENT_PREFIX + member, 0) for member in suggestion.members]
            job = SearchJob(
                method=parse_name(name).in_subset(context.subset.name),
                start=start,
                intervals=intervals,
                suggested=suggested,
                budget_steps=steps,
                episode_steps=episode_steps,
            )
            [found] = context.run_jobs([job])
            # The best actor was chosen on these episodes and the table was not, so any bias is in the actor's favour.
            blocks = 1 if found.calls_llm else USUAL_BLOCKS
            rivals = {best: actors_alone[best], name: found}
            if suggested:  # a short search may have dropped it by chance
                rivals[f"{name}@suggested"] = start.model_copy(update={"table": suggested, "interval": intervals[-1]})
            winner = validation.ranking(rivals, blocks)[0]
            failed = winner == best
            specs[name] = start if failed else rivals[winner]
        return FitResult(specs)

    def controls(self, name: str) -> list[str]:
        """Situations that somebody named must also beat those of the tree, and a search on shuffled labels."""
        *others, shuffled = super().controls(name)
        labeller = parse_name(name).argument or "tree"
        rivals = ["search:tree", "search:shuffled"] if labeller not in ("tree", "cluster", "shuffled") else []
        return [*others, *rivals, shuffled]


def _known_answer(start: TableSpec, context: FitContext) -> TableSpec | None:
    """Return a table on this labeller that has always got the highest possible score, if there is one."""
    validation = context.validation
    tables = [
        one for one in context.ensembles.values() if isinstance(one, TableSpec) and one.labeller == start.labeller
    ]
    return next((one for one in [start, *tables] if set(validation.raced(one).scores) == {validation.ceiling}), None)


def _possible_actors(context: FitContext) -> dict[str, PolicySpec]:
    """Return who may act in a searched table: the members, the best few distinct committees, and blends."""
    committees = {name: spec for name, spec in context.ensembles.items() if isinstance(spec, FixedSpec)}
    distinct: dict[str, str] = {}
    for name in context.validation.means(committees):
        distinct.setdefault(committees[name].key, name)
    joining = list(distinct.values())[:_SEARCHED_COMMITTEES] if context.settings.search.committees else []
    members = {AGENT_PREFIX + member.name: context.alone(member) for member in context.ranking}
    return {**members, **{name: committees[name] for name in joining}, **_blends(context)}


def _blends(context: FitContext) -> dict[str, PolicySpec]:
    """Return blends of the best member's continuous actions with those of each of the next few members."""
    best, *others = (member.name for member in context.ranking[: 1 + _BLENDED_MEMBERS])
    if context.env.maker.info.action_space.kind != "box" or not context.settings.search.committees:
        return {}
    return {
        f"mean_action@{share}x{other}": context.alone(
            Actor(kind="committee", name=f"{best}+{share}x{other}", members=[best, other], weights=[1 - share, share])
        )
        for other in others
        for share in _BLEND_SHARES
    }
