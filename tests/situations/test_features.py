import math

import numpy as np
import pytest

from llmens.situations.features import FrameFeatures
from tests.situations.drawn_frames import GREEN, RED, drawn


@pytest.fixture(scope="module")
def features():
    """Red stands out more often than green, so the colours are red, green and all others."""
    snapshots = [drawn((4 * step, 0, RED), (4 * step, 9, GREEN)) for step in range(5)]
    return FrameFeatures.fit([*snapshots, drawn((30, 30, RED))])


def test_a_colour_is_described_by_its_size_and_extent(features):
    red, green, other = features(drawn((8, 10, RED), (20, 40, RED)).frame)[:24].reshape(8, 3).T
    # Two squares, 12 rows and 30 columns apart: rows and columns have a covariance of 6 × 15.
    expected = [math.log(9), 8 / 40, 14.5 / 40, 21 / 40, 10 / 50, 25.5 / 50, 41 / 50, 100 * 90 / (40 * 50)]
    assert red == pytest.approx(expected)
    assert green.tolist() == other.tolist() == [0, -1, -1, -1, -1, -1, -1, 0]


def test_sprites_are_related_by_offset_and_distance(features):
    relations = features(drawn((0, 0, RED), (12, 20, GREEN)).frame)[24:29]
    assert relations == pytest.approx([0.3, 0.4, 0.5, 0.5, 0.5])


def test_a_missing_sprite_is_far_from_everything(features):
    assert features(drawn((0, 0, RED)).frame)[24:29].tolist() == [0, 0, 2, 2, 2]


def test_a_colour_never_seen_before_still_counts(features):
    assert features(drawn((0, 0, (255, 255, 255))).frame)[:3] == pytest.approx([0, 0, math.log(5)])


def test_the_grid_holds_the_share_of_each_cell_that_changed(features):
    expected = np.zeros((5, 5))
    expected[1, 4] = 4 / (8 * 10)
    assert features(drawn((8, 40, RED)).frame)[-25:] == pytest.approx(expected.ravel())


def test_a_frame_of_another_size_is_scaled_to_fit(features):
    frame = drawn((8, 10, RED)).frame
    assert features(frame.repeat(3, axis=0).repeat(3, axis=1)).tolist() == features(frame).tolist()


@pytest.mark.parametrize(("shape", "read"), [((210, 160), (210, 160)), ((400, 600), (134, 200)), ((1, 1), (1, 1))])
def test_only_frames_larger_than_ataris_are_shrunk(shape, read):
    assert FrameFeatures.fit([drawn(shape=shape)]).background.shape == read
