"""Every example in the docs. Blocks marked `text` need a network or files of the reader's, and are not run."""

import re

import pytest

from llmens.config.params import RuntimeSettings, StudySettings, resolve
from llmens.core.settings import Settings
from llmens.core.typed_files import parse_yaml
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.llm.settings import LlmSettings
from llmens.logs.parquet import SCHEMAS
from llmens.situations.labellers.rules import read_rules
from llmens.situations.situation_file import read_situations
from llmens.study.planning import plan_study
from llmens.training.settings import LEARNERS
from tests.pipeline.workspaces import CHECKOUT, query, run

PAGES = {path: path.read_text() for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}
STUDY = {"studies": {"cartpole": {"env": "CartPole-v1", "pool": "weak"}}, "pools": {"weak": [{"learner": "dqn"}]}}


def blocks(language):
    found = [
        (path, block) for path, text in PAGES.items() for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)
    ]
    return [pytest.param(block, id=path.stem) for path, block in found]


@pytest.fixture(scope="module")
def mine(tmp_path_factory, prefect):
    """The workspace that the shell example makes."""
    folder, [script] = tmp_path_factory.mktemp("docs"), blocks("sh")
    run(folder, "sh", "-ec", *script.values, env=prefect)
    return folder / "mine"


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, mine, monkeypatch):
    monkeypatch.chdir(mine)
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
    elif path.name == "rules.yaml":
        assert read_rules(path, env_info(EnvConfig(id="CartPole-v1"))).situations
    else:
        assert read_situations(path)


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        nested = isinstance(field.default, Settings) and name != "llm"
        yield from keys(type(field.default), f"{prefix}{name}.") if nested else [prefix + name]


def test_every_parameter_and_column_is_documented():
    critics = {key for key in keys(StudySettings) if key.startswith(("search.gate.", "search.fused."))}
    students = {key for key in keys(StudySettings) if key.startswith("search.distilled.")}
    wanted = {
        "export": {key.rpartition(".")[2] for key in students},
        "parameters": [*set(keys(StudySettings)) - critics - students, *keys(RuntimeSettings, "runtime.")],
        "learnt": {key.rpartition(".")[2] for key in critics},
        "llm": keys(LlmSettings),
        "learners": {key for model in LEARNERS.values() for key in keys(model)} - {"learner"},
    }
    for page, names in wanted.items():
        assert [name for name in names if f"`{name}`" not in PAGES[CHECKOUT / "docs" / f"{page}.md"]] == []
    for table in set(SCHEMAS) - {"moments"}:
        assert ", ".join(SCHEMAS[table].names) in PAGES[CHECKOUT / "docs/sql.md"]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", PAGES[path])):
        page = (path.parent / target).resolve() if target else path
        headings = re.findall(r"^#+ (.+)", PAGES.get(page, ""), re.M)
        assert page.exists()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
