"""Pages drawn from files of test episodes, whose gains are made up and so known, and the published pages."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from llmens.core.errors import UserError
from llmens.report import redraw
from llmens.report.episode_files import read_episodes
from llmens.report.overview import overview_tables
from llmens.report.results import Results, results_table
from llmens.report.subset_figures import short_names, subsets_figure
from llmens.report.text import natural_key
from llmens.report.write import write_report
from llmens_flows.cli import invoke
from tests.pipeline.workspaces import CHECKOUT
from tests.report.synthetic import MARKUP, bare_study, episodes_of

NOISE = np.tile([-1.0, 1.0], 10)
WHOLE = {"random": [0] * 20, "best_single": [100] * 20, "selected": 130 + NOISE}
PAIRS = {
    **{f"best_single/{pair}": [best] * 20 for pair, best in {"a+b": 100, "a+c": 100, "b+c": 50}.items()},
    "selected/a+b": 120 + NOISE,
    "selected/a+c": 101 + 30 * NOISE,
    "selected/b+c": 45 + NOISE,
}


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of the time, and tests of the text or of whose files are replaced need none."""
    for name in ("studies_figure", "histograms_figure", "subsets_figure", "as_svg"):
        monkeypatch.setattr(redraw, name, lambda *_: "<svg/>")


def saved(path, env="ALE/Breakout-v5", **studies):
    tables = [episodes_of(scores).assign(study=study, env=env) for study, scores in studies.items()]
    pd.concat(tables)[["study", "env", "method", "seed", "score", "repeat"]].to_csv(path, index=False)
    return path


def drawn(path):
    invoke(["redraw", str(path)])
    return " ".join(path.with_suffix(".md").read_text().split())


def gains_caption(**studies):
    episodes = [episodes_of(scores).assign(study=study, env="e") for study, scores in studies.items()]
    return overview_tables(Results(pd.concat(episodes), 0))[0].caption


def texts(path):
    return set(ElementTree.parse(path).getroot().itertext())


def test_the_page_counts_verdicts_and_sets_our_means_beside_the_papers(tmp_path, no_figures):
    rule = {"llm_ens:student": 90 + NOISE, "trained_longer": 200 + NOISE}
    page = drawn(saved(tmp_path / "run.csv", up=WHOLE | rule, flat=WHOLE | {"selected": [100] * 20}))
    assert "`selected` is `better` in 1 of 2 and `worse` in 0. Its median gain is +15%." in page
    assert "| up | 20 | 0.0 | 100.0 | 130.0 | +30.0 (+30%) |" in page and "| better | 200.0, better |" in page
    assert "| llm_ens:student | best_single | 0 | 1 | 0 | 0 | 0 |" in page
    assert "| selected | trained_longer | 0 | 1 | 0 | 0 | 0 |" in page
    assert "| up | 20 | 100 / 4 |" in page


def test_the_best_agent_does_not_beat_itself_by_playing_only_the_easy_seeds(tmp_path, no_figures):
    best = np.repeat([400.0, 200.0], 10)
    scores = WHOLE | {"best_single": best, "selected": best + 10, "llm_ens:student": best[:10]}
    page = drawn(saved(tmp_path / "run.csv", game=scores))
    assert "| game | 10 | 400 / 4 |" in page and "| 400 / 5 | llm_ens:student |" in page
    assert "| selected | **310.0 (102.6)** |" in page
    assert "| best_single | <ins>300.0 (102.6)</ins> |" in page
    assert "| llm_ens:student | <ins>400.0 (0.0) n=10</ins> |" in page


@pytest.mark.parametrize(
    "published",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow)
        for path in sorted(CHECKOUT.glob("docs/results/*.csv"))
        if path.stem not in ("equal_budget", "controllers")  # their own scripts draw them
    ],
)
def test_a_published_page_follows_from_its_episodes(published, tmp_path):
    assert drawn(Path(shutil.copy(published, tmp_path))).split() == published.with_suffix(".md").read_text().split()


def test_a_gain_that_is_clear_alone_is_unclear_among_many_studies():
    slight = WHOLE | {"selected": 100.7 + NOISE}
    assert "`better` in 1 of 1" in gains_caption(only=slight)
    assert "`better` in 0 of 13" in gains_caption(**dict.fromkeys("abcdefghijklm", slight))


def test_each_pair_is_judged_against_its_own_better_member(tmp_path):
    results = results_table("s", "e", episodes_of(WHOLE | PAIRS), 0).set_index("method")
    assert results.loc[["selected/a+b", "selected/a+c", "selected/b+c"], ["gain", "verdict"]].to_numpy().tolist() == [
        [20, "better"],
        [1, "unclear"],
        [-5, "worse"],
    ]
    drawn(saved(tmp_path / "run.csv", pairs=WHOLE | PAIRS))
    assert {"+20%", "(+1%)", "-10%"} <= texts(tmp_path / "run" / "pairs.subsets.svg")


def test_the_page_counts_the_verdicts_of_pairs(tmp_path, no_figures):
    same = PAIRS | {"selected/b+c": [50] * 20}
    page = drawn(saved(tmp_path / "run.csv", mixed=WHOLE | PAIRS, same=WHOLE | same, whole=WHOLE))
    assert (
        "| mixed | selected | 1 | 1 | 1 | 0 | -10% | +20% | | same | selected | 1 | 0 | 2 | 1 | +0% | +20% | ##" in page
    )


@pytest.mark.parametrize(("noise", "low", "high"), [(0.01, 0.9, 1), (30, 0.01, 0.3)])
def test_a_gain_is_pale_where_it_is_small_beside_the_noise(noise, low, high):
    scores = WHOLE | {"best_single/a+b": [100] * 20, "selected/a+b": 102 + noise * NOISE}
    figure = subsets_figure(Results(episodes_of(scores).assign(study="s", env="e"), 0).studies[0].subset_rows)
    assert low < figure.axes[0].collections[0].get_array().item() <= high


def test_a_gain_over_a_score_of_about_zero_is_no_percentage(tmp_path):
    level = {"random": [-9] * 20, "best_single": 0.1 + 5 * NOISE, "selected": 4.1 + 6 * NOISE}
    pairs = WHOLE | PAIRS | {"best_single/b+c": level["best_single"], "selected/b+c": level["selected"]}
    page = drawn(saved(tmp_path / "run.csv", level=level, pairs=pairs))
    assert "| 4.10 | +4.00 |" in page and "+30%, over the 1 whose best agent scores clearly above 0" in page
    assert any("no share" in text for text in texts(tmp_path / "run" / "gains.svg"))
    assert {"+20.0", "(+4.0)"} <= texts(tmp_path / "run" / "pairs.subsets.svg")


def test_every_study_without_subsets_has_its_histograms(tmp_path):
    page = drawn(saved(tmp_path / "run.csv", **dict.fromkeys("ab", WHOLE)))
    for study in "ab":
        assert f"(run/{study}.histograms.svg)" in page and (tmp_path / "run" / f"{study}.histograms.svg").exists()


def test_sizes_are_drawn_and_names_stay_text(tmp_path):
    sizes = {f"{method}/{size}": size + NOISE for method in ("best_single", "selected") for size in (7, 200)}
    assert "<img" not in drawn(saved(tmp_path / "run.csv", **{MARKUP: WHOLE | sizes})).replace(r"\<", "")
    [figure] = (tmp_path / "run").glob("*.subsets.svg")
    assert {"7", "200", "members"} <= texts(figure)


def test_members_of_a_grid_go_by_what_differs():
    assert short_names(["dqn_learning_rate=0.1_s0", "dqn_learning_rate=0.2_s1"]) == ["rate=0.1 s0", "rate=0.2 s1"]


def test_members_are_ordered_by_the_values_in_their_names():
    names = ["rate=5e-05_s0", "rate=0.0005_s2", "rate=0.0005_s10", "rate=0.001_s0", "rate=2_s0"]
    assert sorted(set(names), key=natural_key) == names


@pytest.mark.parametrize(
    ("first", "offsets", "repeats"),
    [
        (1_700_000_123, [0, 1, 10**6, 10**6 + 1], [0, 0, 1, 1]),
        (1_700_000_123, [0, 1, 5_432_100, 5_432_101], [0, 0, 0, 0]),
        (0, [0, 10**6, 2 * 10**6, 3 * 10**6], [0, 0, 0, 0]),
    ],
)
def test_without_the_column_only_llmenss_own_seeds_make_repeats(tmp_path, first, offsets, repeats):
    rows = [f"s,e,{method},{first + offset},1\n" for method in WHOLE for offset in offsets]
    (tmp_path / "run.csv").write_text("study,env,method,seed,score\n" + "".join(rows))
    assert read_episodes(tmp_path / "run.csv")["repeat"].tolist() == repeats * 3


def test_the_column_tells_repeats_that_share_their_seeds_also_below_a_file_without_it(tmp_path):
    old = "study,env,method,seed,score\n" + "".join(f"old,e,{method},7,1\n" for method in WHOLE)
    new = "study,env,method,seed,score,repeat\n" + "".join(f"new,e,{one},7,1,{n}\n" for one in WHOLE for n in (0, 1))
    (tmp_path / "run.csv").write_text(old + new)
    assert read_episodes(tmp_path / "run.csv")["repeat"].tolist() == [0, 0, 0, *[0, 1] * 3]


def test_each_table_is_held_against_its_own_control_or_none(tmp_path, no_figures):
    tables = WHOLE | {"llm_ens:rules": 150 + NOISE, "search:rules": 120 + NOISE, "shuffled_labels": [140] * 20}
    own = {"shuffled_labels:llm_ens:rules": [140] * 20, "shuffled_labels:search:rules": [110] * 20}
    page = drawn(saved(tmp_path / "new.csv", game=tables | own))
    assert "| search:rules | shuffled_labels | 1 | 0 | 0 |" in page and "does not say" not in page
    assert "| llm_ens:rules | shuffled_labels | 1 | 0 | 0 |" in page and "| llm_ens:rules | ## Scores" in page

    one_table = {method: scores for method, scores in tables.items() if method != "llm_ens:rules"}
    page = drawn(saved(tmp_path / "old.csv", two=tables, one=one_table))
    assert "| search:rules | shuffled_labels | 0 | 1 | 0 |" in page and "| llm_ens:rules | shuffled" not in page
    assert "`shuffled_labels` plays in two, so" in page


def test_studies_and_pairs_that_keep_the_best_agent_are_no_comparisons():
    slight, kept = WHOLE | {"selected": 100.7 + NOISE}, WHOLE | {"selected": WHOLE["best_single"]}
    assert "`better` in 1 of 13" in gains_caption(z=slight, **dict.fromkeys("abcdefghijkl", kept))
    pairs = {f"{method}/a+{other}": [100] * 20 for method in ("best_single", "selected") for other in "bcdefghijklmn"}
    results = results_table("s", "e", episodes_of(WHOLE | pairs | {"selected/a+b": slight["selected"]}), 0)
    assert results.set_index("method").at["selected/a+b", "verdict"] == "better"


def test_a_reports_episodes_give_its_results_with_few_of_random_play_and_with_one_episode_for_all_seeds(tmp_path):
    scores = WHOLE | {"random": [0] * 6}
    reported = write_report(tmp_path, [bare_study(scores), bare_study(scores, "fixed", same_episode=True)], 0)
    assert reported.query("method == 'selected'")["verdict"].tolist() == ["better", "unclear"]
    assert Results(read_episodes(tmp_path / "episodes.csv"), 0).stored().equals(reported)


def test_a_file_that_was_resaved_or_joined_reads_the_same(tmp_path):
    header, *rows = saved(tmp_path / "run.csv", up=WHOLE).read_text().replace(",", "; ").splitlines()
    lines = ["My results", "", header.upper(), *rows[:9], ";;;;", header, *rows[9:], ""]
    (tmp_path / "again.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    pd.testing.assert_frame_equal(read_episodes(tmp_path / "again.csv"), read_episodes(tmp_path / "run.csv"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("selected,0,129.0", 'selected,0,"129,0"', 'line 42: the score "129,0" is not a number'),
        ("selected,0,129.0", "selected,0,129,5", "line 42: it has more cells than the header"),
        ("selected,0,", "selected,1.7E+09,", "is not a whole number"),
        ("selected,0,", "selected,1,", "has the seed 1 twice for selected"),
        ("best_single,0,", "best_single,77,", "lacks episodes of best_single"),
        ("selected", "vote", "has no episodes of selected"),
        ("selected,0,", "selected/x,0,", "neither all pairs nor all sizes"),
        ("selected,0,129.0,0", "selected,0,129.0,", "has a repeat in only some of its rows"),
        ("selected,0,129.0,0", "selected,0,129.0,x", 'the repeat "x" is not a whole number'),
        (",seed,", ",episode,", 'the column "seed" is missing'),
    ],
)
def test_a_file_that_cannot_be_judged_says_why(tmp_path, old, new, message):
    path = saved(tmp_path / "run.csv", up=WHOLE)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        read_episodes(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("drawn_before", [False, True])
@pytest.mark.parametrize("name", ["run.md", "run/gains.svg"])
def test_a_file_that_the_user_wrote_or_edited_is_not_overwritten(tmp_path, no_figures, name, drawn_before):
    (tmp_path / "run").mkdir()
    if drawn_before:
        drawn(saved(tmp_path / "run.csv", old=WHOLE))
    with (tmp_path / name).open("a") as file:
        file.write("Drawn by `llmens redraw`, with my notes")
    path, before = saved(tmp_path / "run.csv", new=WHOLE), contents(tmp_path)
    with pytest.raises(UserError, match=f"{name}, which it cannot tell"):
        drawn(path)
    assert contents(tmp_path) == before
    (tmp_path / name).rename(tmp_path / "mine")
    assert "## new" in drawn(path)


def test_a_new_drawing_deletes_the_figures_of_the_old_one_and_no_other_file(tmp_path, no_figures):
    drawn(saved(tmp_path / "run.csv", **{"the old": WHOLE, "edited": WHOLE}))
    shutil.copy(tmp_path / "run" / "gains.svg", tmp_path / "run" / "mine.svg")
    (tmp_path / "run" / "edited.histograms.svg").write_text("<svg/>")
    drawn(saved(tmp_path / "run.csv", new=WHOLE))
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        "gains.svg",
        "new.histograms.svg",
        "mine.svg",
        "edited.histograms.svg",
    }
