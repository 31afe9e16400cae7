"""The fewest episodes for m comparisons are the first n with 2 / 2**n below 0.05 / m."""

import pytest

from llmens.methods.settings import Evaluation
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.params import resolve
from llmens.workspace.planning import plan_study


def counts(root, members=3, study=None, **evaluate):
    content = {
        "studies": {"a": {"env": "CartPole-v1", "pool": "some", **(study or {})}},
        "pools": {"some": [{"learner": "q_learning", "seeds": list(range(members))}]},
        "labellers": ["rules", "cluster"],
        "evaluate": evaluate,
    }
    return EpisodeCounts(Evaluation.of(plan_study(root, resolve(content).study("a")).evaluate))


@pytest.mark.parametrize(
    ("methods", "study", "fewest"),
    [
        (["best_single"], {}, 6),
        (["boltzmann_add", "average_probability", "rank_vote"], {}, 7),
        (["agent:*"], {}, 8),
        (["*"], {}, 11),
        (["*"], {"repeats": 5}, 3),
        (["best_single"], {"subsets": [1, 2, 3]}, 7),
    ],
)
def test_a_count_is_raised_to_the_fewest_that_can_give_a_verdict(tmp_path, methods, study, fewest):
    raised = counts(tmp_path, study=study, episodes=1, methods=methods)
    assert raised.test_episodes(["random", "selected/2"]) == {"random": fewest, "selected/2": fewest}
    [notice] = raised.notices(["random", "selected"])
    assert f"`evaluate.episodes` is raised from 1 to {fewest}" in notice


@pytest.mark.parametrize(("members", "episodes"), [(3, 11), (200, 14)])
def test_the_defaults_of_costly_methods_allow_a_verdict_without_a_notice(tmp_path, members, episodes):
    default = counts(tmp_path, members, methods=["*", "lookahead"])
    assert [*default.test_episodes(["llm_ens", "lookahead", "selected"]).values()] == [episodes, episodes, 100]
    assert default.notices(["llm_ens", "lookahead"]) == []


def test_by_default_only_the_selected_policy_and_its_two_rivals_are_tested(tmp_path):
    names = ["selected", "best_single", "random", "rank_vote", "agent:a", "fused"]
    assert counts(tmp_path).test_episodes(names, 30) == {"selected": 30, "best_single": 30, "random": 10}


def test_the_notice_names_the_setting_that_was_too_small(tmp_path):
    raised = counts(tmp_path, methods=["*", "lookahead"], episodes_for={"lookahead": 2, "shuffled_labels": 30})
    assert [*raised.test_episodes(["shuffled_labels:search:rules"]).values()] == [30]
    assert "`evaluate.episodes_for.lookahead` is raised from 2 to 11" in raised.notices(["lookahead"])[0]
    assert raised.notices(["selected"]) == []
