"""`fused` on vectors: its replay on worked examples, tasks whose best policy is known, and jobs that go on."""

import re
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import llmens
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.step_count import step_count
from llmens.experience.collector import Collector
from llmens.methods.actor_critic import learning
from llmens.methods.actor_critic.replay import Replay, Steps
from llmens.methods.actor_critic.teaching import Taught
from llmens.methods.critics.settings import CriticSettings, fused_settings, unused_settings
from llmens.methods.fused import FusedNetworkSpec, NetworkJob
from llmens.methods.settings import SearchSettings
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from tests.envs.toys import registered
from tests.methods import test_critics
from tests.methods.studies import evaluated
from tests.pipeline import rooms
from tests.policies.test_action_spaces import Echo, MaskByMethod, MaskInInfo
from tests.policies.test_play import ROOMS, SPECIALISTS, mean_score

SMALL = {"hidden": 32, "batch_size": 64, "passes": 24, "learning_rate": 3e-3, "gamma": 0.5, "num_envs": 8}


class Learning(test_critics.Learning):
    def __init__(self, folder, env, steps, agents=SPECIALISTS, **settings):
        envs, self.output, self.scratch = EnvPool(env), folder / "output", folder / "scratch"
        self.scratch.mkdir(parents=True)
        self.job = NetworkJob(
            method="fused",
            spec=FusedNetworkSpec(actors=[Actor(kind="member", name="fused")], teachers=list(agents), weights="it"),
            teachers={name: FixedSpec(actors=[Actor(kind="member", name=name)]) for name in agents},
            settings=fused_settings(CriticSettings(**SMALL | settings), envs.info),
            allowance=steps,
        )
        self.members = [Actor(kind="member", name=name) for name in agents]
        resources = Resources(Pool(agents, envs.info), weights=lambda name: self.context.weights_path(name))
        self.context = Collector(
            resources, envs, 0, 60, output=self.output, scratch=self.scratch, stored=[folder / "stored"]
        )

    def score(self):
        self.run()
        return mean_score(self.play())


def constant_agents(env, *answers):
    return {f"m{row}": llmens.as_agent(lambda _, one=one: one, env.id) for row, one in enumerate(answers)}


def step_of(*inputs):
    return Steps(np.float32([inputs, inputs]).T, np.ones((len(inputs), 0), bool), np.zeros((len(inputs), 1, 1), "f"))


def test_returns_follow_each_episode_and_stop_at_its_termination():
    """Two episodes take turns. One earns 1, 2 and 4 and terminates, and the other earns 8 at every step."""
    replay, previous = Replay(2, 0, 1, 1, 100, 0.5), [-1, -1]
    for step, reward in enumerate([1, 2, 4]):
        previous = replay.add(step_of(step, 5 + step), [0, 0], [reward, 8], [step == 2, False], previous)
    drawn = replay.draw(500, 2, np.random.default_rng(0))
    columns = drawn.steps.inputs[:, 0], drawn.returns, drawn.discounts, drawn.later.inputs[:, 0]
    rows = set(zip(*(column.tolist() for column in columns), strict=True))
    assert {row for row in rows if row[0] < 6} == {(0, 2, 0.25, 2), (1, 4, 0, 2), (2, 4, 0, 2), (5, 12, 0.25, 7)}


def test_a_full_replay_drops_its_oldest_steps_and_draws_recent_ones_most():
    replay, previous = Replay(2, 0, 1, 1, 4, 1), [-1]
    for step in range(10):
        previous = replay.add(step_of(step), [0], [0], [False], previous)
    drawn = replay.draw(16_000, 1, np.random.default_rng(0))
    steps, counts = np.unique(drawn.steps.inputs[:, 0], return_counts=True)
    assert steps.tolist() == [6, 7, 8, 9] and counts / 1000 == pytest.approx([1, 3, 5, 7], abs=0.2)
    assert (drawn.later.inputs[:, 0] == (drawn.steps.inputs[:, 0] + 1).clamp(max=9)).all()


def test_the_critics_read_how_near_the_time_limit_is_once_an_episode_has_met_it():
    replay = Replay(2, 0, 1, 1, 4, 0.9)
    assert replay.standardised(step_of(0, 40, 50)).inputs[:, 1].tolist() == [0, 0, 0]
    replay.time_limit = 50
    assert replay.standardised(step_of(0, 40, 50, 60)).inputs[:, 1].numpy() == pytest.approx(3 * np.exp([-5, -1, 0, 0]))


def test_a_rare_flag_is_not_scaled_up_as_a_rare_number_is():
    scales = []
    for rare in (1, 2):
        replay = Replay(2, 0, 1, 1, 100, 0.9)
        replay.add(step_of(rare, *[0] * 99), [0] * 100, [0] * 100, [True] * 100, [-1] * 100)
        replay.fit_scales(10)
        scales.append(replay.std[0])
    assert scales == pytest.approx([1, 0.2])


@pytest.mark.parametrize(
    ("make", "answers", "best"),
    [
        (lambda: registered(Echo, actions=spaces.Discrete(3, start=-1)), [-1], 5 * 1),
        (lambda: registered(Echo, actions=spaces.MultiDiscrete([3, 2])), [[1, 0], [0, 0]], 5 * 3),
        (lambda: registered(MaskByMethod), [0, 0], 2 + 1 + 2 + 1 + 2),
        (lambda: registered(Echo, actions=spaces.Box(0, 20, (1,))), [[4.0], [2.0]], pytest.approx(5 * 20, rel=0.1)),
    ],
    ids=["a pool of one", "multi-discrete", "masked", "far from every member"],
)
def test_it_finds_the_best_action_although_no_member_takes_it(make, answers, best, tmp_path):
    env = make()
    job = Learning(tmp_path, env, 1200, constant_agents(env, *answers), passes=48, n_step=1, averaging=0.1)
    assert job.score() == best


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.Box(-2, 2, (1,)), spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1e9)]
)
def test_it_starts_as_a_copy_of_the_first_teacher(space, tmp_path):
    env = registered(lambda: gymnasium.wrappers.TransformReward(Echo(space), lambda _: 0.0))
    job = Learning(tmp_path, env, 600, constant_agents(env, 1, 0), warm_up_steps=599)
    job.run()
    assert np.ravel([episode.actions for episode in job.play()]) == pytest.approx(1, abs=0.1)


class PaysAtTheLimit(Echo):
    """Leaving pays 3. Staying until the time limit pays 1."""

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 3.0 if action else float(self.time == 3), bool(action), self.time == 3, {}


class Spends(Echo):
    """Over three steps, working pays 1 a step. Leaving pays 5, which only an endless episode would make a loss."""

    def step(self, action):
        self.time += 1
        return np.float32([0]), 5.0 if action else 1.0, bool(action), self.time == 3, {}


class MaskedAfterTheReset(MaskInInfo):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {}

    def mask(self):
        return np.array([1, 1, self.time == 0, self.time == 0], np.int8)


@pytest.mark.parametrize(
    ("make", "best"),
    [
        (lambda: registered(PaysAtTheLimit, actions=spaces.Discrete(2)), 3),
        (lambda: registered(Spends, actions=spaces.Discrete(2)), 5),
        (lambda: registered(MaskedAfterTheReset), 5),
    ],
    ids=["a reward at the time limit counts once", "nothing is earned after it", "a mask that the reset does not give"],
)
def test_it_plays_at_least_as_well_as_its_teacher(make, best, tmp_path):
    env = make()
    assert Learning(tmp_path, env, 600, constant_agents(env, 1), gamma=0.99, epsilon_start=0.9).score() >= best


@pytest.mark.parametrize(("max_steps", "time_limit"), [(4, 4), (60, 0)])
def test_a_return_ends_at_max_steps_but_not_where_a_job_cut_its_episode_short(max_steps, time_limit, tmp_path):
    learning = Learning(tmp_path, EnvConfig(id=ROOMS), 4)
    job, collector = learning.job, replace(learning.context, max_steps=4)
    policy = Taught(job.teachers, None, job.settings, collector.resources, max_steps)
    policy.explorer = lambda *_: ([0], [0])
    log = collector.recorder("search", "fused", policy.actors)
    for batch in collector.play_steps(policy, [collector.episode("search", 0)], log, 1):
        policy.store(batch)
    discounts = policy.replay.draw(100, 1, np.random.default_rng(0)).discounts
    assert (policy.replay.time_limit, discounts.min()) == (time_limit, 0 if time_limit else 0.5)


@pytest.mark.slow
def test_a_study_learns_where_observations_hold_text(tmp_path):
    space = spaces.Dict(time=spaces.Box(0, 5, (1,)), mission=spaces.Text(5))
    echo = partial(Echo, spaces.Discrete(3))
    env = registered(
        lambda: gymnasium.wrappers.TransformObservation(echo(), lambda one: {"time": one, "mission": "go"}, space)
    )
    assert fitted(tmp_path, env, passes=48).means["selected"] == 10


class Cue(Echo):
    """It shows a cue only at the first step, and pays for repeating it at the third."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([1 + self.cue]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(self.time == 3 and action == self.cue), self.time == 3, False, {}


class Remembers:
    cue = 0

    def __call__(self, observation):
        self.cue = int(observation[0]) - 1 if observation[0] else self.cue
        return self.cue


def test_it_gets_the_history_that_a_member_with_memory_needs(tmp_path):
    env = registered(Cue)
    agents = {"remembers": llmens.as_agent(Remembers(), env.id)}
    assert Learning(tmp_path / "a", env, 600, agents).score() == 1
    assert Learning(tmp_path / "b", env, 100, agents, history=1).score() < 0.8


def test_it_learns_from_stored_episodes_alone_where_it_has_almost_no_steps(tmp_path):
    job = Learning(tmp_path, EnvConfig(id=ROOMS), 200, passes=200, gamma=0.0)
    job.store(episodes=5)
    assert job.score() == 60


@pytest.mark.parametrize(("phase", "sources"), [("test", None), ("validate", ["agent:other"])])
def test_it_learns_nothing_from_the_test_or_from_other_members(phase, sources, tmp_path):
    without, beside = (Learning(tmp_path / name, EnvConfig(id=ROOMS), 40) for name in "ab")
    beside.store(phase, 1)
    assert beside.run(sources=sources) == without.run(sources=sources)


def test_a_control_learns_nothing_from_the_play_of_fused(tmp_path):
    job = Learning(tmp_path, EnvConfig(id=ROOMS), 1).job
    assert [job.learns_from(name) for name in ("agent:a", "search:tree", "fused", "fused@final")] == [1, 1, 0, 0]


def test_a_larger_allowance_plays_only_the_further_steps_and_a_smaller_one_starts_again(tmp_path, monkeypatch):
    job, taken, step = Learning(tmp_path, EnvConfig(id=ROOMS), 100), [], rooms.Rooms.step
    monkeypatch.setattr(rooms.Rooms, "step", lambda env, action: taken.append(action) or step(env, action))
    first, reranked = job.run(), dict(reversed(job.job.teachers.items()))
    assert job.job.model_copy(update={"teachers": reranked, "allowance": 1000}).identity() == job.job.identity()
    assert job.run(allowance=1000, teachers=reranked)[0].steps == 1000 == len(taken) == sum(job.logged("steps"))
    assert len(set(job.logged("seed"))) == len(job.logged("seed")) and mean_score(job.play()) == 60
    assert job.run() == first


def test_a_job_that_is_killed_twice_still_learns_and_logs_each_episode_once(tmp_path, monkeypatch, caplog):
    job = Learning(tmp_path, EnvConfig(id=ROOMS), 1200, num_envs=2)
    monkeypatch.setattr(learning, "monotonic", lambda: step_count().played / 5)  # a save every 225 steps
    with caplog.at_level("INFO", "llmens"):
        job.kill(at=400)
        job.kill(at=800)
        played, _ = job.run()
    first, second = map(int, re.findall(r"resumes at step (\d+)", caplog.text))
    assert 200 < first < 400 < second < 800 and played.steps == 1200
    assert len(set(job.logged("episode"))) == len(job.logged("episode")) and mean_score(job.play()) == 60


@pytest.mark.parametrize("pattern", ["scratch/*", "output/observations/*"])
def test_a_damaged_save_is_dropped(pattern, tmp_path, caplog):
    job = Learning(tmp_path, EnvConfig(id=ROOMS), 40)
    whole = job.run()
    [save] = tmp_path.glob(pattern)
    save.write_bytes(save.read_bytes()[:-1] + b"?")
    assert job.run() == whole and "its learning starts again" in caplog.text


def test_a_snapshot_from_before_a_collapse_is_kept(tmp_path, monkeypatch):
    job, draw = Learning(tmp_path, EnvConfig(id=ROOMS), 2400, num_envs=2, passes=16), Replay.draw

    def later_with_wrong_rewards(*arguments):
        drawn = draw(*arguments)
        return drawn._replace(returns=-drawn.returns) if step_count().played > 1000 else drawn

    monkeypatch.setattr(Replay, "draw", later_with_wrong_rewards)
    assert job.score() < 40
    job.job = job.job.model_copy(update={"spec": job.job.snapshot})
    assert mean_score(job.play()) == 60


def test_every_setting_changes_what_is_learnt_or_is_named_as_unused(tmp_path):
    changes = test_critics.CHANGES | {"n_step": 1, "history": 2, "heads": 3, "layers": 1, "members": 1, "correction": 1}
    changes |= {"pull_start": 9, "encoder_rate": 1, "shift": 1}
    assert changes.keys() == CriticSettings.model_fields.keys()
    unused = unused_settings(CriticSettings(**changes), "network")

    def learnt(name, **change):
        job = Learning(tmp_path / name, test_critics.CARTPOLE, 200, **{"passes": 8, "gamma": 0.9} | change)
        return job.run()[1]["learnt/it.safetensors"]

    usual = learnt("usual")
    assert sorted(key for key, one in changes.items() if learnt(key, **{key: one}) == usual) == sorted(
        [*unused, "members"]
    )


def fitted(folder, env, agents=None, **fused):
    """Return a study of `fused`, by default on two functions that both miss the best action."""
    search = SearchSettings(gate_steps=1000, fused=CriticSettings(**SMALL | fused))
    keys = {"methods": "fused", "episodes": 8, "validate_episodes": 10, "tuned_epsilons": [], "learning_controls": True}
    return evaluated(
        folder, env, agents or constant_agents(env, 0, 1), keys, profile={"episode_steps": 5}, search=search
    )


def test_it_is_selected_with_its_control_although_observations_hold_nan(tmp_path):
    space = spaces.Box(-np.inf, np.inf, (3,))
    echo = partial(Echo, spaces.Discrete(3))
    env = registered(lambda: gymnasium.wrappers.TransformObservation(echo(), lambda one: [*one, np.nan, np.inf], space))
    choices = fitted(tmp_path, env, components=4).choices
    assert choices.selected == "fused" and choices.recipes["fused_single"].teachers == ["m1"]
    assert "`search.fused.components` has no effect on these observations. Remove it." in choices.notices

    network = Checkpoint.load(tmp_path / "learnt" / f"{choices.recipes['fused'].weights}.safetensors")
    network.save(tmp_path / "network.safetensors")
    agent = llmens.load_agent(tmp_path / "network.safetensors", env.id)
    llmens.build_ensemble({"it": agent}, env.id, "it").save(tmp_path / "out", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out" / "policy.onnx")
    assert session.run(["action"], {"observation": np.float32([[1, np.nan, np.inf]])})[0].tolist() == [2]


def test_a_study_goes_on_without_a_critic_that_diverges(tmp_path):
    env = registered(lambda: gymnasium.wrappers.TransformReward(Echo(spaces.Discrete(3)), lambda one: 1e100**one))
    choices = fitted(tmp_path, env, value_size=0.0).choices
    assert "fused" not in choices.recipes and "`fused` is skipped: the critic diverged" in choices.notices[0]


@pytest.mark.parametrize(
    ("answers", "first"), [([[2.0, 0.0], [0.0, 1.8]], "mean_action"), ([[1.0, 1.0], [0, 0]], "m0")]
)
def test_an_ensemble_that_leads_the_best_member_is_the_first_teacher(answers, first, tmp_path):
    """A step pays the smaller of the action's two values."""

    class Balanced(Echo):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(min(action)), *rest

    env = registered(Balanced, actions=spaces.Box(0, 2, (2,)))
    keys, search = {"methods": ["fused", "mean_action"], "tuned_epsilons": []}, SearchSettings(gate_steps=20)
    study = evaluated(tmp_path, env, constant_agents(env, *answers), keys, profile={"episode_steps": 5}, search=search)
    assert [next(iter(job.teachers)) for job in study.jobs if isinstance(job, NetworkJob)] == [first]


def test_a_dict_observation_and_a_pool_of_one_give_one_network_that_exports_exactly(tmp_path):
    def make():
        space = spaces.Dict(room=rooms.Rooms.observation_space, light=spaces.Discrete(3))
        return gymnasium.wrappers.TransformObservation(rooms.Rooms(), lambda one: {"room": one, "light": 1}, space)

    settings = {"search": {"fused": SMALL, "gate_steps": 1500}, "labellers": [], "runtime": {"workers": 1}}
    result = llmens.fit([rooms.left], make, budget=6000, progress=False, **settings)
    selected = result.results.set_index("method").loc["selected"]
    assert (selected["mean"], selected["verdict"]) == (60, "better")
    result.policy.save(tmp_path, "onnx")
    assert "distil" not in (tmp_path / "README.md").read_text()
    assert result.policy.predict({"room": np.float32([1]), "light": 1})[0] == 1
