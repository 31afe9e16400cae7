import itertools

import gymnasium
import numpy as np
import pytest
from ale_py.env import AtariEnv as AleEnv
from gymnasium import wrappers

import llmens
from llmens.envs.atari import AtariEnv
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from tests.envs.toys import registered


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("MsPacman", {}),
        ("BattleZone", {"repeat_action_probability": 0.5}),
        ("Breakout", {"repeat_action_probability": 0.0, "mode": 8}),
        ("Berzerk", {}),  # draws random numbers as it loads
        ("Boxing", {"repeat_action_probability": 0.9, "difficulty": 2}),
    ],
)
def test_a_used_env_plays_a_seed_as_a_fresh_gymnasium_env_does(name, kwargs):
    env, rng = create_env(EnvConfig(id=f"ALE/{name}-v5", kwargs=kwargs)), np.random.default_rng(0)
    gym_env = gymnasium.make(f"ALE/{name}-v5", **kwargs)
    for seed in (3, 1_999_999_999):
        env.reset(seed)
        assert np.array_equal(env.observation, gym_env.reset(seed=seed)[0])
        for action in rng.integers(env.info.actions, size=100):
            observation, reward, *_ = gym_env.step(action)
            assert env.step(int(action)).reward == reward
            assert np.array_equal(env.observation, observation)


def test_a_branch_starts_from_the_same_state_and_leaves_the_episode_alone():
    env, twin, branch = (create_env(EnvConfig(id="ALE/MsPacman-v5")) for _ in range(3))
    actions = np.random.default_rng(0).integers(9, size=200).tolist()
    env.replay([7, *actions[:100]])
    branch.branch_from(env, np.random.default_rng(0))
    assert np.array_equal(branch.state, env.state)
    for action in actions[100:]:
        branch.step(0)
        env.step(action)
    twin.replay([7, *actions])
    assert np.array_equal(env.state, twin.state)


def test_a_branchs_sticky_actions_do_not_depend_on_what_its_env_played_before():
    env, fresh, used = (create_env(EnvConfig(id="ALE/Breakout-v5")) for _ in range(3))
    env.reset(7)
    used.replay([8, 2, 3, 2])
    states = {fresh: [], used: []}
    for branch, observed in states.items():
        branch.branch_from(env, np.random.default_rng(0))
        for step in range(40):
            branch.step(2 + step % 2)
            observed.append(branch.state.tolist())
    assert states[fresh] == states[used]


class Taxed(AleEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 1, *rest


def wrapping(wrap, **fixed):
    return registered(lambda **kwargs: wrap(gymnasium.make("ALE/Breakout-v5", **kwargs | fixed))).id


gymnasium.register(
    "PaidBreakout-v0",
    "ale_py.env:AtariEnv",
    kwargs={"game": "breakout"},
    additional_wrappers=(wrappers.ClipReward.wrapper_spec(min_reward=0.5, max_reward=1),),
)
VARIANTS = {
    "plain": "ALE/Breakout-v5",
    "registered wrapper": "PaidBreakout-v0",
    "subclass": registered(Taxed, game="breakout").id,
    "skipping": wrapping(lambda env: wrappers.MaxAndSkipObservation(env, 4), frameskip=1, obs_type="rgb"),
    "preprocessed": wrapping(
        lambda env: wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4), frameskip=1, obs_type="rgb"
    ),
}


def assert_plays_as_gymnasium(name, kwargs, seed):
    ours, theirs, rng = llmens.make_env(name, **kwargs), gymnasium.make(name, **kwargs), np.random.default_rng(seed)
    for start in (seed, None):
        np.testing.assert_equal(ours.reset(seed=start), theirs.reset(seed=start))
        for action in rng.integers(theirs.action_space.n, size=50):
            np.testing.assert_equal(ours.step(action), step := theirs.step(action))
            if step[2] or step[3]:
                break


@pytest.mark.parametrize(
    ("variant", "kwargs"),
    [
        ("plain", {"max_episode_steps": 17, "full_action_space": True}),
        ("plain", {"max_num_frames_per_episode": 151, "frameskip": 5}),
        ("plain", {"obs_type": "ram", "frameskip": 1}),
        ("registered wrapper", {"obs_type": "grayscale"}),
        ("subclass", {"max_num_frames_per_episode": 151}),
        ("skipping", {"max_episode_steps": 30}),
        ("preprocessed", {}),
    ],
)
def test_any_atari_environment_plays_as_gymnasium_make_plays_it(variant, kwargs):
    assert_plays_as_gymnasium(VARIANTS[variant], kwargs, 2**31 - 1)


def test_the_fast_path_keeps_the_time_limit_in_a_branch_too():
    env, branch = (create_env(EnvConfig(id="ALE/Breakout-v5", kwargs={"max_episode_steps": 5})) for _ in range(2))
    assert isinstance(env, AtariEnv)
    env.replay([0, 1, 1, 1])
    branch.branch_from(env, np.random.default_rng(0))
    assert [one.step(0).truncated for one in (env, env, branch, branch)] == [False, True, False, True]


def test_a_random_frame_skip_is_played():
    assert_plays_as_gymnasium(wrapping(lambda env: env, frameskip=(2, 5)), {}, 0)


def test_a_wrapped_game_keeps_its_ram_lives_and_previous_frame():
    plain, wrapped, branch = (create_env(EnvConfig(id=name)) for name in ("ALE/Breakout-v5", *["PaidBreakout-v0"] * 2))
    for env in (plain, wrapped):
        env.reset(3)
        assert np.array_equal(env.previous_frame, env.frame)
        for action in [1, 2, 3] * 5:
            env.step(action)
    branch.branch_from(wrapped, np.random.default_rng(0))
    assert not np.array_equal(plain.previous_frame, plain.frame)
    for env, part in itertools.product((wrapped, branch), ("state", "lives", "previous_frame")):
        assert np.array_equal(getattr(env, part), getattr(plain, part))


@pytest.mark.parametrize(("variant", "kind"), [("skipping", "atari"), ("preprocessed", "image")])
def test_frames_that_a_wrapper_skips_are_counted(variant, kind):
    info = create_env(EnvConfig(id=VARIANTS[variant])).info
    assert (info.kind, info.frame_skip, info.fire_action) == (kind, 4, 1)
