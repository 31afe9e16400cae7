"""Fitting and selection, in this process, on two specialists whose right answers are known."""

import sys
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Linear
from llmens.agents.networks import NetworkAgent
from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.preprocessing import Preprocessor
from llmens.experience.names import MethodName, parse_name
from llmens.methods.choices import Choices
from llmens.methods.registry import METHODS, method_of
from llmens.methods.settings import SearchSettings
from llmens.situations.labellers.rules import read_rules
from llmens.workspace.params import resolve
from tests.envs.toys import registered
from tests.methods.studies import evaluated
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
    env = EnvConfig(id=ROOMS)
    (tmp_path / "rules.yaml").write_text(rooms.RULES)
    rules = read_rules(tmp_path / "rules.yaml", env_info(env))
    audits = {"rules": SimpleNamespace(situations=rules.situations, shares=[0.5, 0.5])}

    def run(right_table=True, **keys):
        rewards = [
            {"labeller": "rules", "agent": agent, "situation": room, "mean": (row == room) == right_table, "steps": 1}
            for row, agent in enumerate(SPECIALISTS)
            for room in (0, 1)
        ]
        study = evaluated(
            Path(mkdtemp(dir=tmp_path)),
            env,
            SPECIALISTS,
            {"episodes": 10, "validate_episodes": 6, **keys},
            profile={"audits": audits, "rewards": rewards},
            labeller=rules,
            labellers=["rules"],
            interval=10,
            search=SearchSettings(budget_steps=6000, intervals=[], fused={"passes": 2}, distilled={"passes": 1}),
        )
        return study.choices, study.means, study.jobs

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


def test_each_validation_mean_is_stored_with_the_episodes_that_its_races_played(evaluate):
    choices, _, jobs = evaluate(methods=["llm_ens:*", "majority_vote"])
    for name in ("agent:left", "agent:right", "llm_ens:rules", "majority_vote"):
        raced = [job.episodes for job in jobs if job.phase == "validate" and job.method == name]
        assert choices.validate_episodes[name] == sum(raced) > 0
    assert choices.validate_means["llm_ens:rules"] == 60


class Corridor(gymnasium.Env):
    """Three cells look alike and the middle one swaps left and right, so only a policy that acts at random gets out."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.cell = max(self.cell + (1 if action == (self.cell != 1) else -1), 0)
        return np.zeros(1, np.float32), -1.0, self.cell == 3, False, {}


def leaning(logit):
    weights = {"0.weight": np.zeros((2, 1), np.float32), "0.bias": np.float32([0, logit])}
    spec = AgentSpec(kind="logits", preprocessor=Preprocessor(kind="vector"), algorithm="ppo")
    return NetworkAgent(Checkpoint(spec, [Linear(inputs=1, outputs=2)], weights))


@pytest.mark.parametrize("good", ["a", "c"])
def test_a_member_that_is_good_only_when_sampled_is_selected(good, tmp_path):
    """Greedy members all stay for the 60 steps. Going right with probability 0.59 takes 11.7 on average."""
    agents = {name: leaning(0.35 if name == good else 9) for name in "abc"}
    profile = {"stochastic": list(agents)}
    study = evaluated(tmp_path, registered(Corridor), agents, {"methods": "majority_vote"}, profile=profile)
    [actor] = study.choices.recipes["selected"].actors
    assert actor.name == good and actor.temperature
    assert study.means["best_single"] == -60 and study.means["selected"] > -17


def test_a_control_is_never_selected(evaluate):
    choices, means, _ = evaluate(methods=["lookahead"])
    assert means["lookahead"] > means["best_single"] and choices.selected == "best_single"


def test_methods_that_play_alike_share_their_rollouts(evaluate):
    *_, jobs = evaluate(methods=["boltzmann_add", "average_probability"])
    played = [(job.phase, job.first_episode, job.spec.key) for job in jobs]
    assert len(played) == len(set(played))
    assert ("boltzmann_add", {"average_probability": 10}) in [(job.method, job.aliases) for job in jobs]


def test_a_users_combiner_plays_under_its_name(evaluate):
    _, means, _ = evaluate(methods=["agent:*", "second"], combiners={"second": "mine:second_member"})
    assert means["second"] == means["agent:right"] != means["agent:left"]
    with pytest.raises(UserError, match=r'the combiner "wrong" returned NaN, or the shape \(\)'):
        evaluate(methods=["wrong"], combiners={"wrong": "mine:one_number"})


def test_every_spec_is_stored_with_its_own_fields_only_and_read_back(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr("llmens.stages.evaluator._USUAL_NETWORK_STEPS", 1000)
    choices, *_ = evaluate(methods=["*", "lookahead"])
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
