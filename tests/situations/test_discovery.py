"""`tree`, and rules that a model revises, through the stages of a study whose right situations are known."""

import re
import shutil
import sys
from copy import deepcopy

import numpy as np
import pytest

import llmens
from llmens.core.errors import UserError
from llmens.core.files import read_json
from llmens.envs.make import env_info
from llmens.experience.parquet import read_table
from llmens.methods.choices import Choices
from llmens.situations.labellers.rules import RulesLabeller, read_rules
from llmens.stages.estimate import estimate_study
from llmens.stages.export import export_method, export_method_as_onnx
from llmens.stages.label import LabelSummary
from llmens.stages.report import load_study_data
from llmens.stages.trials import Trajectory, critic_values, turn_advantages
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace, choices_path, labeller_path
from llmens.workspace.planning import plan_study
from llmens.workspace.stage_graph import STAGES
from llmens.workspace.views import workspace_views
from tests.llm.scripted_server import Say, ScriptedServer, prompt_of
from tests.situations import fields
from tests.situations.test_label_stage import run_stage

PARAMS = {
    "studies": {"field": {"env": "fields:Field-v0", "pool": "pair", "description": "Cross the {field}."}},
    "pools": {"pair": [{"function": "fields:left"}, {"function": "fields:right"}]},
    "interval": 4,
    "tree": {"steps": 6000},
    "revision": {"episodes": 6},
    "search": {"steps_each": 400, "gate_steps": 300, "intervals": [], "committees": False},
    "evaluate": {"episodes": 12, "validate_episodes": 10, "methods": ["search:*"], "tuned_epsilons": []},
}
NAMED = "studies.field.variables={x: Eastwards., y: Northwards., wind: Pays a bonus.}"


@pytest.fixture(autouse=True, scope="module")
def _importable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "fields", fields)
        yield


def planned(root, *overrides):
    return plan_study(root, resolve(overridden(deepcopy(PARAMS), overrides)).study("field"))


def run(root, *overrides, until="label"):
    plan, workspace = planned(root, *overrides), Workspace(root)
    for stage in list(STAGES)[: list(STAGES).index(until) + 1]:
        run_stage(workspace, plan, stage)
    return workspace


def rules_of(workspace, name):
    return RulesLabeller.load(labeller_path(workspace.output("field", "label"), name))


def threshold(rule):
    return float(rule.when.split()[-1])


def test_the_critic_and_the_advantages_of_turns_have_known_answers():
    episodes = [Trajectory(np.full((5, 1), pay), np.full(5, pay)) for pay in np.linspace(1, 2, 30)]
    values = critic_values(episodes, range(0, 30, 2), np.random.default_rng(0))
    assert values[15] == pytest.approx(episodes[15].rewards * [4.901, 3.940, 2.970, 1.99, 1], abs=0.1)
    rewards = np.array([1.0, 0, 2, 0, 4])
    expected = [1 + 0.99**2 * (2 + 0.891**2 * 4), 2 + 0.99**2 * 4, 4]
    assert turn_advantages(rewards, np.zeros(5), 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("overrides", "variable", "members"),
    [
        ([NAMED], "x", ["left", "right"]),
        (["studies.field.env_kwargs={keyed: true}"], "place_0", ["left", "right"]),
        (
            [
                "studies.field.env_kwargs={continuous: true}",
                "pools.pair=[{function: 'fields:low'}, {function: 'fields:high'}]",
            ],
            "state_0",
            ["low", "high"],
        ),
    ],
)
def test_the_tree_finds_the_edge_and_is_a_rules_file(tmp_path, overrides, variable, members):
    workspace = run(tmp_path, *overrides, "tree.situations=2")
    label, tree = workspace.output("field", "label"), rules_of(workspace, "tree")
    assert [rule.name for rule in tree.rule_set.rules] == [f"low {variable}", f"high {variable}"]
    assert threshold(tree.rule_set.rules[0]) == pytest.approx(fields.EDGE, abs=0.08)
    assert LabelSummary.load(label).suggestions["tree"].members == members
    edited = read_rules(label / "rules" / "tree.yaml", env_info(planned(tmp_path, *overrides).label.env))
    assert edited.rule_set == tree.rule_set
    best = read_table(label, "advantages").to_pandas().query("labeller == 'tree' and best")
    assert best["agent"].tolist() == members
    assert (abs(best["advantage"] - 2) < 3 * best["standard_error"]).all()  # 4 steps of 1 against the average's 0.5
    assert set(read_table(label, "episodes")["phase"].to_pylist()) == {"search"}


def test_by_default_the_tree_plays_and_the_smallest_search_finds_its_table(tmp_path):
    workspace = run(tmp_path, NAMED, until="evaluate")
    assert Choices.load(choices_path(workspace.output("field", "evaluate"), 0)).selected == "search:tree"
    query = "SELECT method, avg(score) FROM episodes WHERE phase = 'test' GROUP BY ALL"
    scores = dict(workspace_views(workspace).sql(query).fetchall())
    assert scores["search:tree"] - scores["best_single"] == pytest.approx(0.35 * fields.STEPS, abs=4)


def test_a_single_member_has_no_tree_and_plays_no_trials(tmp_path):
    label = run(tmp_path, "pools.pair=[{function: 'fields:left'}]").output("field", "label")
    assert [audit.labeller for audit in LabelSummary.load(label).audits] == ["cluster"]
    assert not (label / "episodes").exists()


@pytest.mark.parametrize(
    ("kwargs", "has_tree"),
    [
        ("{values: [1]}", False),
        ("{values: [0, 1], scale: 0}", False),
        ("{values: [0, 1], steps: 1}", True),
        ("{values: [inf, -inf, 1e-30, 3e38], scale: 1e12}", True),
    ],
)
def test_awkward_states_and_rewards_never_stop_a_study(tmp_path, kwargs, has_tree):
    overrides = ["studies.field.env=fields:Awkward", f"studies.field.env_kwargs={kwargs}", "tree.steps=300"]
    summary = LabelSummary.load(run(tmp_path, *overrides, "labellers=[tree]").output("field", "label"))
    assert (len(summary.audits), any("`tree` is skipped" in one for one in summary.notices)) == (has_tree, not has_tree)


def test_states_that_no_student_can_read_reach_the_report_and_the_refusal_of_onnx(tmp_path):
    env = ["studies.field.env=fields:Awkward", "studies.field.env_kwargs={values: [inf, 1], steps: 4}"]
    overrides = [*env, "tree.steps=100", "evaluate.methods=[distilled]"]
    workspace = run(tmp_path, *overrides, until="evaluate")
    assert "tree" in load_study_data(planned(tmp_path, *overrides).report, workspace).sampled.labelled
    with pytest.raises(UserError, match=r"is code. `distilled` is skipped: some observations .* `--format llmens`"):
        export_method_as_onnx("field", workspace, "selected", tmp_path / "onnx")


def controller(when, guess=0, name="west", agent="right", **derived):
    return {
        "idea": f"Split by {when}.",
        "constants": [{"name": "edge", "description": "The border.", "value": guess, "low": -1, "high": 1}],
        "variables": [{"name": key, "formula": value, "description": "Derived."} for key, value in derived.items()],
        "situations": [
            {"name": name, "description": "One side.", "when": f"{when} < edge", "action": ["0"], "agent": ""},
            {"name": "east", "description": "The other side.", "when": "otherwise", "action": [], "agent": agent},
        ],
    }


def replies(*rounds):
    return [Say("Yes."), *(Say({"controllers": controllers}) for controllers in rounds)]


def with_model(server):
    return [
        NAMED,
        "studies.field.env_kwargs={slope: 1}",
        "studies.field.rules=llm",
        "revision.rounds=3",
        "labellers=[rules, first_rules, tree, shuffled]",
        f"llm={{backend: openai, base_url: '{server.url}'}}",
    ]


@pytest.fixture(scope="module")
def revised(tmp_path_factory):
    rounds = [
        [controller("wind"), controller("open('written', 'w')")],
        [controller("x", -0.5), controller("diagonal", -0.1, diagonal="x + y", odd="1 / (x - x)")],
        [controller("y", -0.9)],
    ]
    methods = "evaluate.methods=['search:*', controller, fused, fused_plain]"
    with ScriptedServer(*replies(*rounds)) as server:
        overrides = [*with_model(server), methods, "search.tuning_steps=4000", "search.fused.passes=4"]
        yield run(tmp_path_factory.mktemp("revised"), *overrides, until="evaluate"), server, overrides


def test_the_model_sees_evidence_and_then_its_results_in_one_call_a_round_and_none_in_play(revised):
    workspace, server, overrides = revised
    _, first, second, third = map(prompt_of, server.requests)
    assert estimate_study(planned(workspace.root, *overrides), workspace).usage.calls == 4
    assert "Cross the {field}." in first and "Where agents differ" in first and "Your controller" not in first
    assert re.search(r"- wind \(-0\.9\d, -0\.\d+, .*\): Pays a bonus", first)
    assert "highest mean return" in first and "step | x | y | wind | action | reward\n0 | " in first
    assert re.search(r'"east", when otherwise: agent right \(\d+% of its steps\)\nIt scored .* led left by', second)
    assert "\"open('written', 'w')\" is not allowed" in second.partition("It could not be used")[2]
    assert "diagonal = x + y" in third and third.count("It scored") == 3 and third.count("Its worst episode") == 2


def test_the_loop_improves_a_bad_first_proposal_and_its_best_is_tuned(revised):
    workspace = revised[0]
    assert rules_of(workspace, "first_rules").rule_set.rules[0].when == "wind < edge"
    assert rules_of(workspace, "rules").rule_set.rules[0].when == "diagonal < edge"
    [actor] = Choices.load(choices_path(workspace.output("field", "evaluate"), 0)).recipes["controller"].actors
    assert actor.controller.constants[0].value == pytest.approx(fields.EDGE, abs=0.15)
    views = workspace_views(workspace)
    final = views.sql("SELECT round, proposal, name, agent, action FROM rule_rounds WHERE is_final ORDER BY situation")
    assert final.fetchall() == [(2, 2, "west", "left", "0"), (2, 2, "east", "right", "right")]
    assert views.sql("SELECT round, proposal FROM rule_rounds WHERE problem IS NOT NULL").fetchall() == [(1, 2)]
    scores = dict(views.sql("SELECT method, avg(score) FROM episodes WHERE phase = 'test' GROUP BY ALL").fetchall())
    assert scores["search:shuffled"] == scores["controller"] > scores["best_single"] + 8  # it acts in that table


def test_only_the_critics_of_fused_read_the_derived_variables(revised, tmp_path):
    workspace = revised[0]
    jobs = [read_json(path, "result")["job"] for path in workspace.jobs.glob("field/evaluate/*/output/result.json")]
    variables = {job["method"]: job["variables"] for job in jobs if "teachers" in job}
    assert (variables["fused"]["names"], variables["fused_plain"]) == (["diagonal", "odd"], None)
    export_method("field", workspace, "fused", tmp_path / "export")
    policy = llmens.load(tmp_path / "export")
    query = """SELECT seed, list(action ORDER BY step) FROM steps JOIN episodes USING (phase, method, episode)
        WHERE phase = 'test' AND method = 'fused' GROUP BY seed ORDER BY seed"""
    seed, logged = workspace_views(workspace).sql(query).fetchall()[0]
    env = fields.Field(slope=1)
    observation, _ = env.reset(seed=seed)
    for action in logged:
        assert policy.predict(observation)[0] == action
        observation, *_ = env.step(action)


def test_a_rerun_without_stored_jobs_asks_nothing_new(revised, tmp_path):
    workspace, server, overrides = revised
    shutil.copytree(workspace.cache, Workspace(tmp_path).cache)
    again = run(tmp_path, *overrides)
    assert len(server.requests) == 4
    assert rules_of(again, "rules").rule_set == rules_of(workspace, "rules").rule_set


def test_unusable_replies_are_fed_back_and_all_rounds_take_at_most_six_calls(tmp_path):
    first = [controller("z"), controller("x", x="y"), controller("x", name="East")]
    second = [controller("x", agent="rihgt"), controller("x", min="y"), controller("x", agent="")]
    with ScriptedServer(*replies(first, second, [controller("x")]), respond=lambda body: Say("No.")) as server:
        workspace = run(tmp_path, *with_model(server), "tree.steps=1000")
    complaints = [prompt_of(one).partition("Your last reply could not be used")[2] for one in server.requests[2:4]]
    assert all(part in complaints[0] for part in ('no variable "z"', '"x" already', "same name"))
    assert all(part in complaints[1] for part in ('no agent "rihgt"', '"min" cannot name', "give either"))
    assert len(server.requests) == 6
    summary = LabelSummary.load(workspace.output("field", "label"))
    assert "no usable rules in round 2" in summary.notices[0] and summary.controller.members == ["right"]


BY_DEFAULT = ["evaluate={}", "revision={}", "tree={}", "search={}"]


@pytest.mark.slow
def test_a_model_and_a_description_are_enough_and_one_situation_is_a_controller_but_no_labeller(tmp_path):
    whole = controller("x")
    whole["situations"] = [{"name": "all", "description": "", "when": "otherwise", "action": ["x > 0.3"], "agent": ""}]
    with ScriptedServer(*replies([whole], [whole])) as server:
        model = [NAMED, f"llm={{backend: openai, base_url: '{server.url}'}}", *BY_DEFAULT, "budget=9000"]
        workspace = run(tmp_path, *model, "search.fused.passes=1", until="evaluate")
    choices = Choices.load(choices_path(workspace.output("field", "evaluate"), 0))
    assert choices.selected == "controller" and "search:rules" not in choices.recipes
    assert any("`rules` is skipped" in one for one in LabelSummary.load(workspace.output("field", "label")).notices)
    assert workspace_views(workspace).sql("SELECT sum(steps) FROM spending").fetchall()[0][0] <= 9000
    for off in ("studies.field.description=null", "revision.rounds=0", "evaluate.methods=[fused]", "llm={}"):
        assert planned(tmp_path, *model, off).label.discovery.revision is None


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "notice", "calls"), [(9000, "goes on without", 5), (1900, "too small to try", 1)])
def test_by_default_neither_a_poor_model_nor_a_small_budget_stops_a_study(tmp_path, budget, notice, calls):
    with ScriptedServer(respond=lambda body: Say("No.")) as server:
        model = [NAMED, f"llm={{backend: openai, base_url: '{server.url}'}}", *BY_DEFAULT, f"budget={budget}"]
        workspace = run(tmp_path, *model, "search.fused.passes=1", until="evaluate")
        assert len(server.requests) == calls
        assert any(notice in one for one in LabelSummary.load(workspace.output("field", "label")).notices)
        with pytest.raises(UserError, match=r"no usable reply|too small for a verdict"):
            run(tmp_path, *model, "studies.field.rules=llm")


def test_without_a_usable_reply_the_shipped_rules_label(tmp_path):
    with ScriptedServer(respond=lambda body: Say("No.")) as server:
        model = [f"llm={{backend: openai, base_url: '{server.url}'}}", *BY_DEFAULT, "labellers=[rules]", "budget=3000"]
        workspace = run(tmp_path, *model, "studies.field.env=CartPole-v1")
    assert rules_of(workspace, "rules").situations[0].name == "falling left"


def test_a_model_needs_a_description_and_images_have_no_tree(tmp_path):
    model = ["studies.field.rules=llm", "llm={backend: openai}", "labellers=[rules]"]
    with pytest.raises(UserError, match=r"studies\.field\.rules: .* Give the study a `description`"):
        planned(tmp_path, *model, "studies.field.description=null")
    label = planned(tmp_path, "studies.field.env=ALE/Breakout-v5", "labellers=[tree, cluster]").label
    assert (label.labellers, label.notices, label.discovery) == (["cluster"], [], None)
    blind = planned(tmp_path, *model, "studies.field.env=CartPole-v1", "revision.rounds=0")
    assert (blind.situations.rules, blind.label.discovery) == ("llm", None)


@pytest.mark.slow
def test_a_model_writes_a_controller_on_the_ram_of_a_game(tmp_path):
    written = controller("ball_x") | {"constants": []}
    written["situations"][0] |= {"when": "not ball_in_play", "action": ["1"]}
    game = ["studies.field.env=ALE/Breakout-v5", "studies.field.rules=llm", "revision={rounds: 1, episodes: 2}"]
    small = ["evaluate.max_steps=30", "sample.episodes=1", "tree.steps=100", "labellers=[rules]"]
    with ScriptedServer(*replies([written])) as server:
        workspace = run(tmp_path, *game, *small, f"llm={{backend: openai, base_url: '{server.url}'}}")
    assert LabelSummary.load(workspace.output("field", "label")).controller.rules[0].action == ["1"]
    assert "- ball_x (" in prompt_of(server.requests[1])
