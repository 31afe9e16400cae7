import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.state import StoredSnapshot
from llmens.llm.client import MAX_ATTEMPTS, Llm
from llmens.llm.settings import LlmSettings
from llmens.situations.generate import write_rules
from tests.llm.scripted_server import Say, ScriptedServer, prompt_of


def reply(**situations):
    return Say(
        {
            "situations": [
                {
                    "name": name,
                    "description": f"It is {name}.",
                    "conditions": [
                        dict(zip(("variable", "comparison", "threshold"), each, strict=True)) for each in conditions
                    ],
                }
                for name, conditions in situations.items()
            ],
            "otherwise": {"name": "steady", "description": "Nothing is wrong."},
        }
    )


GOOD = reply(tipping=[("angle", ">", 0.1), ("spin", ">=", 0)], drifting=[("position", "<", -1e-05)])


def written(server, cache, env="CartPole-v1"):
    llm = Llm(LlmSettings(backend="openai", base_url=server.url), cache, study="study", stage="situations")
    return write_rules(llm, env_info(EnvConfig(id=env)), "Balance the {pole}.")


def test_one_call_gives_rules_that_label_as_the_model_said(tmp_path):
    with ScriptedServer(GOOD) as server:
        rules = written(server, tmp_path)
    [request] = server.requests
    assert "Balance the {pole}." in prompt_of(request)
    assert "- angle (-0.21 to 0.21)" in prompt_of(request)
    states = np.array([[-1, 0, 0.15, 1], [-1, 0, 0.15, -1], [1, 0, 0.05, 1]])
    labels = rules.label([StoredSnapshot(None, state) for state in states])
    assert [rules.situations[label.situation].name for label in labels] == ["tipping", "drifting", "steady"]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (reply(odd=[("__import__('os')", "<", 1)]), "variable"),
        (reply(degrees=[("angle", ">", 10)]), '"degrees" can never occur'),
        (reply(both=[("spin", ">", 1), ("spin", "<", 0)]), '"both" can never occur'),
        (reply(wide=[("spin", ">", 0)], narrow=[("spin", ">", 1)]), '"narrow" can never occur'),
        (reply(left=[("spin", "<", 0)], right=[("spin", ">=", 0)]), '"otherwise" can never occur'),
        (reply(Steady=[("spin", "<", 0)]), "same name"),
    ],
)
def test_unsound_rules_are_asked_again_with_the_reason(tmp_path, bad, complaint):
    with ScriptedServer(bad, GOOD) as server:
        assert len(written(server, tmp_path).situations) == 3
    assert complaint in prompt_of(server.requests[1]).partition("could not be used")[2]


def test_a_narrow_situation_is_not_taken_for_an_impossible_one(tmp_path):
    with ScriptedServer(reply(upright=[("angle", ">", -1e-6), ("angle", "<", 1e-6)])) as server:
        assert written(server, tmp_path).situations[0].name == "upright"


@pytest.mark.parametrize(
    ("env", "variable"),
    [
        ("Acrobot-v1", "tip_height"),
        ("MountainCar-v0", "position"),
        ("LunarLander-v3", "legs_down"),
        ("ALE/Breakout-v5", "ball_in_play"),
        ("ALE/Boxing-v5", "gap_x"),
        ("ALE/MsPacman-v5", "edible_ghosts"),
    ],
)
def test_every_shipped_set_of_variables_can_be_offered(tmp_path, env, variable):
    with ScriptedServer(reply(first=[(variable, ">", 0.5)])) as server:
        assert written(server, tmp_path, env).rule_set.rules[0].when == f"{variable} > 0.5"


def test_asking_stops(tmp_path):
    with ScriptedServer(respond=lambda body: Say("No.")) as server, pytest.raises(UserError, match="no usable reply"):
        written(server, tmp_path)
    assert len(server.requests) == MAX_ATTEMPTS


def test_an_environment_without_named_variables_costs_no_call(tmp_path):
    with ScriptedServer() as server, pytest.raises(UserError, match="no shipped names"):
        written(server, tmp_path, "FrozenLake-v1")
    assert not server.requests
