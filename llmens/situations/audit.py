"""How far a labeller can be trusted, ending in a plain verdict."""

import base64
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llmens.core.settings import Settings
from llmens.envs.pixels import resize_area
from llmens.envs.state import Frame, Snapshot, encode_png
from llmens.rules.situation import Situation
from llmens.situations.label_sheet import LabelledFrames
from llmens.situations.labeller import Label


class Agreement(Settings):
    """How well a labeller agrees with reference labels for the same situations."""

    reference: str
    """Where the reference labels came from, and how the frames were held out."""
    confusion: list[list[int]]
    """[true situation][given situation], with a last column for unlabelled."""
    kappa: float
    balanced_accuracy: float
    low: float
    high: float
    """The 95% interval of the balanced accuracy."""


class Example(Settings):
    situation: int
    png_base64: str
    reason: str | None = None


class Audit(Settings):
    labeller: str
    source: str
    """Where its situations and labels came from, in words."""
    situations: list[str]
    frames: int
    shares: list[float]
    unlabelled: float
    self_agreement: float | None = None
    """The share of frames that keep their label when the options are reordered. None where order cannot matter."""
    agreement: Agreement | None = None
    gallery: list[Example] = []
    verdict: Literal["trusted", "unverified", "untrusted"]
    summary: str
    """The verdict's reasons, in plain words."""


_RESAMPLES = 2000


def agreement(
    truth: Sequence[int],
    given: Sequence[int | None],
    groups: Sequence[str],
    count: int,
    reference: str,
    rng: np.random.Generator,
) -> Agreement:
    """Compare labels of `count` situations with the truth. `groups` gives each frame's episode.

    An unlabelled frame counts as wrong, and situations absent from the truth are left out.
    """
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


def compare(reference: LabelledFrames, answers: Mapping[int, Label], rng: np.random.Generator) -> Agreement | None:
    """Compare answers, keyed by their frames' places in the reference, wherever the reference has a label."""
    truth = {place: label for place in answers if (label := reference.labels[place]) is not None}
    given, groups = [answers[place].situation for place in truth], [reference.episodes[place] for place in truth]
    count = len(reference.situations)
    return agreement(list(truth.values()), given, groups, count, reference.source, rng) if truth else None


def kappa(confusion: NDArray[np.int64]) -> float:
    """Compute Cohen's (1960) kappa of [situations, situations + unlabelled], or 0 if chance explains everything."""
    shares = confusion / confusion.sum()
    chance = shares.sum(axis=1) @ shares.sum(axis=0)[: len(shares)]
    return float((shares.trace() - chance) / (1 - chance)) if chance < 1 else 0.0


def _balanced_accuracy(hits: NDArray[np.int64], totals: NDArray[np.int64]) -> NDArray[np.float64]:
    """Average the recall over the situations that occur. [..., situations] -> [...]."""
    return np.asarray((hits / np.maximum(totals, 1)).sum(axis=-1) / (totals > 0).sum(axis=-1))


def _interval(hits: NDArray[np.int64], totals: NDArray[np.int64], rng: np.random.Generator) -> tuple[float, float]:
    """Compute Wilson's 95% interval, with an effective sample size taken from a bootstrap over the groups.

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
    ratio = stdtrit(groups - 1, 0.975) ** 2 / size  # Wilson's z²/n, with Student's t in place of z
    centre = (score + ratio / 2) / (1 + ratio)
    half = np.sqrt(ratio * score * (1 - score) + ratio**2 / 4) / (1 + ratio)
    return float(np.clip(centre - half, 0, score)), float(np.clip(centre + half, score, 1))


MAX_SHARE = 0.95
"""A labeller that gives one situation this share of its labels is untrusted."""
GOOD_SELF_AGREEMENT = 0.95
MAX_UNLABELLED = 0.2
POOR_KAPPA = 0.4
POOR_ACCURACY = 0.6
GOOD_KAPPA = 0.6
GOOD_LOWER_BOUND = 0.7
_EXAMPLES = 4
_EXAMPLE_SIDE = 210

Pairs = Sequence[tuple[int | None, int | None]]


def audit(
    name: str,
    source: str,
    situations: list[Situation],
    snapshots: Sequence[Snapshot],
    labels: Sequence[Label],
    *,
    reordered: Pairs = (),
    agreement: Agreement | None = None,
) -> Audit:
    """Judge the labels. `reordered` pairs a frame's label with the one that it got under reordered options.

    With neither those pairs nor an `agreement`, a random labeller looks like a good one, and is `unverified`.
    The gallery is drawn from `snapshots`, which is empty where the environment renders no frames.
    """
    names = [situation.name for situation in situations]
    given = np.array([len(names) if label.situation is None else label.situation for label in labels], np.intp)
    *shares, unlabelled = (np.bincount(given, minlength=len(names) + 1) / max(len(labels), 1)).tolist()
    answered = [pair for pair in reordered if pair != (None, None)]
    kept = sum(first == second for first, second in answered) / len(answered) if answered else None
    faults = _share_faults(names, shares, unlabelled)
    if kept is not None:
        faults += _order_faults(answered, kept, len(names))
    verdict, summary = _verdict(faults, agreement)
    return Audit(
        labeller=name,
        source=source,
        situations=names,
        frames=len(labels),
        shares=shares,
        unlabelled=unlabelled,
        self_agreement=kept,
        agreement=agreement,
        gallery=_gallery(snapshots, labels, len(names)) if snapshots else [],
        verdict=verdict,
        summary=summary,
    )


def _share_faults(names: list[str], shares: list[float], unlabelled: float) -> list[str]:
    if not any(shares):
        return ["It labelled no frame."]
    faults = []
    if (largest := max(shares) / sum(shares)) >= MAX_SHARE:
        commonest = names[shares.index(max(shares))]
        faults.append(f'{largest:.0%} of its labels are "{commonest}", so it tells next to nothing apart.')
    if unlabelled > MAX_UNLABELLED:
        faults.append(f"It leaves {unlabelled:.0%} of the frames unlabelled.")
    return faults


def _order_faults(pairs: Pairs, kept: float, count: int) -> list[str]:
    confusion = np.zeros((count + 1, count + 1), np.int64)
    for first, second in pairs:
        confusion[count if first is None else first, count if second is None else second] += 1
    # A few frames that all show one situation and keep it have a kappa of 0, and are no fault.
    if kept >= GOOD_SELF_AGREEMENT or (beyond_chance := kappa(confusion)) >= POOR_KAPPA:
        return []
    return [
        f"With the options in another order, {kept:.0%} of {len(pairs)} frames keep their label, "
        f"which is too near chance (kappa {beyond_chance:.2f})."
    ]


def _verdict(faults: list[str], found: Agreement | None) -> tuple[Literal["trusted", "unverified", "untrusted"], str]:
    if found is None:
        if faults:
            return "untrusted", " ".join(faults)
        return "unverified", "No fault was found, but there are no reference labels to check it against."
    per_situation = np.sum(found.confusion, axis=1)
    measured = (
        f"balanced accuracy {found.balanced_accuracy:.0%} (95% interval {found.low:.0%} to {found.high:.0%}), "
        f"kappa {found.kappa:.2f}, on {per_situation.sum()} frames. Reference: {found.reference}."
    )
    named = np.count_nonzero(per_situation)
    if found.balanced_accuracy < POOR_ACCURACY or (named > 1 and found.kappa < POOR_KAPPA):
        return "untrusted", " ".join([*faults, f"It agrees poorly with the reference: {measured}"])
    if faults:
        return "untrusted", " ".join([*faults, f"Against the reference: {measured}"])
    if named < 2:
        return "unverified", f"The reference names only one situation, which proves nothing: {measured}"
    if found.low >= GOOD_LOWER_BOUND and found.kappa >= GOOD_KAPPA:
        return "trusted", f"It agrees with the reference: {measured}"
    return "unverified", f"It is well above chance, but the evidence is too weak for trust: {measured}"


def _gallery(snapshots: Sequence[Snapshot], labels: Sequence[Label], count: int) -> list[Example]:
    """Pick examples evenly spaced in time, not by confidence, so that mistakes show as often as they happen."""
    examples = []
    for situation in range(count):
        indices = [index for index, label in enumerate(labels) if label.situation == situation]
        shown = min(_EXAMPLES, len(indices))
        for place in range(shown):
            index = indices[(2 * place + 1) * len(indices) // (2 * shown)]
            png = base64.b64encode(encode_png(_thumbnail(snapshots[index].frame))).decode()
            examples.append(Example(situation=situation, png_base64=png, reason=labels[index].reason))
    return examples


def _thumbnail(frame: Frame) -> Frame:
    scale = min(1, _EXAMPLE_SIDE / max(frame.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in frame.shape[:2])
    return resize_area(frame, height, width)


def audit_text(audit: Audit) -> str:
    import pandas as pd  # a deployed labeller imports this module, and must start quickly

    names = [*audit.situations, "(unlabelled)"]
    lines = [f"{audit.labeller}: {audit.source}", f"Shares of {audit.frames:,} sampled steps:"]
    lines += [f"  {share:6.1%}  {name}" for name, share in zip(names, [*audit.shares, audit.unlabelled], strict=True)]
    if audit.self_agreement is not None:
        lines.append(f"With the options reordered, {audit.self_agreement:.0%} of frames keep their label.")
    if audit.agreement:
        confusion = pd.DataFrame(audit.agreement.confusion, index=audit.situations, columns=names)
        lines += ["Reference (rows) against this labeller (columns):", confusion.to_string()]
    return "\n".join([*lines, f"Verdict: {audit.verdict}. {audit.summary}"])
