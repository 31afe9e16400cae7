import json
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd

from llmens.experience.parquet import read_table
from llmens.methods import registry
from llmens.methods.committees import Committee
from llmens.report.situation_figures import reward_grid
from llmens.report.write import write_report
from tests.report.synthetic import MARKUP, bare_study, full_study, switching_choices

ALONE = {"random": [1] * 6, "best_single": [4] * 6, "selected": [4] * 6}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_study_with_nothing_but_scores_still_gets_every_file(tmp_path):
    results = write_report(tmp_path, [bare_study(ALONE)], seed=0)
    files = contents(tmp_path)
    assert {"index.html", "results.csv", "table.md", "table.csv", "table.tex", "figures/bare.histograms.svg"} < set(
        files
    )
    assert files["episodes.csv"].startswith(
        b"study,env,method,seed,score,repeat,same_policy\nbare,CartPole-v1,best_single,0,4.0,0,0\n"
    )
    assert files["plots/scores.csv"] == (
        b"study,method,mean,label\nbare,random,1.0,bare / random\n"
        b"bare,best_single,4.0,bare / best_single\nbare,selected,4.0,bare / selected\n"
    )
    assert files["plots/learning_curves.csv"] == b"study,agent,step,score\n"
    assert files["plots/reward_distribution.csv"] == b"study,labeller,agent,situation,mean,label\n"
    assert list(json.loads(files["metrics.json"])["bare"].items()) == [
        *{"winner": "best_single", "selected": 4, "gain": 0, "random": 1, "best_single": 4}.items(),
        *{"gain_low": 0, "gain_high": 0, "verdict": "unclear"}.items(),
    ]
    assert read_table(tmp_path, "results")["gain"].to_pylist() == results["gain"].tolist() == [-3, 0, 0]


def test_the_winner_is_the_method_that_most_repeats_selected(tmp_path):
    choices = [switching_choices(["a", "b"], 2, selected=one, semantic=None) for one in ("gate", "vote", "vote")]
    data = bare_study({method: [scores] * 3 for method, scores in ALONE.items()}, choices=choices)
    write_report(tmp_path, [data], seed=0)
    assert json.loads((tmp_path / "metrics.json").read_text())["bare"]["winner"] == "vote"


def test_a_new_method_is_placed_described_and_compared_by_what_it_declares(tmp_path, monkeypatch):
    toy = Committee("toy", "It tosses a coin.", role="control")
    monkeypatch.setattr(toy, "controls", lambda name: ["gate_of_mine"])
    monkeypatch.setattr(registry, "METHODS", [*registry.METHODS, toy])
    scores = ALONE | {"toy": [9] * 6, "gate_of_mine": [5] * 6}
    write_report(tmp_path, [bare_study(scores, study) for study in "ab"], seed=0)
    table = pd.read_csv(tmp_path / "table.csv", index_col="method", keep_default_na=False)
    assert table.loc[["gate_of_mine", "toy"], ["group", "a place"]].to_numpy().tolist() == [
        ["Ensembles", "best"],
        ["References", ""],
    ]
    page = (tmp_path / "index.html").read_text()
    assert '<th title="It tosses a coin.">toy' in page
    assert "<th>toy</th><td>gate_of_mine</td>" in page


def test_neither_the_order_of_rows_nor_a_users_matplotlib_settings_change_a_byte(tmp_path):
    data = full_study(agents=2, episodes=5)
    tables = ("episodes", "situations", "reward_distribution", "learning_curves", "costs", "timeline")
    reordered = replace(data, **{table: getattr(data, table)[::-1] for table in tables})
    write_report(tmp_path / "first", [data], seed=0)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        write_report(tmp_path / "second", [reordered], seed=0)
    first, second = contents(tmp_path / "first"), contents(tmp_path / "second")
    assert [name for name in first if first[name] != second[name]] == []


def test_unknown_bounds_are_stored_as_null(report):
    stored = read_table(report, "results").to_pylist()[-1]
    assert [stored[column] for column in ("std", "ci_low", "gain_high", "episodes_to_settle")] == [None] * 4
    assert json.loads((report / "metrics.json").read_text())["bare"]["gain_low"] is None


def test_the_markdown_opens_with_the_answer_and_its_notices(report):
    opening = (report / "table.md").read_text().split("## Scores")[0]
    assert opening.startswith("## lander\n\n") and "beats the best one" in opening.splitlines()[2]
    assert 'The labeller "student" was skipped' in opening
    assert "\a" not in opening


def test_figures_are_well_formed_and_show_names_as_text(report):
    texts = {path.name: set(ElementTree.parse(path).getroot().itertext()) for path in (report / "figures").iterdir()}
    for figure in ("histograms", "learning_curves", "rewards.rules", "timeline.selected"):
        assert {"_first", "$x^$", "<b>third</b>"} <= texts[f"lander.{figure}.svg"]
    assert {f"dqn_seed{index}" for index in range(14)} <= texts["boxing.all_histograms.svg"]


def test_the_reward_plot_names_situations_and_has_no_row_for_a_missing_cell(report):
    rewards = pd.read_csv(report / "plots" / "reward_distribution.csv").query("study == 'lander' and labeller == 'llm'")
    assert rewards["situation"].value_counts().to_dict() == {MARKUP: 3, "bell": 1}


def test_the_reward_figure_of_a_large_pool_keeps_every_winner_and_leaves_missing_cells_missing():
    cells = [(f"a{index}", 0, -1.0 - index) for index in range(200)] + [("a199", 1, -5.0)]
    grid = reward_grid(pd.DataFrame(cells, columns=["agent", "situation", "mean"]), {0: "often", 1: "rare", 2: "never"})
    assert list(grid.columns) == [*(f"a{index}" for index in range(11)), "a199"]
    assert grid.count(axis=1).to_dict() == {"often": 12, "rare": 1, "never": 0}


def test_learning_curves_are_thinned_by_averaging():
    steps = np.arange(1, 1001)
    curves = pd.DataFrame({"repeat": 0, "agent": "a", "step": steps, "score": steps % 2})
    thinned = bare_study(ALONE, learning_curves=curves).thinned_curves()
    assert thinned["step"].tolist() == list(range(20, 1001, 20))
    assert set(thinned["score"]) == {0.5}
