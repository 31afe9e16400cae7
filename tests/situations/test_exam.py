import math

import numpy as np
import pytest

from llmens.rules.situation import Situation
from llmens.situations.exam import log_likelihood_ratio, take_exam
from llmens.situations.label_sheet import LabelledFrames
from tests.situations import simulated_models as models

TWO, THREE = [0.6, 0.4], [0.6, 0.3, 0.1]
SITUATIONS = [Situation(name="s0"), Situation(name="s1")]


def passes(choose, shares, known):
    return sum(models.examined(choose, shares, known=known, seed=seed)[0].passed for seed in range(50))


def test_the_ratio_counts_agreement_by_how_unlikely_it_was():
    assert log_likelihood_ratio([(0, 0), (1, 1)]) == pytest.approx(2 * math.log(1.5))
    assert log_likelihood_ratio([(0, 0), (1, 0)]) == pytest.approx(math.log(0.5))
    assert log_likelihood_ratio([(None, None), (0, None)]) == pytest.approx(2 * math.log(0.5))


@pytest.mark.parametrize("shares", [TWO, THREE])
@pytest.mark.parametrize(("right", "known"), [(0.85, True), (0.9, False)])
def test_a_capable_but_imperfect_model_nearly_always_passes(right, shares, known):
    assert passes(models.right_on(right), shares, known) >= 48


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("choose", [models.guessing, models.favourite, models.mostly_first_option])
def test_a_model_near_chance_nearly_always_fails(choose, known):
    assert passes(choose, THREE, known) <= 3


@pytest.mark.parametrize(
    ("choose", "known", "cause", "calls"),
    [
        (models.constant, True, "8 of 16 known frames rightly, where chance gives 8", 16),
        (models.constant, False, 'It answered "s1" for each of 48 different frames', 48 + 12),
        (models.first_option, False, "0 of 8 frames kept their label", 16),
        (models.unreadable, True, "8 of its 8 replies named no situation", 8),
    ],
)
def test_a_plain_fault_is_named_after_few_calls(choose, known, cause, calls):
    result, asked = models.examined(choose, TWO, known=known, seed=0)
    assert (result.passed, asked) == (False, calls)
    assert cause in result.summary


def test_only_known_frames_show_a_model_that_is_consistently_wrong():
    outcomes = [models.examined(models.right_on(0), TWO, known=known, seed=0)[0].passed for known in (False, True)]
    assert outcomes == [True, False]


def test_a_model_that_is_right_on_known_frames_may_meet_one_situation_only():
    assert models.examined(models.right_on(1), [1, 0], known=True, seed=0)[0].passed


def test_a_model_that_is_right_when_it_answers_fails_if_it_often_does_not():
    def half_the_time(truth, names, rng):
        return truth if rng.random() < 0.5 else None

    assert passes(half_the_time, THREE, known=True) <= 5


def test_known_frames_of_other_situations_do_not_excuse_position_bias_on_the_studys():
    def choose(truth, names, rng):
        return truth if truth in names else names[0]

    rng, labels = np.random.default_rng(0), [0, 1] * 20
    known = LabelledFrames(SITUATIONS, models.snapshots_of(labels, 1), labels, [], "drawn")
    own = [Situation(name="near"), Situation(name="far")]
    result = take_exam(models.Model(choose, rng).labeller, own, models.snapshots_of(labels, 0), known, rng)
    assert not result.passed
    assert "12 of 12 known frames" in result.summary and "0 of 12 frames kept" in result.summary


def test_an_environment_of_two_different_frames_is_examined_on_those():
    rng = np.random.default_rng(0)
    model = models.Model(models.right_on(1), rng)
    assert take_exam(model.labeller, SITUATIONS, models.snapshots_of([0, 1], 0) * 50, None, rng).passed
    assert len(model.replies) == 4
