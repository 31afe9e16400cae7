import pandas as pd

from llmens.report.score_figures import histograms_figure


def test_a_histogram_is_held_against_the_best_agent_on_its_own_seeds():
    scores = pd.DataFrame({"agent:a": [8, 6, None, None], "best_single": [8, 6, 1, 1], "vote": [9, None, None, 5]})
    [axes] = histograms_figure(scores, pd.DataFrame({"method": list(scores), "role": "baseline"})).axes
    marks = {
        lines.get_label(): [segment[0, 0] for segment in lines.get_segments()]
        for lines in axes.collections
        if lines.get_label() in ("mean", "best_single")
    }
    assert marks == {"mean": [7, 4, 7], "best_single": [7, 4, 4.5]}
