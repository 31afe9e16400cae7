"""How well given labels match reference labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmens.situations.audit_result import Agreement

_RESAMPLES = 2000


def agreement(
    truth: Sequence[int],
    given: Sequence[int | None],
    groups: Sequence[str],
    count: int,
    reference: str,
    rng: np.random.Generator,
) -> Agreement:
    """An unlabelled frame counts as wrong. Situations that the reference never names are left out of the mean."""
    if not len(truth):
        raise ValueError("agreement needs at least one reference label")
    names, group = np.unique(groups, return_inverse=True)
    by_group = np.zeros((len(names), count, count + 1), np.int64)
    for row, true, label in zip(group, truth, given, strict=True):
        by_group[row, true, count if label is None else label] += 1
    hits, totals = by_group.diagonal(axis1=1, axis2=2), by_group.sum(axis=2)
    low, high = _interval(hits, totals, rng)
    return Agreement(
        reference=reference,
        confusion=by_group.sum(axis=0).tolist(),
        kappa=kappa(by_group.sum(axis=0)),
        balanced_accuracy=float(_balanced_accuracy(hits.sum(axis=0), totals.sum(axis=0))),
        low=low,
        high=high,
    )


def kappa(confusion: NDArray[np.int64]) -> float:
    """Cohen's (1960) kappa of [situations, situations and unlabelled]; 0 where chance explains everything."""
    shares = confusion / confusion.sum()
    chance = shares.sum(axis=1) @ shares.sum(axis=0)[: len(shares)]
    return float((shares.trace() - chance) / (1 - chance)) if chance < 1 else 0.0


def _balanced_accuracy(hits: NDArray[np.int64], totals: NDArray[np.int64]) -> NDArray[np.float64]:
    """[..., situations] -> [...]: the mean recall."""
    return np.asarray((hits / np.maximum(totals, 1)).sum(axis=-1) / (totals > 0).sum(axis=-1))


def _interval(hits: NDArray[np.int64], totals: NDArray[np.int64], rng: np.random.Generator) -> tuple[float, float]:
    """Wilson's 95% interval, for the number of independent frames that a bootstrap over groups says we have.

    Percentiles of the bootstrap itself are too narrow with few groups, and have no width at all after a perfect score.
    """
    from scipy.special import stdtrit

    groups, frames = len(hits), totals.sum(axis=0)
    if groups < 2:
        return 0.0, 1.0
    score = float(_balanced_accuracy(hits.sum(axis=0), frames))
    draws = rng.multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES)
    variance = _balanced_accuracy(draws @ hits, draws @ totals).var() * groups / (groups - 1)
    size = np.count_nonzero(frames) ** 2 / (1 / frames[frames > 0]).sum()
    if variance > 0:
        size = min(size, score * (1 - score) / variance)
    pull = stdtrit(groups - 1, 0.975) ** 2 / size
    centre = (score + pull / 2) / (1 + pull)
    half = np.sqrt(pull * score * (1 - score) + pull**2 / 4) / (1 + pull)
    return float(np.clip(centre - half, 0, score)), float(np.clip(centre + half, score, 1))
