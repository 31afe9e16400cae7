"""Combiners: the preferences of all members to one distribution over actions.

Each takes [members, batch, actions] and gives [batch, actions]. A greedy rule spreads its probability evenly over
tied actions. The first five are those of Wiering and van Hasselt (2008) as the LLM-Ens paper uses them. For
continuous actions a member's preferences are its action, and a combiner gives an action.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.actions import draw
from llmens.envs.failures import PlayError

Array = NDArray[np.float64]

_LOG_FLOOR = -1e300  # finite, so that members who each rule out the others' actions still leave a choice


def greedy(scores: Array) -> Array:
    scores = np.asfortranarray(scores)  # NumPy is slow to reduce along a short axis that is contiguous
    best = scores == scores.max(axis=-1, keepdims=True)
    return np.asarray(best / best.sum(axis=-1, keepdims=True))


def log_boltzmann(preferences: Array, temperatures: Array | float) -> Array:
    """Log of the softmax of preferences / temperatures, for preferences of any scale."""
    with np.errstate(over="ignore"):
        shifted = np.maximum((preferences - preferences.max(axis=-1, keepdims=True)) / temperatures, _LOG_FLOOR)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def majority_vote(preferences: Array) -> Array:
    """Take the commonest greedy action. A member whose best actions tie splits its vote."""
    return greedy(_total(greedy(preferences)))


def rank_vote(preferences: Array) -> Array:
    """Take the action with the highest sum of ranks. Tied actions share their mean rank.

    A stable sort leaves tied actions in one order whether it rises or falls. So the difference between an action's two
    places is equal for tied actions, and is twice their mean rank less a constant.
    """
    rising, falling = (one.argsort(kind="stable").argsort() for one in (preferences, -preferences))
    return greedy((rising - falling).sum(axis=0))


def aggregation(log_probabilities: Array) -> Array:
    return greedy(_total(np.exp(log_probabilities)))


def boltzmann_add(log_probabilities: Array) -> Array:
    """Average the members' probabilities. This is also known as `average_probability`."""
    return _total(np.exp(log_probabilities)) / len(log_probabilities)


def boltzmann_multiply(log_probabilities: Array) -> Array:
    return np.exp(log_boltzmann(_total(log_probabilities), 1.0))


def boltzmann_average(log_probabilities: Array, temperature: float) -> Array:
    return np.exp(log_boltzmann(boltzmann_add(log_probabilities), temperature))


def sampled_vote(log_probabilities: Array, uniforms: Array) -> Array:
    """Each member votes for an action drawn from its own distribution. `uniforms` is [members, batch]."""
    # Draws are dealt out by what members prefer, not by their place in the pool, so that order cannot matter.
    order = np.lexsort(log_probabilities.transpose(2, 0, 1), axis=0)
    probabilities = np.exp(np.take_along_axis(log_probabilities, order[..., None], axis=0))
    votes = draw(probabilities, uniforms)[..., None] == np.arange(probabilities.shape[-1])
    return greedy(votes.sum(axis=0))


def combine_actions(name: str, actions: Array, weights: Sequence[float]) -> Array:
    """Take the median of continuous actions, value by value, or else their mean, under `weights` if there are any."""
    if name == "median_action":
        return np.asarray(np.median(actions, axis=0))
    return _total(actions * np.reshape(weights, (-1, 1, 1))) if weights else _total(actions) / len(actions)


def combine(name: str, preferences: Array, temperatures: Array, temperature: float, uniforms: Array) -> Array:
    """Apply the combiner `name`. `temperatures` has each member's own; only `sampled_vote` reads `uniforms`."""
    if name == "majority_vote":
        return majority_vote(preferences)
    if name == "rank_vote":
        return rank_vote(preferences)
    log_probabilities = log_boltzmann(preferences, temperatures[:, None, None])
    match name:
        case "aggregation":
            return aggregation(log_probabilities)
        case "boltzmann_add" | "average_probability":
            return boltzmann_add(log_probabilities)
        case "boltzmann_multiply":
            return boltzmann_multiply(log_probabilities)
        case "boltzmann_average":
            return boltzmann_average(log_probabilities, temperature)
        case "sampled_vote":
            return sampled_vote(log_probabilities, uniforms)
    raise ValueError(f'there is no combiner "{name}"')


def users_combiner(name: str, function: Callable[[Array], Any], preferences: Array) -> Array:
    """Return the scores that a user's function gives the actions, or the continuous actions that it gives.

    It gets the members' raw values or logits, in which a masked action has the preference `MASKED`.
    """
    try:
        scores = np.asarray(function(preferences.copy()), np.float64)
    except USER_FAILURES as error:
        raise PlayError(f'the combiner "{name}" failed: {describe_exception(error)}') from error
    if scores.shape != preferences.shape[1:] or np.isnan(scores).any():
        raise PlayError(
            f'the combiner "{name}" returned NaN, or the shape {scores.shape}. Given [members, batch, actions], here '
            f"{preferences.shape}, it must return a score for each [batch, actions]."
        )
    return scores


def _total(terms: Array) -> Array:
    """Sum over members, in sorted order: rounding would otherwise let their order break a tie."""
    return np.asarray(np.sort(terms, axis=0).sum(axis=0))
