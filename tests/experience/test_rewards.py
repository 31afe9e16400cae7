"""R on an example worked by hand, with K = 2."""

import numpy as np
import pytest

from llmens.experience.parquet import write_table
from llmens.experience.rewards import AggregateSettings, reward_distribution, spread
from llmens.experience.views import sql_file, views_over

ORIGIN = {"study": "s", "repeat": 0, "phase": "sample", "method": "agent:a"}
REWARDS = [[0, 0, 0, 8, 0], [3, 3, 9, 9]]
LABELS = [[0, 1, 0], [0, None]]


@pytest.fixture
def logs(tmp_path):
    steps = [
        {**ORIGIN, "episode": episode, "step": step, "agent": "a", "action": 0, "reward": reward}
        for episode, rewards in enumerate(REWARDS)
        for step, reward in enumerate(rewards)
    ]
    labels = [
        {**ORIGIN, "episode": episode, "step": 2 * place, "labeller": "llm", "situation": situation}
        for episode, situations in enumerate(LABELS)
        for place, situation in enumerate(situations)
    ]
    write_table(tmp_path, "steps", steps)
    write_table(tmp_path, "labels", labels)
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "means"),
    [
        ({}, [6 / 5, 8 / 2]),
        ({"weighting": "episode"}, [(0 + 3) / 2, 4]),
        ({"spread_rewards": True}, [(2 + 2 + 0 + 3 + 3) / 5, 2]),  # the first episode becomes 2 2 2 2 0
        ({"spread_rewards": True, "weighting": "episode"}, [(4 / 3 + 3) / 2, 2]),
    ],
)
def test_means(logs, settings, means):
    table = reward_distribution(logs, logs, 2, AggregateSettings(**settings))
    assert table["mean"].to_pylist() == pytest.approx(means)


def test_spreading_stops_at_the_start_of_an_episode():
    rewards, steps = np.array([0, -4, 0, 0, 0, 0, 6, 5.0]), np.array([0, 1, 2, 3, 0, 1, 2, 0])
    assert spread(rewards, steps).tolist() == [-2, -2, 0, 0, 2, 2, 2, 5]


def test_spreading_keeps_the_score_of_every_episode():
    rng = np.random.default_rng(0)
    steps = np.concatenate([np.arange(length) for length in rng.integers(1, 20, size=200)])
    rewards = rng.normal(size=len(steps)) * (rng.random(len(steps)) < 0.2)
    starts = np.flatnonzero(steps == 0)
    assert np.add.reduceat(spread(rewards, steps), starts) == pytest.approx(np.add.reduceat(rewards, starts))


def test_counts_and_spread_leave_out_what_is_unlabelled(logs):
    table = reward_distribution(logs, logs, 2, AggregateSettings()).to_pydict()
    assert (table["situation"], table["steps"], table["segments"]) == ([0, 1], [5, 2], [3, 1])
    assert table["std"] == pytest.approx([(18 / 5 - 1.2**2) ** 0.5, 4])


def test_a_label_holds_until_the_next_and_never_into_another_episode(logs):
    views = views_over([logs])
    views.execute(sql_file("situation_steps"))
    rows = views.sql("SELECT situation FROM situation_steps ORDER BY episode, step").fetchall()
    assert [situation for (situation,) in rows] == [0, 0, 1, 1, 0, 0, 0, None, None]
