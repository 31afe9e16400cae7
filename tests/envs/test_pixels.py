"""Resizing and grey conversion against OpenCV, which only the tests need."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from llmens.envs.pixels import area_weights, resize_area, resize_nearest, to_grey

SIDES = st.tuples(st.integers(1, 130), st.integers(1, 130))
CHANNELS = st.sampled_from([(), (1,), (2,), (3,), (4,)])


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def assert_resized_as_by_opencv(before, after, channels):
    image = noise(*before, *channels)
    for resize, interpolation in ((resize_area, cv2.INTER_AREA), (resize_nearest, cv2.INTER_NEAREST)):
        expected = cv2.resize(image, after[::-1], interpolation=interpolation).reshape(*after, *channels)
        np.testing.assert_array_equal(resize(image, *after), expected, strict=True)


@given(SIDES, SIDES, CHANNELS)
@example((210, 160), (84, 84), ())
@example((210, 160), (84, 84), (3,))
@example((250, 160), (84, 84), ())
@example((96, 96), (64, 64), (3,))
@example((64, 64), (84, 84), ())
def test_any_image_is_resized_as_by_opencv(before, after, channels):
    assert_resized_as_by_opencv(before, after, channels)


@pytest.mark.parametrize("channels", [(), (2,), (3,)])
@pytest.mark.parametrize(("tall", "wide"), [(1, 1), (2, 2), (1, 2), (2, 3), (4, 4)])
def test_whole_factors_round_as_in_opencv(tall, wide, channels):
    assert_resized_as_by_opencv((21 * tall, 17 * wide), (21, 17), channels)


@pytest.mark.parametrize(("before", "after"), [(160, 84), (64, 84), (210, 5), (3, 5)])
def test_the_weights_of_an_axis_are_those_of_opencv(before, after):
    expected = cv2.resize(np.eye(before, dtype=np.float32), (before, after), interpolation=cv2.INTER_AREA)
    assert area_weights(before, after) == pytest.approx(expected, abs=1e-5)


def test_grey_is_that_of_opencv():
    frame = noise(1000, 1000, 3)
    np.testing.assert_array_equal(to_grey(frame), cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), strict=True)
