"""No command destroys what it did not write, and nothing stale passes as fresh."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import llmens
from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.workspace.paths import Workspace
from llmens.workspace.project import Project, opened
from llmens.workspace.user_files import module_files, users_modules
from tests.pipeline import rooms
from tests.pipeline.workspaces import command, everything_played, query, run_stages

pytestmark = pytest.mark.usefixtures("own_imports")


def write(root, files):
    for name, text in files.items():
        write_text(root / name, text)


def constant_agent(path, action):
    torch.save({"network.0.weight": torch.zeros(2, 4), "network.0.bias": torch.eye(2)[action]}, path)


def publish(workspace, files):
    staging_dir = workspace.new_staging_dir(workspace.report)
    write(staging_dir, files)
    workspace.publish(staging_dir)


def texts(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "contents.json"]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_new_output_replaces_only_what_was_written(tmp_path):
    workspace = Workspace(tmp_path)
    publish(workspace, {"table.tex": "old", "figures/gone.svg": "old", "index.html": "old"})
    write(workspace.report, {"figures/mine.svg": "mine", "table.tex": "edited", "new.csv": "mine too"})
    publish(workspace, {"table.tex": "new", "index.html": "new", "new.csv": "new"})
    assert texts(workspace.report) == {
        "table.tex": "new",
        "index.html": "new",
        "new.csv": "new",
        "figures/mine.svg": "mine",
    }
    [kept] = tmp_path.glob("data/replaced/*/report")
    assert texts(kept) == {"table.tex": "edited", "new.csv": "mine too"}
    publish(workspace, {"index.html": "newest"})
    assert texts(workspace.report) == {"index.html": "newest", "figures/mine.svg": "mine"}
    assert len(list(tmp_path.glob("data/replaced/*"))) == 1


def test_an_output_without_a_list_of_contents_is_kept_whole(tmp_path):
    workspace = Workspace(tmp_path)
    write(workspace.report, {"index.html": "old", "notes.txt": "mine"})
    publish(workspace, {"index.html": "new"})
    assert texts(workspace.report) == {"index.html": "new"}
    assert texts(next(tmp_path.glob("data/replaced/*/report"))) == {"index.html": "old", "notes.txt": "mine"}


def test_a_planned_stage_reads_the_file_that_dvc_hashes(copy):
    params = json.loads((copy / "params.yaml").read_text())
    params["llm"]["max_calls"] = 0
    write(copy, {"params.yaml": json.dumps(params)})
    command("plan", "-w", copy)
    assert Project(copy, planned=True).plan("rooms").model_dump() == Project(copy).plan("rooms").model_dump()
    path = copy / "data/plan/studies/rooms/label.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"interval": 3}))
    plan = Project(copy, planned=True).plan("rooms").label
    assert (plan.interval, plan.llm.max_calls) == (3, 0)


def test_a_second_export_keeps_the_users_files_and_drops_its_own(rooms_run, tmp_path):
    export = ("export", "-w", rooms_run.root, "rooms", tmp_path, "--method")
    command(*export, "llm_ens:rules")
    write(tmp_path, {"agents/mine.pt": "mine", "gate.safetensors": "mine too"})
    command(*export, "rank_vote")
    assert texts(tmp_path).keys() == {"README.md", "ensemble.json", "agents/mine.pt", "gate.safetensors"}

    write(tmp_path, {"labeller.safetensors": "mine"})
    before = texts(tmp_path)
    with pytest.raises(UserError, match=r"labeller\.safetensors is no part of the earlier export"):
        command(*export, "llm_ens:rules")
    assert texts(tmp_path) == before

    write(tmp_path, {"ensemble.json": before["ensemble.json"].replace('"epsilon": 0.0', '"epsilon": 0.1')})
    with pytest.raises(UserError, match=r"ensemble\.json has changed since it was exported"):
        command(*export, "rank_vote")


def test_watch_overwrites_only_its_own_video(rooms_run, tmp_path):
    watch = ("watch", "-w", rooms_run.root, "rooms", "--out")
    for _ in range(2):
        command(*watch, tmp_path / "film.mp4")
    write(tmp_path, {"talk.mp4": "mine"})
    with pytest.raises(UserError, match="not a video that this command wrote"):
        command(*watch, tmp_path / "talk.mp4")
    assert (tmp_path / "talk.mp4").read_text() == "mine"


def test_the_cure_for_a_damaged_file_restores_every_result(rooms_run, copy):
    part = next(copy.glob("data/studies/rooms/sample/steps/*.parquet"))
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(UserError) as refusal:
        command("-w", copy, "sql", "SELECT sum(reward) FROM steps")
    assert f"{part} is damaged" in str(refusal.value) and "Run `llmens sample rooms`" in str(refusal.value)
    run_stages(copy, stages=["sample"])
    assert everything_played(copy) == everything_played(rooms_run.root)


def test_views_and_load_leave_out_what_a_later_run_has_made_stale(copy):
    command("export", "-w", copy, "rooms", copy / "ensemble")
    functions = {"left": rooms.left, "right": rooms.right}
    assert llmens.load(copy, functions=functions)
    run_stages(copy, "sample.episodes=1", stages=["sample"])
    assert query(copy, "SELECT phase, count(*) FROM episodes GROUP BY ALL") == [("sample", 2)]
    for view in ("results", "labels", "reward_distribution"):
        assert query(copy, f"FROM {view}") == []
    assert query(copy, "FROM llm_calls")
    with pytest.raises(UserError, match="is from an earlier run of rooms"):
        llmens.load(copy, functions=functions)
    with pytest.raises(UserError, match="`sample` of rooms has changed since `label`"):
        command("audit", "-w", copy, "rooms")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("rules.yaml", ["evaluate", "rooms"]),
        ("rooms.py", ["report"]),
        ("rules.yaml", ["export", "rooms", "out"]),
        ("rooms.py", ["watch", "rooms"]),
    ],
)
def test_an_edited_input_is_not_taken_for_the_old_one(copy, name, words):
    with (copy / "data/inputs" / name).open("a") as file:
        file.write("# edited\n")
    with pytest.raises(UserError, match=f"{name} has changed since"):
        command("-w", copy, *words)


def test_the_report_refuses_results_of_settings_that_were_edited_since(copy):
    params = json.loads((copy / "params.yaml").read_text())
    (copy / "params.yaml").write_text(json.dumps(params | {"aggregate": {"weighting": "episode"}}))
    with pytest.raises(UserError, match=r"params\.yaml has been edited since `aggregate`"):
        command("-w", copy, "report")


@pytest.mark.parametrize("words", [["report"], ["export", "rooms", "out"]])
def test_results_of_a_pool_that_was_edited_since_are_refused(copy, words):
    params = json.loads((copy / "params.yaml").read_text())
    params["pools"]["pair"][0] = {"function": "rooms:right", "name": "left"}
    (copy / "params.yaml").write_text(json.dumps(params))
    with pytest.raises(UserError, match=r"params\.yaml has been edited since `train`"):
        command("-w", copy, *words)


def test_the_views_leave_out_the_results_of_a_replaced_agent(copy):
    write(copy, {"data/inputs/rooms.py": "# another"})
    assert query(copy, "FROM results") == query(copy, "FROM episodes") == []


def test_a_missing_part_of_an_output_is_named(copy):
    next(copy.glob("data/studies/rooms/evaluate/episodes/*test-rank_vote*")).unlink()
    with pytest.raises(UserError, match=r"it is missing.*Run `llmens evaluate rooms`"):
        Project(copy).check_outputs("rooms")


def test_an_argument_that_names_a_file_is_an_input_unless_it_is_a_log(tmp_path, monkeypatch):
    world = """
import gymnasium
def make(prices, log):
    open(prices).close(), print("made", file=open(log, "a"))
    return gymnasium.make("CartPole-v1").unwrapped
gymnasium.register("Priced-v0", make)
"""
    study = {"env": "worlds:Priced-v0", "env_kwargs": {"prices": "prices.txt", "log": "log.txt"}, "pool": "b"}
    params = json.dumps({"studies": {"a": study}, "pools": {"b": [{"learner": "dqn"}]}})
    write(
        tmp_path,
        {"w/worlds.py": world, "w/prices.txt": "5", "w/log.txt": "", "w/params.yaml": params, "prices.txt": "1"},
    )
    monkeypatch.chdir(tmp_path / "w")
    assert set(Project(Path()).plan("a").train.inputs) == {"worlds.py", "prices.txt"}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"would open .*prices\.txt, not .*Run the command in"):
        Project(Path("w")).plan("a")


def test_helpers_are_found_through_imports_and_entry_points(tmp_path):
    files = {
        "mine.py": "import json, numpy, llmens\nfrom helper import LEAN\nENTRY = 'worlds:Maze'\n",
        "helper.py": "def later():\n    import importlib, mine, tools.more\n    importlib.import_module('deep')\n",
        "tools/more.py": "",
        "deep.py": "",
        "worlds.py": "",
    }
    write(tmp_path, files | {"unused.py": ""})
    sys.path.append(str(tmp_path))
    assert {path.relative_to(tmp_path).as_posix() for path in module_files("mine:act")} == set(files)


def test_a_package_that_pip_installed_beside_the_users_code_is_a_library(tmp_path):
    own = {"mine.py": "import deep, helper, tools.more, worlds", "helper.py": ""}
    record = "../../bin/tool.py,,\ndeep.py,,\ntools/more.py,,\ntools-1.dist-info/RECORD,,\n"
    write(tmp_path, own | {"deep.py": "", "tools/more.py": "", "tools-1.dist-info/RECORD": record})
    write(tmp_path, {"mine.egg-info/SOURCES.txt": "mine.py\nhelper.py\n"})  # an editable install leaves this
    write(tmp_path, {"other/site-packages/worlds.py": ""})
    sys.path += [str(tmp_path), str(tmp_path / "other/site-packages")]
    importlib.import_module("mine")
    assert {path.name for path in module_files("mine:act")} == set(own)
    assert users_modules().keys() & {"mine", "helper", "deep", "tools.more", "worlds"} == {"mine", "helper"}
    del sys.modules["tools.more"]


def test_a_module_that_hides_another_is_refused(copy):
    write(copy, {"rooms.py": "# newer"})
    with pytest.raises(UserError, match=r"data/inputs/rooms\.py hides"):
        Project(copy)


def test_only_training_asks_whether_it_fits_in_memory(tmp_path, monkeypatch):
    params = {"studies": {"a": {"env": "CartPole-v1", "pool": "b"}}, "pools": {"b": [{"learner": "dqn"}]}}
    write(tmp_path, {"params.yaml": json.dumps(params)})
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10_000))
    with pytest.raises(UserError, match="replay_size"):
        command("-w", tmp_path, "plan")
    with pytest.raises(UserError, match="has no output of `train` yet"):
        command("export", "-w", tmp_path, "a", tmp_path / "out")


class TestCopies:
    """`llmens ensemble` up to the run itself."""

    @pytest.fixture
    def import_agents(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for later in ("llmens_flows.cli._run", "llmens.stages.export.export_method", "llmens_flows.cli._show_answer"):
            monkeypatch.setattr(later, lambda *_, **__: None)
        monkeypatch.setattr("llmens_flows.scaffold.create_workspace", lambda at, text: write(at, {"params.yaml": text}))
        write(
            tmp_path,
            {"helper.py": "LEAN = 0\n", "mine.py": "import helper\ndef act(observation): return helper.LEAN\n"},
        )
        constant_agent(tmp_path / "a.pt", 0)
        words = ["ensemble", "--env", "CartPole-v1", "a.pt", "mine:act"]
        return lambda *more, out="w": command(*words, "--out", out, *more)

    def test_they_follow_their_originals(self, import_agents):
        import_agents()
        constant_agent("a.pt", 1)
        import_agents()
        assert Path("w/data/inputs/agents/a/a.pt").read_bytes() == Path("a.pt").read_bytes()

    def test_an_edited_one_is_kept(self, import_agents):
        import_agents()
        write(Path("w/data/inputs"), {"agents/a/a.pt": "edited"})
        with pytest.raises(UserError, match="may hold your edits"):
            import_agents()
        assert Path("w/data/inputs/agents/a/a.pt").read_text() == "edited"

    def test_none_is_made_of_a_file_in_the_workspace(self, import_agents):
        import_agents(out=".")
        assert {path.name for path in Path("data/inputs").iterdir()} == {"copies.json"}
        assert "file: a.pt" in Path("params.yaml").read_text()

    def test_a_copy_is_kept_when_it_is_named_itself_or_its_original_is_gone(self, import_agents):
        constant_agent("b.pt", 1)
        import_agents("b.pt")
        weights = Path("a.pt").read_bytes()
        Path("a.pt").unlink()
        Path("b.pt").unlink()
        command("ensemble", "--env", "CartPole-v1", "--out", "w", "w/data/inputs/agents/a/a.pt")
        assert Path("w/data/inputs/agents/a/a.pt").read_bytes() == weights
        assert [path.name for path in Path("w/data/replaced").glob("*/*")] == ["b.pt"]

    @pytest.mark.parametrize("moved", ["nothing", "the workspace", "the whole project"])
    def test_modules_and_their_files_are_read_where_they_lie(self, import_agents, tmp_path, monkeypatch, moved):
        world = """
import gymnasium, pathlib, helper
def make():
    open(".env").close()
    steps = pathlib.Path("params.yaml").read_text() + pathlib.Path(__file__).with_name("more.txt").read_text()
    return gymnasium.make("CartPole-v1", max_episode_steps=int(steps))
"""
        files = {"worlds.py": world, "helper.py": "KEY = 'hush'", ".env": "hush", "params.yaml": "1", "more.txt": "2"}
        write(project := tmp_path / "project", files)
        monkeypatch.chdir(project)
        path = list(sys.path)
        command("ensemble", "--env", "worlds:make", "--out", "w", tmp_path / "a.pt")
        root = project / "w"
        assert not [one for one in root.rglob("*") if one.is_file() and b"hush" in one.read_bytes()]

        sys.path[:] = path
        del sys.modules["worlds"], sys.modules["helper"]
        if moved == "the workspace":
            root = root.rename(tmp_path / "elsewhere")
        elif moved == "the whole project":
            root = project.rename(tmp_path / "elsewhere") / "w"
        monkeypatch.chdir(root)
        with opened(root) as later:
            assert {name.partition("@")[0] for name in later.plan("cartpole").train.inputs} >= {
                "worlds.py",
                "helper.py",
            }
            assert sys.modules["worlds"].make().spec.max_episode_steps == 12
        assert Path.cwd() == root

    def test_the_results_of_another_environment_are_not_replaced(self, import_agents):
        import_agents()
        Path("w/data/studies/cartpole/evaluate").mkdir(parents=True)
        with pytest.raises(UserError, match="a workspace with other settings"):
            command("ensemble", "--env", "Acrobot-v1", "--out", "w", "mine:act")

    def test_other_settings_replace_only_untouched_ones_without_results(self, import_agents):
        import_agents()
        import_agents("--agent-setting", "check_score=false")
        params = Path("w/params.yaml")
        assert "check_score: false" in params.read_text()
        params.write_text(params.read_text() + "# mine\n")
        with pytest.raises(UserError, match="a workspace with other settings"):
            import_agents()
        assert "# mine" in params.read_text()
