"""The Python interface, in a user's own loop."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import llmens
from llmens.methods.committees import COMMITTEES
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
        (lambda: llmens.load(None), "folder should be a path"),
        (lambda: llmens.load("nowhere", device="gpu"), 'no device "gpu"'),
        (lambda: llmens.load("nowhere", device="cuda:99"), '^device: this machine has no device "cuda:99"'),
        (lambda: llmens.load("nowhere", functions=[rooms.left]), "functions should be a dict"),
        (lambda: llmens.load("nowhere", functions={"left": "rooms:left"}), "should be a function"),
        (lambda: llmens.load_agent(3, ROOMS), "source should be a path"),
        (lambda: llmens.load_agent("a.zip", ROOMS, framestack=2), 'Did you mean "frame_stack"'),
        (lambda: llmens.as_agent("left", ROOMS), "function should be"),
        (lambda: llmens.as_agent(rooms.left, ROOMS, kind="q"), "kind should be"),
        (lambda: llmens.as_agent(rooms.left, None), "env should be an id"),
        (lambda: llmens.as_agent(rooms.left, ROOMS, env_kwargs="a=1"), "env_kwargs should be a dict"),
        (lambda: llmens.build_ensemble(AGENTS["left"], ROOMS), "agents should be"),
        (lambda: llmens.build_ensemble([rooms.left], ROOMS), "`as_agent` gives"),
        (lambda: llmens.build_ensemble({1: AGENTS["left"]}, ROOMS), "name should be text"),
        (lambda: llmens.build_ensemble(AGENTS, ROOMS, ["left"]), "method should be"),
        (lambda: llmens.build_ensemble(AGENTS, ROOMS, {"red": "left"}, rules=1), "rules should be a path"),
        (lambda: llmens.evaluate(AGENTS["left"], ROOMS), "ensemble should be"),
        (lambda: llmens.evaluate(llmens.build_ensemble(AGENTS, ROOMS), ROOMS, seed=-1), "seed"),
        (lambda: llmens.build_ensemble(AGENTS, ROOMS).reset(-1), "seed should be"),
        (lambda: llmens.build_ensemble(AGENTS, ROOMS).reset(0.5), "seed should be"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(llmens.UserError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": (np.zeros(1), {})}, "observation of numbers"),
        ({"observation": ["a"]}, "observation of numbers"),
        ({"observation": None}, "observation of numbers"),
        ({"state": True}, "state should be"),
        ({"state": [np.zeros(1)]}, "state should be"),
        ({"episode_start": "yes"}, "episode_start="),
        ({"episode_start": [True, False]}, "one entry for each"),
        ({"deterministic": "no"}, "deterministic should be"),
        ({"reward": float("nan")}, "reward="),
        ({"env": ROOMS}, "env= should be"),
        ({"frame": np.zeros((4, 4))}, "frame= should be"),
    ],
)
def test_mistakes_in_predict_name_their_argument(switching, arguments, message):
    with pytest.raises(llmens.UserError, match=message):
        switching.predict(**{"observation": np.zeros(1)} | arguments)


@pytest.mark.parametrize(
    ("env_id", "observation"),
    [
        *[("FrozenLake-v1", wrong) for wrong in (16, -1, 1.5)],
        *[("Blackjack-v1", wrong) for wrong in ((1, 2), (1, 2, 5), ([1, 2], [1, 2], [0]))],
    ],
)
def test_an_observation_outside_a_discrete_space_is_refused(env_id, observation):
    ensemble = llmens.build_ensemble([llmens.as_agent(lambda _: 1, env_id)], env_id)
    assert ensemble.predict(gymnasium.make(env_id).reset(seed=0)[0])[0] == 1
    with pytest.raises(llmens.UserError):
        ensemble.predict(observation)


def test_a_network_is_not_given_nan(tmp_path):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1).save(tmp_path / "dqn")
    ensemble = llmens.build_ensemble([llmens.load_agent(tmp_path / "dqn.zip", "CartPole-v1")], "CartPole-v1")
    with pytest.raises(llmens.UserError, match="NaN"):
        ensemble.predict([0, 0, np.nan, 0])


def test_a_state_belongs_to_one_ensemble_and_one_batch(switching):
    _, state = switching.predict(np.zeros((2, 1)))
    with pytest.raises(llmens.UserError, match="that of 2 episodes"):
        switching.predict(np.zeros((3, 1)), state)
    with pytest.raises(llmens.UserError, match="this ensemble's predict"):
        llmens.build_ensemble(AGENTS, ROOMS).predict(np.zeros((2, 1)), state)


@pytest.mark.parametrize("method", ["torn", *[one.name for one in COMMITTEES if "discrete" in one.action_kinds]])
def test_deterministic_gives_a_tie_to_the_lowest_action(method):
    agents = {"torn": llmens.as_agent(lambda _: [0, 1, 1], "Acrobot-v1")}
    ensemble = llmens.build_ensemble(agents, "Acrobot-v1", method, epsilon=0.5)
    assert ensemble.predict(np.zeros((50, 6)), deterministic=True)[0].tolist() == [1] * 50


def test_deterministic_leaves_the_state_that_it_is_given(switching):
    red, blue = np.zeros(1), np.ones(1)
    _, first = switching.predict(red, deterministic=True)
    assert [switching.predict(blue, first, deterministic=True)[0] for _ in range(12)] == [0] * 12
    actions, state = [], first
    for _ in range(12):
        action, state = switching.predict(blue, state, deterministic=True)
        actions.append(action)
    assert actions == [0] * 9 + [1] * 3


def test_too_few_episodes_for_a_verdict_are_raised(switching):
    assert llmens.evaluate(switching, ROOMS, episodes=2).loc["ensemble", "n"] == 6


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
    assert np.array_equal([env.inner.previous_frame, observation], [before_last, last])
    assert not np.array_equal(before_last, last)
