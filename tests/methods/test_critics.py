"""The critics of `gate` and of `fused` on images: worked examples, known best policies, and killed jobs."""

import re
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.files import file_digest, files_below, read_arrays
from llmens.core.settings import parse
from llmens.envs.actions import DiscreteActions
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.env import Env
from llmens.envs.step_count import counting_steps, step_count
from llmens.experience import recorder
from llmens.experience.collector import Collector
from llmens.experience.jobs import RolloutJob, run_here
from llmens.experience.parquet import read_table
from llmens.experience.rollout import rollout
from llmens.methods.critics import learning as critic_learning
from llmens.methods.critics.critic import CriticTrainer, Segment, Steps, corrected_returns
from llmens.methods.critics.discrete import DiscreteCritic, GateCritic
from llmens.methods.critics.gate import GateJob, trust_by_situation
from llmens.methods.critics.policy import FusedSpec, GateSpec
from llmens.methods.critics.projection import PcaProjection
from llmens.methods.critics.settings import CriticSettings
from llmens.methods.fused import CriticJob
from llmens.methods.settings import SearchSettings
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.situations.labellers.rules import read_rules
from tests.envs.toys import registered
from tests.methods.studies import evaluated
from tests.pipeline import rooms
from tests.policies.test_action_spaces import Echo, MaskByMethod
from tests.policies.test_play import ROOMS, SPECIALISTS, mean_score
from tests.training.toys import LAMP, trained

CARTPOLE = EnvConfig(id="CartPole-v1")
SMALL_FUSED = {"components": 32, "epsilon_start": 0.3, "layers": 2, "hidden": 128, "pull_start": 0.1, "pull_end": 0.01}
SMALL_FUSED |= {
    "epsilon_end": 0.05,
    "gamma": 0.99,
    "epsilon_share": 0.5,
    "weight_decay": 0.01,
    "shrinkage": 0.01,
    "averaging": 0.02,
    "value_size": 5.0,
}
ON_BOXES = {"heads": 2, "passes": 10, "epsilon_start": 0.1, "averaging": 0.05, "value_size": 15.0}
QUICK = {"passes": 2, "hidden": 8, "replay_size": 100}


class PaidByAngle(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, abs(float(observation[2])), *rest


gymnasium.register("GatePaidByAngle-v0", PaidByAngle)


class KilledError(BaseException):
    pass


class Learning:
    """A job of `gate` or `fused`, with the folders that the job store would give it."""

    def __init__(self, folder, env, budget, agents=None, *, fused=False, epsilon=0.0, **settings):
        agents = agents or {one.__name__: llmens.as_agent(one, env.id) for one in (rooms.left, rooms.right)}
        envs, self.output, self.scratch = EnvPool(env), folder / "output", folder / "scratch"
        self.scratch.mkdir(parents=True)
        (folder / "rules.yaml").write_text(rooms.RULES)
        rules = read_rules(folder / "rules.yaml", envs.info) if env == CARTPOLE else None
        self.members = actors = [Actor(kind="member", name=name) for name in agents]
        spec = GateSpec(actors=actors, epsilon=epsilon, interval=7, labeller=rules and "rules", weights="gate")
        self.job = GateJob(method="gate", spec=spec, settings=CriticSettings(**settings), allowance=budget)
        if fused:
            own = CriticSettings(**SMALL_FUSED | (ON_BOXES if envs.info.action_space.kind == "box" else {}) | settings)
            actors = [*actors, Actor(kind="critic", name="fused")]
            spec = FusedSpec(actors=actors, epsilon=epsilon, weights="gate", correction=own.correction)
            self.job = CriticJob(method="fused", spec=spec, settings=own, allowance=budget)
        resources = Resources(Pool(agents, envs.info), lambda _: rules, lambda name: self.context.weights_path(name))
        self.context = Collector(
            resources, envs, 0, 60, output=self.output, scratch=self.scratch, stored=[folder / "stored"]
        )

    def run(self, **changes):
        """Return the job's result and steps, and the digest of each file that it wrote."""
        [played] = run_here(self.context, [self.job.model_copy(update=changes)])
        return played, {name: file_digest(self.output / name) for name in files_below(self.output)}

    def kill(self, at):
        """Kill the job at a step, which is a multiple of 100."""

        def report(steps):
            if steps >= at:
                raise KilledError

        with pytest.raises(KilledError), counting_steps(self.job.allowance, report):
            self.job.run(self.context)

    def store(self, phase="validate", episodes=40):
        """Let each member play alone, as the members' race does."""
        for actor in self.members[:2]:
            spec = FixedSpec(actors=[actor])
            job = RolloutJob(method=f"agent:{actor.name}", spec=spec, allowance=None, phase=phase, episodes=episodes)
            run_here(replace(self.context, output=self.context.stored[0]), [job])

    def logged(self, column):
        return read_table(self.output, "episodes")[column].to_pylist()

    def play(self, num_envs=None):
        """Play the learnt gate on unseen seeds."""
        policy, envs = self.job.spec.build(self.context.resources), EnvPool(self.context.envs.config, num_envs)
        episodes = rollout(policy, envs, (Episode(index, 10**7 + index) for index in range(20)), 1000)
        return sorted(episodes, key=lambda episode: episode.index)


@pytest.fixture
def saving_at_every_step(monkeypatch):
    monkeypatch.setattr(critic_learning, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(recorder, "_ROWS_A_PART", 50)


def segment(actions, rewards, end="terminal", features=None):
    proposals = np.tile(np.int8([1, 0, 0]), (len(actions), 1, 1))
    return Segment(features, proposals, np.array(actions), np.array(rewards, float), None, end)


@pytest.mark.parametrize(("end", "returns"), [("terminal", [2.5, 2]), ("truncated", [3, 4]), ("open", [3, 4])])
def test_returns_match_a_worked_example(end, returns):
    """The second state is worth 4. Its error is 2 - 4 = -2, or 0 if half of 4 follows or the episode goes on.
    The first return is 1 + 4 / 2, and a quarter of that error."""
    values = np.array([1.0, 4])
    assert corrected_returns(segment([0, 1], [1, 2], end), values, values, 0.5, 0.5).tolist() == returns


@pytest.mark.parametrize(
    ("kind", "epsilon", "expected"),
    [(GateCritic, 0, 4), (DiscreteCritic, 0, 8), (GateCritic, 0.5, 4.5), (DiscreteCritic, 0.5, 6.5)],
)
def test_the_gate_counts_on_the_best_proposal_and_fused_on_the_best_allowed_action(kind, epsilon, expected):
    critic = kind(DiscreteActions(4))
    critic.values = lambda *_: torch.tensor([[3.0, 4, 8, 99]])
    steps = Steps(None, torch.tensor([[[1, 0, 0, -1], [0, 1, 0, -1]]]), torch.zeros(1))
    assert [one.item() for one in critic.state_values(steps, epsilon)] == [3, expected]


@pytest.mark.parametrize("fused", [False, True])
def test_it_finds_each_specialists_room_within_its_budget(fused, tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 6000, SPECIALISTS, fused=fused)
    learning.run()
    assert mean_score(learning.play()) == 60
    assert sum(learning.logged("steps")) == 6000


@pytest.mark.parametrize(
    ("make", "answers", "best"),
    [
        (lambda: registered(Echo, actions=spaces.MultiDiscrete([3, 2])), [[1, 0], [0, 0]], 5 * 3),
        (lambda: registered(MaskByMethod), [0, 0], 2 + 1 + 2 + 1 + 2),
        (lambda: registered(Echo, actions=spaces.Box(0, 20, (1,))), [[10.0], [2.0]], 5 * (10 + 0.3 * 10)),
        (lambda: registered(Echo, actions=spaces.Box(0, 20, (1,))), [[2.0], [18.0]], 5 * 18),
    ],
    ids=["multi-discrete", "masked", "bounded correction", "another member"],
)
def test_fused_finds_the_best_action_that_it_may_take(make, answers, best, tmp_path):
    env = make()
    agents = {f"m{row}": llmens.as_agent(lambda _, one=one: one, env.id) for row, one in enumerate(answers)}
    learning = Learning(
        tmp_path, env, 5000, agents, fused=True, hidden=32, batch_size=64, learning_rate=3e-3, correction=0.3
    )
    learning.run()
    assert mean_score(learning.play()) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Box(-1, 1, (1,))], ids=str)
def test_fused_stays_with_the_best_member_where_no_action_pays(space, tmp_path):
    env = registered(lambda: gymnasium.wrappers.TransformReward(Echo(space), lambda _: 0.0))
    agents = {"best": llmens.as_agent(lambda _: 1, env.id), "other": llmens.as_agent(lambda _: 0, env.id)}
    learning = Learning(tmp_path, env, 1000, agents, fused=True, hidden=16)
    learning.run()
    assert np.ravel([episode.actions for episode in learning.play()]) == pytest.approx(1, abs=0.02)


def test_a_snapshot_from_before_a_collapse_is_kept(tmp_path, monkeypatch):
    learn, learning = (
        CriticTrainer.learn,
        Learning(tmp_path, EnvConfig(id=ROOMS), 9000, SPECIALISTS, fused=True, hidden=16, passes=10),
    )

    def learn_and_later_unlearn(trainer, segments, *rest):
        wrong = [one._replace(rewards=-one.rewards) for one in segments]
        learn(trainer, wrong if step_count().played > 6000 else segments, *rest)

    monkeypatch.setattr(CriticTrainer, "learn", learn_and_later_unlearn)
    result = learning.run()[0].result
    assert result.has_snapshot and mean_score(learning.play()) < 30
    learning.job = learning.job.model_copy(update={"spec": learning.job.snapshot})
    assert mean_score(learning.play()) == 60


def test_a_critic_that_plays_best_just_before_its_last_update_has_a_snapshot_too(tmp_path):
    """Without exploration every episode scores alike, so the latest ones are as good as any."""
    settings = {"epsilon_start": 0.0, "epsilon_end": 0.0, "pull_start": 99.0, "pull_end": 99.0, "passes": 1}
    agents = dict.fromkeys("ab", llmens.as_agent(lambda observation: 0, "Acrobot-v1"))
    env = EnvConfig(id="Acrobot-v1", kwargs={"max_episode_steps": 10})
    learning = Learning(tmp_path, env, 600, agents, fused=True, **settings)
    assert learning.run()[0].result.has_snapshot


def test_on_images_it_reads_the_features_of_a_member_that_cannot_play(tmp_path):
    """The network has learnt nothing, and the other two always give the same answer. More components would overfit."""
    agents = {"dark": llmens.as_agent(lambda _: 0, LAMP.id), "lit": llmens.as_agent(lambda _: 1, LAMP.id)}
    agents["network"] = NetworkAgent(trained(LAMP, tmp_path, "dqn", steps=4).checkpoint)
    learning = Learning(tmp_path, LAMP, 600, agents, components=8)
    learning.run()
    together, alone = learning.play(), learning.play(num_envs=1)
    assert mean_score(together) == 1
    assert [episode.actors for episode in together] == [episode.actors for episode in alone]


def test_a_stored_gate_gives_the_values_of_the_critic_that_it_came_from(tmp_path):
    rng = np.random.default_rng(0)
    features = np.hstack([rng.normal(5, 3, (300, 254)), np.ones((300, 2))], dtype=np.float32)
    projection, state = PcaProjection.fit(features, [4, 250, 2], 192, rng), torch.get_rng_state()
    critic, stored = DiscreteCritic(DiscreteActions(3)), DiscreteCritic(DiscreteActions(3))
    trainer, critic.pull = CriticTrainer(critic, projection, None, CriticSettings(layers=2), rng), 0.25
    taught = segment(rng.integers(3, size=300), rng.normal(size=300), features=projection(features))
    for _ in range(30):
        trainer.learn([taught], 0.1, 1e-3)
    trainer.save(tmp_path / "critic")
    stored.load(tmp_path / "critic")
    values = critic.values(torch.from_numpy(projection(features))).numpy()
    assert stored.pull == 0.25 and values.std(axis=0).min() > 0.01
    assert stored.values(torch.from_numpy(features).double()).numpy() == pytest.approx(values, abs=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_features_that_differ_only_by_rounding_give_no_component():
    rng = np.random.default_rng(0)
    features = (rng.uniform(0.1, 9, 50) * (1 + 1e-7 * rng.normal(size=(300, 50)))).astype(np.float32)
    assert not PcaProjection.fit(features, [50], 8, rng)(features).any()


def test_the_account_credits_a_tie_to_the_better_member():
    values = np.array([[1.0, 1], [1, 2], [1, 4], [5, 0]])
    calm, storm = trust_by_situation(values, np.array([0, 0, 0, 2]), ["calm", "never met", "storm"])
    assert (calm.steps, calm.shares, calm.advantages) == (3, [1 / 3, 2 / 3], [0, 2])
    assert (storm.situation, storm.shares) == ("storm", [1, 0])


@pytest.mark.parametrize(("budget", "logged"), [(150, [60, 60, 30]), (1, [1])])
def test_the_budget_cuts_the_last_episode_off(budget, logged, tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), budget, num_envs=1, **QUICK)
    learning.run()
    assert learning.logged("steps") == logged


@pytest.mark.parametrize("fused", [False, True])
def test_it_learns_from_stored_episodes_alone_where_it_has_almost_no_steps(fused, tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 5, SPECIALISTS, fused=fused)
    learning.store()
    assert learning.run()[0].steps == 5 and mean_score(learning.play()) == 60


@pytest.mark.parametrize(("phase", "sources"), [("test", None), ("validate", ["agent:other"])])
def test_it_learns_nothing_from_the_test_or_from_other_members(phase, sources, tmp_path):
    without, beside = (Learning(tmp_path / name, EnvConfig(id=ROOMS), 100, **QUICK) for name in "ab")
    beside.store(phase, 3)
    assert beside.run(sources=sources) == without.run(sources=sources)


def test_a_larger_allowance_plays_only_the_further_steps_and_a_smaller_one_starts_again(tmp_path, monkeypatch):
    learning, taken, step = Learning(tmp_path, EnvConfig(id=ROOMS), 300, SPECIALISTS, fused=True), [], rooms.Rooms.step
    monkeypatch.setattr(rooms.Rooms, "step", lambda env, action: taken.append(action) or step(env, action))
    first = learning.run()
    assert learning.run(allowance=4000)[0].steps == 4000 == len(taken) == sum(learning.logged("steps"))
    assert len(set(learning.logged("seed"))) == len(learning.logged("seed")) and mean_score(learning.play()) == 60
    assert learning.run() == first


def test_a_job_that_is_killed_twice_still_learns_and_logs_each_episode_once(tmp_path, monkeypatch, caplog):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 4000, SPECIALISTS, fused=True, num_envs=4)
    monkeypatch.setattr(critic_learning, "monotonic", lambda: step_count().played / 10)  # a save every 450 steps
    with caplog.at_level("INFO", "llmens"):
        learning.kill(at=1500)
        learning.kill(at=3000)
        played, _ = learning.run()
    first, second = map(int, re.findall(r"resumes at step (\d+)", caplog.text))
    assert 1000 < first < 1500 and 2500 < second < 3000 and played.steps == 4000
    assert len(set(learning.logged("episode"))) == len(learning.logged("episode"))
    assert mean_score(learning.play()) == 60


@pytest.mark.parametrize("name", ["CartPole-v1", "ALE/Breakout-v5", "Pendulum-v1"])
def test_a_save_holds_all_that_the_last_update_needs(name, tmp_path):
    agents, env = None, EnvConfig(id=name)
    if name == "Pendulum-v1":
        agents = {"up": llmens.as_agent(lambda _: 1.0, name), "down": llmens.as_agent(lambda one: -one[2], name)}
    elif env != CARTPOLE:
        network = NetworkAgent(trained(env, tmp_path, "sarsa", steps=1, games=1, network="small").checkpoint)
        agents = {"network": network, "fire": llmens.as_agent(lambda _: 1, env.id)}
    settings = {"num_envs": 3, "epsilon": 0.2, "warm_up_steps": 100, "components": 4, **QUICK}
    learning = Learning(tmp_path / "job", env, 400, agents, fused=env != CARTPOLE, **settings)
    assert learning.run() == learning.run()


def test_a_save_rewrites_no_old_segment_and_deletes_those_that_the_replay_has_dropped(tmp_path, saving_at_every_step):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 600, num_envs=1, warm_up_steps=60, update_interval=60, **QUICK)
    learning.kill(at=500)
    saved = {path.stem: read_arrays(path, "critic_learning")[1] for path in learning.scratch.glob("segments-*")}
    assert {name: len(arrays["0"]) for name, arrays in saved.items()} == {"segments-420": 60, "segments-480": 60}


@pytest.mark.parametrize("pattern", ["scratch/state*", "scratch/segments-*", "output/steps/*"])
@pytest.mark.parametrize(
    "harm", [lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), lambda path: path.unlink()]
)
def test_a_damaged_save_is_dropped(pattern, harm, tmp_path, saving_at_every_step, monkeypatch, caplog):
    unbroken, broken = (Learning(tmp_path / name, CARTPOLE, 200, num_envs=3, **QUICK) for name in "ab")
    broken.kill(at=100)
    for path in list(broken.scratch.parent.glob(pattern)):
        harm(path)
    (broken.output / "steps/written-after-the-save.parquet").touch()
    monkeypatch.setattr(critic_learning, "_SAVE_SECONDS", 1e9)
    assert broken.run() == unbroken.run()
    assert "its learning starts again" in caplog.text


CHANGES = {
    "warm_up_steps": 150,
    "components": 1,
    "num_envs": 2,
    "epsilon_start": 0.5,
    "heads": 2,
    "layers": 2,
    "pull_start": 1.0,
    "pull_end": 1.0,
    "value_size": 3.0,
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
    """The rewards vary in size, and a life is lost at every episode's end."""
    monkeypatch.setattr(Env, "lives", 1)
    env = EnvConfig(id="GatePaidByAngle-v0")
    changes = {"none": {}} | {key: {key: value} for key, value in CHANGES.items()}
    runs = [Learning(tmp_path / name, env, 300, **QUICK | {"num_envs": 3} | one).run() for name, one in changes.items()]
    assert len({files["learnt/gate.safetensors"] for _, files in runs}) == len(CHANGES) + 1
    others = {"members", "correction", "n_step", "history", "encoder_rate", "shift"}
    assert CriticSettings.model_fields.keys() - CHANGES.keys() == others


def test_the_gate_gets_the_best_members_and_its_settings_and_is_explained(tmp_path):
    env = registered(Echo, actions=spaces.Discrete(3))
    agents = {name: llmens.as_agent(lambda _, one=one: one, env.id) for one, name in enumerate("abc")}
    search = SearchSettings(gate_steps=200, gate=CriticSettings(members=2, **QUICK))
    study = evaluated(tmp_path, env, agents, {"methods": "gate", "episodes": 7}, budget=3000, search=search)
    assert [(job.settings, job.allowance) for job in study.jobs if isinstance(job, GateJob)] == [(search.gate, 200)]
    assert study.choices.gate.members == study.choices.recipes["gate"].members == ["c", "b"]


def test_settings_are_stored_only_once_changed():
    assert not {"gate", "fused"} & parse(SearchSettings, {"gate": None}, "params.yaml").model_dump().keys()
    changed = parse(SearchSettings, {"gate": {"gamma": 0.9}}, "params.yaml")
    assert SearchSettings(**changed.model_dump()).gate.gamma == 0.9


def test_a_warm_up_as_long_as_the_budget_is_refused():
    with pytest.raises(UserError, match=r"search\.gate\.warm_up_steps: must be below the 500 steps"):
        parse(SearchSettings, {"gate_steps": 500, "gate": {"warm_up_steps": 500}}, "params.yaml", "search")


def test_a_critic_that_diverges_is_refused():
    rng = np.random.default_rng(0)
    projection = PcaProjection.fit(np.ones((2, 1), np.float32), [1], 1, rng)
    trainer = CriticTrainer(GateCritic(DiscreteActions(3)), projection, None, CriticSettings(), rng)
    with pytest.raises(UserError, match="diverged"):
        trainer.learn([segment([0], [1e300], features=np.ones((1, 1)))], 0, 1e-3)
