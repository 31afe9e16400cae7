import pytest

from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.situations.generate import shipped_description

ATARI_NAMES = (
    "BattleZone Boxing Breakout ChopperCommand CrazyClimber DemonAttack Frostbite Gopher Krull KungFuMaster "
    "MsPacman Qbert UpNDown"
)
IDS = [
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "LunarLander-v3",
    *(f"ALE/{env_name}-v5" for env_name in ATARI_NAMES.split()),
]


@pytest.mark.parametrize("env_id", IDS)
def test_a_description_is_one_paragraph_with_the_true_number_of_actions(env_id):
    env = env_info(EnvConfig(id=env_id))
    description = shipped_description(env.name)
    assert "\n" not in description
    assert f"It has {env.actions} actions" in description
    assert "The goal" in description


def test_other_environments_have_none():
    assert shipped_description("Pong") is None
