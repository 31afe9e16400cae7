"""Every example in the docs, at a size for tests.

Blocks marked `text` are output. test_flows.py and test_new_method.py run the two that are marked `py`.
"""

import json
import re
import shutil
import sys

import pytest
from stable_baselines3 import A2C

from llmens.core.settings import Settings
from llmens.core.typed_files import parse_yaml
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.llm.settings import LlmSettings
from llmens.methods.registry import METHODS
from llmens.situations.labellers.rules import read_rules
from llmens.situations.situation_file import read_situations
from llmens.training.settings import LEARNERS
from llmens.workspace.params import RuntimeSettings, StudySettings, overridden, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.planning import plan_study
from llmens.workspace.views import workspace_views
from tests.llm.scripted_server import ScriptedServer
from tests.pipeline.test_paper_preset import knowing_the_shipped_frames
from tests.pipeline.workspaces import CHECKOUT, query, run

FILES = [*sorted(CHECKOUT.glob("docs/*.md")), CHECKOUT / "llmens/situations/labelled/README.md"]
PAGES = {path: path.read_text() for path in [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *FILES]}
STUDY = {"studies": {"cartpole": {"env": "CartPole-v1", "pool": "weak"}}, "pools": {"weak": [{"learner": "dqn"}]}}
README, CHECKPOINTS, LLM = (
    CHECKOUT / name for name in ("README.md", "docs/tutorial-checkpoints.md", "docs/tutorial-llm.md")
)
SMALL = {"budget": 6000, "evaluate": {"max_steps": 40}, "runtime": {"workers": 1}, "search": {"fused": {"passes": 4}}}
SMALL_OPTIONS = " ".join(f"--set '{key}={json.dumps(value)}'" for key, value in SMALL.items())
SMALL_COMMAND = f'llmens() {{ [ $1 != ensemble ] || set -- "$@" {SMALL_OPTIONS}; command llmens "$@"; }}\n'
SMALL_FIT = f"import functools, llmens; llmens.fit = functools.partial(llmens.fit, **{SMALL})\n"
AUTHOR = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def examples(page, part=None):
    text = PAGES[page].split("## Part")[part] if part else PAGES[page]
    return re.findall(r"```(\w+)\n(.*?)```", text, re.S)


def blocks(language, without=()):
    found = [(page, code) for page in PAGES if page not in without for kind, code in examples(page) if kind == language]
    return [pytest.param(code, id=page.stem) for page, code in found]


def follow(page, folder, env, overrides=(), part=None):
    """Run a page's examples in order, as its reader would, and return what each printed."""
    outputs = []
    for kind, code in examples(page, part):
        if kind == "sh":
            outputs.append(run(folder, "sh", "-ec", SMALL_COMMAND + code, env=env | AUTHOR))
            folder = folder.joinpath(*re.findall(r"^cd (\S+)", code, re.M))
        elif kind == "python":
            outputs.append(run(folder, sys.executable, "-c", SMALL_FIT * ("llmens.fit" in code) + code, env=env))
        elif kind == "sql":
            outputs.append(run(folder, "llmens", "sql", code))
        elif kind == "yaml":
            (folder / "params.yaml").write_text(json.dumps(overridden(parse_yaml(code, ""), overrides)))
    return outputs


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, prefect):
    folder = tmp_path_factory.mktemp("tutorial")
    return folder, follow(CHECKPOINTS, folder, prefect)


def test_every_block_is_of_a_kind_that_is_tested():
    kinds = {page: [kind for kind, _ in examples(page)] for page in PAGES}
    assert {kind for own in kinds.values() for kind in own} <= {"sh", "shell", "python", "py", "sql", "yaml", "text"}
    assert {page for page in PAGES if "sh" in kinds[page]} == {README, CHECKPOINTS, LLM}
    assert [page.stem for page in PAGES for kind in kinds[page] if kind == "py"] == ["architecture", "pipeline"]


@pytest.mark.parametrize("commands", blocks("shell"))
def test_the_make_targets_exist(commands):
    for line in commands.splitlines():
        assert line.startswith("make ") and run(CHECKOUT, "sh", "-c", line.replace("make", "make --dry-run", 1))


@pytest.mark.slow
def test_the_readme(tmp_path, prefect):
    for seed in range(2):
        A2C("MlpPolicy", "LunarLander-v3", seed=seed).save(tmp_path / "agents" / f"a2c{seed}.zip")
    assert ["best_single" in output for output in follow(README, tmp_path, prefect)] == [True, True]


@pytest.mark.slow
def test_the_tutorial_on_checkpoints_ends_with_an_onnx_file_that_plays(tutorial):
    folder, (_, answer, *_, score) = tutorial
    assert len(list(folder.glob("runs/*/*.zip"))) == 12
    assert "best/data/report/index.html" in answer and "of a budget of 6,000" in answer and float(score) >= 8


@pytest.mark.slow
def test_the_tutorial_on_a_controller_needs_no_key(tmp_path):
    for folder in ("benchmarks", "docs/results/controllers/replies"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    script = tmp_path / "benchmarks/controllers.py"
    script.write_text(script.read_text().replace("40_000", "200"))
    _, answer, exported = follow(LLM, tmp_path, {}, part=1)
    assert "a controller of formulas beats the best agent" in answer and "def act(observation" in exported


@pytest.mark.slow
def test_the_tutorial_with_an_llm(tmp_path, request):
    request.addfinalizer(lambda: run(tmp_path / "study", "sh", "-c", "llmens ui --stop || true"))
    small = ["pools.seeds.0.steps=50", "sample.episodes=2", "budget=7000", "student.frames=12"]
    small += ["evaluate.episodes=6", "evaluate.validate_episodes=3", "evaluate.max_steps=70", "runtime.workers=1"]
    with ScriptedServer(choose=knowing_the_shipped_frames()) as server:
        outputs = follow(LLM, tmp_path, {}, [*small, f"llm.base_url={server.url}"], part=2)
    _, repro, audit, situations, costs, experiments = outputs
    assert "passed the exam" in repro and "Verdict" in audit and "danger" in situations and "evaluate" in costs
    assert "Stage 'train@breakout' didn't change" in experiments and re.search(r"\| 15 ", experiments)


PYTHON = blocks("python", without=(README, CHECKPOINTS, LLM))
AFTER_THE_TUTORIAL = [block for block in PYTHON if 'load("best")' in block.values[0]]


@pytest.mark.parametrize("code", [block for block in PYTHON if block not in AFTER_THE_TUTORIAL])
def test_python(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("code", AFTER_THE_TUTORIAL)
def test_python_in_the_tutorials_folder(code, tutorial, monkeypatch):
    monkeypatch.chdir(tutorial[0])
    exec(code, {})


@pytest.mark.parametrize("sql", blocks("sql"))
def test_sql(sql, rooms_run):
    assert query(rooms_run.root, sql)


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml(text, tmp_path):
    path = tmp_path / text.splitlines()[0].removeprefix("# ")
    path.write_text(text)
    if path.name == "params.yaml":
        studies = resolve(STUDY | parse_yaml(text, "")).studies.values()
        assert [plan_study(tmp_path, study) for study in studies]
    elif path.name in ("rules.yaml", "controller.yaml"):
        assert read_rules(path, env_info(EnvConfig(id="CartPole-v1"))).situations
    else:
        assert read_situations(path)


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        nested = isinstance(field.default, Settings) and name != "llm"
        yield from keys(type(field.default), f"{prefix}{name}.") if nested else [prefix + name]


def test_every_parameter_and_method_is_documented():
    nested = {key for key in keys(StudySettings) if key.count(".") == 2}  # such as search.fused.gamma
    wanted = {
        "parameters": [
            *set(keys(StudySettings)) - nested,
            *(part for key in nested for part in key.rsplit(".", 1)),
            *keys(RuntimeSettings, "runtime."),
            *(key for model in LEARNERS.values() for key in keys(model)),
        ],
        "llm": keys(LlmSettings),
        "methods": [one.name for one in METHODS if one.name not in ("agent", "search")],  # these take an argument
    }
    for page, names in wanted.items():
        assert [name for name in names if f"`{name}`" not in PAGES[CHECKOUT / "docs" / f"{page}.md"]] == []


def test_the_manual_names_no_parameter_or_source_file_that_is_gone():
    text = "".join(PAGES[page] for page in PAGES if page.stem != "CHANGELOG")
    known = {*keys(StudySettings), *keys(RuntimeSettings, "runtime."), *keys(LlmSettings, "llm.")}
    named = set(re.findall(r"`((?:search|evaluate|sample|runtime|llm)\.\w+)", text))
    assert named - {".".join(key.split(".")[:2]) for key in known} == set()
    files = set(re.findall(r"`([\w/]+\.py)`", text)) - {"dqn.py", "dqn_atari.py"}  # these two are CleanRL's
    sources = [path for top in ("llmens", "flows", "benchmarks", "tests") for path in (CHECKOUT / top).rglob("*.py")]
    assert {name for name in files if not any(path.match(name) for path in sources)} == set()


def test_every_view_is_documented_with_its_columns(tmp_path):
    rows = re.findall(r"^\| `(\w+)` \|.*\| (.+) \|$", PAGES[CHECKOUT / "docs/sql.md"], re.M)
    documented = dict(rows)
    for view, columns in rows:
        if extended := re.fullmatch(r"those of `(\w+)`, with (.+)", columns):
            documented[view] = f"{documented[extended[1]]}, {extended[2]}"
    with workspace_views(Workspace(tmp_path)) as views:
        names = [name for (name,) in views.sql("SHOW TABLES").fetchall()]
        assert documented == {name: ", ".join(views.table(name).columns) for name in names}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", PAGES[path])):
        page = (path.parent / target).resolve() if target else path
        headings = re.findall(r"^#+ (.+)", PAGES.get(page, ""), re.M)
        assert page.exists()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
