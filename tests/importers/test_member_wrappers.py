"""A member's own observation wrappers, against the real ones around the whole environment."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.rollout import advance, rollout
from llmens.export.folder import ExportedMember, Manifest, member_file
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import FixedSpec
from tests.importers.foreign import Samples, info, read, registered, saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PENDULUM = "Pendulum-v1"
STEPS = 8
ITSELF = Actor(kind="member", name="it")
VECTOR = spaces.Box(-3, 3, (4,))
GOAL = spaces.Dict(observation=VECTOR, desired_goal=spaces.Box(0, 1, (2,)), key=spaces.Discrete(3))


class Scale(gymnasium.ObservationWrapper):
    def __init__(self, env, by=1.0):
        super().__init__(env)
        self.factor = by / env.observation_space.high
        self.observation_space = spaces.Box(-by, by, env.observation_space.shape)

    def observation(self, observation):
        observation *= self.factor  # in place, which no other member may notice
        return observation


class Smoothed(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.5 * (self.mean + observation)
        return self.mean


class ReadsTheSimulator(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation * self.unwrapped.state[0]


class Shortened(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation[:2]


class History(gymnasium.Wrapper):
    """The layout that the Zoo's HistoryWrapper documents: past observations, then past actions, oldest first."""

    def __init__(self, env, horizon):
        super().__init__(env)
        self.horizon = horizon
        high = np.concatenate([env.observation_space.high] * horizon + [env.action_space.high] * horizon)
        self.observation_space = spaces.Box(-high, high)

    def reset(self, **kwargs):
        first, about = self.env.reset(**kwargs)
        self.seen, self.taken = [0 * first] * self.horizon + [first], [0 * self.action_space.high] * self.horizon
        return self.latest(), about

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.seen, self.taken = [*self.seen, observation], [*self.taken, action]
        return self.latest(), *rest

    def latest(self):
        return np.concatenate(self.seen[-self.horizon :] + self.taken[-self.horizon :])


def goal_history(env):
    """Give the entry "observation" its history, and leave the other entries of the Dict as they are."""
    latest, own = {}, env.observation_space

    def vector(seen):
        latest.update(seen)
        return seen["observation"]

    history = History(wrappers.TransformObservation(env, vector, own["observation"]), 2)
    low = np.concatenate([own["observation"].low] * 2 + [env.action_space.low] * 2)
    space = spaces.Dict(list((own.spaces | {"observation": spaces.Box(low, history.observation_space.high)}).items()))
    return wrappers.TransformObservation(history, lambda seen: latest | {"observation": seen}, space)


def write_config(folder, *entries):
    (folder / "config.yml").write_text(f"env_wrapper: [{', '.join(entries)}]")


def their_actions(model, env):
    env.seed(3)
    observation, actions = env.reset(), []
    for _ in range(STEPS):
        actions.append(model.predict(observation, deterministic=True)[0][0])
        observation = env.step(np.array(actions[-1:]))[0]
    return actions


def policy_of(checkpoint, env_id):
    envs = EnvPool(EnvConfig(id=env_id), 2)
    return Policy(Pool({"it": NetworkAgent(checkpoint)}, envs.info), [ITSELF], 0.0), envs


def our_actions(checkpoint, env_id):
    episodes = rollout(*policy_of(checkpoint, env_id), [Episode(0, 3), Episode(1, 4)], STEPS)
    return next(episode.actions for episode in episodes if episode.seed == 3)


def trained(folder, wrap, env_id=PENDULUM, policy="MlpPolicy", **options):
    inner = gymnasium.make(env_id)
    inner.observation_space = copy.deepcopy(inner.observation_space)  # TimeFeatureWrapper changes it in place
    env = DummyVecEnv([lambda: wrap(inner)])
    model, path = saved(folder, SAC, env, policy, net_arch=[8], **options)
    return path, their_actions(model, env)


def samples(space):
    return registered(partial(Samples, space, actions=spaces.Box(-1, 1, (2,))))


TIME = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
CASES = {
    "time": (None, TimeFeatureWrapper, [TIME]),
    "the limit overrides max_steps": (None, partial(TimeFeatureWrapper, max_steps=9), [f"{TIME}: {{max_steps: 9}}"]),
    "no limit": (VECTOR, partial(TimeFeatureWrapper, max_steps=9), [f"{TIME}: {{max_steps: 9}}"]),
    "test mode": (None, partial(TimeFeatureWrapper, test_mode=True), [f"{TIME}: {{test_mode: true}}"]),
    "time of a goal": (GOAL, TimeFeatureWrapper, [TIME]),
    "history of a goal": (GOAL, goal_history, ["rl_zoo3.wrappers.HistoryWrapperObsDict"]),
    "history and time": (
        None,
        lambda env: TimeFeatureWrapper(History(env, 3)),
        ["rl_zoo3.wrappers.HistoryWrapper: {horizon: 3}", TIME],
    ),
    "no velocity": (
        None,
        lambda env: wrappers.TransformObservation(
            env, lambda seen: seen * np.float32([1, 1, 0]), env.observation_space
        ),
        ["utils.wrappers.MaskVelocityWrapper"],
    ),
    "filtered and flat": (
        GOAL,
        lambda env: wrappers.FlattenObservation(wrappers.FilterObservation(env, ["key", "observation"])),
        ["gym.wrappers.FilterObservation: {filter_keys: [key, observation]}", "gym.wrappers.FlattenObservation"],
    ),
    "small and grey": (
        spaces.Box(0, 255, (20, 24, 3), np.uint8),
        lambda env: wrappers.GrayscaleObservation(wrappers.ResizeObservation(env, (8, 10)), keep_dim=True),
        [
            "rl_zoo3.wrappers.YAMLCompatResizeObservation: {shape: [8, 10]}",
            "gymnasium.wrappers.GrayscaleObservation: {keep_dim: true}",
        ],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_zoos_wrappers_are_applied_as_its_config_names_them(tmp_path, case):
    space, wrap, entries = CASES[case]
    env_id = samples(space) if space else PENDULUM
    path, expected = trained(tmp_path, wrap, env_id, "MultiInputPolicy" if case.endswith("a goal") else "MlpPolicy")
    write_config(tmp_path, *entries)
    read(path, env_id).save(ours := tmp_path / "ours.safetensors")
    assert_allclose(our_actions(read(ours, env_id), env_id), expected, atol=1e-5)


def test_wrappers_come_before_statistics_and_stacks(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: TimeFeatureWrapper(gymnasium.make(PENDULUM))]))
    model, path = saved(tmp_path, A2C, stacked := VecFrameStack(env, 2))
    their_actions(model, stacked)
    env.training = False
    env.save(tmp_path / "vecnormalize.pkl")
    checkpoint = read(path, PENDULUM, observation_wrappers="TimeFeatureWrapper", frame_stack=2)
    assert_allclose(our_actions(checkpoint, PENDULUM), their_actions(model, stacked), atol=1e-4)


def test_a_wrapper_is_applied_once_and_never_guessed(tmp_path):
    path, expected = trained(tmp_path, TimeFeatureWrapper)
    with pytest.raises(UserError, match="observation_wrappers: TimeFeatureWrapper"):
        read(path, PENDULUM)
    write_config(tmp_path, TIME)
    has_it = registered(lambda: TimeFeatureWrapper(gymnasium.make(PENDULUM)))
    for env_id, settings in [(has_it, {}), (PENDULUM, {"check_config": False})]:
        assert_allclose(our_actions(read(path, env_id, **settings), env_id), expected, atol=1e-5)
    for entries, cause in [
        (["mine.TimeFeatureWrapper"], "behind TimeFeatureWrapper, which llmens does not apply"),
        (["rl_zoo3.wrappers.FrameSkip", TIME], "behind FrameSkip, which llmens does not apply"),
        (["gymnasium.wrappers.TimeLimit: {max_episode_steps: 50}", TIME], "max_episode_steps: 50"),
    ]:
        write_config(tmp_path, *entries)
        with pytest.raises(UserError, match=cause):
            read(path, PENDULUM)


def test_a_branch_goes_on_as_the_episode_does(tmp_path):
    path, expected = trained(tmp_path, lambda env: TimeFeatureWrapper(History(env, 3)))
    checkpoint = read(path, PENDULUM, observation_wrappers=["HistoryWrapper(horizon=3)", "TimeFeatureWrapper"])
    policy, envs = policy_of(checkpoint, PENDULUM)
    episode = Episode(0, 3)
    episode.env_state = env = envs.take()
    env.reset(3)
    for _ in range(4):
        advance(policy, [(episode, env)], STEPS)
    episode.observe(policy.pool.preprocessors(["it"]), watch_lives=False)
    trial = episode.branch(9)
    trial.env_state = envs.take()
    trial.env_state.branch_from(env, np.random.default_rng(0))
    for one, one_env in [(trial, trial.env_state), (episode, env)]:
        for _ in range(4):
            advance(policy, [(one, one_env)], STEPS)
        assert_allclose(one.actions[-4:], expected[4:], atol=1e-5)


def exported(folder, checkpoints):
    for name, checkpoint in checkpoints.items():
        checkpoint.save(folder / member_file(name))
    Manifest(
        method="selected",
        recipe=FixedSpec(actors=[Actor(kind="committee", name="mean_action")]),
        members=[ExportedMember(name=name) for name in checkpoints],
        member_temperatures={},
        env=EnvConfig(id=PENDULUM),
        env_info=info(PENDULUM),
        max_steps=200,
    ).save(folder)
    return folder


def test_an_export_mixes_members_with_and_without_wrappers_and_is_given_the_users_class(tmp_path):
    reference = f"{__name__}:Scale"
    wraps = [partial(Scale, by=2.0), TimeFeatureWrapper, lambda env: env]
    settings = [f"{reference}(by=2.0)", "TimeFeatureWrapper", None]
    models, checkpoints = [], {}
    for name, wrap, setting in zip("abc", wraps, settings, strict=True):
        model, path = saved(tmp_path, SAC, wrap(gymnasium.make(PENDULUM)), net_arch=[8])
        models.append(model)
        checkpoints[name] = read(path, PENDULUM, observation_wrappers=setting)
    folder = exported(tmp_path / "export", checkpoints)
    with pytest.raises(UserError, match=f'never imports code.*functions={{"{reference}"'):
        llmens.load(folder)
    with pytest.raises(UserError, match=r"never imported.*observation_wrappers"):
        read(folder / member_file("a"), PENDULUM)
    assert read(folder / member_file("a"), PENDULUM, observation_wrappers=settings[0]).spec == checkpoints["a"].spec

    ensemble = llmens.load(folder, functions={reference: Scale})
    envs = [wrap(gymnasium.make(PENDULUM)) for wrap in wraps]
    for seed in (0, 1):
        seen = [env.reset(seed=seed)[0] for env in envs]
        for step in range(STEPS):
            action, _ = ensemble.predict(seen[2], episode_start=step == 0, deterministic=True)
            theirs = [model.predict(one, deterministic=True)[0] for model, one in zip(models, seen, strict=True)]
            assert_allclose(action, np.mean(theirs, axis=0), atol=1e-5)
            seen = [env.step(action)[0] for env in envs]
    for _ in range(201 - STEPS):
        ensemble.predict(seen[2])
    with pytest.raises(UserError, match=r"limit of 200 steps.*reset\(\)"):
        ensemble.predict(seen[2])


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        (f"{__name__}:Smoothed", "remembers earlier observations"),
        (f"{__name__}:ReadsTheSimulator", "has only the observation and the spaces"),
        (f"{__name__}:Shortened", "does not fit its observation_space"),
        (f"{__name__}:History(2)", "not one gymnasium.ObservationWrapper"),
        ("gymnasium.wrappers:TimeAwareObservation", "step or reset of its own"),
        ("TimeFeature", 'Did you mean "TimeFeatureWrapper"'),
        ("HistoryWrapper(horizon=0)", "horizon from 1"),
    ],
)
def test_wrappers_that_one_member_cannot_have_are_refused(tmp_path, wrapper, cause):
    _, path = saved(tmp_path, A2C, PENDULUM)
    with pytest.raises(UserError, match=cause):
        read(path, PENDULUM, observation_wrappers=wrapper)


@pytest.mark.slow
@pytest.mark.slow
def test_fit_takes_a_loaded_agent_whose_wrapper_is_a_local_class(tmp_path):
    class Local(Scale):
        pass

    path, expected = trained(tmp_path, Local)
    agent = llmens.load_agent(path, PENDULUM, observation_wrappers=Local)
    few = {"evaluate": {"methods": ["best_single", "selected"], "episodes": 4, "max_steps": 10}}
    few |= {"labellers": [], "sample": {"episodes": 1}, "runtime": {"workers": 1}, "progress": False}
    policy = llmens.fit([agent], PENDULUM, **few).policy
    first = gymnasium.make(PENDULUM).reset(seed=3)[0]
    assert_allclose(policy.predict(first, deterministic=True)[0], expected[0], atol=1e-5)
