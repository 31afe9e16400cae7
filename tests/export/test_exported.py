"""A damaged or mixed-up export is refused when it is loaded."""

import json

import numpy as np
import pytest
import torch

import llmens
from llmens.core.files import CONTENTS, list_contents, write_arrays
from llmens.envs.config import EnvConfig
from llmens.export.folder import LABELLER, MANIFEST, ExportedMember, Manifest, member_file
from llmens.methods.critics.critic import mlp
from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.situations.labellers.rules import shipped_rules
from tests.importers.foreign import CARTPOLE, cleanrl_network, info, read

FEATURES = 4 + 2 * (120 + 84)
GATE = {"rule": "gate", "labeller": None, "weights": "gate"}
MEMORY = {"mean": [[0.0, 1.0]] * 4, "weight": [[1.0, 1.0]] * 4}


def save_gate(folder, inputs):
    """Write a gate as release 0.1 did."""
    weights = {name: one.numpy() for name, one in mlp([inputs, 4, 2]).state_dict().items()}
    write_arrays(folder / "gate.safetensors", "gate", {}, weights)


def change(folder, recipe=None, **fields):
    """Edit the manifest, and drop its digests as in an older export."""
    stored = json.loads((folder / MANIFEST).read_text())
    (folder / CONTENTS).unlink()
    (folder / MANIFEST).write_text(json.dumps(stored | {"recipe": stored["recipe"] | (recipe or {})} | fields))


@pytest.fixture
def export(tmp_path):
    for name, scale in {"a": 1, "b": -1}.items():
        torch.save({key: scale * one for key, one in cleanrl_network(False).state_dict().items()}, tmp_path / "dqn.pt")
        read(tmp_path / "dqn.pt").save(tmp_path / member_file(name))
    shipped_rules(info()).save(tmp_path / LABELLER)
    save_gate(tmp_path, FEATURES)
    actors = [Actor(kind="member", name=name) for name in "ab"]
    Manifest(
        method="selected",
        recipe=TableSpec(actors=actors, labeller="rules", table=[0, 1, 1, 0], interval=30),
        members=[ExportedMember(name=name) for name in "ab"],
        member_temperatures={},
        env=EnvConfig(id=CARTPOLE),
        env_info=info(),
        max_steps=10,
    ).save(tmp_path)
    list_contents(tmp_path)
    return tmp_path


@pytest.mark.parametrize("recipe", [{}, {"rule": "online", "memory": MEMORY}, GATE])
def test_a_sound_export_plays(export, recipe):
    change(export, recipe)
    assert llmens.load(export).predict(np.zeros(4))[0] in (0, 1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / member_file("a")).unlink(), "agents/a.safetensors is missing"),
        (lambda folder: (folder / LABELLER).unlink(), "labeller.safetensors is missing"),
        (
            lambda folder: read(folder / member_file("b")).save(folder / member_file("a")),
            "not the file",
        ),
        (lambda folder: (folder / MANIFEST).write_text("{"), "damaged"),
        (lambda folder: change(folder, members=[]), 'lacks the member "a"'),
        (lambda folder: change(folder, {"actors": []}), "actors: .*at least 1"),
        (lambda folder: change(folder, {"actors": [{"kind": "committee", "name": "veto"}]}), 'no combiner "veto"'),
        (lambda folder: change(folder, {"table": [0, 1]}), "4 situations"),
        (lambda folder: change(folder, {"table": [0, 1, -1, 0]}), "one of its actors"),
        (lambda folder: change(folder, {"labeller": "oracle"}), 'no labeller "oracle"'),
        (lambda folder: change(folder, {"labeller": "cluster"}), "not an llmens cluster file"),
        (lambda folder: change(folder, {"labeller": None}), "labeller: should be a valid string"),
        (lambda folder: change(folder, {"rule": "oracle"}), 'no rule "oracle"'),
        (lambda folder: change(folder, {"rule": "lookahead"}), "never exported"),
        (lambda folder: change(folder, {"rule": "online", "memory": MEMORY | {"mean": []}}), "mean reward"),
        (lambda folder: (change(folder, GATE), save_gate(folder, 9)), "other members"),
        (
            lambda folder: (change(folder), shipped_rules(info("Acrobot-v1")).save(folder / LABELLER)),
            "situations|state",
        ),
        (lambda folder: change(folder, env_info=info().model_dump() | {"space": {}}), "damaged"),
    ],
)
def test_damage_is_named(export, damage, cause):
    damage(export)
    with pytest.raises(llmens.UserError, match=cause):
        llmens.load(export)
