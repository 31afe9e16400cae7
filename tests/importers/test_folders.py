import shutil
import zipfile
from pathlib import Path, PurePosixPath

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from stable_baselines3 import PPO

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError
from llmens.core.files import read_json, write_arrays
from llmens.envs.config import EnvConfig
from llmens.importers.folders import find_agents, names_in_folder
from llmens.importers.runs import positions_of
from llmens.workspace.members import expand_pool
from llmens.workspace.plans import TrainPlan
from tests.importers.foreign import CARTPOLE
from tests.training.stage import build_pool


def write_zip(path, data="{}", entries=("policy.pth",)):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", data)
        for name in entries:
            archive.writestr(name, "")
    return path


def test_agents_are_found_and_all_else_is_ignored(tmp_path):
    runs = tmp_path / "runs"
    zips = ["a/m_900_steps.zip", "a/m_1000_steps.zip", "a/best/best_model.zip", "b/a_lr0.001"]
    for name in (*zips, ".trash/old.zip", "out/data/inputs/agents/a.zip", "out/ensemble/b.zip", "../outside.zip"):
        write_zip(runs / name)
    for name in ("out/params.yaml", "out/ensemble/ensemble.json", "a/monitor.csv", "a/m_replay_buffer_9_steps.pkl"):
        (runs / name).write_text("x")
    for name in ("a/events.out.tfevents.17.host.1.0", "b/dqn.cleanrl_model", "b/policy.onnx"):
        (runs / name).write_text("x")
    (runs / "a/m_1100_steps.zip").write_bytes((runs / zips[0]).read_bytes()[:40])
    shutil.make_archive(str(runs / "logs"), "zip", runs / "out")
    write_arrays(runs / "b/ours.safetensors", "agent", {}, {})
    save_file({"weight": torch.zeros(1)}, runs / "b/language_model.safetensors")
    torch.save({"network.0.weight": torch.zeros(1)}, runs / "b/q.pt")
    torch.save({"actor.0.weight": torch.zeros(1)}, runs / "b/ppo.pt")
    write_zip(runs / "b/jax.zip", entries=["_stable_baselines3_version"])
    torch.save({"state": {}}, runs / "b/optimizer.pth")
    (runs / "0-latest").symlink_to(runs / "a")
    (runs / "0-latest.zip").symlink_to(runs / zips[0])
    (runs / "a/loop").symlink_to(runs)
    (runs / "a/up").symlink_to(tmp_path)
    (runs / "a/self").symlink_to(runs / "a/self")
    (runs / "linked").symlink_to(write_zip(tmp_path / "elsewhere/far.zip").parent)
    assert list(map(str, find_agents(runs))) == [
        *("a/best/best_model.zip", "a/m_900_steps.zip", "a/m_1000_steps.zip", "a/m_1100_steps.zip", "b/a_lr0.001"),
        *("b/dqn.cleanrl_model", "b/jax.zip", "b/ours.safetensors", "b/policy.onnx", "b/ppo.pt", "b/q.pt"),
        "linked/far.zip",
    ]


def test_a_zip_of_sbx_in_a_folder_is_left_out_with_a_notice(tmp_path):
    write_zip(tmp_path / "runs/jax.zip", entries=["_stable_baselines3_version"])
    PPO("MlpPolicy", CARTPOLE).save(tmp_path / "runs/torch.zip")
    members = expand_pool([{"folder": "runs"}], "params.yaml", "pool", tmp_path)
    plan = TrainPlan(study="s", env=EnvConfig(id=CARTPOLE), env_source=[], seed=0, repeats=1, members=members)
    build_pool(plan, tmp_path)
    [notice] = read_json(tmp_path / "draft/pool.json", "pool")["notices"]
    assert "jax.zip is not supported: it has no policy.pth: SBX" in notice
    assert [path.stem for path in (tmp_path / "draft/agents/r0").iterdir()] == ["torch"]


def test_a_folders_members_take_its_settings_and_keep_their_names(tmp_path):
    for name in ("runs/seed0/final.zip", "runs/ppo/Pendulum-v1_1/Pendulum-v1.zip", "more/final.zip"):
        write_zip(tmp_path / name)
    before = expand_pool([{"folder": "runs", "check_score": False}], "params.yaml", "pool", tmp_path)
    settings = {"optional": True, "screen": True, "check_score": False}
    assert before == [
        FileMember(file="runs/ppo/Pendulum-v1_1/Pendulum-v1.zip", name="ppo-Pendulum-v1_1", **settings),
        FileMember(file="runs/seed0/final.zip", name="seed0-final", **settings),
    ]
    write_zip(tmp_path / "runs/seed1/final.zip")
    assert expand_pool([{"folder": "runs", "check_score": False}], "params.yaml", "pool", tmp_path)[:2] == before
    entries = [{"folder": "more"}, {"folder": "runs/seed0", "name": "mine"}, {"file": "final.zip"}]
    assert [one.name for one in expand_pool(entries, "", "", tmp_path)] == ["more-final", "mine-final", "final"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"folder": "."}, "pool.0.folder: .* holds no agent"),
        ({"folder": "gone"}, "no such folder"),
        ({"folder": ".", "file": "a.zip"}, "not both"),
        ({"folder": ".", "statistic": "none"}, 'Did you mean "statistics"'),
    ],
)
def test_mistakes_in_a_folders_entry_are_explained(tmp_path, entry, cause):
    with pytest.raises(UserError, match=cause):
        expand_pool([entry], "params.yaml", "pool", tmp_path)


@given(st.sets(st.lists(st.sampled_from(["a", "A", "a-a", "a a", "é", "=" + "x" * 90]), min_size=1).map("/".join)))
def test_names_are_distinct_and_valid(paths):
    names = names_in_folder([PurePosixPath(f"{path}.zip") for path in paths])
    assert len({FileMember(file="", name=name).name.casefold() for name in names}) == len(paths)


def test_runs_are_told_by_their_start_or_by_a_series_of_steps(tmp_path):
    recorded = {
        **{"a/m_100_steps": (1, 100), "a/best/best_model": (1, 150), "a/final": (1, 200)},
        **{"loop/1": (2, 50), "loop/2": (3, 100), "loop/done": (3, 100)},
        **{"seeds/ppo_1": (4, 500), "seeds/ppo_2": (5, 500), "seeds/seed1": (6, 500), "seeds/seed2": (7, 700)},
    }
    files = {
        name: write_zip(tmp_path / f"{name}.zip", f'{{"start_time": {start}, "num_timesteps": {steps}}}')
        for name, (start, steps) in recorded.items()
    }
    others = ("epoch_2", "epoch_10", "net_1000", "net_2000", "dqn_s0", "dqn_s1", "seed_1234", "seed_4321", "lr=0.001")
    positions = positions_of(files | {name: Path(tmp_path, f"{name}.onnx") for name in others})
    assert [(position.run, position.step) for position in positions.values()] == [
        *[("a/m_100_steps", step) for step in (100, 150, 200)],
        *[("loop/1", step) for step in (50, 100, 100)],
        *[(name, steps) for name, (_, steps) in recorded.items() if name.startswith("seeds")],
        *[("epoch_2", 2), ("epoch_2", 10), ("net_1000", 1000), ("net_1000", 2000)],
        *[(name, 0) for name in others[4:]],
    ]
