import weakref

import imageio_ffmpeg
import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.report.video import VideoFrame, write_video
from tests.report.synthetic import MARKUP


def shots(*greys, situation="calm", agent="a", score=0.0, shape=(211, 161)):
    return (VideoFrame(np.full((*shape, 3), grey, np.uint8), situation, agent, score) for grey in greys)


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    described = next(reader)
    width, height = described["size"]
    return described["fps"], np.array(
        [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader], int
    )


def test_sides_play_next_to_each_other_and_the_shorter_holds_its_last_frame(tmp_path):
    write_video(tmp_path / "a.mp4", {"long": shots(40, 90, 140, 190), "short": shots(250, 10)}, fps=12)
    fps, frames = frames_of(tmp_path / "a.mp4")
    _, height, width, _ = frames.shape
    assert fps == 12
    assert frames[:, height // 2, width // 4, 0] == pytest.approx([40, 90, 140, 190], abs=4)
    assert frames[:, height // 2, 3 * width // 4, 0] == pytest.approx([250, 10, 10, 10], abs=4)


def test_situation_agent_and_score_are_each_shown(tmp_path):
    changes = [{}, {"situation": None}, {"situation": MARKUP * 3}, {"agent": "someone else"}, {"score": -1234.5}]
    write_video(tmp_path / "a.mp4", {"one": [next(shots(0, **change, shape=(400, 600))) for change in changes]}, fps=5)
    _, (first, *others) = frames_of(tmp_path / "a.mp4")
    assert [(np.abs(frame - first) > 100).sum() > 100 for frame in others] == [True] * 4


def test_frames_are_let_go_once_written(tmp_path):
    seen, alive = [], []

    def side():
        for shot in shots(*range(8)):
            seen.append(weakref.ref(shot.pixels))
            alive.append(sum(frame() is not None for frame in seen))
            yield shot

    write_video(tmp_path / "a.mp4", {"one": side()}, fps=30)
    assert len(alive) == 8
    assert max(alive) <= 3


def test_a_failure_half_way_leaves_the_old_video(tmp_path):
    def failing():
        yield from shots(1, 2)
        raise RuntimeError("the game crashed")

    (tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(RuntimeError, match="crashed"):
        write_video(tmp_path / "a.mp4", {"one": failing()}, fps=30)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_side_without_frames_is_refused(tmp_path):
    with pytest.raises(UserError, match="at least one frame"):
        write_video(tmp_path / "a.mp4", {"one": shots(1), "none": []}, fps=30)
