"""Whatever users stored with release 0.1 still opens, and gives the scores that it gave then.

`version_1.zip` was written by commit 1321a26, and must never be made again with later code. It holds a workspace after
`llmens run`, `frames` and `plan`, less the report's page and figures, and an export of each rule and labeller. Its LLM
was the scripted server of these tests.
"""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import llmens
from llmens.situations.label_sheet import read_sheet
from tests.pipeline import rooms
from tests.pipeline.workspaces import query, run

ARCHIVE = Path(__file__).with_name("version_1.zip")
EXPORTS = sorted({name.split("/")[1] for name in zipfile.ZipFile(ARCHIVE).namelist() if name.startswith("exports/")})
STUDIES = ["rooms", "cartpole", "breakout"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ARCHIVE, folder)
    return folder


@pytest.fixture
def workspace(release, tmp_path):
    return shutil.copytree(release / "workspace", tmp_path / "workspace")


def replay(folder, study, root):
    """Play an export on its test seeds. Gives the episodes as played now, and as the release logged them."""
    manifest = json.loads((folder / "ensemble.json").read_text())
    shutil.copytree(root / "data/cache/replies", folder / "cache/replies", dirs_exist_ok=True)
    llm = json.loads((root / "params.yaml").read_text())["llm"] | {"max_calls": 0}
    ensemble = llmens.load(folder, functions={"left": rooms.left, "right": rooms.right}, llm=llm)
    env = llmens.make_env(manifest["env"]["id"].rpartition(":")[2])
    logged = query(
        root,
        f"""SELECT seed, score, list(action ORDER BY step)
        FROM steps JOIN episodes USING (study, repeat, phase, method, episode)
        WHERE study = '{study}' AND phase = 'test' AND method = '{manifest["method"]}' GROUP BY ALL ORDER BY seed""",
    )
    played = []
    for seed, *_ in logged:
        ensemble.reset(seed)
        (observation, _), rewards, actions, done = env.reset(seed=seed), [None], [], False
        while not done and len(actions) < manifest["max_steps"]:
            actions.append(ensemble.predict(observation, env=env, reward=rewards[-1])[0])
            observation, reward, done, *_ = env.step(actions[-1])
            rewards.append(reward)
        played.append((seed, sum(rewards[1:]), actions))
    assert logged
    return played, logged


def test_the_exports_cover_every_rule_and_labeller(release):
    recipes = [json.loads(path.read_text())["recipe"] for path in release.glob("exports/*/ensemble.json")]
    assert {recipe["rule"] for recipe in recipes} == {"fixed", "table", "online", "gate"}
    assert {recipe["labeller"] for recipe in recipes} == {None, "llm", "student", "rules", "cluster"}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_repeats_its_test_episodes(release, name):
    played, logged = replay(release / "exports" / name, name.partition("-")[0], release / "workspace")
    assert played == logged


def test_every_view_holds_its_rows(release):
    root = release / "workspace"
    for view in ("steps", "episodes", "labels", "situations", "learning_curves", "reward_distribution", "results"):
        stored = sum(len(pd.read_parquet(part)) for part in root.glob(f"data/**/{view}/*.parquet"))
        assert query(root, f"SELECT count(*) FROM {view}") == [(stored,)] != [(0,)]
    replies = len(list(root.glob("data/cache/replies/*/*.json")))
    assert query(root, "SELECT count(DISTINCT key) FROM llm_calls") == [(replies,)]


def test_the_report_is_written_again_with_the_same_scores(workspace, prefect):
    scores = "SELECT study, method, n, mean, std, gain FROM results ORDER BY ALL"
    before = query(workspace, scores)
    run(workspace, "llmens", "report", env=prefect)
    assert query(workspace, scores) == before
    assert "Verdict" in run(workspace, "llmens", "audit", "rooms")


def test_the_stored_episodes_are_redrawn(workspace, tmp_path):
    run(workspace, "llmens", "redraw", "data/report/episodes.csv", "--out", tmp_path / "page")
    assert all(f"## {study}" in (tmp_path / "page/episodes.md").read_text() for study in STUDIES)


def test_the_workspace_exports_over_an_earlier_export(release, workspace, tmp_path):
    folder = shutil.copytree(release / "exports/cartpole-rank_vote", tmp_path / "export")
    run(workspace, "llmens", "export", "cartpole", folder, "--method", "gate")
    played, logged = replay(folder, "cartpole", workspace)
    assert played == logged


def test_stored_members_and_replies_are_used_again(workspace, prefect):
    assert "Training 0 of 4 agents" in run(
        workspace, "llmens", "train", "cartpole", "--set=llm.max_calls=0", env=prefect
    )
    shutil.rmtree(workspace / "data/cache")  # as in a clone, where the replies come from the stages' outputs
    run(workspace, "llmens", "situations", "rooms", "--set=llm.max_calls=0", env=prefect)
    named = "SELECT name FROM situations WHERE study = 'rooms' AND labeller = 'llm' ORDER BY situation"
    assert query(workspace, named) == [("red",), ("blue",)]


def test_a_sheet_of_frames_is_read(workspace):
    sheet = workspace / "data/inputs/sheet/labels.csv"
    sheet.write_text(sheet.read_text(encoding="utf-8-sig").replace(".png,", ".png,blue"))
    assert read_sheet(sheet).labels == [1] * 12
