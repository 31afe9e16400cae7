"""Switching by table: every K steps the moment is labelled, and the situation's actor takes over."""

from collections.abc import Sequence
from typing import NamedTuple

from llmens.envs.state import frame_hash
from llmens.policies.episode import Episode, Labelled
from llmens.situations.labeller import Labeller


class Table(NamedTuple):
    actors: tuple[int, ...]
    """By situation."""
    interval: int


class TableChooser:
    """Plays `table`, or the table that an episode brings in its memory: a search plays many in one batch."""

    def __init__(self, labeller: Labeller, table: Table | None = None) -> None:
        self.labeller = labeller
        self.table = table

    def choose(self, episodes: Sequence[Episode]) -> None:
        due = [episode for episode in episodes if episode.step % (self.table or episode.memory).interval == 0]
        for episode, situation in zip(due, label_now(self.labeller, due), strict=True):
            episode.actor = 0 if situation is None else (self.table or episode.memory).actors[situation]


def label_now(labeller: Labeller, episodes: Sequence[Episode]) -> list[int | None]:
    """Label the present moment of each episode, and log it there."""
    if not episodes:
        return []
    labels = labeller.label([episode.env_state for episode in episodes])
    for episode, label in zip(episodes, labels, strict=True):
        frame = frame_hash(episode.env_state.frame) if labeller.looks_at == "frame" else None
        episode.labels.append(Labelled(episode.step, label, frame))
    return [label.situation for label in labels]
