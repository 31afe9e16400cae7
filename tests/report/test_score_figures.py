import pandas as pd
import pytest

from llmens.report.score_figures import gains_figure, histograms_figure, studies_figure
from tests.report.test_answer import SPREAD, study
from tests.report.test_conclusion import conclusion_of


def test_a_histogram_is_held_against_the_best_agent_on_its_own_seeds():
    scores = pd.DataFrame({"agent:a": [8, 6, None, None], "best_single": [8, 6, 1, 1], "vote": [9, None, None, 5]})
    [axes] = histograms_figure(scores, pd.DataFrame({"method": list(scores), "role": "baseline"})).axes
    marks = {
        lines.get_label(): [segment[0, 0] for segment in lines.get_segments()]
        for lines in axes.collections
        if lines.get_label() in ("mean", "best_single")
    }
    assert marks == {"mean": [7, 4, 7], "best_single": [7, 4, 4.5]}


@pytest.mark.parametrize(("last", "edge", "written"), [(1900, 0.5, ["+1,900% \u25b6"]), (60, 0.7, [])])
def test_one_outlying_study_does_not_set_the_scale_of_the_gains(last, edge, written):
    gains = pd.Series([5, 10, 20, 25, last])
    rows = {"study": list("abcde"), "method": "selected", "best": 100, "gain": gains}
    [axes] = studies_figure(pd.DataFrame({**rows, "gain_low": gains - 2, "gain_high": gains + 2})).axes
    assert edge / 2 < axes.get_xlim()[1] < edge and [text.get_text() for text in axes.texts] == written


def test_a_method_that_fails_badly_does_not_set_the_scale_of_a_studys_gains():
    [axes] = gains_figure(conclusion_of(study(200, others={"mean_action": SPREAD - 4000})).ranking, 6.6).axes
    assert -40 < axes.get_xlim()[0] < 0 and [text.get_text() for text in axes.texts] == ["\u25c0 -4,163"]
