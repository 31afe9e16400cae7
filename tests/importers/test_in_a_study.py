"""ONNX files and live models, through all the stages of a study and into its export."""

from collections import deque

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO

import llmens
from tests.importers.models import CARTPOLE, CUSTOM, LSTM, NOISE, as_in_the_guide, model_of, own_actions, vec_env
from tests.pipeline.test_fit import SMALL
from tests.pipeline.workspaces import query


@pytest.mark.slow
def test_each_member_scores_as_in_its_own_loop_also_in_workers(tmp_path, caplog):
    models = {
        "lstm": model_of(RecurrentPPO, vec_env(NOISE, "stack", "normalise"), **LSTM),
        "custom": model_of(DQN, vec_env(NOISE), **CUSTOM),
        "plain": model_of(PPO, vec_env(NOISE, "normalise")),
        "onnx": model_of(PPO, vec_env(NOISE), seed=1),
    }
    agents = models | {"onnx": as_in_the_guide(models["onnx"], tmp_path)}
    evaluate = SMALL["evaluate"] | {"methods": ["agent:*", "majority_vote", "selected"], "epsilon": 0}
    settings = SMALL | {"evaluate": evaluate, "runtime": {"workers": 2}}
    result = llmens.fit(agents, NOISE, out=tmp_path / "out", **settings)
    assert "One process" not in caplog.text
    for name, model in models.items():
        sql = f"SELECT seed, score FROM episodes WHERE method = 'agent:{name}' AND phase = 'test' LIMIT 3"
        played = query(tmp_path / "out", sql)
        assert played and [score for _, score in played] == [own_actions(model, seed).sum() for seed, _ in played]
    result.policy.save(tmp_path / "saved")
    loaded = llmens.load(tmp_path / "saved", functions={name: models[name] for name in ("lstm", "custom")})
    assert loaded.predict(np.ones(4), deterministic=True)[0] == result.policy.predict(np.ones(4), deterministic=True)[0]


def test_a_model_is_held_to_its_training_returns(tmp_path):
    model = DQN("MlpPolicy", CARTPOLE, buffer_size=10, seed=0)
    model.ep_info_buffer = deque({"r": 490.0 + step, "l": 490 + step} for step in range(10))
    model.exploration_rate = 0.0
    for weights in model.policy.parameters():
        torch.nn.init.zeros_(weights)
    model.save(tmp_path / "dqn.zip")
    for given in (model, DQN.load(tmp_path / "dqn.zip")):  # an attached environment may have wrappers that ours lacks
        with pytest.raises(llmens.UserError, match="far short"):
            llmens.fit([given], CARTPOLE, **SMALL)
