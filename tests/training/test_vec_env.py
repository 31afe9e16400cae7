import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from tests.training.toys import PACMAN, started_vec_env


def test_only_the_learner_sees_clipped_rewards_and_lost_lives():
    vec_env, rng, steps = started_vec_env(PACMAN), np.random.default_rng(0), []
    while not vec_env.curve:
        steps.append(vec_env.step(rng.integers(9, size=1)))
    rewards = np.array([step.rewards[0] for step in steps])
    assert sum(step.terminal[0] for step in steps) == 3  # her lives
    assert [step.done[0] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert set(rewards) == {0, 1}
    [(ended, score)] = vec_env.curve
    assert ended == len(steps)
    assert score >= 10 * rewards.sum()  # a pellet, the least that pays, is worth 10


def test_an_endless_episode_is_cut_and_shows_its_true_last_observation():
    vec_env = started_vec_env(EnvConfig(id="TrainingEndlessSlide-v0", kwargs={"pay": 5}), max_episode_steps=4)
    *_, last = [vec_env.step(np.array([0])) for _ in range(8)]
    assert vec_env.curve == [(4, 15), (8, 15)]
    assert (last.done[0], last.terminal[0], last.rewards[0]) == (True, False, 5)
    assert last.next_observations.tolist() == [[0, 1]]
    assert vec_env.observations.tolist() == [[1, 0]]


def test_a_reward_that_is_not_a_number_is_refused():
    vec_env = started_vec_env(EnvConfig(id="TrainingSlide-v0", kwargs={"pay": "nan"}))
    vec_env.step(np.array([0]))
    with pytest.raises(UserError, match="gave a reward of nan"):
        vec_env.step(np.array([0]))
