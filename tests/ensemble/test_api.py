"""The Python interface, in a user's own loop."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import llmens
from tests.pipeline import rooms

ROOMS = "Rooms-v0"
AGENTS = {"left": llmens.as_agent(rooms.left, ROOMS), "right": llmens.as_agent(rooms.right, ROOMS)}


@pytest.fixture
def switching(tmp_path):
    (tmp_path / "rules.yaml").write_text(rooms.RULES)
    return llmens.build_ensemble(
        AGENTS, ROOMS, {"red": "left", "blue": "right"}, rules=tmp_path / "rules.yaml", interval=10
    )


def test_evaluate_gives_the_gain_over_the_best_member(switching):
    results = llmens.evaluate(switching, ROOMS, episodes=20)
    assert results.loc["ensemble", ["mean", "n", "verdict"]].tolist() == [60, 20, "better"]
    assert results.loc["ensemble", "gain"] == pytest.approx(60 - results.loc["best_single", "mean"])


def test_in_a_batch_only_an_episode_that_starts_is_labelled_afresh(switching):
    red, blue = np.zeros((2, 1)), np.ones((2, 1))
    actions, state = switching.predict(red)
    assert actions.tolist() == [0, 0]
    actions, _ = switching.predict(blue, state, episode_start=np.array([False, True]))
    assert (actions.tolist(), switching.acting, switching.situation) == ([0, 1], ["left", "right"], ["red", "blue"])


def test_a_seed_fixes_exploration_and_deterministic_ends_it():
    ensemble = llmens.build_ensemble(AGENTS, ROOMS, "left", epsilon=0.5)

    def actions(seed, rows, **options):
        ensemble.reset(seed)
        return np.array([ensemble.predict(np.zeros((rows, 1)), **options)[0] for _ in range(40)]).T.tolist()

    assert actions(5, 2) == actions([5, 6], 2) == actions(5, 1) + actions(6, 1) != [[0] * 40] * 2
    assert actions(5, 1, deterministic=True) == [[0] * 40]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: llmens.build_ensemble(AGENTS, ROOMS, "majority"), 'Did you mean "majority_vote"'),
        (lambda: llmens.build_ensemble({}, ROOMS), "at least one agent"),
        (lambda: llmens.build_ensemble(AGENTS, "Acrobot-v1"), "2 actions"),
        (lambda: llmens.build_ensemble(AGENTS, ROOMS).predict(np.zeros((2, 3))), r"shape \(1,\)"),
        (lambda: llmens.load("nowhere"), "holds no ensemble.json"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(llmens.UserError, match=message):
        mistake()


def test_a_stable_baselines_atari_member_sees_the_brighter_of_the_last_two_frames(tmp_path):
    env_id, kwargs = "ALE/MsPacman-v5", {"repeat_action_probability": 0.0}
    DQN("CnnPolicy", VecFrameStack(make_atari_env("MsPacmanNoFrameskip-v4"), 4), buffer_size=1).save(tmp_path / "dqn")
    ensemble = llmens.build_ensemble([llmens.load_agent(tmp_path / "dqn.zip", env_id)], env_id)
    env, frames = llmens.make_env(env_id, **kwargs), gymnasium.make(env_id, frameskip=1, **kwargs)
    observation, _ = env.reset(seed=0)
    frames.reset(seed=0)
    with pytest.raises(llmens.UserError, match=r"llmens\.make_env"):
        ensemble.predict(observation)
    for _ in range(80):
        action, _ = ensemble.predict(observation, env=env)
        observation, *_ = env.step(action)
        *_, before_last, last = (frames.step(action)[0] for _ in range(4))
    assert np.array_equal([env.game.previous_frame, observation], [before_last, last])
    assert not np.array_equal(before_last, last)
