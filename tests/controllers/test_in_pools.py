"""Controllers that users write, in whole studies on a field where the right action changes at x = 0.3."""

import json
import runpy
import sys

import numpy as np
import pytest

import llmens
from llmens.agents.onnx_agent import open_session
from llmens.agents.pool import Pool
from llmens.core.files import read_json
from llmens.core.typed_files import read_yaml
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.export.ensemble import Ensemble
from llmens.export.onnx_policy import write_policy
from llmens.methods.choices import Choices
from llmens.methods.controller import controller_spec
from llmens.policies.spec import Resources
from llmens.situations.rules_file import read_controller
from llmens.stages.export import export_method, export_method_as_onnx, export_method_as_python
from llmens.workspace.paths import Workspace, choices_path
from llmens.workspace.views import workspace_views
from tests.export.test_onnx_export import network
from tests.situations import fields
from tests.situations.test_discovery import NAMED, planned, run

MINE = """\
constants:
  edge: {value: -0.5, range: [-1, 1], description: Where <b>east</b> begins.}
situations:
  west: {when: x < edge, description: "<script>alert(1)</script>", action: 0}
  east: {when: otherwise, action: 1}
"""
HANDING = MINE.replace("action: 1", "member: right")
LIGHT = ["labellers=[]", "search={tuning_steps: 5000}", "evaluate.methods=[controller]"]


@pytest.fixture(autouse=True, scope="module")
def _importable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "fields", fields)
        yield


def with_controller(root, text, *members):
    (root / "mine.yaml").write_text(text)
    pool = [{"controller": "mine.yaml"}, *({"function": f"fields:{name}"} for name in members)]
    return f"pools.pair={json.dumps(pool)}"


def choices_of(workspace, study="field"):
    return Choices.load(choices_path(workspace.output(study, "evaluate"), 0))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    (file := tmp_path_factory.mktemp("fitted") / "mine.yaml").write_text(MINE)
    variables, evaluate = ["x", "y", "wind"], {"methods": ["controller"], "tuned_epsilons": []}
    settings = {"variables": variables, "evaluate": evaluate, "labellers": [], "runtime": {"workers": 1}}
    return llmens.fit([file], fields.Field, out=file.parent / "out", budget=12_000, progress=False, **settings)


def test_a_pool_of_one_controller_gets_its_constant_tuned_within_the_budget(fitted):
    workspace = Workspace(fitted.report.parents[2])
    tuned = read_yaml(workspace.output("field", "evaluate") / "controllers" / "r0.yaml")
    assert tuned["constants"]["edge"]["value"] == pytest.approx(fields.EDGE, abs=0.1)
    row = fitted.results.set_index("method").loc["selected"]
    assert (row["verdict"], row["gain"]) == ("better", pytest.approx(0.4 * fields.STEPS, abs=5))
    assert fitted.steps <= 12_000 and "a controller of formulas beats" in fitted.answer
    assert llmens.evaluate(fitted.policy, fields.Field, episodes=8).loc["ensemble", "n"] == 8


def test_the_report_shows_it_as_a_table_of_text(fitted):
    page = fitted.report.read_text()
    assert page.count("<th>Situation</th><th>Meaning</th><th>Action</th>") == 2
    assert "&lt;script&gt;alert(1)" in page and "<script>" not in page and "<b>east</b> begins" not in page


def test_it_exports_to_onnx_and_python_and_again_as_a_member(fitted, tmp_path):
    workspace, states = Workspace(fitted.report.parents[2]), np.random.default_rng(0).uniform(-1, 1, (200, 3))
    fitted.policy.save(tmp_path / "python", format="python")
    act = runpy.run_path(str(tmp_path / "python" / "controller.py"))["act"]
    assert list(map(act, states)) == fitted.policy.predict(states)[0].tolist()
    fitted.policy.save(tmp_path / "onnx", format="onnx")
    assert "distilled" not in (tmp_path / "onnx" / "README.md").read_text()
    export_method("field", workspace, "best_single", tmp_path / "first")
    first = llmens.load(tmp_path / "first")
    first.save(tmp_path / "first_onnx", format="onnx", env=fields.Field)
    first.save(tmp_path / "first_python", format="python")
    assert first.predict(states)[0].tolist() == (states[:, 0] >= -0.5).tolist()
    agents = {"first": tmp_path / "first_python/controller.yaml", "tuned": tmp_path / "python/controller.yaml"}
    assert llmens.compare(agents, fields.Field, episodes=10, progress=False)["method"].tolist()[0] == "tuned"


def test_one_that_lets_a_member_act_is_no_single_agent_and_is_exported_with_that_member(tmp_path):
    workspace = run(tmp_path, NAMED, *LIGHT, with_controller(tmp_path, HANDING, "left", "right"), until="evaluate")
    assert (choices_of(workspace).selected, "agent:mine" in choices_of(workspace).recipes) == ("controller", False)
    export_method("field", workspace, "selected", tmp_path / "export")
    policy = llmens.load(tmp_path / "export", functions={"right": fields.right})
    assert policy.predict(np.float32([[0, 0, 0], [0.6, 0, 0]]))[0].tolist() == [0, 1]
    export_method_as_python("field", workspace, None, tmp_path / "python")
    act = runpy.run_path(str(tmp_path / "python" / "controller.py"))["act"]
    assert [act([x, 0, 0], members={"right": lambda _: "its own"}) for x in (0, 0.6)] == [0, "its own"]
    with pytest.raises(llmens.UserError, match="only a controller can be written as Python"):
        export_method_as_python("field", workspace, "best_single", tmp_path / "other")
    with pytest.raises(llmens.UserError, match="right is code"):
        export_method_as_onnx("field", workspace, None, tmp_path / "onnx")


def test_a_rules_file_with_actions_acts_in_tables_and_teaches_fused_but_not_its_control(tmp_path):
    """The controller is right only in the west, and the one member only in the east."""
    (tmp_path / "rules.yaml").write_text("west: {when: x < 0.3, action: 0}\neast: {when: otherwise, action: 0}")
    study = [NAMED, "studies.field.rules=rules.yaml", "pools.pair=[{function: 'fields:right'}]", "labellers=[rules]"]
    methods = "evaluate.methods=[controller, 'search:rules', fused, fused_single]"
    workspace = run(tmp_path, *study, methods, "search.fused.passes=4", "search.steps_each=2000", until="evaluate")
    table = choices_of(workspace).recipes["search:rules"]
    assert (choices_of(workspace).selected, [table.actors[one].name for one in table.table]) == (
        "search:rules",
        ["controller", "right"],
    )
    jobs = [read_json(path, "result")["job"] for path in workspace.jobs.glob("field/evaluate/*/output/result.json")]
    taught = {job["method"]: (job["teachers"].keys(), job["sources"]) for job in jobs if "teachers" in job}
    assert "the controller" in taught["fused"][0] and taught["fused_single"] == ({"right"}, ["agent:right"])


@pytest.mark.slow
def test_an_edit_of_the_file_is_played(tmp_path):
    def score(text):
        overrides = [NAMED, "labellers=[]", "evaluate.methods=[best_single]", with_controller(tmp_path, text)]
        query = "SELECT avg(score) FROM episodes WHERE phase = 'test' AND method = 'best_single'"
        return workspace_views(run(tmp_path, *overrides, until="evaluate")).sql(query).fetchall()[0][0]

    assert score(MINE.replace("-0.5", "0.3")) > score(MINE) + 8


def test_mistakes_in_a_pool_are_refused_before_any_play(tmp_path):
    with pytest.raises(llmens.UserError, match=r'mine.yaml: the pool has no member "rihgt". Did you mean "right"'):
        planned(tmp_path, NAMED, with_controller(tmp_path, HANDING.replace("right", "rihgt"), "right"))
    with pytest.raises(llmens.UserError, match=r'mine.yaml: the pool has no member "mine"'):
        planned(tmp_path, NAMED, with_controller(tmp_path, HANDING.replace("right", "mine"), "right"))
    with pytest.raises(llmens.UserError, match=r"controller: name a file that ends in \.yaml"):
        planned(tmp_path, "pools.pair=[{controller: mine.py}]")


def test_a_controller_is_tuned_as_the_rules_whatever_the_labellers_and_among_many_files(tmp_path):
    (tmp_path / "mine.yaml").write_text(MINE)
    (tmp_path / "config.yml").write_text("n_envs: 8")
    as_rules = planned(tmp_path, NAMED, "studies.field.rules=mine.yaml", "labellers=[cluster]").evaluate
    assert as_rules.has_controller and as_rules.labellers == ["cluster", "rules"]
    globbed = "pools.pair=[{file: mine.yaml, optional: true}, {file: config.yml, optional: true}]"
    assert list(planned(tmp_path, NAMED, globbed).evaluate.controllers) == ["mine"]


def test_a_network_that_a_controller_lets_act_is_inside_its_onnx_file(tmp_path):
    agent, env = network("CartPole-v1", 0), env_info(EnvConfig(id="CartPole-v1"))
    (tmp_path / "mine.yaml").write_text("far: {when: abs(position) > 0.5, member: net}\nnear: {when: true, action: 1}")
    ensemble = Ensemble(
        controller_spec(read_controller(tmp_path / "mine.yaml", env)), Resources(Pool({"net": agent}, env))
    )
    states = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    expected = np.where(abs(states[:, 0]) > 0.5, agent.preferences(states).argmax(axis=1), 1)
    [found] = open_session(write_policy(ensemble._policy).model).run(None, {"observation": states})
    assert found.tolist() == ensemble.predict(states)[0].tolist() == expected.tolist() != [1] * 200
