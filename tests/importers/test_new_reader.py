"""A reader of a new format is one function and one entry of `READERS`."""

import numpy as np
import pytest

import llmens
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Linear
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.formats import READERS


def read_matrix(files, member, env):
    if files.agent.suffix != ".npy":
        return None
    weight = np.load(files.agent)
    spec = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="linear")
    weights = {"0.weight": weight, "0.bias": np.zeros(len(weight))}
    return Checkpoint(spec, [Linear(inputs=weight.shape[1], outputs=len(weight))], weights)


def test_a_registered_reader_is_used_checked_and_named(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, "a NumPy matrix", read_matrix)
    np.save(tmp_path / "good.npy", np.eye(2, 4))
    np.save(tmp_path / "wide.npy", np.eye(3, 4))
    (tmp_path / "notes.txt").write_text("notes")
    assert llmens.load_agent(tmp_path / "good.npy", "CartPole-v1").preferences([[1, 2, 3, 4]]).tolist() == [[1, 2]]
    with pytest.raises(llmens.UserError, match="gives 3 numbers"):
        llmens.load_agent(tmp_path / "wide.npy", "CartPole-v1")
    with pytest.raises(llmens.UserError, match="or a NumPy matrix"):
        llmens.load_agent(tmp_path / "notes.txt", "CartPole-v1")
