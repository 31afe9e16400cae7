import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from llmens.envs.state import StoredSnapshot, encode_png
from llmens.rules.situation import Situation
from llmens.situations.label_sheet import LabelledFrames
from llmens.situations.labeller import Label
from llmens.situations.labellers.student import Forest, StudentLabeller, fit_student, held_out_agreement, varied_subset
from tests.situations.drawn_frames import GREEN, RED, ball_game, drawn

pytestmark = pytest.mark.usefixtures("small_forest")


@pytest.fixture(scope="module")
def student(small_forest):
    return fit_student(ball_game(60, seed=0))


def test_the_student_labels_frames_that_it_never_saw(student):
    fresh = ball_game(60, seed=1)
    labels = student.label(fresh.snapshots)
    assert [label.situation for label in labels] == fresh.labels
    assert all(1 / 3 < label.confidence <= 1 for label in labels)
    assert labels == [student.label([snapshot])[0] for snapshot in fresh.snapshots]


def test_the_student_learns_which_way_a_rendered_pole_leans():
    env = create_env(EnvConfig(id="CartPole-v1"))
    rng = np.random.default_rng(0)
    labels, snapshots = [0, 1] * 30, []
    for label in labels:
        env.reset(0)
        env.gym_env.unwrapped.state = np.array([rng.uniform(-1, 1), 0, (2 * label - 1) * rng.uniform(0.04, 0.2), 0])
        snapshots.append(StoredSnapshot(encode_png(env.frame)))
    sides = [Situation(name="left"), Situation(name="right")]
    student = fit_student(LabelledFrames(sides, snapshots[:40], labels[:40], ["0"] * 40, "angles"))
    assert [label.situation for label in student.label(snapshots[40:])] == labels[40:]


def test_a_stored_student_gives_the_same_labels_and_is_the_same_file_every_time(student, tmp_path):
    student.save(tmp_path / "first")
    fit_student(ball_game(60, seed=0)).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    loaded, snapshots = StudentLabeller.load(tmp_path / "first"), ball_game(9, seed=2).snapshots
    assert (loaded.situations, loaded.label(snapshots)) == (student.situations, student.label(snapshots))


def test_playing_and_reading_sheets_import_nothing_heavy(student, tmp_path):
    student.save(tmp_path / "student")
    program = """
import sys, types, numpy
import llmens.situations.labellers.registry
from llmens.situations.labellers.student import StudentLabeller
StudentLabeller.load(sys.argv[1]).label([types.SimpleNamespace(frame=numpy.zeros((40, 50, 3), "uint8"))])
print(sorted({"sklearn", "scipy", "torch", "pandas"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "student"], text=True).strip() == "[]"


def test_the_exported_forest_votes_as_scikit_learn_does(monkeypatch):
    grown, fit = [], RandomForestClassifier.fit
    monkeypatch.setattr(RandomForestClassifier, "fit", lambda *given: grown.append(fit(*given)) or grown[0])
    rng = np.random.default_rng(0)
    forest = Forest.fit(rng.normal(size=(80, 6)), rng.choice([0, 1, 3], 80), classes=4)
    points = rng.normal(size=(50, 6))
    expected = np.insert(grown[0].predict_proba(points), 2, 0, axis=1)
    assert np.array([forest.probabilities(point) for point in points]) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[2] * 6, [None, None, 2, None, None, None]])
def test_a_teacher_that_names_one_situation_gives_a_constant_student(labels, tmp_path):
    fit_student(replace(ball_game(6, seed=0), labels=labels)).save(tmp_path / "student")
    assert set(StudentLabeller.load(tmp_path / "student").label(ball_game(6, seed=1).snapshots)) == {Label(2, 1.0)}


def test_a_sheet_with_no_labels_is_refused():
    with pytest.raises(UserError, match="none of its 3 frames has a label"):
        fit_student(replace(ball_game(3, seed=0), labels=[None] * 3))


def test_agreement_leaves_out_frames_that_the_teacher_skipped():
    taught = ball_game(36, seed=0)
    found = held_out_agreement(replace(taught, labels=[None, *taught.labels[1:]]), np.random.default_rng(0))
    assert found.confusion == [[11, 0, 0, 0], [0, 12, 0, 0], [0, 0, 12, 0]]


def test_what_is_learnt_from_an_episode_is_never_tested_on_it():
    """Each episode has its own situation, so only a leak could get any frame right."""
    taught = ball_game(18, seed=0)
    found = held_out_agreement(replace(taught, episodes=list(map(str, taught.labels))), np.random.default_rng(0))
    assert found.balanced_accuracy == 0


def test_one_labelled_episode_gives_no_agreement():
    taught = replace(ball_game(12, seed=0), labels=[0, 1, 2] + [None] * 9)
    assert held_out_agreement(taught, np.random.default_rng(0)) is None


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (1, 1), (4, 4), (5, 5), (50, 5)])
def test_a_varied_subset_holds_no_frame_twice(count, expected):
    snapshots = [drawn((2 * (index % 5), 0, RED)) for index in range(40)]
    chosen = varied_subset(snapshots, count, np.random.default_rng(0))
    assert len(chosen) == len({index % 5 for index in chosen}) == expected


def test_a_varied_subset_finds_the_rare_frame_more_often_than_chance():
    snapshots = [drawn((0, column, RED)) for column in range(39)] + [drawn((30, 30, GREEN))]
    found = sum(39 in varied_subset(snapshots, 4, np.random.default_rng(seed)) for seed in range(20))
    assert found >= 10  # drawing blindly would find it twice


def test_frames_that_differ_too_little_for_the_features_can_still_be_chosen():
    snapshots = [drawn((0, 0, (shade, 0, 80))) for shade in range(6)]
    assert len(set(varied_subset(snapshots, 4, np.random.default_rng(0)))) == 4
