from dataclasses import replace

import pytest

from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.report.conclusion import conclude
from llmens.report.results import Results
from tests.report.synthetic import bare_study, full_study, switching_choices

A, B = Actor(kind="member", name="a"), Actor(kind="member", name="b")
VOTE = Actor(kind="committee", name="boltzmann_add", temperature=0.5)


def conclusion_of(data):
    return conclude(data, Results(data.episodes.assign(study=data.study, env=data.env_id), 0).studies[0])


@pytest.mark.parametrize(
    ("gain", "verdict", "situations"),
    [
        (120, "beats the best one", "They beat the controls."),
        (-120, "did worse in the test", "They lose to a control."),
    ],
)
def test_the_answer_follows_the_test_scores(gain, verdict, situations):
    said = conclusion_of(full_study(gain=gain))
    assert verdict in said.answer.sentence
    assert said.parts["Situations"].startswith(situations)
    assert 'labeller "rules" (source: shipped rules)' in said.parts["Situations"]


def test_an_unclear_gain_comes_with_the_episodes_that_would_settle_it():
    scores = {"random": [0] * 9, "best_single": [100] * 9, "selected": [91, 101, 111] * 3}
    said = conclusion_of(bare_study(scores, choices=[switching_choices(["a", "b"], 2, semantic=None)]))
    assert "is not clearly better than the best one" in said.answer.sentence
    assert "About 591 would settle" in said.answer.remarks[0]  # 7.849 * 75 / 1**2 + 1.92


def test_a_table_that_never_switches_and_an_untrusted_labeller_are_said_plainly():
    data = full_study(choices=[switching_choices(["a", "b"], 4, semantic="llm_ens")])
    said = conclusion_of(data)
    assert "llm_ens, does not switch at all" in said.parts["Situations"]
    assert "untrusted" in said.parts["Situations"]
    assert "97% of its labels are one situation" in said.parts["Situations"]
    assert said.answer.notices == data.notices


def test_an_untrusted_labeller_gets_a_notice_only_if_the_policy_uses_it():
    data = full_study(notices=[])
    assert conclusion_of(data).answer.notices == []
    used = replace(data, audits=[data.audits[0].model_copy(update={"labeller": "rules"})])
    assert conclusion_of(used).answer.notices == [
        'The labeller "rules" is untrusted. 97% of its labels are one situation.'
    ]


def test_each_repeat_is_held_against_the_controls_with_its_own_best_method():
    scores = {"random": [[0] * 8] * 2, "best_single": [[5] * 8] * 2, "selected": [[5] * 8] * 2}
    scores |= {"search:rules": [[9] * 8, [0] * 8], "llm_ens:rules": [[0] * 8, [9] * 8], "random_switch": [[2] * 8] * 2}
    choices = [switching_choices(["a", "b"], 2, semantic=method) for method in ("search:rules", "llm_ens:rules")]
    assert "over random_switch: +7.00" in conclusion_of(bare_study(scores, choices=choices)).parts["Situations"]


@pytest.mark.parametrize(
    "random_too", [FixedSpec(actors=[A], epsilon=0.1), FixedSpec(actors=[A.model_copy(update={"temperature": 0.5})])]
)
def test_added_randomness_is_not_called_an_ensemble(random_too):
    data = bare_study({"random": [0] * 8, "best_single": [5] * 8, "selected": [9] * 8})
    recipes = {"best_single": FixedSpec(actors=[A]), "selected": random_too}
    tuned = data.choices[0].model_copy(update={"recipes": recipes, "selected": "best_single_tuned"})
    assert "added randomness, with no ensemble, beats" in conclusion_of(replace(data, choices=[tuned])).answer.sentence


def test_keeping_an_agent_that_is_below_random_play_comes_with_a_warning():
    said = conclusion_of(bare_study({"random": [9], "best_single": [5], "selected": [5]}))
    assert "itself no better than random play" in said.answer.sentence
    assert "no more than random play. Check that the environment has the wrappers" in said.answer.notices[0]


def test_stored_choices_that_explored_less_than_the_protocol_are_named():
    data = bare_study({"random": [0] * 8, "best_single": [5] * 8, "selected": [9] * 8})
    recipes = {"best_single": FixedSpec(actors=[A], epsilon=0.1), "selected": FixedSpec(actors=[A])}
    tuned = data.choices[0].model_copy(update={"recipes": recipes, "selected": "best_single_tuned"})
    assert "explored less than `evaluate.epsilon`" in conclusion_of(replace(data, choices=[tuned])).answer.notices[0]


def test_no_repeat_is_held_against_the_control_of_another_repeats_method():
    scores = {"random": 0, "best_single": 5, "selected": 5, "search:rules": 9, "llm_ens:rules": 6}
    scores |= {"shuffled_labels:search:rules": 7, "shuffled_labels:llm_ens:rules": 4}
    scores |= {"search:cluster": 8, "llm_ens:cluster": 5}
    choices = [
        switching_choices(
            ["a", "b"], 2, semantic=f"{rule}:rules", controls=[f"{rule}:cluster", f"shuffled_labels:{rule}:rules"]
        )
        for rule in ("search", "llm_ens")
    ]
    said = conclusion_of(bare_study({method: [[score] * 8] * 2 for method, score in scores.items()}, choices=choices))
    assert (
        "over llm_ens:cluster or search:cluster: +1.00, interval 0.52 to 1.48, better; over shuffled"
        in said.parts["Situations"]
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (FixedSpec(actors=[VOTE]), "Every action comes from the pool's boltzmann_add at temperature 0.5."),
        (TableSpec(actors=[A, B], labeller="rules", table=[1, 1, 1], interval=30), "Every action comes from b."),
        (
            TableSpec(actors=[A, B], labeller="rules", table=[1, 0, 1], interval=4, epsilon=0.1),
            'Every 4 steps the labeller "rules" names the situation: b acts in "x", "z"; a acts in "y". '
            "With probability 0.1 an action is random instead.",
        ),
    ],
)
def test_a_spec_in_words(spec, words):
    assert spec.in_words(dict(enumerate("xyz"))) == words
