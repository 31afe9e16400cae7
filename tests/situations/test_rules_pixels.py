"""The Atari rules read RAM. Here the same situations are worked out from the pixels alone."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import llmens.situations
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from llmens.situations.labellers.rules import shipped_rules
from llmens.situations.situation_file import read_situations

MARGIN = 4  # pixels: RAM runs a frame ahead of the picture, so a sprite this near a boundary decides nothing
GHOSTS = [(180, 122, 48), (84, 184, 153), (198, 89, 179), (200, 72, 72)]


def pixels(frame, colour, top, bottom, left=0, right=160):
    """[pixel, (y, x)]"""
    part = frame[top:bottom, left:right]
    return np.argwhere((part[..., 0] == colour[0]) & (part[..., 1] == colour[1])) + np.array([top, left])


def breakout(frame):
    ball = pixels(frame, (200, 72), 94, 189, 8, 152)
    if not len(ball):
        return None
    return None if abs(ball[:, 0].mean() - 141) < MARGIN else "ball far" if ball[:, 0].mean() < 141 else "ball near"


def boxing(frame):
    white, black = (pixels(frame, colour, 35, 178, 30, 130) for colour in ((214, 214), (0, 0)))
    if max(np.ptp(white[:, 1]), np.ptp(black[:, 1])) > 14:  # an arm is out
        return None
    gap_y, gap_x = abs((white.min(0) + white.max(0)) - (black.min(0) + black.max(0))) / 2
    if abs(gap_x - 30) < MARGIN or abs(gap_y - 24) < MARGIN:
        return None
    return "apart" if gap_x > 30 else "out of line" if gap_y > 24 else "in reach"


def ms_pacman(frame):
    if len(pixels(frame, (66, 114), 0, 172)) > 25:
        return "hunting"
    player, *ghosts = (pixels(frame, colour, 0, 172) for colour in [(210, 164), *GHOSTS])
    if not len(player) or np.ptp(player, axis=0).max() > 12:
        return None
    centres = [ghost.mean(0) for ghost in ghosts if len(ghost) > 25 and np.ptp(ghost, axis=0).max() <= 12]
    outside = [(y, x) for y, x in centres if not (58 < y < 98 and 64 < x < 96)]
    nearest = min((np.linalg.norm(centre - player.mean(0)) for centre in outside), default=np.inf)
    if nearest < 40 - MARGIN:
        return "danger"
    # Ghosts on one row take turns to be drawn, so only a frame with all four shows that none is near.
    return "foraging" if len(outside) == 4 and nearest > 40 + MARGIN else None


@pytest.mark.parametrize(
    ("name", "judge", "steps", "stride", "situations"),
    [("Breakout", breakout, 600, 1, 2), ("Boxing", boxing, 1200, 2, 3), ("MsPacman", ms_pacman, 3000, 3, 3)],
)
def test_ram_rules_agree_with_the_picture(name, judge, steps, stride, situations):
    env, rng = create_env(EnvConfig(id=f"ALE/{name}-v5")), np.random.default_rng(0)
    rules = shipped_rules(env.info)
    env.reset(0)
    pairs = Counter()
    for step, action in enumerate(rng.integers(env.info.actions, size=steps // 6).repeat(6)):
        if env.step(action).terminated:
            env.reset(None)
        if step % stride == 0 and (expected := judge(env.frame)):
            pairs[expected, rules.situations[rules.label([env])[0].situation].name] += 1
    shown = {expected for expected, _ in pairs}
    assert len(shown) == situations
    for situation in shown:
        total = sum(count for (expected, _), count in pairs.items() if expected == situation)
        assert pairs[situation, situation] >= max(10, 0.95 * total), pairs


@pytest.mark.parametrize("name", ["Breakout", "MsPacman"])
def test_rules_name_the_situations_of_the_shipped_labels(name):
    rules = shipped_rules(create_env(EnvConfig(id=f"ALE/{name}-v5")).info)
    labelled = read_situations(Path(llmens.situations.__file__).parent / "labelled" / name / "situations.yaml")
    assert [each.name for each in rules.situations] == [each.name for each in labelled]


def test_breakout_waits_for_a_serve_exactly_when_no_ball_is_drawn():
    env = create_env(EnvConfig(id="ALE/Breakout-v5"))
    rules = shipped_rules(env.info)
    env.reset(0)
    pairs = Counter()
    for step in range(200):
        env.step(int(step % 70 in (20, 21, 22)))  # serve, and let the ball go by
        red = len(pixels(env.frame, (200, 72), 94, 196, 8, 152))
        paddle = 4 * len(pixels(env.frame, (200, 72), 189, 190, 8, 152))
        pairs[red == paddle, rules.label([env])[0].situation == 0] += 1
    assert min(pairs[True, True], pairs[False, False]) > 30
    assert pairs[True, False] + pairs[False, True] <= 10, pairs
