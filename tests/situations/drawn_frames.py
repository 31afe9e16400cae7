"""Small frames of a made-up game, whose situations are known because we drew them."""

import numpy as np

from llmens.envs.state import StoredSnapshot, encode_png
from llmens.rules.situation import Situation
from llmens.situations.label_sheet import LabelledFrames

SITUATIONS = [
    Situation(name="no ball", description="The field is empty."),
    Situation(name="ball high", description="The ball is in the top half."),
    Situation(name="ball low", description="The ball is in the bottom half."),
]
RED, GREEN = (200, 0, 0), (0, 200, 0)


def drawn(*squares, shape=(40, 50)):
    """Squares of two pixels a side, each given as (row, column, colour), on dark blue."""
    frame = np.full((*shape, 3), (0, 0, 80), np.uint8)
    for row, column, colour in squares:
        frame[row : row + 2, column : column + 2] = colour
    return StoredSnapshot(encode_png(frame))


def ball_game(count, seed):
    """A red ball settles the situation; a green one is there to distract."""
    rng = np.random.default_rng(seed)
    labels = [index % 3 for index in range(count)]
    snapshots = []
    for label in labels:
        decoy = (rng.integers(38), rng.integers(48), GREEN)
        ball = (rng.integers(15) + 23 * (label - 1), rng.integers(48), RED)
        snapshots.append(drawn(decoy, ball) if label else drawn(decoy))
    episodes = [str(index // 6) for index in range(count)]
    return LabelledFrames(SITUATIONS, snapshots, labels, episodes, "drawn")
