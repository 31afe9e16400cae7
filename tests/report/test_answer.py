"""The sentence, the ranking and the LaTeX table, on scores that are made up and so known."""

import ast
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from llmens.methods.choices import Choices
from llmens.methods.distilled.method import Distillation
from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.report.answer import closing_text, load_answers
from llmens.report.conclusion import needs_of
from llmens.report.latex import ranked_tables
from llmens.report.text import markdown_message
from tests.report.synthetic import COSTS, bare_study, full_study
from tests.report.test_conclusion import conclusion_of
from tests.report.test_table import RENDERER

SPREAD = np.arange(-10.0, 10) + 0.5
NOISE = np.tile([-1.0, 1.0], 10)
BEST = FixedSpec(actors=[Actor(kind="member", name="a")])


def vote(name="rank_vote", **fields):
    return FixedSpec(actors=[Actor(kind="committee", name=name, **fields)])


def study(selected, best=163, random=0, method="rank_vote", spec=None, others=None, **changes):
    """Four agents, of which `a` is the best. `selected` is a score, or the scores of each episode."""
    scores = {"random": random + NOISE, "best_single": best + SPREAD, "agent:a": best + SPREAD}
    scores |= dict.fromkeys([method, "selected"], selected + SPREAD) | (others or {})
    recipes = {"best_single": BEST, "agent:a": BEST, **dict.fromkeys([method, "selected"], spec or vote())}
    choices = Choices(recipes=recipes, validate_means={}, selected=method, reason="")
    parts = {"choices": [choices], "untrained": list("abcd"), "files": {"a": "logs/a.zip"}}
    return bare_study(scores, **parts | changes)


@pytest.mark.parametrize(
    ("data", "sentence"),
    [
        (
            study(267),
            "163 -> 267 (+104, 95% interval 69 to 139): a ranked vote of your 4 agents beats the best one, logs/a.zip.",
        ),
        (
            study(163.25, method="top_committee", spec=vote("majority_vote", members=["a", "b"])),
            "163.0 -> 163.2 (+0.2, 95% interval 0.2 to 0.3): a majority vote of 2 of your 4 agents beats the best one, "
            "logs/a.zip.",
        ),
        (
            study(100),
            "163 -> 100 (-63, 95% interval -84 to -42): a ranked vote of your 4 agents did worse in the test, so the "
            "policy is the best one, logs/a.zip.",
        ),
        (
            study(90.3, best=90.3, method="best_single", spec=BEST),
            "No ensemble led logs/a.zip (90.3) in validation: use that agent.",
        ),
        (
            study(180, method="best_single_tuned", spec=BEST.model_copy(update={"epsilon": 0.1})),
            "163 -> 180 (+17, 95% interval 11 to 23): added randomness, with no ensemble, beats the best agent, "
            "logs/a.zip.",
        ),
        (
            study(163),
            "163 -> 163 (+0, on each of 20 episodes): a ranked vote of your 4 agents scores just as the best one, "
            "logs/a.zip, does.",
        ),
        (
            study(180, random=200),
            "163 -> 180 (+17, 95% interval 11 to 23): neither a ranked vote of your 4 agents nor the best one, "
            "logs/a.zip, beats random play (200).",
        ),
    ],
)
def test_the_sentence_gives_the_scores_the_method_and_the_best_agents_file(data, sentence):
    assert conclusion_of(data).answer.sentence == sentence


def test_an_unclear_gain_is_not_said_to_beat_the_best_agent():
    said = conclusion_of(study(164 + 20 * NOISE)).answer.sentence
    assert said.startswith("163 -> 164 (+1, 95% interval -") and "is not clearly better than the best one" in said


def test_the_command_exports_the_best_agent_where_the_selected_method_did_worse():
    assert conclusion_of(study(267)).answer.export_command("my runs") == "llmens export bare bare_policy -w 'my runs'"
    assert conclusion_of(study(100)).answer.export_command() == "llmens export bare bare_policy --method best_single"


def test_the_lines_of_python_pass_what_the_policy_needs():
    data = study(267, functions=["b"])
    lines = conclusion_of(replace(data, env=data.env.model_copy(update={"masked": True}))).answer.python("out")
    assert 'llmens.load("out", functions={"b": ...})' in lines and lines.endswith("predict(observation, env=env)")


def test_methods_are_sorted_by_gain_and_those_that_play_alike_share_a_row():
    others = {"average_probability": 200 + SPREAD, "boltzmann_add": 200 + SPREAD, "majority_vote": 267 + SPREAD}
    ranking = conclusion_of(study(267, others=others | {"aggregation": 200 - SPREAD})).ranking
    assert [(one.method, one.aliases, one.verdict, one.is_selected) for one in ranking] == [
        ("rank_vote", ["majority_vote"], "better", True),
        ("aggregation", [], "better", False),
        ("boltzmann_add", ["average_probability"], "better", False),
        ("best_single", ["agent:a"], "baseline", False),
        ("random", [], "worse", False),
    ]


def test_the_selected_method_has_one_row_although_it_played_fewer_episodes_under_its_own_name():
    first, second, *_ = conclusion_of(study(267, others={"rank_vote": 267 + SPREAD[:10]})).ranking
    assert (first.method, first.is_selected, first.n, first.score.mean) == ("rank_vote", True, 20, 267)
    assert second.method == "best_single"


def test_a_selected_method_that_was_tested_only_as_selected_goes_by_its_own_name():
    data = study(267)
    answer = conclusion_of(replace(data, episodes=data.episodes.query("method != 'rank_vote'"))).answer
    assert answer.best[1] == ["rank_vote", "267", "+104", "better", "Ranked vote, selected"]


def test_the_best_agent_has_one_row_although_it_played_fewer_episodes_under_another_name():
    ranking = conclusion_of(study(267, others={"agent:a": 163 + SPREAD[:10]})).ranking
    assert [(one.method, one.aliases, one.n) for one in ranking[1:]] == [
        ("best_single", ["agent:a"], 20),
        ("random", [], 20),
    ]


def test_a_method_on_fewer_seeds_is_placed_by_its_gain_on_those_and_says_so():
    """The first ten seeds are hard: the best agent scores 158 on them, and 163 on all."""
    answer = conclusion_of(study(267, others={"majority_vote": 165 + SPREAD[:10]})).answer
    assert answer.best[2] == ["majority_vote", "160", "+2", "better", "Majority vote, on 10 of the 20 seeds"]
    assert answer.best[3][:2] == ["best_single", "163"]


def test_two_policies_that_both_reach_the_cap_keep_their_rows():
    ranking = conclusion_of(study(500 - SPREAD, others={"majority_vote": [500] * 20})).ranking
    assert [(one.method, one.aliases) for one in ranking[:2]] == [("rank_vote", []), ("majority_vote", [])]


def test_a_run_ends_with_the_sentence_the_five_best_methods_and_the_command():
    others = {name: 170 + 10 * place + SPREAD for place, name in enumerate(["gate", "fused", "search:rules", "mine"])}
    answer = conclusion_of(study(267, others=others | {"lookahead": 900 + SPREAD})).answer
    assert closing_text([answer], "lander").splitlines()[1:8] == [
        "",
        "  method        score  gain  verdict",
        "  rank_vote       267  +104  better   Ranked vote, selected",
        "  mine            200   +37  better   Mine",
        "  search:rules    190   +27  better   Searched switching on rules",
        "  fused           180   +17  better   Fused network",
        "  gate            170    +7  better   Learnt gate",
    ]
    assert "\n  llmens export bare bare_policy -w lander\nThen, in Python:" in closing_text([answer], "lander")


def test_the_distilled_network_is_listed_with_its_size_and_its_share_of_the_gain():
    data = study(263, others={"distilled": 253 + SPREAD})
    taught = {"steps": 9, "round_means": [1], "parameters": 5_000}
    network = Distillation(teacher="rank_vote", bytes=21_500, **taught)
    answer = conclusion_of(replace(data, choices=[data.choices[0].model_copy(update={"distilled": network})])).answer
    assert answer.remarks[-1] == "Distilled into one network of 22 KB, it scores 253.0 and keeps 90% of the gain."
    assert answer.best[2][:4] == ["distilled", "253", "+90", "better"]


def test_the_share_of_the_gain_leaves_out_a_repeat_without_a_distilled_network():
    taught = {"steps": 9, "round_means": [1], "parameters": 5_000}
    [choices] = study(263).choices
    first = choices.model_copy(update={"distilled": Distillation(teacher="rank_vote", bytes=21_500, **taught)})
    scores = {"random": [NOISE] * 2, "best_single": [163 + SPREAD] * 2, "selected": [263 + SPREAD, 163 + SPREAD]}
    data = bare_study(scores | {"distilled": [253 + SPREAD]}, choices=[first, choices], untrained=list("abcd"))
    assert conclusion_of(data).answer.remarks[-1].endswith("253.0 and keeps 90% of the gain, in 1 of the 2 repeats.")


@pytest.mark.parametrize("folder", ["two  spaces", 'a"\\b', "\x1b[2J\n🙂"])
def test_the_lines_of_python_name_exactly_the_folder(folder):
    line = conclusion_of(study(267)).answer.python(folder).splitlines()[1]
    assert line.isprintable() and ast.literal_eval(line.removeprefix("policy = llmens.load")) == folder


def test_the_lines_of_python_pass_a_labeller_of_the_users_own():
    actors = [Actor(kind="member", name=name) for name in "ab"]
    spec = TableSpec(actors=actors, labeller="mine:Tilt", table=[0, 1], interval=4)
    assert needs_of(study(267, spec=spec), "selected")[0] == ["mine:Tilt"]


def test_the_lines_of_python_pass_the_members_wrappers_and_the_llm():
    actors = [Actor(kind="member", name=name) for name in "ab"]
    spec = TableSpec(actors=actors, labeller="llm", table=[0, 1], interval=4)
    data = study(267, spec=spec, wrappers={"a": ["mine:Scale"], "b": ["mine:Scale"], "c": ["mine:Unused"]})
    data = replace(data, situations=data.situations.reindex([0, 1]).assign(labeller="llm", situation=[0, 1], name="x"))
    assert 'load("out", functions={"mine:Scale": ...}, llm={...})' in conclusion_of(data).answer.python("out")


def test_a_policy_that_scored_a_little_less_in_the_test_is_not_shipped():
    answer = conclusion_of(study(162 + 20 * NOISE)).answer
    assert answer.method == "best_single"
    assert answer.sentence.endswith("scored less in the test, so the policy is the best one, logs/a.zip.")
    assert 'llmens.load("best")' in closing_text([answer], "best", exported="best")


def test_the_best_agent_is_not_recommended_above_a_method_that_clearly_beat_it():
    data = study(163, method="best_single", spec=BEST, others={"majority_vote": 200 + SPREAD + NOISE})
    answer = conclusion_of(data).answer
    assert answer.sentence == "Validation kept logs/a.zip (163), but majority_vote beat it in the test."
    assert answer.remarks[0].endswith("run `llmens export bare DIR --method majority_vote`.")


def test_equal_gains_come_with_the_failures_that_they_cannot_rule_out():
    assert "rarer than about 3 in 20 episodes" in conclusion_of(study(267)).answer.as_text()
    assert not conclusion_of(study(267 + NOISE)).answer.remarks


def test_a_narrow_interval_gets_the_digits_that_it_needs():
    assert "(+0.200, 95% interval 0.199 to 0.201)" in conclusion_of(study(163.2 + NOISE / 500)).answer.sentence


def test_one_episode_gives_no_verdict():
    answer = conclusion_of(study(267 - SPREAD, best=163 - SPREAD, same_episode=True)).answer
    assert answer.sentence.startswith(
        "163 -> 267 (+104, on one episode): a ranked vote of your 4 agents is not clearly"
    )
    [remark] = answer.remarks
    assert "that one episode only" in remark and "self.np_random" in remark
    assert {row[3] for row in answer.best[1:]} == {"unclear", "baseline"}


@pytest.mark.parametrize("kind", ["vector", "atari"])
def test_cut_episodes_are_counted_with_a_cure_unless_they_are_of_atari(kind):
    data = study(267 + NOISE)
    episodes = data.episodes.assign(cut=data.episodes.index < 7)
    [remark] = conclusion_of(
        replace(data, episodes=episodes, env=data.env.model_copy(update={"kind": kind}))
    ).answer.remarks
    assert remark.startswith("7 of the 100 test episodes were cut at 100 steps by `evaluate.max_steps`.")
    assert ("Raise" in remark) == (kind == "vector")


@pytest.mark.parametrize("own", [True, False])
def test_the_score_of_the_users_own_agents_is_said_to_need_the_mask(own):
    data = study(267, **({} if own else {"untrained": [], "trained": list("abcd")}))
    answer = conclusion_of(replace(data, env=data.env.model_copy(update={"masked": True}))).answer
    assert ("only with the environment's action mask" in answer.as_text()) == own


def test_untested_candidates_have_their_validation_scores_and_those_that_lasted_come_first():
    data = study(267 + NOISE)
    means = {"gate": 300, "rank_vote": 280, "agent:a": 160, "best_single": 160, "agent:b": 90}
    changes = {"validate_means": means, "validate_episodes": dict.fromkeys(means, 40) | {"gate": 5, "agent:b": 10}}
    answer = conclusion_of(replace(data, choices=[data.choices[0].model_copy(update=changes)])).answer
    assert answer.as_text().split("\n\n")[2].splitlines() == [
        "  validation, not the test  score  episodes",
        "  rank_vote                   280        40  Ranked vote",
        "  best_single                 160        40  Best single agent",
        "  agent:b                      90        10  Agent b",
        "  gate                        300         5  Learnt gate",
    ]


def test_a_repeat_in_which_no_success_was_reported_counts_in_the_rates_of_validation():
    data = study(267 + NOISE)
    lucky = {"validate_means": {"gate": 300}, "validate_measures": {"gate": {"return": 300, "success": 0.5}}}
    unlucky = {"validate_means": {"gate": 300, "fused": 200}}
    choices = [data.choices[0].model_copy(update=changes) for changes in (lucky, unlucky)]
    header, *rows = conclusion_of(replace(data, choices=choices)).validated
    assert {row[0]: row[header.index("success")] for row in rows} == {"gate": "25%", "fused": "0%"}


def test_the_steps_and_the_skipped_methods_come_last_and_are_no_notices():
    costs = pd.DataFrame([("gate", "search", 900, 0), ("selected", "test", 400, 0)], columns=COSTS)
    skipped = [f"`{name}` is skipped: too few steps." for name in ("gate", "fused")]
    answer = conclusion_of(study(267, costs=costs, budget=2000, notices=[*skipped, "Act."])).answer
    assert answer.notices == ["Act."]
    assert answer.as_text().splitlines()[-2:] == [
        "Played 1,300 environment steps, of a budget of 2,000.",
        "gate, fused are skipped: too few steps.",
    ]


def test_an_untested_distilled_network_is_given_no_score():
    taught = {"steps": 9, "round_means": [250, 1], "parameters": 5_000}
    data, network = study(263), Distillation(teacher="rank_vote", bytes=21_500, **taught)
    answer = conclusion_of(replace(data, choices=[data.choices[0].model_copy(update={"distilled": network})])).answer
    assert answer.remarks[-1].endswith("22 KB, which was not tested.")


def test_a_files_name_cannot_steer_the_terminal():
    text = closing_text([conclusion_of(study(267, files={"a": "a\x1b[2J\n\u202e.zip"})).answer], ".")
    assert text.replace("\n", "").isprintable() and text.splitlines()[0].endswith("the best one, a [2J .zip.")


def test_only_plain_code_in_a_message_is_set_as_code():
    page = RENDERER.render(markdown_message("Set `evaluate.epsilon`, not ``<b>` or *this*."))
    assert page == "<p>Set <code>evaluate.epsilon</code>, not ``&lt;b&gt;` or *this*.</p>\n"


def test_the_stored_answers_are_read_back(report):
    assert [answer.study for answer in load_answers(report)] == ["lander", "boxing", "bare"]


def test_the_latex_table_has_readable_names_gains_and_intervals():
    data = study(1267, others={"majority_vote": 1267 + SPREAD})
    table = ranked_tables([data], {"bare": conclusion_of(data).ranking})
    assert [line.removeprefix("\\raggedright ") for line in table.splitlines() if "raggedright" in line][:2] == [
        r"\textbf{Ranked vote} & $1{,}267$ ($6$) & $+1{,}104$\rlap{$^*$} & [$732$, $1{,}476$] \\",
        r"Best single agent (a) & $163$ ($6$) & baseline &  \\",
    ]
    assert "Same scores as Ranked vote: Majority vote." in table


@pytest.mark.parametrize("document", [r"\input{table}", r"\begin{table}\caption{A}\input{table}\end{table}"])
def test_the_latex_table_compiles_and_fits_the_line(tmp_path, document):
    if not shutil.which("pdflatex"):
        pytest.skip("there is no pdflatex on PATH to compile the table with")
    data = full_study("a_b", agents=["_first", "$x^$", "<b>5%&#{"], episodes=12, gain=123_456)
    (tmp_path / "table.tex").write_text(ranked_tables([data], {"a_b": conclusion_of(data).ranking}))
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{document}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
