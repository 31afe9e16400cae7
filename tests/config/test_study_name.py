import gymnasium
import pytest

from llmens.core.user_code import object_scope
from llmens.envs.arguments import env_config
from llmens.workspace.agent_import import study_name
from llmens.workspace.paths import Workspace
from tests.pipeline.rooms import Rooms


def make():
    return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 2)


@pytest.mark.parametrize(
    ("env", "name"),
    [("CartPole-v1", "cartpole"), (make, "cartpole"), (f"{__name__}:make", "cartpole"), (lambda: Rooms(), "rooms")],
)
def test_a_study_is_named_after_the_environment_that_is_made(env, name):
    with object_scope():
        assert study_name(env_config(env)) == name


def test_a_stored_study_keeps_the_name_of_its_factory(tmp_path):
    (Workspace(tmp_path).studies / "make").mkdir(parents=True)
    assert study_name(env_config(f"{__name__}:make"), tmp_path) == "make"
