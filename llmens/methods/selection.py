"""Choosing on validation episodes: the best single agent, its tuned rival, and `selected`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from llmens.core.statistics import mean_interval, smallest_sample
from llmens.methods.jobs import RolloutJob, RolloutStats, RunPoolJobs
from llmens.methods.names import parse_name
from llmens.policies.combiners import Array
from llmens.policies.spec import PolicySpec

ValidationCache = dict[tuple[str, int], RolloutStats]
"""What has been played, by a spec's key and the block."""

SCREEN, SHORTLIST, CONFIRM = 0, 1, 2
"""Blocks of validation episodes. Only the last choice sees `CONFIRM`, so a lead there is free of selection bias."""

_SHORTLISTED = 3
_LEVEL = 0.9  # one-sided, 95%
MIN_VALIDATION_EPISODES = math.ceil(smallest_sample(_LEVEL) / 2)
"""The smallest block that lets a lead be clear. `CONFIRM` is twice as long."""


class Validation:
    """Scores on validation seeds. Specs that play alike are played once, under the first of their names."""

    def __init__(self, run_jobs: RunPoolJobs, episodes: int, subset: str, cache: ValidationCache) -> None:
        self._run_jobs = run_jobs
        self._blocks = [range(episodes), range(episodes, 2 * episodes), range(2 * episodes, 4 * episodes)]
        self._subset = subset
        self._cache = cache

    def scores(self, specs: Mapping[str, PolicySpec], block: int) -> dict[str, Array]:
        keys, episodes = {method: (spec.key, block) for method, spec in specs.items()}, self._blocks[block]
        missing = {key: method for method, key in reversed(keys.items()) if key not in self._cache}
        jobs = [
            RolloutJob(
                spec=specs[method].simplest(),
                phase="validate",
                episodes={parse_name(method).in_subset(self._subset): len(episodes)},
                first_episode=episodes.start,
            )
            for method in missing.values()
        ]
        self._cache.update(zip(missing, self._run_jobs(jobs), strict=True))
        return {method: np.array(self._cache[key].scores) for method, key in keys.items()}

    def stats(self, spec: PolicySpec) -> RolloutStats:
        """Return the statistics of a spec that has played the first block."""
        return self._cache[spec.key, SCREEN]

    def means(self, specs: Mapping[str, PolicySpec], blocks: Sequence[int] = (SCREEN,)) -> dict[str, float]:
        """Return the mean scores over these blocks, the best first. Ties keep their order."""
        scores = [self.scores(specs, block) for block in blocks]
        means = {method: float(np.concatenate([block[method] for block in scores]).mean()) for method in specs}
        return dict(sorted(means.items(), key=lambda item: -item[1]))

    def ranking(self, specs: Mapping[str, PolicySpec]) -> list[str]:
        """Return the names, the best first. The few that lead play a second block, which orders them."""
        screened = list(self.means(specs))
        leaders = {method: specs[method] for method in screened[:_SHORTLISTED]}
        return [*self.means(leaders, (SCREEN, SHORTLIST)), *screened[_SHORTLISTED:]]


def select(
    validation: Validation,
    ensembles: Mapping[str, PolicySpec],
    singles: Mapping[str, PolicySpec],
    rng: np.random.Generator,
) -> tuple[str, str]:
    """Return the method to deploy, and why. `singles` holds `best_single` and `best_single_tuned`.

    An ensemble must clearly beat both, so that added randomness is never credited to it.
    """
    leaders = validation.ranking(ensembles)[:1]
    scores = validation.scores({**singles, **{leader: ensembles[leader] for leader in leaders}}, CONFIRM)
    episodes = f"on {len(scores['best_single'])} fresh validation episodes"

    def clearly_beats(method: str, rival: str) -> bool:
        return bool(mean_interval(scores[method] - scores[rival], rng, _LEVEL).low > 0)

    def lead(method: str, rival: str) -> str:
        return f"{np.mean(scores[method] - scores[rival]):+.4g}"

    why_not = "No ensemble differs from a single agent."
    for leader in leaders:
        leads = f"{lead(leader, 'best_single')} against the best single agent {episodes}"
        leads += f", and {lead(leader, 'best_single_tuned')} against that agent with its exploration tuned"
        if all(clearly_beats(leader, single) for single in singles):
            return leader, f"{leader} scored {leads}: a clear lead."
        why_not = f"The best ensemble, {leader}, scored {leads}: no clear lead."
    if clearly_beats("best_single_tuned", "best_single"):
        gain = lead("best_single_tuned", "best_single")
        return "best_single_tuned", f"{why_not} Tuning the best agent's exploration alone gave {gain}."
    return "best_single", why_not
