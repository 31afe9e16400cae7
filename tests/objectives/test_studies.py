"""Whole studies on toy tasks, where the policy that each objective, limit and test should give is known."""

import re

import numpy as np
import pytest
import torch

import llmens
from llmens.core.errors import UserError
from llmens.report.episode_files import read_episodes
from llmens.report.results import Results
from llmens.stages.runner import run_stage
from llmens.workspace.paths import Workspace
from llmens.workspace.project import Project
from llmens.workspace.views import workspace_views
from llmens_flows import cli
from tests.objectives.toys import QUICK, STEPS, Market, Styles, first, fit_market, fit_styles, style_of


def query(folder, text):
    with workspace_views(Workspace(folder)) as views:
        return views.sql(text).fetchall()


def row(result, method="selected"):
    return result.results.set_index("method").loc[method]


@pytest.fixture(scope="module")
def by_return(tmp_path_factory):
    return fit_styles(out=(folder := tmp_path_factory.mktemp("styles") / "out")), folder


def test_the_return_chooses_the_greedy_policy_and_the_answer_says_who_succeeds(by_return):
    result, _ = by_return
    assert (style_of(result.policy), row(result)["success_rate"]) == ("greedy", 0)
    [notice] = re.findall("^notice: .*", repr(result), re.M)
    assert re.search('less often than warm: in 0% of 100 episodes, against 100% .*"objective: success"', notice)
    assert "Success rate: best_single 0% (95% interval 0% to 4%)" in repr(result)
    assert "success: 100%" in result.report.read_text()


def test_info_reaches_sql_by_episode(by_return):
    text = (
        "SELECT key, total, last, count(*) FROM episode_info WHERE phase = 'test' AND method = 'selected' GROUP BY ALL"
    )
    expected = [("cost", 8, 2, 100), ("episode.l", 4, 4, 100), ("is_success", 0, 0, 100), ("smoothness", 0, 0, 100)]
    assert sorted(query(by_return[1], text)) == expected


@pytest.mark.parametrize(
    ("objective", "style", "score", "mean_return"),
    [
        ("success", "warm", 1, 16),
        ("info:smoothness", "smooth", 12, 8),
        ("-info:cost", "thrifty", 0, 4),
        ("cvar:0.1", "steady", 23.55, 24),
    ],
)
def test_each_objective_chooses_another_policy_than_the_return(objective, style, score, mean_return):
    result = fit_styles(objective=objective)
    assert style_of(result.policy) == style
    assert list(row(result)[["mean", "mean_return"]]) == pytest.approx([score, mean_return], abs=0.1)
    assert list(row(result)[["gain_low", "gain_high"]]) == [0, 0]  # it is the best member itself
    redrawn, figures = Results(read_episodes(result.report.with_name("episodes.csv")), 0).stored(), ["mean", "gain_low"]
    assert np.allclose(redrawn[figures], result.results[figures], equal_nan=True)


def test_a_limit_turns_the_choice_and_a_changed_cost_is_noticed(tmp_path, monkeypatch):
    result = fit_styles(["greedy", "steady", "thrifty"], limits={"cost": 3}, out=tmp_path)
    assert style_of(result.policy) == "steady" and row(result)["keeps_limits"]
    assert "The limit of 3 on cost: best_single had 2 in every episode. That is no proof" in repr(result)
    monkeypatch.setenv("STYLES_COST", "2")
    assert style_of(fit_styles(["greedy", "steady", "thrifty"], limits={"cost": 3}, out=tmp_path).policy) == "thrifty"


def test_the_answer_says_that_no_policy_keeps_a_limit():
    result = fit_styles(["greedy", "steady"], limits={"cost": 1})
    assert style_of(result.policy) == "steady" and not row(result)["keeps_limits"]
    assert "notice: No policy keeps the limits in the test or in validation" in repr(result)


@pytest.mark.slow
def test_the_learner_finds_what_no_member_does_if_the_objective_pays_for_it():
    settings = {"evaluate": {"methods": "fused", "tuned_epsilons": []}, "search": {"gate_steps": 1_500}}
    assert style_of(fit_styles(["greedy", "steady"], objective="info:smoothness", **settings).policy) == "smooth"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"objective": "info:csot"}, r'`objective` needs .* info\["csot"\].* Did you mean "cost"'),
        ({"limits": {"style": 1}}, r'`limits` needs .* info\["style"\]'),
        ({"objective": "success", "test_env_kwargs": {"quiet": True}}, "the test environment .* no numbers at all"),
    ],
)
def test_a_key_that_is_never_reported_is_refused_after_a_few_episodes(settings, said, tmp_path):
    with pytest.raises(UserError, match=said):
        fit_styles(["greedy", "warm"], env_kwargs={"tally": str(tmp_path / "tally")}, **settings | {"budget": 10**6})
    assert (tmp_path / "tally").stat().st_size < 1_000


def test_it_is_refused_before_members_are_trained(tmp_path):
    study = "{env: CartPole-v1, pool: p, objective: success}"
    (tmp_path / "params.yaml").write_text(f"studies: {{a: {study}}}\npools: {{p: [{{learner: dqn}}]}}\nlabellers: []")
    with pytest.raises(UserError, match=r'info\["is_success"\], which CartPole-v1 never reported'):
        run_stage(Project(tmp_path), "a", "train", lambda jobs: pytest.fail("training began"))


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market")

    def fit():
        (folder / "tally").write_text("")
        later = {"period": "late", "days": 15, "password": "hunter22x"}
        result = fit_market(env_kwargs={"tally": str(folder / "tally")}, test_env_kwargs=later, out=folder / "out")
        return result, (folder / "tally").read_text()

    return *fit(), folder / "out", fit


def test_the_test_environment_exposes_an_overfitted_ensemble(overfitted):
    result, *_ = overfitted
    here, there = map(float, re.search(r"on env is (\S+), .* On test_env it is (\S+),", repr(result)).groups())
    assert (here, there) == pytest.approx((3.5, -7.5), abs=1)
    assert row(result)["verdict"] == "worse" and "selected is overfitted" in repr(result)
    assert result.policy.predict(np.float32([1, -1, -1]))[0] == 1  # which the majority would not do


def test_only_the_test_and_its_checks_play_there_and_all_steps_count(overfitted):
    result, tally, folder, _ = overfitted
    assert len(tally) == result.steps <= QUICK["budget"]
    assert query(folder, "SELECT DISTINCT phase FROM episodes WHERE steps = 15") == [("test",)]
    [(spent,)] = query(folder, "SELECT sum(steps) FROM spending WHERE phase = 'test' OR method LIKE 'test %'")
    assert tally.count("l") == spent


def test_no_file_holds_the_test_environments_password(overfitted):
    assert not [path for path in overfitted[2].rglob("*.*") if path.is_file() and b"hunter22x" in path.read_bytes()]


def test_only_the_test_is_played_again_when_its_environment_has_changed(overfitted, monkeypatch):
    monkeypatch.setenv("LATE_PAY", "2")
    result, tally = overfitted[3]()
    assert row(result, "best_single")["mean"] == 30 and tally.count("e") < 400


@pytest.mark.slow
def test_long_test_episodes_are_refused_with_a_budget_that_does(tmp_path):
    settings = {"env_kwargs": {"tally": str(tally := tmp_path / "tally")}, "test_env_kwargs": {"days": 150}}
    with pytest.raises(UserError, match="too small for a verdict") as refusal:
        fit_market(budget=3_000, **settings)
    assert tally.stat().st_size <= 3_000
    tally.write_text("")
    budget = int(re.search(r"would do is about ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert row(fit_market(budget=budget, **settings))["verdict"] == "better" and tally.stat().st_size <= budget


def test_the_answer_on_a_fixed_series_names_the_test_environment_and_has_no_notices():
    text = repr(fit_market(env_kwargs={"fixed": True}, labellers=["rules", "llm"], budget=3_000))
    assert "give it as test_env or test_env_kwargs" in text
    assert "notice:" not in text and text.index("Played ") < text.index("The labeller rules is skipped")


@pytest.mark.slow
def test_a_test_environment_may_be_made_with_objects_and_must_fit():
    result = fit_market(test_env_kwargs={"period": "late", "weights": np.ones(2)}, budget=3_000)
    assert row(result, "best_single")["mean"] == 10
    with pytest.raises(UserError, match="test_env: it differs from `env` in the shape of observations"):
        llmens.fit([first], Market, test_env=Styles, progress=False)
    with pytest.raises(UserError, match=r"test_env: cannot make .*'dais'"):
        fit_market(test_env_kwargs={"dais": 5})


class FilmedStyles(Styles):
    metadata = {"render_modes": ["rgb_array"]}
    later_steps = 0

    def __init__(self, render_mode=None, later=False):
        super().__init__()
        self.render_mode, self._later = render_mode, later

    def step(self, action):
        FilmedStyles.later_steps += self._later
        return super().step(action)

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    """Of 16 checkpoints only the first succeeds, and it has the lowest return."""
    (runs := (folder := tmp_path_factory.mktemp("screened")) / "runs").mkdir()
    for place, style in enumerate([1, *[0, 4, 4] * 5], start=1):
        weights = {"network.0.weight": torch.zeros(5, 1), "network.0.bias": place * torch.eye(5)[style]}
        torch.save(weights, runs / f"model_{place}00_steps.pt")
    settings = {"objective": "success", "limits": {"cost": 7}, "test_env_kwargs": {"later": True}}
    env, quiet = f"{__name__}:FilmedStyles", {"progress": False, "runtime": {"workers": 1}}
    return llmens.fit([runs], env, out=folder / "out", **QUICK | settings | quiet), folder


@pytest.mark.slow
def test_the_objective_governs_the_screening_of_a_folder(screened):
    result, folder = screened
    assert query(folder / "out", "SELECT count(DISTINCT method) FROM episodes WHERE phase = 'screen'") == [(16,)]
    assert style_of(result.policy) == "warm"


def test_an_onnx_file_has_the_figures_of_env_and_a_video_is_of_test_env(screened):
    result, folder = screened
    FilmedStyles.later_steps, [study] = 0, set(result.results["study"])
    cli.invoke(["export", study, str(folder / "onnx"), "--format", "onnx", "-w", str(folder / "out")])
    said = r"It scores 1[56]\.[^`]*, with a success rate of 1 and a mean total of `cost` of 6 \(within 7\)\."
    assert re.search(said, (folder / "onnx" / "README.md").read_text())
    assert FilmedStyles.later_steps == 0
    cli.invoke(["watch", study, "-w", str(folder / "out")])
    assert FilmedStyles.later_steps == 2 * STEPS


def test_the_flags_of_the_command_reach_the_parameters(tmp_path, monkeypatch):
    def stop(workspace):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "_run", stop)
    monkeypatch.setattr("llmens_flows.scaffold._init_dvc", lambda root: None)
    monkeypatch.setattr("llmens_flows.scaffold._add_to_git", lambda root: None)
    monkeypatch.setenv("LLMENS_PASSWORD", "hunter22x")
    command = "ensemble tests.objectives.toys:first --env tests.objectives.toys:Market --env-kwarg days=5 "
    command += (
        "--objective -info:cost --limit episode.l=9 --test-env-kwarg fixed=off --test-env-kwarg password=hunter22x"
    )
    with pytest.raises(KeyboardInterrupt):
        cli.invoke([*command.split(), "--out", str(tmp_path / "out")])
    [study] = Project(tmp_path / "out").params.studies.values()
    assert (study.objective.name, study.objective.limits) == ("-info:cost", {"episode.l": 9})
    assert study.test_env.kwargs == {"days": 5, "fixed": False, "password": "env:LLMENS_PASSWORD"}
