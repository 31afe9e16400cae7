"""The gate, on worked examples, in rooms where the right member is known, and killed as it learns."""

import os
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.files import file_digest, files_below, read_arrays
from llmens.core.settings import parse
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.env import Env
from llmens.logs import recorder
from llmens.logs.parquet import read_table
from llmens.methods import gate_learning
from llmens.methods.critic import Critic, GateNetwork, PcaProjection, Segment, corrected_returns
from llmens.methods.gate import Gate, GateJob, trust_by_situation
from llmens.methods.gate_policy import GateSpec
from llmens.methods.jobs import JobContext, RolloutStats
from llmens.methods.method import FitContext, Profile
from llmens.methods.settings import Evaluation, GateSettings, SearchSettings
from llmens.methods.subsets import Subset
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.rollout import resume, rollout
from llmens.policies.spec import Resources
from llmens.situations.labellers.rules import read_rules
from tests.pipeline import rooms
from tests.policies.test_play import ROOMS, SPECIALISTS, mean_score
from tests.training.toys import LAMP, trained

CARTPOLE = EnvConfig(id="CartPole-v1")
QUICK = {"passes": 2, "hidden": 8, "replay_size": 100}


class PaidByAngle(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, abs(float(observation[2])), *rest


class Unseeded(rooms.Rooms):
    def step(self, action):
        observation, *_ = super().step(action)
        return observation, int.from_bytes(os.urandom(6)) / 2**48, self.time == 10, False, {}


gymnasium.register("GatePaidByAngle-v0", PaidByAngle)
gymnasium.register("GateUnseeded-v0", Unseeded)


class KilledError(Exception):
    pass


class Learning:
    """A gate's job, with the folders that the job store would give it."""

    def __init__(self, folder, env, budget, agents=None, *, episode_steps=20, num_envs=None, epsilon=0.0, **settings):
        agents = agents or {one.__name__: llmens.as_agent(one, env.id) for one in (rooms.left, rooms.right)}
        envs, self.output, self.scratch = EnvPool(env, num_envs), folder / "output", folder / "scratch"
        self.scratch.mkdir(parents=True)
        (folder / "rules.yaml").write_text(rooms.RULES)
        rules = read_rules(folder / "rules.yaml", envs.info) if env == CARTPOLE else None
        actors = [Actor(kind="member", name=name) for name in agents]
        spec = GateSpec(actors=actors, epsilon=epsilon, interval=7, labeller=rules and "rules", weights="gate")
        self.job = GateJob(
            method="gate",
            spec=spec,
            settings=GateSettings(**settings),
            budget_steps=budget,
            episode_steps=episode_steps,
        )
        resources = Resources(Pool(agents, envs.info), lambda _: rules, lambda name: self.context.weights_path(name))
        self.context = JobContext(resources, envs, 0, 60, output=self.output, scratch=self.scratch)

    def run(self):
        """Return the job's result, and the digest of each file that it wrote."""
        result = self.job.run(self.context)
        return result, {name: file_digest(self.output / name) for name in files_below(self.output)}

    def kill(self, after_episodes):
        """Return the steps that had been learnt from when the job was killed."""
        ended = count(1)

        def on_progress(progress):
            if next(ended) == after_episodes:
                raise KilledError(progress[0])

        with pytest.raises(KilledError) as killed:
            self.job.run(replace(self.context, on_progress=on_progress))
        return killed.value.args[0]

    def logged(self, column):
        return read_table(self.output, "episodes")[column].to_pylist()

    def play(self, num_envs=None):
        """Play the learnt gate on unseen seeds."""
        policy, envs = self.job.spec.build(self.context.resources), EnvPool(self.context.envs.spec, num_envs)
        episodes = rollout(policy, envs, (Episode(index, 10**7 + index) for index in range(20)), 1000)
        return sorted(episodes, key=lambda episode: episode.index)


@pytest.fixture
def saving_at_every_step(monkeypatch):
    monkeypatch.setattr(gate_learning, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(recorder, "_ROWS_A_PART", 50)


def segment(proposed, actions, rewards, truncated=False, features=None):
    proposed = np.eye(3, dtype=bool)[proposed]
    return Segment(features, proposed, np.array(actions), np.array(rewards, float), None, truncated)


@pytest.mark.parametrize(("truncated", "returns"), [(False, [2.5, 2]), (True, [3, 4])])
def test_returns_count_on_the_best_proposal_and_not_on_the_best_action(truncated, returns):
    """Nobody proposes action 2, so the second state is worth 4. Its error is 2 - 4 = -2, or 0 if half of 4 follows.
    The first return is 1 + 4 / 2, and a quarter of that error."""
    values = np.array([[1.0, 0, 9], [3, 4, 9]])
    found = corrected_returns(
        segment([[0, 1], [0, 1]], [0, 1], [1, 2], truncated), values, 0, gamma=0.5, trace_decay=0.5
    )
    assert found.tolist() == returns


def test_returns_allow_for_exploration():
    values = np.array([[0.0, 0, 0], [3, 0, 9]])
    assert corrected_returns(segment([[0], [0]], [0, 0], [0, 3]), values, 0.5, 1, 0)[0] == (3 + 4) / 2


@pytest.mark.parametrize("expected_length", [60, 600])
def test_the_gate_finds_each_specialists_room_within_its_budget(expected_length, tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 6000, SPECIALISTS, episode_steps=expected_length)
    learning.run()
    assert mean_score(learning.play()) == 60
    assert sum(learning.logged("steps")) == pytest.approx(6000, abs=60)


def test_on_images_it_reads_the_features_of_a_member_that_cannot_play(tmp_path):
    """The network has learnt nothing, and the other two always give the same answer. More components would overfit."""
    agents = {"dark": llmens.as_agent(lambda _: 0, LAMP.id), "lit": llmens.as_agent(lambda _: 1, LAMP.id)}
    agents["network"] = NetworkAgent(trained(LAMP, tmp_path, "dqn", steps=4).checkpoint)
    learning = Learning(tmp_path, LAMP, 600, agents, episode_steps=1, components=8)
    learning.run()
    together, alone = learning.play(), learning.play(num_envs=1)
    assert mean_score(together) == 1
    assert [episode.actors for episode in together] == [episode.actors for episode in alone]


def test_a_stored_gate_gives_the_values_of_the_critic_that_it_came_from(tmp_path):
    rng = np.random.default_rng(0)
    features = [rng.normal(5, 3, (300, size)).astype(np.float32) for size in (4, 250)] + [np.ones((300, 2), np.float32)]
    projection = PcaProjection.fit(features, 192, rng)
    critic, state = Critic(len(projection.bias), 3, GateSettings(), rng), torch.get_rng_state()
    taught = segment([[0]] * 300, rng.integers(3, size=300), rng.normal(size=300), features=projection(features))
    for _ in range(30):
        critic.learn([taught], 0.1, 1e-3)
    critic.fold(projection).save(tmp_path / "gate")
    values = critic.values(projection(features))
    assert np.ptp(values, axis=1).mean() > 0.01
    assert GateNetwork.load(tmp_path / "gate").values(features) == pytest.approx(values, abs=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_the_account_credits_a_tie_to_the_better_member():
    values = np.array([[1.0, 1], [1, 2], [1, 4], [5, 0]])
    calm, storm = trust_by_situation(values, np.array([0, 0, 0, 2]), ["calm", "never met", "storm"])
    assert (calm.steps, calm.shares, calm.advantages) == (3, [1 / 3, 2 / 3], [0, 2])
    assert (storm.situation, storm.shares) == ("storm", [1, 0])


def test_a_budget_counts_episodes_that_are_played_one_at_a_time(tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 180, episode_steps=60, num_envs=1, **QUICK)
    learning.run()
    assert learning.logged("steps") == [60] * 3


def test_it_learns_from_one_episode_where_the_warm_up_outlasts_the_budget(tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 50, **QUICK)
    result, _ = learning.run()
    assert learning.logged("steps") == [60, 60]
    assert [trust.steps for trust in result.gate.situations] == [60]


@pytest.mark.parametrize("env", [CARTPOLE, EnvConfig(id="ALE/Breakout-v5")], ids=lambda env: env.id)
def test_a_killed_job_resumes_to_the_weights_and_logs_of_an_unbroken_one(env, tmp_path, monkeypatch):
    """The first kill falls in the warm-up. Episodes are under way at each, and by the last the replay is full."""
    agents = None
    if env != CARTPOLE:  # a network reads a stack of frames, which must be restored too
        network = NetworkAgent(trained(env, tmp_path, "sarsa", steps=1, games=1, network="small").checkpoint)
        agents = {"network": network, "fire": llmens.as_agent(lambda _: 1, env.id)}
    settings = {"num_envs": 3, "epsilon": 0.2, "warm_up_steps": 100, "components": 4, **QUICK}
    unbroken, broken = (Learning(tmp_path / name, env, 500, agents, **settings) for name in "ab")
    monkeypatch.setattr(recorder, "_ROWS_A_PART", 50)
    expected = unbroken.run()
    monkeypatch.setattr(gate_learning, "_SAVE_SECONDS", 0)
    third = len(unbroken.logged("steps")) // 3
    broken.kill(after_episodes=2)
    assert "sample/0" in read_arrays(broken.scratch / "state.safetensors", "gate_learning")[1]
    assert broken.kill(third + 2) < broken.kill(third + 2)
    assert broken.run() == expected


def test_a_save_rewrites_no_old_segment_and_deletes_those_that_the_replay_has_dropped(tmp_path, saving_at_every_step):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 600, num_envs=1, **QUICK)
    learning.kill(after_episodes=8)
    saved = {path.stem: read_arrays(path, "gate_learning")[1] for path in learning.scratch.glob("segments-*")}
    assert {name: len(arrays["0"]) for name, arrays in saved.items()} == {"segments-360": 60, "segments-420": 60}


@pytest.mark.parametrize("pattern", ["state*", "episodes-*", "segments-*"])
@pytest.mark.parametrize(
    "harm", [lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), lambda path: path.unlink()]
)
def test_a_damaged_save_is_dropped(pattern, harm, tmp_path, saving_at_every_step, monkeypatch, caplog):
    unbroken, broken = (Learning(tmp_path / name, CARTPOLE, 200, num_envs=3, **QUICK) for name in "ab")
    broken.kill(after_episodes=5)
    for path in broken.scratch.glob(pattern):
        harm(path)
    (broken.output / "steps/written-after-the-save.parquet").touch()
    monkeypatch.setattr(gate_learning, "_SAVE_SECONDS", 1e9)
    assert broken.run() == unbroken.run()
    assert "its learning starts again" in caplog.text


def test_where_episodes_do_not_repeat_it_keeps_those_that_ended_and_logs_each_once(tmp_path, saving_at_every_step):
    learning = Learning(tmp_path, EnvConfig(id="GateUnseeded-v0"), 120, **QUICK)
    learning.kill(after_episodes=10)
    before = learning.logged("score")
    learning.run()
    assert learning.logged("episode") == list(range(12))
    assert learning.logged("score")[:9] == before[:9] and learning.logged("score")[9] != before[9]
    assert read_table(learning.output, "steps")["step"].to_pylist() == list(range(10)) * 12


def test_an_episode_that_replays_differently_begins_again(tmp_path):
    learning, saved = Learning(tmp_path, CARTPOLE, 100), Episode(3, 7)
    saved.actions, saved.rewards = [0, 1], [1.0, 5.0]
    policy = Policy(learning.context.resources.pool, learning.job.spec.actors, 0)
    episode, env = resume(policy, learning.context.envs, saved)
    assert (episode.index, episode.actions, episode.rewards, env.history) == (3, [], [], [7])


CHANGES = {
    "warm_up_steps": 150,
    "components": 1,
    "epsilon_end": 0.9,
    "epsilon_share": 1.0,
    "replay_size": 150,
    "update_interval": 50,
    "passes": 3,
    "hidden": 9,
    "gamma": 0.5,
    "trace_decay": 0.1,
    "learning_rate": 0.01,
    "batch_size": 8,
    "weight_decay": 0.0,
    "shrinkage": 5.0,
    "averaging": 0.5,
    "reward_power": 0.5,
    "life_cost": 1.0,
}


def test_every_setting_changes_what_is_learnt(tmp_path, monkeypatch):
    """The rewards vary in size, and a life is lost at every episode's end. `members` acts before the job is made."""
    monkeypatch.setattr(Env, "lives", 1)
    env = EnvConfig(id="GatePaidByAngle-v0")
    changes = {"none": {}} | {key: {key: value} for key, value in CHANGES.items()}
    runs = [Learning(tmp_path / name, env, 300, num_envs=3, **QUICK | one).run() for name, one in changes.items()]
    assert len({files["learnt/gate.safetensors"] for _, files in runs}) == len(GateSettings.model_fields)


def test_the_job_gets_the_best_members_and_the_settings():
    search, envs = SearchSettings(gate=GateSettings(members=2, gamma=0.5)), EnvPool(CARTPOLE)
    ranking = [Actor(kind="member", name=name) for name in "cab"]
    validation = SimpleNamespace(stats=lambda _: RolloutStats(scores=[9.0], steps=9))
    settings = Evaluation(env=CARTPOLE, members=[], search=search)
    context = FitContext(settings, envs.checked, 0, Subset("", list("abc")), Profile(), ranking, validation, None)
    fitted = Gate().fit(context)
    assert fitted.specs["gate"].actors == ranking[:2]
    assert [(job.spec, job.settings) for job in fitted.jobs] == [(fitted.specs["gate"], search.gate)]


def test_settings_are_stored_only_once_changed():
    assert "gate" not in parse(SearchSettings, {"gate": {"gamma": 0.98}}, "params.yaml").model_dump()
    changed = parse(SearchSettings, {"gate": {"gamma": 0.9}}, "params.yaml")
    assert SearchSettings(**changed.model_dump()).gate.gamma == 0.9


def test_a_warm_up_as_long_as_the_budget_is_refused():
    with pytest.raises(UserError, match=r"search\.gate\.warm_up_steps: must be below the gate's 500 steps"):
        parse(SearchSettings, {"gate_steps": 500, "gate": {"warm_up_steps": 500}}, "params.yaml", "search")


def test_a_critic_that_diverges_is_refused():
    critic = Critic(1, 3, GateSettings(), np.random.default_rng(0))
    with pytest.raises(UserError, match="diverged"):
        critic.learn([segment([[0]], [0], [1e300], features=np.ones((1, 1)))], 0, 1e-3)
