import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from pydantic import TypeAdapter

from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.envs.config import EnvInfo
from llmens.training.dqn import DqnSettings
from llmens.training.feasibility import check_trainable
from llmens.training.pqn import PqnSettings
from llmens.training.q_learning import QLearningSettings
from llmens.training.settings import LEARNERS, LearnerSettings


def info(kind, *shape):
    space = {"type": "box", "shape": list(shape)}
    return EnvInfo(name="Toy", kind=kind, shape=list(shape), actions=4, space=space, renders=False)


VECTOR, ATARI, PICTURE = info("vector", 8), info("atari", 210, 160, 3), info("image", 30, 40, 3)


def test_defaults_follow_the_kind_of_environment():
    suited = [DqnSettings().suited_to(env) for env in (VECTOR, PICTURE, ATARI)]
    assert [(each.network, each.clip_rewards, each.end_on_lost_life) for each in suited] == [
        ("mlp", False, False),
        ("small", False, False),
        ("small", True, True),
    ]


def test_what_was_given_wins_also_after_being_written_out_and_read_back():
    given = DqnSettings(network="nature", clip_rewards=False)
    suited = TypeAdapter(LearnerSettings).validate_json(given.model_dump_json()).suited_to(ATARI)
    assert (suited.network, suited.hidden, suited.clip_rewards, suited.end_on_lost_life) == ("nature", 512, False, True)


def test_a_setting_of_another_learner_is_refused():
    with pytest.raises(UserError, match=r"params\.yaml: n_step: unknown key"):
        parse(LEARNERS["sarsa"], {"n_step": 3}, "params.yaml")


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        (DqnSettings(network="nature"), VECTOR, "are vectors. Use mlp"),
        (DqnSettings(network="mlp"), ATARI, "84 × 84. Use small or nature"),
        (PqnSettings(network="nature"), PICTURE, "30 × 40. Use small,"),
        (QLearningSettings(), ATARI, "cannot hold the images"),
        (QLearningSettings(bins=1000), VECTOR, "Lower bins to 6,"),  # 4 × 6**8 is 6.7 million, 4 × 7**8 is 23
        (QLearningSettings(), info("vector", 128), r"20,000,000 values\. Use dqn"),
        (DqnSettings(replay_size=10**12), VECTOR, "replay_size of 1,000,000,000,000 needs"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_a_cure(settings, env, message):
    with pytest.raises(UserError, match=message):
        check_trainable(settings, env, at_once=1)


def test_memory_is_counted_for_all_that_train_at_once(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=4 * 2**30))
    check_trainable(DqnSettings(replay_size=100_000), ATARI, at_once=3)
    with pytest.raises(UserError, match=r"needs 5\.3 GiB with 4 training at once.*runtime\.workers"):
        check_trainable(DqnSettings(replay_size=100_000), ATARI, at_once=4)


def test_checking_a_vector_task_imports_neither_torch_nor_ale():
    code = """
from llmens.training import feasibility, settings
from llmens.envs import checking, config, make, user_env
import sys
info = make.env_info(config.EnvConfig(id="CartPole-v1"))
for learner in settings.LEARNERS.values():
    feasibility.check_trainable(learner(), info, at_once=1)
sys.exit("torch" in sys.modules or "ale_py" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
