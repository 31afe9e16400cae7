import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.envs.config import EnvSpec
from tests.training.toys import PACMAN, started_arena


def test_only_the_learner_sees_clipped_rewards_and_lost_lives():
    arena, rng, steps = started_arena(PACMAN), np.random.default_rng(0), []
    while not arena.curve:
        steps.append(arena.step(rng.integers(9, size=1)))
    rewards = np.array([step.rewards[0] for step in steps])
    assert sum(step.terminal[0] for step in steps) == 3  # her lives
    assert [step.over[0] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert set(rewards) == {0, 1}
    [(ended, score)] = arena.curve
    assert ended == len(steps)
    assert score >= 10 * rewards.sum()  # a pellet, the least that pays, is worth 10


def test_an_endless_episode_is_cut_and_shows_its_true_last_observation():
    arena = started_arena(EnvSpec(id="TrainingEndlessSlide-v0", kwargs={"pay": 5}), max_episode_steps=4)
    *_, last = [arena.step(np.array([0])) for _ in range(8)]
    assert arena.curve == [(4, 15), (8, 15)]
    assert (last.over[0], last.terminal[0], last.rewards[0]) == (True, False, 5)
    assert last.next_observations.tolist() == [[0, 1]]
    assert arena.observations.tolist() == [[1, 0]]


def test_a_reward_that_is_not_a_number_is_refused():
    arena = started_arena(EnvSpec(id="TrainingSlide-v0", kwargs={"pay": "nan"}))
    arena.step(np.array([0]))
    with pytest.raises(UserError, match="gave a reward of nan"):
        arena.step(np.array([0]))
