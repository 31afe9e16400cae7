"""How far a labeller can be trusted, ending in a plain verdict."""

import base64
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from llmens.envs.moment import Frame, Moment, encode_png
from llmens.situations.agreement import kappa
from llmens.situations.audit_result import Agreement, Audit, Example
from llmens.situations.labeller import Label, Situation

MAX_SHARE = 0.95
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
    moments: Sequence[Moment],
    labels: Sequence[Label],
    *,
    reordered: Pairs = (),
    agreement: Agreement | None = None,
    has_frames: bool,
) -> Audit:
    """`reordered` pairs a frame's label with its label, mapped back, when the options stood in another order."""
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
        gallery=_gallery(moments, labels, len(names)) if has_frames else [],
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
    if kept >= MAX_SHARE or (beyond_chance := kappa(confusion)) >= POOR_KAPPA:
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


def _gallery(moments: Sequence[Moment], labels: Sequence[Label], count: int) -> list[Example]:
    """Evenly spaced in time, not the most confident, so that mistakes show as often as they happen."""
    examples = []
    for situation in range(count):
        indices = [index for index, label in enumerate(labels) if label.situation == situation]
        shown = min(_EXAMPLES, len(indices))
        for place in range(shown):
            index = indices[(2 * place + 1) * len(indices) // (2 * shown)]
            png = base64.b64encode(encode_png(_thumbnail(moments[index].frame))).decode()
            examples.append(Example(situation=situation, png_base64=png, reason=labels[index].reason))
    return examples


def _thumbnail(frame: Frame) -> Frame:
    scale = min(1, _EXAMPLE_SIDE / max(frame.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in frame.shape[:2])
    return np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
