"""`Ensemble.save` writes an export that `llmens.load` plays alike."""

import shutil

import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC

import llmens
from tests.export.test_exported import GATE, change, export  # noqa: F401
from tests.importers.models import CARTPOLE, LSTM, PENDULUM, SITUATIONS, model_of, our_actions, vec_env


def lean(observation):
    return int(observation[2] > 0)


def test_converted_models_need_no_code_to_load(tmp_path):
    models = [model_of(algorithm, vec_env(PENDULUM, "normalise")) for algorithm in (PPO, SAC)]
    ensemble = llmens.build_ensemble(models, PENDULUM, "mean_action")
    ensemble.save(tmp_path / "out")
    assert np.array_equal(our_actions(llmens.load(tmp_path / "out"), PENDULUM), our_actions(ensemble, PENDULUM))


def test_a_table_is_saved_with_its_labeller_and_asks_for_its_code(tmp_path):
    lstm = model_of(RecurrentPPO, vec_env(CARTPOLE, "normalise"), **LSTM)
    agents = {"lstm": lstm, "lean": llmens.as_agent(lean, CARTPOLE), "unused": model_of(PPO, vec_env(CARTPOLE))}
    table = dict(zip(SITUATIONS, ["lean", "lean", "lstm", "lstm"], strict=True))
    ensemble = llmens.build_ensemble(agents, CARTPOLE, table, interval=1)
    ensemble.save(tmp_path)
    assert not list(tmp_path.glob("agents/*"))
    with pytest.raises(llmens.UserError, match=r'functions=\{"lstm"'):
        llmens.load(tmp_path, functions={"lean": lean})
    loaded = llmens.load(tmp_path, functions={"lean": lean, "lstm": lstm})
    assert np.array_equal(our_actions(loaded, CARTPOLE), our_actions(ensemble, CARTPOLE))


@pytest.mark.parametrize("recipe", [{}, GATE])
def test_a_loaded_ensemble_is_saved_again_after_its_folder_has_gone(export, recipe, tmp_path_factory):  # noqa: F811
    change(export, recipe)
    ensemble, folder = llmens.load(export), tmp_path_factory.mktemp("saved")
    shutil.rmtree(export)
    ensemble.save(str(folder))
    assert np.array_equal(our_actions(llmens.load(folder), CARTPOLE), our_actions(ensemble, CARTPOLE))


def test_saving_replaces_only_an_export(tmp_path):
    first, second = (llmens.build_ensemble({name: model_of(PPO, vec_env(CARTPOLE))}, CARTPOLE) for name in "ab")
    first.save(tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    second.save(tmp_path / "out")
    assert [path.name for path in tmp_path.glob("out/agents/*")] == ["b.safetensors"]
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    with pytest.raises(llmens.UserError, match="not an exported ensemble"):
        second.save(tmp_path)
    with pytest.raises(llmens.UserError, match="cannot be a name"):
        llmens.build_ensemble({"../a": llmens.as_agent(lean, CARTPOLE)}, CARTPOLE).save(tmp_path / "other")
    assert not (tmp_path / "other").exists()
