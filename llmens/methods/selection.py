"""Choosing `selected`: race the ensembles, then confirm the winner on fresh seeds with a paired sequential test.

The seeds are fresh because the episodes that made an ensemble the winner overstate its lead. A "fall" is a rare episode
that scores far below the rest. One that is too rare to occur in validation can mislead the test.
"""

import math
from typing import NamedTuple

import numpy as np

from llmens.core.seeding import MAX_EPISODES
from llmens.methods.names import BEST, TUNED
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


class Lead(NamedTuple):
    mean: float
    episodes: int
    is_clear: bool

    def __str__(self) -> str:
        points = f"{self.mean:,.0f}" if abs(self.mean) >= 100 else f"{self.mean:.3g}"
        return f"{points} points over {self.episodes} new validation episodes"


def confirm(validation: Validation, specs: Specs, name: str, rival: str, most: int) -> Lead:
    """Play up to `most` pairs of fresh episodes, and stop as soon as the lead is clear or hopeless.

    It is a group-sequential test with the boundary of Wang and Tsiatis (1987) for Δ = 1/4. It stops early for a clear
    lead only once the policy has played enough, with its races, to have shown rare falls.
    """
    raced = len(validation.raced(specs[name]).scores)
    for episodes in [count for share in _LOOKS if (count := round(share * most)) >= min(_FEWEST_PAIRS, most)]:
        scores = validation.scores({name: specs[name], rival: specs[rival]}, episodes, fresh=True)
        share = episodes / most
        z_score = validation.z_score(specs[name], specs[rival], scores[name], scores[rival])
        is_clear = z_score > _CLEAR / share**0.25 and (episodes == most or raced + episodes >= _EPISODES_FOR_FALLS)
        if is_clear or z_score < _DETECTED * math.sqrt(share) - _FUTILE:
            break
    return Lead(float((scores[name] - scores[rival]).mean()), episodes, is_clear)


def select(validation: Validation, ensembles: Specs, singles: Specs) -> tuple[str, str]:
    """Return the method to deploy, and why. `singles` holds `best_single` and `best_single_tuned`.

    An ensemble must clearly beat the best agent, and added randomness must not explain its lead.
    """
    budget, specs = validation.budget, {**singles, **ensembles}
    is_tuned = singles[TUNED].key != singles[BEST].key
    ranking = list(validation.race(ensembles, RACE_BLOCKS, _RACE_SHARE * budget.left, rival=singles[BEST]))
    playing = [specs[name] for name in [BEST, *[TUNED] * is_tuned, *ranking[:1]]]
    affordable = _MARGIN * budget.left / sum(validation.episode_steps(playing))
    seeds = min(CONFIRMATION_BLOCKS * validation.block, MAX_EPISODES - RACE_BLOCKS * validation.block)
    most = int(min(seeds, max(affordable, _FEWEST_PAIRS)))

    if not ensembles:
        why_not = "No ensemble differs from a single agent."
    elif not ranking:
        why_not = "In validation every ensemble played like the best agent, or fell far behind it."
    else:
        lead = confirm(validation, specs, leader := ranking[0], BEST, most)
        if lead.is_clear and is_tuned:
            return _ensemble_or_tuned(validation, specs, leader, lead, most)
        if lead.is_clear:
            return leader, f"{leader} led the best agent by {lead}."
        why_not = f"The best ensemble, {leader}, did not clearly lead the best agent: the difference was {lead}."
    if is_tuned and (lead := confirm(validation, specs, TUNED, BEST, most)).is_clear:
        return TUNED, f"{why_not} Adding randomness to the best agent gained {lead}."
    return BEST, why_not


def _ensemble_or_tuned(validation: Validation, specs: Specs, leader: str, lead: Lead, most: int) -> tuple[str, str]:
    """Decide between the tuned agent and an ensemble that has clearly beaten the best agent.

    The ensemble wins if it clearly beats the tuned agent too, or gains more than twice as much as that agent does.
    """
    found = f"{leader} led the best agent by {lead}"
    over_tuned = confirm(validation, specs, leader, TUNED, most)
    if over_tuned.is_clear:
        return leader, f"{found}, and that agent with added randomness by {over_tuned}."
    episodes = max(lead.episodes, over_tuned.episodes, most // 2)
    scores = validation.scores({name: specs[name] for name in (BEST, TUNED, leader)}, episodes, fresh=True)
    tuned, ensemble = (Lead(float(np.mean(scores[one] - scores[BEST])), episodes, False) for one in (TUNED, leader))
    if tuned.mean >= ensemble.mean / 2:
        return TUNED, f"{found}, but adding randomness to that agent gained {tuned}, which is half as much or more."
    return leader, f"{found}. Adding randomness to that agent gained {tuned}, which is less than half as much."
