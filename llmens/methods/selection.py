"""Choosing `selected`: race the ensembles, then confirm the winner on fresh seeds with a paired sequential test."""

import math
from typing import NamedTuple

from llmens.core.seeding import MAX_EPISODES
from llmens.methods.validation import RACE_BLOCKS, Specs, Validation

CONFIRMATION_BLOCKS = 8
"""The most blocks of fresh episodes that a policy plays."""
MIN_VALIDATION_EPISODES = 3
"""The smallest block."""

# benchmarks/selection_errors.py measures the error rates that these give.
_LOOKS = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # as shares of the most episodes
_CLEAR = 1.9  # standard errors at the last look, for 5% one-sided over all looks
_DETECTED = 3.4  # the lead that the test is meant to find, in standard errors at the last look
_FUTILE = 2.3  # the test gives up when the lead is so many standard errors short of that
_FEWEST_PAIRS = 10
_EPISODES_FOR_FALLS = 60  # a fall in one episode of 20 shows in so many with probability 95%
_RACE_SHARE = 0.2
_MARGIN = 0.95  # episodes may be longer than those seen so far
BEST, TUNED = "best_single", "best_single_tuned"


class Lead(NamedTuple):
    mean: float
    episodes: int
    is_clear: bool

    def __str__(self) -> str:
        return f"{self.mean:+.4g} on {self.episodes} fresh validation episodes"


def confirm(validation: Validation, specs: Specs, name: str, rival: str, most: int) -> Lead:
    """Play up to `most` pairs of fresh episodes, and stop as soon as the lead is clear or hopeless.

    It is a group-sequential test with the boundary of Wang and Tsiatis (1987) for Δ = 1/4. It stops early for a clear
    lead only once the policy has played enough, with its races, to have shown rare falls.
    """
    raced = len(validation.raced(specs[name]).scores)
    for episodes in [count for share in _LOOKS if (count := round(share * most)) >= min(_FEWEST_PAIRS, most)]:
        scores, share = (
            validation.scores({name: specs[name], rival: specs[rival]}, episodes, fresh=True),
            episodes / most,
        )
        z_score = validation.z_score(specs[name], specs[rival], scores[name], scores[rival])
        is_clear = z_score > _CLEAR / share**0.25 and (episodes == most or raced + episodes >= _EPISODES_FOR_FALLS)
        if is_clear or z_score < _DETECTED * math.sqrt(share) - _FUTILE:
            break
    return Lead(float((scores[name] - scores[rival]).mean()), episodes, is_clear)


def select(validation: Validation, ensembles: Specs, singles: Specs) -> tuple[str, str]:
    """Return the method to deploy, and why. `singles` holds `best_single` and `best_single_tuned`.

    An ensemble must clearly beat both, so that added randomness is never credited to it.
    """
    budget, specs = validation.budget, {**singles, **ensembles}
    is_tuned = singles[TUNED].key != singles[BEST].key
    ranking = list(validation.race(ensembles, RACE_BLOCKS, _RACE_SHARE * budget.left, rival=singles[BEST]))
    playing = [specs[name] for name in [BEST, *[TUNED] * is_tuned, *ranking[:1]]]
    affordable = _MARGIN * budget.left / sum(validation.episode_steps(playing))
    seeds = min(CONFIRMATION_BLOCKS * validation.block, MAX_EPISODES - RACE_BLOCKS * validation.block)
    most = int(min(seeds, max(affordable, _FEWEST_PAIRS)))

    beats_best = False
    if not ensembles:
        why_not = "No ensemble differs from a single agent."
    elif not ranking:
        why_not = "In validation every ensemble played like the best single agent, or fell far behind it."
    else:
        leader = ranking[0]
        lead = confirm(validation, specs, leader, BEST, most)
        beats_best, leads = lead.is_clear, f"{lead} against the best single agent"
        if beats_best and is_tuned:
            lead = confirm(validation, specs, leader, TUNED, most)
            leads += f", and {lead} against that agent with its exploration tuned"
        if lead.is_clear:
            return leader, f"{leader} scored {leads}: a clear lead."
        why_not = f"The best ensemble, {leader}, scored {leads}: no clear lead."
    if is_tuned:
        lead = confirm(validation, specs, TUNED, BEST, most)
        # If an ensemble gains, and cannot be told from the tuned agent, going back to the best agent would lose that.
        if lead.is_clear or (beats_best and lead.mean > 0):
            return TUNED, f"{why_not} Tuning the best agent's exploration alone gave {lead}."
    return BEST, why_not
