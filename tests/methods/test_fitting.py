"""Fitting and selection, in this process, on two specialists whose right answers are known."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.jobs import JobContext, weights_path
from llmens.experience.names import MethodName, parse_name
from llmens.methods.choices import Choices
from llmens.methods.method import Profile
from llmens.methods.registry import METHODS, method_of
from llmens.methods.settings import EvaluateSettings, Evaluation, SearchSettings
from llmens.policies.spec import Resources
from llmens.situations.labellers.rules import read_rules
from llmens.stages.evaluator import Evaluator
from llmens.workspace.params import resolve
from tests.pipeline import rooms
from tests.policies.test_play import ROOMS, SPECIALISTS


def second_member(preferences):
    return preferences[1]


def one_number(preferences):
    return preferences.sum()


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Gives the choices, the mean test scores and the jobs of an evaluation with these settings."""
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(second_member=second_member, one_number=one_number))
    envs = EnvPool(EnvConfig(id=ROOMS))
    (tmp_path / "rules.yaml").write_text(rooms.RULES)
    rules = read_rules(tmp_path / "rules.yaml", envs.info)
    resources = Resources(Pool(SPECIALISTS, envs.info), lambda _: rules, partial(weights_path, tmp_path), envs=envs)
    context = JobContext(resources, envs, 0, 60, output=tmp_path)
    audits = {"rules": SimpleNamespace(situations=rules.situations, shares=[0.5, 0.5])}

    def run(right_table=True, **keys):
        rewards = [
            {"labeller": "rules", "agent": agent, "situation": room, "mean": (row == room) == right_table, "steps": 1}
            for row, agent in enumerate(SPECIALISTS)
            for room in (0, 1)
        ]
        settings = Evaluation(
            env=envs.config,
            members=[FunctionMember(name=name, function=f"rooms:{name}") for name in SPECIALISTS],
            labellers=["rules"],
            interval=10,
            search=SearchSettings(budget_steps=6000, intervals=[]),
            evaluate=EvaluateSettings(episodes=10, validate_episodes=6, **keys),
        )
        jobs = []
        evaluator = Evaluator(
            settings, lambda some: jobs.extend(some) or context.run_here(some), Profile(audits, rewards)
        )
        choices = evaluator.choose()
        assert all(getattr(job, "phase", "search") != "test" for job in jobs)
        return choices, {name: np.mean(stats.scores) for name, stats in evaluator.test(choices.recipes).items()}, jobs

    return run


def test_the_papers_rule_is_selected_where_it_is_right_and_gets_its_control(evaluate):
    choices, means, _ = evaluate(methods=["llm_ens:*", "shuffled_labels"])
    assert (choices.selected, means["selected"]) == ("llm_ens:rules", 60)
    assert (choices.semantic, choices.controls) == ("llm_ens:rules", ["shuffled_labels:llm_ens:rules"])
    assert means["shuffled_labels"] == means["shuffled_labels:llm_ens:rules"] < 45


def test_a_losing_ensemble_is_tested_and_not_selected(evaluate):
    choices, means, _ = evaluate(right_table=False, methods=["llm_ens:*"])
    assert (choices.selected, means["llm_ens:rules"]) == ("best_single", 0)
    assert set(means) == {"random", "best_single", "llm_ens:rules", "selected"}


def test_the_search_needs_no_rewards_to_find_the_table(evaluate):
    choices, means, _ = evaluate(right_table=False, methods=["search:*"])
    table = choices.recipes["selected"]
    assert [table.actors[actor].name for actor in table.table] == ["left", "right"] and means["selected"] == 60


def test_nothing_is_searched_once_a_table_gets_the_highest_possible_score(evaluate):
    _, means, jobs = evaluate(methods=["llm_ens:*", "search:*"])
    assert means["search:rules"] == 60 and {job.phase for job in jobs} == {"validate", "test"}


def test_each_validation_mean_is_stored_with_the_episodes_that_its_races_played(evaluate):
    choices, _, jobs = evaluate(methods=["llm_ens:*", "majority_vote"])
    for name in ("agent:left", "agent:right", "llm_ens:rules", "majority_vote"):
        raced = [job.episodes.get(name, 0) for job in jobs if job.phase == "validate" and job.first_episode < 24]
        assert choices.validate_episodes[name] == sum(raced) > 0
    assert choices.validate_means["llm_ens:rules"] == 60


def test_a_control_is_never_selected(evaluate):
    choices, means, _ = evaluate(methods=["lookahead"])
    assert means["lookahead"] > means["best_single"] and choices.selected == "best_single"


def test_methods_that_play_alike_share_their_rollouts(evaluate):
    *_, jobs = evaluate(methods=["boltzmann_add", "average_probability"])
    played = [(job.phase, job.first_episode, job.spec.key) for job in jobs]
    assert len(played) == len(set(played))
    assert {"boltzmann_add": 10, "average_probability": 10} in [job.episodes for job in jobs]


def test_a_users_combiner_plays_under_its_name(evaluate):
    _, means, _ = evaluate(methods=["agent:*", "second"], combiners={"second": "mine:second_member"})
    assert means["second"] == means["agent:right"] != means["agent:left"]
    with pytest.raises(UserError, match=r'the combiner "wrong" returned NaN, or the shape \(\)'):
        evaluate(methods=["wrong"], combiners={"wrong": "mine:one_number"})


def test_every_spec_is_stored_with_its_own_fields_only_and_read_back(evaluate, tmp_path):
    choices, *_ = evaluate(methods=["*"])
    choices.save(tmp_path / "choices.json")
    assert Choices.load(tmp_path / "choices.json") == choices
    stored = choices.model_dump()
    assert set(stored["recipes"]["rank_vote"]) == {"rule", "actors", "epsilon"}
    stored["recipes"]["rank_vote"]["rule"] = "tabel"
    with pytest.raises(UserError, match=r'no rule "tabel"\. Did you mean "table"'):
        parse(Choices, stored, "choices.json")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": ["rank_vot"]}, 'methods: no method "rank_vot". Did you mean "rank_vote"'),
        ({"episodes_for": {"serch:*": 10}}, 'episodes_for: no method "serch'),
        ({"combiners": {"gate": "mine:combine"}}, '"gate" is the name of a method'),
    ],
)
def test_an_unknown_or_doubled_name_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        resolve({"studies": {"a": {"env": ROOMS, "pool": "b"}}, "pools": {"b": [{"learner": "dqn"}]}, "evaluate": keys})


@pytest.mark.parametrize(
    ("text", "name", "role"),
    [
        ("agent:a=1", MethodName("agent", "a=1"), "baseline"),
        ("boltzmann_add@0.2/a+b", MethodName("boltzmann_add", "", "0.2", "a+b"), "ensemble"),
        ("shuffled_labels:search:rules", MethodName("shuffled_labels", "search:rules"), "control"),
    ],
)
def test_a_name_is_parsed_into_its_parts(text, name, role):
    assert (parse_name(text), str(name), method_of(text).role) == (name, text, role)


def test_no_two_methods_share_a_name():
    assert len({method.name for method in METHODS}) == len(METHODS)
