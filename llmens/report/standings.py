"""The result of a comparison of agents, as rows of `results` and in words."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from llmens.core.errors import without_backticks
from llmens.core.objective import Objective
from llmens.core.statistics import Interval, corrected_level, interval_decimals
from llmens.experience.jobs import RolloutStats
from llmens.report.answer import aligned
from llmens.report.comparison import PairedScores, episodes_to_settle, gain_of, results_frame, verdict_of
from llmens.report.measures import SAME_EPISODE, cells_beside, objective_remarks, tested_means
from llmens.report.text import decimals_for, gain_in_words, number, one_line, span

_LISTED = 8  # of those that lost a race


def level_of_pairs(agents: int) -> float:
    """Return the level at which the intervals of all pairs hold together, and so that of whichever agent leads."""
    return corrected_level(math.comb(agents, 2))


class Standings:
    """The agents of a test, ranked, and after them those that lost a race. Those and ties keep their order."""

    def __init__(
        self,
        tested: Mapping[str, RolloutStats],
        raced: Mapping[str, RolloutStats],
        objective: Objective,
        seed: int,
        is_one_episode: bool,
    ) -> None:
        self._seed, self._is_one_episode, self._level = seed, is_one_episode, level_of_pairs(len(tested))
        rows = [
            {"method": name, "repeat": 0, "seed": index, **measures}
            for name, stats in {**tested, **raced}.items()
            for index, measures in enumerate(stats.measures)
        ]
        self._scores = scores = PairedScores(objective.scored(pd.DataFrame(rows)).assign(same_episode=is_one_episode))
        self._measures = tested_means(scores)
        self._means = {name: float(scores.of(name).mean()) for name in (*tested, *raced)}
        self._excess = {name: scores.excess(name) for name in self._means}
        self._ranking = sorted(tested, key=lambda name: (self._excess[name], -self._means[name]))
        self._decimals = decimals_for(self._means.values())

        best, second, *_ = self._ranking
        verdicts = {name: self._verdict(name, best) for name in self._ranking[1:]}
        unclear = [one["episodes_to_settle"] for one in verdicts.values() if one["verdict"] != "worse"]
        over_all = {"verdict": "unclear" if unclear else "better", "episodes_to_settle": max(unclear, default=math.inf)}
        verdicts[best] = self._verdict(best, second) | over_all
        summaries = scores.summaries([*self._ranking, *raced], seed)
        self.rows = results_frame({"method": name, **own, **verdicts.get(name, {})} for name, own in summaries.items())
        """Each gain is over the first row. Its own is over the second, and it is `better` if all others are worse."""

    def _gain(self, name: str, rival: str, scores: PairedScores | None = None) -> Interval:
        return gain_of((scores or self._scores).lead(name, rival), self._seed, self._level)

    def _verdict(self, name: str, rival: str) -> dict[str, Any]:
        """Keeping the limits counts before any gain, so an agent that clearly breaks what its rival keeps is worse."""
        gain, lead = self._gain(name, rival), self._scores.lead(name, rival)
        is_open = verdict_of(gain) == "unclear" and self._excess[name] == self._excess[rival]
        breaks = not self._excess[rival] and self._scores.clearly_breaks(name, self._seed, self._level)
        return dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True)) | {
            "verdict": "worse" if breaks or verdict_of(gain) == "worse" else "unclear",
            "episodes_to_settle": episodes_to_settle(lead, self._level) if is_open else math.inf,
        }

    def in_words(self, folders: Mapping[str, Sequence[str]], paths: Mapping[str, str], lasts: Collection[str]) -> str:
        """`folders` gives the agents of each, and `lasts` the last checkpoint of each training run."""
        best, lines = self._ranking[0], []
        neighbours = next((names for names in folders.values() if best in names), [best])
        if others := [name for name in self._ranking if name not in neighbours]:
            lines.append(f"{best} {self._claims(best, others, {})}")
        titles = {name: f"the last checkpoint{' of its run' * (len(lasts) > 1)}" for name in lasts}
        for folder, names in sorted(folders.items()):
            if len(own := [name for name in self._ranking if name in names]) > 1:
                shipped = paths[own[0]] + (f", {titles[own[0]]}" if own[0] in titles else "")
                opening = f"Of {folder}, ship" if others else "Ship"
                lines.append(f"{opening} {shipped}. It {self._claims(own[0], own[1:], titles)}")
        tested, raced = self.rows[: len(self._ranking)], self.rows[len(self._ranking) :]
        tables = [self._table(tested, "agent")]
        if len(raced):
            more = f"\n  And {len(raced) - _LISTED} more." * (len(raced) > _LISTED)
            tables.append(self._table(raced[:_LISTED], "race, not the test") + more)
        remarks = "".join(f"{without_backticks(one_line(remark))}\n" for remark in self._remarks())
        return "\n\n".join(["\n".join(map(one_line, lines)), *tables, remarks])

    def _claims(self, name: str, rivals: Sequence[str], titles: Mapping[str, str]) -> str:
        """Say how an agent stands against the first of those that it ranks above, in figures, and against the rest."""
        gain, by_verb = self._gain(name, rival := rivals[0]), defaultdict(list)
        decimals = interval_decimals([gain], self._decimals)
        figures = gain_in_words(gain, decimals, "95% interval")
        if self._is_one_episode or gain.low == gain.high:
            figures = "on one episode" if self._is_one_episode else f"on each of {self.rows['n'][0]:,} episodes"
        called = f"{titles[rival]}, {rival}" if rival in titles else rival
        means = " against ".join(number(self._means[one], decimals) for one in (name, rival))
        for other in rivals[1:]:
            by_verb[self._verb(name, other)].append(other)
        rest = (f" It {verb} {', '.join(names)}." for verb, names in by_verb.items())
        return f"{self._verb(name, rival)} {called}: {means} ({figures}).{''.join(rest)}"

    def _verb(self, name: str, rival: str) -> str:
        if self._excess[name] < self._excess[rival]:
            return "comes nearer to the limits than" if self._excess[name] else "keeps the limits in this test, unlike"
        if (gain := self._gain(name, rival)).mean == 0:
            return "ties with"
        if self._is_one_episode:
            return "scores more than"
        return "is better than" if verdict_of(gain) == "better" else "is not clearly better than"

    def _table(self, rows: pd.DataFrame, title: str) -> str:
        names, objective, decimals = list(rows["method"]), self._scores.objective, self._decimals
        bounds = zip(rows["ci_low"], rows["ci_high"], strict=True)
        columns = {
            title: names,
            "score": [number(mean, decimals) for mean in rows["mean"]],
            "episodes": [f"{count:,}" for count in rows["n"]],
            "95% interval": ["all equal" if low == high else span(low, high, decimals) for low, high in bounds],
        }
        columns |= cells_beside(objective, self._measures.loc[names]).to_dict("list")
        if rows["verdict"].notna().any():
            columns["verdict"] = list(rows["verdict"])
        return aligned([list(columns), *map(list, zip(*columns.values(), strict=True))])

    def _remarks(self) -> Iterator[str]:
        best, objective, first = self._ranking[0], self._scores.objective, self.rows.iloc[0]
        yield from objective_remarks(self._scores, self._ranking, self._seed)
        if self._excess[best]:
            yield "No tested agent keeps the limits. Those that come nearest are first."
        if self._is_one_episode:
            yield SAME_EPISODE
        elif pd.notna(needed := first["episodes_to_settle"]):
            yield f"Each played {first['n']:,} episodes. About {needed:,} would settle the verdict: set `episodes`."
        if self._scores.tells_success and objective.name != "success":
            rates, rivals = self._scores.measure("success"), self._ranking[1:]
            surer = [one for one in rivals if not self._excess[one] and self._gain(one, best, rates).low > 0]
            if surer:
                yield f"{best} clearly succeeds less often than {surer[0]}. To rank by that, set `objective: success`."
