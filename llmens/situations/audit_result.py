"""What an audit found out about one labeller."""

from typing import Literal

from llmens.config.strict import Settings


class Agreement(Settings):
    """A labeller against reference labels for the same situations."""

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
