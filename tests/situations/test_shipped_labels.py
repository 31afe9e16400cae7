from collections import Counter
from importlib.resources import files

import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.core.typed_files import parse_yaml
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env
from llmens.envs.state import frame_hash
from llmens.situations.label_sheet import has_shipped_labels, read_rows, shipped_labels
from llmens.situations.labellers.student import fit_student, held_out_agreement
from llmens_flows.scaffold import preset

FAVOURING_RARE_SITUATIONS = ["BattleZone", "Breakout", "MsPacman"]
OF_THE_PAPER = [study["env"][4:-3] for study in parse_yaml(preset("paper"), "")["studies"].values()]


@pytest.mark.parametrize("env_name", OF_THE_PAPER)
def test_each_environment_ships_distinct_frames_of_every_situation_with_reasons(env_name):
    taught = shipped_labels(env_name)
    assert has_shipped_labels(env_name)
    assert "model-labelled" in taught.source
    assert len({frame_hash(snapshot.frame) for snapshot in taught.snapshots}) == 200
    assert len(set(taught.episodes)) == 25
    rarest = min(Counter(taught.labels)[situation] for situation in range(len(taught.situations)))
    assert rarest >= (25 if env_name in FAVOURING_RARE_SITUATIONS else 10)
    assert all(row.reason for row in read_rows(files("llmens.situations") / "labelled" / env_name / "labels.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("env_name", FAVOURING_RARE_SITUATIONS)
def test_the_student_is_right_four_times_in_five_on_unseen_episodes(env_name):
    assert held_out_agreement(shipped_labels(env_name), np.random.default_rng(0)).balanced_accuracy >= 0.8


def test_the_student_follows_a_live_ball_from_before_the_serve_down_to_the_paddle():
    student = fit_student(shipped_labels("Breakout"))
    env = create_env(EnvConfig(id="ALE/Breakout-v5", kwargs={"repeat_action_probability": 0.0}))
    env.reset(0)
    named = []
    for action in [0, 0, env.info.fire_action, *[0] * 15]:
        env.step(action)
        named.append(student.situations[student.label([env])[0].situation].name)
    assert named == sorted(named, key=["serve", "ball far", "ball near"].index)
    assert len(set(named)) == 3


@pytest.mark.parametrize("name", ["Pong", "", "../labelled/Breakout"])
def test_other_environments_are_told_what_to_do(name):
    assert not has_shipped_labels(name)
    with pytest.raises(UserError, match="BattleZone, Boxing, Breakout, "):
        shipped_labels(name)
