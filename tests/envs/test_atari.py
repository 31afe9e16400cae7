import gymnasium
import numpy as np
import pytest

from llmens.envs.make import make_game
from llmens.envs.spec import EnvSpec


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
def test_a_used_game_plays_a_seed_as_a_fresh_gymnasium_env_does(name, kwargs):
    game, rng = make_game(EnvSpec(id=f"ALE/{name}-v5", kwargs=kwargs)), np.random.default_rng(0)
    env = gymnasium.make(f"ALE/{name}-v5", **kwargs)
    for seed in (3, 1_999_999_999, 4, 5):
        game.reset(seed)
        assert np.array_equal(game.observation, env.reset(seed=seed)[0])
        for action in rng.integers(game.info.actions, size=120):
            observation, reward, *_ = env.step(action)
            assert game.step(int(action)).reward == reward
            assert np.array_equal(game.observation, observation)


def test_a_branch_starts_from_the_same_state_and_leaves_the_episode_alone():
    game, twin, branch = (make_game(EnvSpec(id="ALE/MsPacman-v5")) for _ in range(3))
    actions = np.random.default_rng(0).integers(9, size=200).tolist()
    game.replay([7, *actions[:100]])
    branch.branch_from(game, np.random.default_rng(0))
    assert np.array_equal(branch.state, game.state)
    for action in actions[100:]:
        branch.step(0)
        game.step(action)
    twin.replay([7, *actions])
    assert np.array_equal(game.state, twin.state)


def test_a_branchs_sticky_actions_do_not_depend_on_what_its_game_played_before():
    game, fresh, used = (make_game(EnvSpec(id="ALE/Breakout-v5")) for _ in range(3))
    game.reset(7)
    used.replay([8, 2, 3, 2])
    states = {fresh: [], used: []}
    for branch, seen in states.items():
        branch.branch_from(game, np.random.default_rng(0))
        for step in range(40):
            branch.step(2 + step % 2)
            seen.append(branch.state.tolist())
    assert states[fresh] == states[used]
