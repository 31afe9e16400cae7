import re
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.utils import filter_repo_objects
from hypothesis import given
from hypothesis import strategies as st

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError
from llmens.importers.sources import member_files, member_names
from llmens.workspace.members import expand_pool


def agent_files(source, root):
    return member_files(FileMember(file=source), root)


def create(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        (["a.zip"], ["b.zip", "b/config.yml", "b/vecnormalize.pkl"]),
        (["a.zip", "vecnormalize.pkl"], []),
        (["a.v1.zip", "a.v1/config.yml", "a.v1/vecnormalize.pkl"], ["vecnormalize.pkl"]),
        (["best_model.zip", "Acrobot-v1/config.yml", "Acrobot-v1/vecnormalize.pkl"], []),
        (["rl_model_50_steps.zip", "rl_model_vecnormalize_50_steps.pkl"], ["vecnormalize.pkl"]),
        (["dqn.cleanrl_model"], ["config.yml"]),
        (["mine.zip", "Acrobot-v1/config.yml", "Acrobot-v1/args.yml", "Acrobot-v1/vecnormalize.pkl"], []),
        (["mine.zip"], ["Acrobot-v1.zip", "Acrobot-v1/config.yml"]),
        (["mine.zip"], ["settings/config.yml"]),
    ],
)
def test_companions_are_found(tmp_path, expected, others):
    create(tmp_path, expected + others)
    assert agent_files(expected[0], tmp_path) == [tmp_path / name for name in expected]


def test_the_setting_statistics_takes_the_place_of_those_found(tmp_path):
    create(tmp_path, ["run/a.zip", "run/vecnormalize.pkl", "env.pkl"])
    for statistics, expected in [("env.pkl", ["run/a.zip", "env.pkl"]), ("none", ["run/a.zip"])]:
        found = member_files(FileMember(file="run/a.zip", statistics=statistics), tmp_path)
        assert found == [tmp_path / name for name in expected]


@pytest.mark.parametrize(
    ("source", "cause"), [("ppo.zpi", 'Did you mean "ppo.zip"'), (".", "is a folder"), ("hf://sb3", "not of the form")]
)
def test_a_wrong_source_is_explained(tmp_path, source, cause):
    create(tmp_path, ["ppo.zip"])
    with pytest.raises(UserError, match=cause):
        agent_files(source, tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    zoo = ["ppo.zip", "config.yml", "vec_normalize.pkl", "train_eval_metrics.zip", "ppo/policy.pth", "replay.mp4"]
    repositories = {"zoo/ppo": zoo, "mine/two": ["a[1].zip", "b.zip"], "clean/dqn": ["dqn.cleanrl_model", "dqn.py"]}
    repositories["mine/run"] = ["best/a.zip", "vecnormalize.pkl", "replay_buffer.pkl"]
    revisions = {("mine/two", revision): ["old/a.zip"] for revision in ("v1", "refs/pr/3", "runs/1")}

    def listed(repository, revision=None):
        if (files := revisions.get((repository, revision)) if revision else repositories.get(repository)) is None:
            raise OSError("404 Not Found")
        return files

    def download(repository, allow_patterns, revision=None):
        create(tmp_path, filter_repo_objects(listed(repository, revision), allow_patterns=allow_patterns))
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listed)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf://zoo/ppo", ["ppo.zip", "config.yml", "vec_normalize.pkl"]),
        ("hf://models/mine/two/b.zip", ["b.zip"]),
        ("hf://mine/run/best/a.zip", ["best/a.zip", "vecnormalize.pkl"]),
        ("hf://clean/dqn/", ["dqn.cleanrl_model"]),
        ("hf://mine/two/a[1].zip", ["a[1].zip"]),
        ("hf://mine/two@v1", ["old/a.zip"]),
        ("hf://mine/two@v1/old/a.zip", ["old/a.zip"]),
        ("hf://mine/two@refs/pr/3/old/a.zip", ["old/a.zip"]),
        ("hf://mine/two@runs%2F1", ["old/a.zip"]),
    ],
)
def test_only_the_agent_and_its_companions_are_downloaded(hub, source, expected):
    assert agent_files(source, Path("elsewhere")) == [hub / name for name in expected]
    assert {path for path in hub.rglob("*") if path.is_file()} == {hub / name for name in expected}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("hf://mine/two", "expected one agent file"),
        ("hf://mine/two/c.zip", "no file"),
        ("hf://no/such", "404"),
        ("hf://mine/two@v2/b.zip", "404.*revision"),
        ("hf://mine/two@", "not of the form"),
    ],
)
def test_hub_mistakes_are_explained(hub, source, cause):
    with pytest.raises(UserError, match=f"{source}.*{cause}"):
        agent_files(source, hub)


def test_a_filled_cache_serves_without_a_connection(tmp_path, monkeypatch):
    create(repository := tmp_path / "models--me--ppo", ["refs/main", f"snapshots/{'a' * 40}/ppo.zip"])
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert agent_files("hf://me/ppo", Path()) == [repository / "snapshots" / ("a" * 40) / "ppo.zip"]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["zoo/a2c/Lander_1/Lander.zip", "zoo/dqn/Lander_1/Lander.zip", "mine.zip"], ["a2c", "dqn", "mine"]),
        (["a/1/m.zip", "a/2/m.zip", "b/1/m.zip"], ["a-1", "a-2", "b-1"]),
        (["a/x.zip", "b/x.zip", "a/y.zip", "b/y.zip"], ["a-x", "b-x", "a-y", "b-y"]),
        (["hf://models/sb3/ppo-v1.5", "hf://sb3/dqn/best.zip"], ["ppo-v1.5", "best"]),
        (["hf://sb3/ppo@refs/pr/1", "hf://sb3/dqn@refs/pr/1/best.zip"], ["ppo_refs_pr_1", "best"]),
        (["my agent (2).zip", "é.zip", "Run.zip", "run.zip"], ["my_agent_2", "agent", "Run", "run-2"]),
    ],
)
def test_names_are_what_tells_the_files_apart(sources, expected):
    assert member_names(sources) == expected


@given(st.sets(st.lists(st.sampled_from(["a", "A", "a-2", "a a", "é"]), min_size=1, max_size=3).map("/".join)))
def test_names_are_always_distinct_and_plain(paths):
    sources = [f"{path}.zip" for path in sorted(paths)]
    names = member_names(sources)
    assert len({name.casefold() for name in names}) == len(sources)
    assert all(re.fullmatch(r"[A-Za-z0-9_.=-]+", name) for name in names)


def test_the_same_file_twice_is_refused():
    with pytest.raises(UserError, match="given twice"):
        member_names(["zoo/a.zip", "./zoo/../zoo/a.zip"])


@pytest.mark.parametrize(
    ("function", "name"),
    [("m:équilibre", "équilibre"), ("m:नीति", "नीति"), ("m: act", "act"), ("m:" + "é" * 99, "é" * 75)],
)
def test_any_functions_name_can_be_stored_and_read_again(function, name):
    [member] = expand_pool([{"function": function}], "params.yaml", "pool")
    assert type(member).model_validate(member.model_dump()).name == name


@pytest.mark.parametrize("name", ["", "..", "a/b", "a b", "-a", "a\n", "a" * 151])
def test_a_name_cannot_leave_its_folder(name):
    with pytest.raises(UserError, match="cannot be a name"):
        expand_pool([{"file": "a.zip", "name": name}], "params.yaml", "pool")
