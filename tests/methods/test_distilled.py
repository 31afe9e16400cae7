"""`distilled`, on small tasks whose best score is known."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import llmens
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Conv, Divide, Flatten, Linear
from llmens.agents.networks import NetworkAgent
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.preprocessing import Preprocessor
from llmens.experience.checks import check_steps
from llmens.experience.collector import weights_path
from llmens.experience.parquet import read_table
from llmens.methods.distilled import method as distilled
from llmens.methods.distilled import rounds as distilled_rounds
from llmens.methods.distilled.rounds import soft_targets
from llmens.methods.settings import DistilledSettings, SearchSettings
from llmens.situations.labellers.rules import read_rules
from tests.envs.toys import registered
from tests.methods.studies import evaluated
from tests.pipeline import rooms
from tests.policies.test_play import ROOMS, SPECIALISTS


class Signs(gymnasium.Env):
    """Each of ten steps shows two signs, and pays 1 for the action that `answer` gives, or less by its distance."""

    def __init__(self, kind):
        self.kind = kind
        self.observation_space = {
            "dict": spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1000, (1,))),
            "image": spaces.Box(0, 255, (20, 20, 1), np.uint8),
        }.get(kind, spaces.Box(0, 1000, (2,)))
        self.action_space = {"multi": spaces.MultiDiscrete([2, 3]), "box": spaces.Box(0, 8, (1,))}.get(
            kind, spaces.Discrete(4)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), self.info()

    def show(self):
        a, b = self.signs = self.np_random.integers(2, size=2)
        if self.kind == "image":
            return np.repeat(np.uint8(255 * self.signs), 200).reshape(20, 20, 1)
        if self.kind == "dict":
            return {"a": a, "b": np.float32([900 + b])}
        return np.float32([a, np.nan if self.kind == "nan" else 900 + b])

    def info(self):
        return {"action_mask": np.arange(4) != 3} if self.kind == "masked" else {}

    def step(self, action):
        assert self.action_space.contains(action) and not (self.kind == "masked" and action == 3)
        self.time += 1
        reward = 1 - np.abs(action - answer(self.kind, *self.signs)).sum()
        return self.show(), float(reward), self.time == 10, False, self.info()


def answer(kind, a, b):
    known = {"multi": np.array([a, a + b]), "box": np.float32([5 * a + 3 * b]), "masked": a + b, "nan": a}
    return known.get(kind, 2 * a + b)


def member(kind, blind_to):
    """Return a function that is right except where the signs are `blind_to`, so that a vote of three is right."""

    def act(seen):
        if kind == "image":
            signs = seen[0, 0, 0] // 255, seen[-1, 0, 0] // 255
        else:
            signs = (seen["a"], seen["b"][0] - 900) if kind == "dict" else (seen[0], np.nan_to_num(seen[1] - 900))
        a, b = map(int, signs)
        return answer(kind, 1 - a if (a, b) == blind_to else a, b)

    return act


def evaluate(folder, kind, methods=("majority_vote", "median_action", "distil*"), agents=None, budget=None, steps=600):
    env = registered(Signs, kind=kind)
    blind = {"x": (0, 1), "y": (1, 1), "z": (1, 0)}
    agents = agents or {name: llmens.as_agent(member(kind, signs), env.id) for name, signs in blind.items()}
    search = SearchSettings(gate_steps=2000, distilled=DistilledSettings(steps=steps, rounds=3, passes=2, hidden=32))
    keys = {"episodes": 10, "validate_episodes": 10, "tuned_epsilons": [], "methods": list(methods)}
    study = evaluated(folder, env, agents, keys, budget=budget, profile={"episode_steps": 10}, search=search)
    return study.choices, study.means


@pytest.mark.parametrize("kind", ["plain", "dict", "multi", "masked", "box", "image"])
def test_the_network_of_a_vote_of_functions_scores_as_the_vote_does(tmp_path, kind):
    choices, means = evaluate(tmp_path, kind)
    assert choices.distilled.teacher == choices.selected != "distilled"
    assert means["selected"] == 10 and means["best_single"] < 9
    assert means["distilled"] == pytest.approx(10, abs=0.2 * (kind == "box"))


def test_a_critic_teaches_by_its_values(tmp_path, monkeypatch):
    taught = []
    monkeypatch.setattr(distilled_rounds, "soft_targets", lambda values: taught.append(values) or soft_targets(values))
    monkeypatch.setattr("llmens.envs.config._LARGEST_VECTOR", 0)  # so that `fused` is a critic, as on images
    choices, means = evaluate(tmp_path, "masked", ["fused", "distil*"])
    assert choices.selected == "fused" and means["distilled"] == means["selected"] == 10
    assert np.isneginf(taught[0][:, 3]).all() and np.isfinite(taught[0][:, :3]).all()


@pytest.mark.parametrize("consent", [True, False])
def test_a_teacher_that_calls_an_llm_needs_consent_and_labels_few_steps(tmp_path, monkeypatch, consent):
    monkeypatch.setattr(distilled, "MOST_LLM_CALLS", 12)
    env = EnvConfig(id=ROOMS)
    (tmp_path / "rules.yaml").write_text(rooms.RULES)
    model = read_rules(tmp_path / "rules.yaml", env_info(env))
    rewards = [
        {"labeller": "llm", "agent": agent, "situation": room, "mean": row == room, "steps": 1}
        for row, agent in enumerate(SPECIALISTS)
        for room in (0, 1)
    ]
    study = evaluated(
        tmp_path,
        env,
        SPECIALISTS,
        {"episodes": 7, "validate_episodes": 6, "methods": ["llm_ens", "distil*"], "allow_llm_at_play": consent},
        profile={"audits": {"llm": SimpleNamespace(situations=model.situations)}, "rewards": rewards},
        labeller=SimpleNamespace(situations=model.situations, label=model.label, looks_at="frame"),
        labellers=["llm"],
        interval=10,
        search=SearchSettings(distilled=DistilledSettings(rounds=2, passes=1)),
    )
    choices, asking = (
        study.choices,
        [job.spec.labeller_name for job in study.jobs if job.method == "distilled" and job.phase == "search"],
    )
    assert asking == ["llm"] * consent  # which makes the job store run it through the client, with its caps
    if consent:
        labels = read_table(tmp_path, "labels").to_pandas()
        assert (labels["method"] == "distilled").sum() == 12 and not choices.recipes["distilled"].calls_llm


def test_it_learns_from_stored_steps_first_and_logs_its_own_apart_from_the_test(tmp_path):
    choices, _ = evaluate(tmp_path, "plain")
    taught, file = choices.distilled, weights_path(tmp_path, "r0-distilled")
    assert taught.steps > 600 + 300 and taught.round_means == [10, 10, 10]
    assert (taught.parameters, taught.bytes) == (3 * 32 + 33 * 32 + 33 * 4, file.stat().st_size)
    own = read_table(tmp_path, "episodes").to_pandas().query("method == 'distilled'")
    assert own.groupby("phase")["steps"].sum().to_dict() == {"search": 600, "test": 100}
    assert own["seed"].is_unique and check_steps(tmp_path, env_info(registered(Signs, kind="plain")).action_space)


@pytest.mark.parametrize("kind", ["dict", "masked", "box"])
def test_stored_observations_alone_are_enough_to_learn_from(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(distilled, "DISTILLING", 0)
    choices, means = evaluate(tmp_path, kind, budget=5000, steps=None)
    own = read_table(tmp_path, "episodes").to_pandas().query("method == 'distilled'")
    assert set(own["phase"]) == {"test"} and choices.distilled.round_means == []
    assert means["distilled"] == pytest.approx(10, abs=0.3 * (kind == "box"))


@pytest.mark.parametrize(("methods", "plays"), [(["distil*"], False), (["distilled"], True)])
def test_a_selected_member_is_distilled_only_if_the_method_is_named(tmp_path, methods, plays):
    choices, means = evaluate(tmp_path, "plain", methods)
    assert choices.selected == "best_single" and means.get("distilled") == (means["best_single"] if plays else None)


def test_observations_with_nan_cost_only_the_network(tmp_path):
    choices, means = evaluate(tmp_path, "nan", ["distilled"])
    assert "distilled" not in means and "`distilled` is skipped: some observations hold NaN" in choices.notices[-1]


def test_on_images_the_network_keeps_a_members_convolutions(tmp_path):
    layers = [Divide(by=255.0), Conv(inputs=1, outputs=1, kernel=10, stride=10), Flatten(), Linear(inputs=4, outputs=4)]
    head = np.float32([[-1, 0, -1, 0], [-1, 0, 1, 0], [1, 0, -1, 0], [1, 0, 1, 0]])
    weights = {"1.weight": np.full((1, 1, 10, 10), 0.02, np.float32), "1.bias": np.float32([-1])}
    spec = AgentSpec(kind="values", preprocessor=Preprocessor(kind="image"), algorithm="dqn")
    agent = NetworkAgent(Checkpoint(spec, layers, weights | {"3.weight": head, "3.bias": np.zeros(4, np.float32)}))
    _, means = evaluate(tmp_path, "image", ["distilled"], {"it": agent})
    network = Checkpoint.load(weights_path(tmp_path, "r0-distilled"))
    assert means["distilled"] == 10 and network.layers[:3] == layers[:3]
    assert (network.weights["1.weight"] == weights["1.weight"]).all()


def test_soft_targets_follow_the_values_at_any_scale_and_leave_out_masked_actions():
    values = np.array([[1.0, 0.0, -np.inf], [2.0, 2.0, -np.inf]])  # the usual lead is 0.25, so the temperature is 0.05
    expected = [[1 / (1 + np.exp(-20)), 1 / (1 + np.exp(20)), 0], [0.5, 0.5, 0]]
    np.testing.assert_allclose(soft_targets(values), expected)
    np.testing.assert_allclose(soft_targets(1000 * values), expected)
