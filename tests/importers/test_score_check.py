"""The comparison of imported agents with their training returns and with random play."""

from collections import deque

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO

import llmens
from llmens.agents.agent import FileMember
from llmens.envs.config import EnvConfig
from llmens.importers.score_check import check_scores
from llmens.workspace.paths import agent_path
from llmens.workspace.plans import TrainPlan
from tests.importers.foreign import CARTPOLE, read
from tests.training.stage import build_pool

GOOD, BAD = 1, -1
CAR = "MountainCarContinuous-v0"


def agent(path, sign, returns, lengths=None, run=None, steps=20_000):
    """Save a DQN that balances CartPole or, as behind a forgotten mirror, drops it."""
    model = DQN("MlpPolicy", CARTPOLE, buffer_size=1, policy_kwargs={"net_arch": []})
    model.q_net.q_net[0].weight.data = sign * torch.tensor([[0.0, 0, -1, -1], [0, 0, 1, 1]])
    model.q_net.q_net[0].bias.data.zero_()
    episodes = zip(returns, lengths or returns, strict=True)
    model.ep_info_buffer = deque([{"r": score, "l": length, "t": 0.1} for score, length in episodes], 100)
    model.start_time, model.num_timesteps = run, steps
    model.save(path)
    return path


def check(*paths, others=0):
    check_scores({path.stem: read(path) for path in paths}, len(paths) + others, EnvConfig(id=CARTPOLE), 0)


def test_the_record_is_read_from_python_and_numpy_numbers(tmp_path):
    record = read(agent(tmp_path / "a.zip", GOOD, [1.5, np.float32(2.5)], [3, np.int32(4)])).record
    assert (record.returns.tolist(), record.lengths.tolist(), record.steps) == ([1.5, 2.5], [3, 4], 20_000)


def test_only_the_agent_that_falls_short_is_named(tmp_path):
    good, bad = agent(tmp_path / "good.zip", GOOD, [100] * 9), agent(tmp_path / "bad.zip", BAD, [100] * 9)
    with pytest.raises(llmens.UserError, match=r"(?s)bad scored 100 .*wrapper.*check_score: false") as raised:
        check(good, bad)
    assert "good" not in str(raised.value)


@pytest.mark.parametrize(
    "records",
    [
        [(GOOD, [1000] * 9, [100] * 9)],  # rewards were scaled
        [(BAD, [20, 30, 15, 25, 40])],  # barely trained
        [(BAD, [100] * 20 + [10] * 5)],  # its training had collapsed
        [(BAD, [100] * 9, None, 7), (GOOD, [100] * 9, None, 7)],  # another checkpoint of its run is sound
        [(BAD, [], None, None, 500)],  # hardly trained, and without a record
        [(BAD, []), (GOOD, [])],
    ],
)
def test_what_explains_a_low_score_raises_no_alarm(tmp_path, records):
    paths = [agent(tmp_path / f"{index}.zip", *record) for index, record in enumerate(records)]
    check(*paths)
    with pytest.raises(llmens.UserError, match=r"record\.\n  wrong scored [^\n]*\nThe likely"):
        check(*paths, agent(tmp_path / "wrong.zip", BAD, [100] * 9, run=8))


def test_a_trained_pool_without_records_must_beat_random_play(tmp_path):
    path = agent(tmp_path / "a.zip", BAD, [])
    check(path, others=1)
    with pytest.raises(llmens.UserError, match="better than random"):
        check(path)


def test_train_and_evaluate_stop_until_told_to_go_on(tmp_path):
    path = agent(tmp_path / "a.zip", BAD, [100] * 9)

    def train(**settings):
        members = [FileMember(file="a.zip", name="a", **settings)]
        plan = TrainPlan(study="s", env=EnvConfig(id=CARTPOLE), env_source=[], seed=0, repeats=1, members=members)
        build_pool(plan, tmp_path)

    def evaluate(**settings):
        ensemble = llmens.build_ensemble([llmens.load_agent(path, CARTPOLE, **settings)], CARTPOLE)
        return llmens.evaluate(ensemble, CARTPOLE, episodes=6)

    for stage in (train, evaluate):
        with pytest.raises(llmens.UserError, match="fall far short"):
            stage()
    train(check_score=False)
    assert agent_path(tmp_path / "draft", 0, "a").is_file()
    assert evaluate(check_score=False).loc["ensemble", "mean"] < 12


def continuous(path, sign, returns, steps=20_000):
    """Save a PPO agent that swings MountainCarContinuous's car up, or with the other sign brakes it."""
    model = PPO("MlpPolicy", CAR, n_steps=8, batch_size=8, policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data = sign * torch.tensor([[0.0, 1e4]])
    model.ep_info_buffer = deque([{"r": score, "l": 130, "t": 0.1} for score in returns], 100)
    model.num_timesteps = steps
    model.save(path)
    check_scores({"car": read(path, CAR)}, 1, EnvConfig(id=CAR), 0)


@pytest.mark.parametrize(
    ("returns", "steps"),
    [
        ([90] * 9, 5_000),  # barely trained
        ([90] * 30 + [-5, 90, 90, 90, 90], 20_000),  # its noise reached the goal, though not always
        ([], 200_000),  # too briefly trained to be held to random play
    ],
)
def test_a_continuous_agent_is_held_only_to_a_steady_record(tmp_path, returns, steps):
    continuous(tmp_path / "a.zip", BAD, returns, steps)


@pytest.mark.parametrize(("returns", "steps"), [([90] * 9, 20_000), ([90] * 30 + [-5, 90, 90, 90, 90], 1_000_000)])
def test_a_continuous_agent_that_falls_short_at_every_level_of_noise_is_refused(tmp_path, returns, steps):
    continuous(tmp_path / "a.zip", GOOD, returns, steps)
    with pytest.raises(llmens.UserError, match="car scored"):
        continuous(tmp_path / "a.zip", BAD, returns, steps)


def test_a_specialist_need_play_well_only_under_its_own_condition(tmp_path):
    env = EnvConfig(id=f"{__name__}:cartpole").with_conditions({"mirror": {"force": -10}, "usual": {"force": 10}})
    check_scores({"good": read(agent(tmp_path / "good.zip", GOOD, [100] * 9))}, 1, env, 0)
    env = env.with_conditions({"usual": {"force": 10}, "strong": {"force": 12}})
    with pytest.raises(llmens.UserError, match="bad scored 100"):
        check_scores({"bad": read(agent(tmp_path / "bad.zip", BAD, [100] * 9))}, 1, env, 0)


def cartpole(force):
    env = gymnasium.make(CARTPOLE)
    env.unwrapped.force_mag = force
    return env
