import base64

import numpy as np
import pytest

from llmens.envs.state import decode_png
from llmens.situations.audit import agreement, audit
from llmens.situations.labeller import Label
from tests.situations.drawn_frames import SITUATIONS, drawn

TRUTH = [0, 1, 2] * 40


def audited(given, truth=None, reordered=()):
    found = None
    if truth is not None:
        episodes = [str(index // 6) for index in range(len(truth))]
        found = agreement(truth, given[: len(truth)], episodes, 3, "known", np.random.default_rng(0))
    labels = [Label(situation) for situation in given]
    return audit("toy", "a test", SITUATIONS, [], labels, reordered=reordered, agreement=found)


def guesses(seed):
    return np.random.default_rng(seed).integers(3, size=len(TRUTH)).tolist()


def test_a_correct_labeller_passes():
    found = audited(TRUTH, TRUTH, reordered=list(zip(TRUTH, TRUTH, strict=True)))
    assert (found.verdict, found.self_agreement, found.frames) == ("trusted", 1, 120)


@pytest.mark.parametrize("truth", [None, TRUTH, [1] * 120])
def test_a_constant_labeller_is_flagged(truth):
    found = audited([1] * 120, truth, reordered=[(1, 1)] * 20)
    assert found.verdict == "untrusted"
    assert '100% of its labels are "ball high"' in found.summary


@pytest.mark.parametrize("seed", range(5))
def test_a_random_labeller_is_flagged_by_a_reference_or_by_reordering(seed):
    by_reference = audited(guesses(seed), TRUTH)
    by_order = audited(guesses(seed), reordered=list(zip(guesses(seed), guesses(seed + 100), strict=True))[:24])
    assert by_reference.verdict == by_order.verdict == "untrusted"
    assert "agrees poorly" in by_reference.summary
    assert "another order" in by_order.summary


def test_agreeing_with_itself_through_one_favourite_answer_is_chance():
    found = audited(TRUTH, reordered=[(0, 0)] * 16 + [(0, 1), (1, 0), (0, 2), (2, 0)])
    assert (found.verdict, found.self_agreement) == ("untrusted", 0.8)


def test_failing_twice_is_not_agreeing_with_itself():
    assert audited(TRUTH, reordered=[(None, None), (0, 0), (1, None)]).self_agreement == 0.5


def test_many_unlabelled_frames_are_flagged():
    found = audited([0, 0, 1, None] * 10)
    assert (found.verdict, found.shares, found.unlabelled) == ("untrusted", [0.5, 0.25, 0], 0.25)


@pytest.mark.parametrize("given", [[], [None] * 5])
def test_no_labels_at_all_are_flagged(given):
    assert (audited(given).verdict, audited(given).summary) == ("untrusted", "It labelled no frame.")


@pytest.mark.parametrize(
    ("given", "truth", "reordered"),
    [
        pytest.param(TRUTH, None, (), id="no evidence"),
        pytest.param(TRUTH, None, [(0, 0), (1, 1), (2, 2)] * 10, id="only consistent"),
        pytest.param(TRUTH, None, [(0, 0)] * 5, id="reordered on frames of one situation"),
        pytest.param(TRUTH, TRUTH[:12], (), id="two episodes"),
        pytest.param([0] * 120 + TRUTH, [0] * 120, (), id="a reference with one situation"),
        pytest.param([1, 2, 0] * 12 + TRUTH[36:], TRUTH, (), id="right on 70%"),
    ],
)
def test_trust_needs_evidence(given, truth, reordered):
    assert audited(given, truth, reordered).verdict == "unverified"


def test_the_gallery_shows_a_few_small_frames_from_all_over_with_their_reasons():
    labels = [Label(0, reason=f"reason {index}") for index in range(16)] + [Label(2), Label(None, status="refused")]
    gallery = audit("toy", "a test", SITUATIONS, [drawn(shape=(400, 600))] * 18, labels).gallery
    assert [example.situation for example in gallery] == [0, 0, 0, 0, 2]
    assert [example.reason for example in gallery] == ["reason 2", "reason 6", "reason 10", "reason 14", None]
    assert decode_png(base64.b64decode(gallery[0].png_base64)).shape == (140, 210, 3)
