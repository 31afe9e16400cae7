"""Continuous, multi-discrete and masked actions, on toy environments whose scores are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import llmens
from llmens.agents.pool import Pool
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.checks import check_steps
from llmens.experience.collector import Collector
from llmens.experience.jobs import RolloutJob
from llmens.experience.views import views_over
from llmens.methods.committees import COMMITTEES
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.training.loop import train
from llmens.training.settings import LEARNERS
from tests.envs.toys import registered

VOTES = [one.name for one in COMMITTEES if "discrete" in one.action_kinds]


class Echo(gymnasium.Env):
    """Five steps, each of which pays the sum of its action, and refuses one outside the space."""

    def __init__(self, actions):
        self.observation_space, self.action_space = spaces.Box(0, 5, (1,)), actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), self.info()

    def info(self):
        return {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return np.full(1, self.time, np.float32), float(np.sum(action)), self.time == 5, False, self.info()


class MaskInInfo(Echo):
    """Forbids the best action, and at odd steps the second best too."""

    def __init__(self):
        super().__init__(spaces.Discrete(4))

    def mask(self):
        return np.array([1, 1, self.time % 2 == 0, 0], np.int8)

    def info(self):
        return {"action_mask": self.mask()}

    def step(self, action):
        assert self.mask()[action], "a forbidden action"
        return super().step(action)


class MaskByMethod(MaskInInfo):
    def info(self):
        return {}

    def action_masks(self):
        return self.mask().astype(bool).tolist()


def played(config, answers, actor, epsilon=0.0, folder=None, episodes=20):
    envs = EnvPool(config)
    agents = {name: llmens.as_agent(lambda _, answer=answer: answer, config.id) for name, answer in answers.items()}
    collector = Collector(Resources(Pool(agents, envs.info)), envs, seed=0, max_steps=100, output=folder)
    spec = FixedSpec(actors=[actor], epsilon=epsilon)
    job = RolloutJob(method="it", spec=spec, allowance=None, phase="test", episodes=episodes)
    return np.array(job.run(collector).scores)


BOX = spaces.Box(np.float32([-1, 0]), np.float32([1, 10]))
MEMBERS = {"a": [0.0, 1.0], "b": [0.5, 2.0], "c": [1.0, 9.0]}


@pytest.mark.parametrize(
    ("actor", "reward"),
    [
        (Actor(kind="member", name="b"), 2.5),
        (Actor(kind="committee", name="mean_action"), 0.5 + 4),
        (Actor(kind="committee", name="median_action"), 0.5 + 2),
        (Actor(kind="committee", name="mean_action", members=["a", "c"]), 0.5 + 5),
        (Actor(kind="committee", name="blend", members=["c", "a"], weights=[0.75, 0.25]), 0.75 + 7),
    ],
)
def test_continuous_actions_are_combined_as_worked_by_hand(actor, reward):
    assert played(registered(Echo, actions=BOX), MEMBERS, actor, episodes=2).tolist() == [5 * reward] * 2


def test_a_members_action_is_clipped_before_it_is_averaged():
    answers, mean = {"a": [100.0, 2.0], "b": [-1.0, -50.0]}, Actor(kind="committee", name="mean_action")
    assert set(played(registered(Echo, actions=BOX), answers, mean, episodes=2)) == {5 * (0 + 1)}


def test_a_continuous_action_is_clipped_and_logged_as_the_environment_got_it(tmp_path):
    config = registered(Echo, actions=BOX)
    played(config, {"a": [7.0, 0.25]}, Actor(kind="member", name="a"), folder=tmp_path)
    assert views_over([tmp_path]).sql("SELECT DISTINCT action, action_vector FROM steps").fetchall() == [
        (None, [1.0, 0.25])
    ]
    check_steps(tmp_path, EnvPool(config).info.action_space)
    with pytest.raises(llmens.UserError, match="no action lies below"):
        check_steps(tmp_path, BoxActions([-1, 0.5], [1, 10], "float32"))
    with pytest.raises(llmens.UserError, match="each step has an action"):
        check_steps(tmp_path, BoxActions([-1], [1], "float32"))


def test_random_play_and_noise_have_the_right_distributions():
    config = registered(Echo, actions=spaces.Box(-10, 30, (1,)))
    uniform = played(config, {"a": [10.0]}, Actor(kind="random", name="random"), episodes=400)
    noisy = played(config, {"a": [10.0]}, Actor(kind="member", name="a", temperature=0.1), episodes=400)
    assert (uniform.mean(), noisy.mean()) == (pytest.approx(50, abs=4), pytest.approx(50, abs=1))
    assert (uniform.var(), noisy.var()) == pytest.approx((5 * 40**2 / 12, 5 * 2**2), rel=0.2)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Box(3, np.inf, (2, 2), np.float64),
        spaces.Box(0.1, 0.3, (), np.float64),
        spaces.Box(-2, 2, (3,), np.int64),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [5, 5]]),
    ],
    ids=str,
)
def test_random_actions_lie_in_unusual_spaces_and_vary(space):
    assert len(set(played(registered(Echo, actions=space), {"a": 0}, Actor(kind="random", name="random")))) > 3


def test_each_part_of_a_multi_discrete_action_has_its_own_vote():
    config = registered(Echo, actions=spaces.MultiDiscrete([3, 2], start=[10, 0]))
    answers = {"a": [12, 0], "b": [12, 1], "c": [0.9, 0.0, 0.0, 0.0, 0.3]}
    assert set(played(config, answers, Actor(kind="committee", name="majority_vote"))) == {5 * (12 + 1)}
    ensemble = llmens.build_ensemble([llmens.as_agent(lambda _: [12, 1], config.id)], config.id)
    assert ensemble.predict(np.zeros((2, 1)))[0].tolist() == [[12, 1]] * 2
    assert ensemble.predict(np.zeros(1), action_masks=[[True, False, False], [True, True]])[0].tolist() == [10, 1]


@pytest.mark.parametrize("env", [MaskInInfo, MaskByMethod])
def test_masks_bind_every_combiner_exploration_and_random_play(env):
    config, answers = registered(env), {"a": [0.0, 1.0, 2.0, 9.0], "b": [0.0, 0.5, 3.0, 9.0]}
    assert set(played(config, answers, Actor(kind="member", name="a"))) == {2 + 1 + 2 + 1 + 2}
    assert played(config, {"a": [-1e38, -1e38, -1e38, 0.0]}, Actor(kind="member", name="a")).max() <= 8
    for name in VOTES:
        assert played(config, answers, Actor(kind="committee", name=name, temperature=5.0), 0.3, episodes=4).max() <= 8
    random = played(config, answers, Actor(kind="random", name="random"), episodes=200)
    assert random.mean() == pytest.approx(3 * 1 + 2 * 0.5, abs=0.35)


def test_predict_takes_masks_and_refuses_to_go_without_them():
    env = registered(MaskByMethod).id
    ensemble = llmens.build_ensemble([llmens.as_agent(lambda _: [0.0, 1.0, 2.0, 9.0], env)], env)
    assert ensemble.predict(np.zeros((2, 1)), action_masks=np.array([[1, 0, 0, 0], [1, 1, 1, 0]]))[0].tolist() == [0, 2]
    for running in (gymnasium.make(env), llmens.make_env(env)):
        assert ensemble.predict(running.reset()[0], env=running, deterministic=True)[0] == 2
    for masks, cause in ((None, "Pass them as action_masks="), ([0] * 4, "allows no action"), ([1], "not 4 booleans")):
        with pytest.raises(llmens.UserError, match=cause):
            ensemble.predict(np.zeros(1), action_masks=masks)


def test_a_learner_trains_within_the_masks(tmp_path):
    config = registered(MaskInInfo)
    assert max(score for _, score in train(config, LEARNERS["q_learning"](steps=500), 0, tmp_path).curve) == 8


def test_a_masked_draw_never_takes_a_forbidden_action():
    rng = np.random.default_rng(0)
    for _ in range(50):
        space = MultiDiscreteActions(counts := rng.integers(1, 6, rng.integers(1, 4)), np.zeros_like(counts))
        masks = rng.random((8, space.size)) < 0.4
        masks[:, [rng.integers(part.start, part.stop) for part in space.parts]] = True
        outputs, starts = rng.random(masks.shape), [part.start for part in space.parts]
        explored = space.explore(outputs, masks, rng.random(8), np.zeros(8), [rng] * 8)
        for actions in (explored, space.likeliest(outputs, masks), [space.sample(rng, mask) for mask in masks]):
            assert np.take_along_axis(masks, np.array(actions) + starts, axis=1).all()


def test_other_spaces_are_refused_with_a_cure():
    with pytest.raises(llmens.UserError, match="ActionWrapper"):
        EnvPool(registered(Echo, actions=spaces.MultiBinary(2)))
    with pytest.raises(llmens.UserError, match="our learners take Discrete actions"):
        train(EnvConfig(id="Pendulum-v1"), LEARNERS["dqn"](), 0, None)
