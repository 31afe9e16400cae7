"""Choosing on validation episodes: the best single agent, its tuned rival, and `selected`."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from llmens.core.statistics import mean_interval, smallest_sample
from llmens.policies.combiners import Array
from llmens.policies.spec import PolicySpec

PlayValidation = Callable[[Mapping[str, PolicySpec], range], list[Array]]
Known = dict[tuple[str, int], Array]
"""Scores by a recipe's key and the block."""

SCREEN, SHORTLIST, CONFIRM = 0, 1, 2
"""Blocks of validation episodes. Only the last choice sees `CONFIRM`, so a lead there is not the winner's luck."""

_SHORTLISTED = 3
_LEVEL = 0.9  # one-sided, 95%
MIN_VALIDATION_EPISODES = math.ceil(smallest_sample(_LEVEL) / 2)
"""The smallest block that lets a lead be clear. `CONFIRM` is twice as long."""


class Validation:
    """Scores on validation seeds. Recipes that play alike are played once."""

    def __init__(self, play: PlayValidation, episodes: int, known: Known | None = None) -> None:
        self._play = play
        self._blocks = [range(episodes), range(episodes, 2 * episodes), range(2 * episodes, 4 * episodes)]
        self._scores = {} if known is None else known

    def scores(self, recipes: Mapping[str, PolicySpec], block: int) -> dict[str, Array]:
        keys = {method: (recipe.key, block) for method, recipe in recipes.items()}
        missing = {key: method for method, key in reversed(keys.items()) if key not in self._scores}
        played = self._play({method: recipes[method].simplest() for method in missing.values()}, self._blocks[block])
        self._scores.update(zip(missing, played, strict=True))
        return {method: self._scores[key] for method, key in keys.items()}

    def means(self, recipes: Mapping[str, PolicySpec], blocks: Sequence[int] = (SCREEN,)) -> dict[str, float]:
        """Best first. Ties keep their order."""
        scores = [self.scores(recipes, block) for block in blocks]
        means = {method: float(np.concatenate([block[method] for block in scores]).mean()) for method in recipes}
        return dict(sorted(means.items(), key=lambda item: -item[1]))

    def ranking(self, recipes: Mapping[str, PolicySpec]) -> list[str]:
        """Best first. The few that lead play a second block, which orders them."""
        screened = list(self.means(recipes))
        leaders = {method: recipes[method] for method in screened[:_SHORTLISTED]}
        return [*self.means(leaders, (SCREEN, SHORTLIST)), *screened[_SHORTLISTED:]]


def select(
    validation: Validation,
    ensembles: Mapping[str, PolicySpec],
    singles: Mapping[str, PolicySpec],
    rng: np.random.Generator,
) -> tuple[str, str]:
    """The method to deploy, and why. `singles` holds `best_single` and `best_single_tuned`.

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
