"""An ONNX file keeps the score of the policy that was tested, and its README gives the score of that very file."""

import re
from contextlib import nullcontext
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import llmens
from llmens.agents import layers
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.core.objective import RETURN, Objective
from llmens.core.seeding import episode_seed
from llmens.envs.checking import checked_env
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.step_count import OutOfStepsError, counting_steps
from llmens.export.folder import Origin, Score
from llmens.export.onnx_check import Recording
from llmens.export.onnx_export import Candidate, export_onnx
from llmens.export.saving import manifest_of
from tests.export.test_onnx_export import lines
from tests.importers.foreign import registered

STEPS, SEEDS = 20, [episode_seed(0, 0, "test", index) for index in range(10)]


class Signs(gymnasium.Env):
    """Each step pays 1 if the action says whether the observation is above `centre`. It counts its steps."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Discrete(2)
    played: ClassVar[list[int]] = []

    def __init__(self, centre=0.0):
        self.centre = centre

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        self.above = int(self.np_random.integers(2))
        return np.array([self.centre + 2 * self.above - 1])

    def pay(self, action):
        return float(action == self.above)

    def step(self, action):
        self.played.append(action)
        reward, self.time = self.pay(action), self.time + 1
        info = {"is_success": action == self.above, "cost": action != self.above}
        return self.look(), reward, self.time == STEPS, False, info


class Unpaid(Signs):
    """Only its `info` tells a right action from a wrong one."""

    def pay(self, action):
        return 1.0


class Surprises(Signs):
    """It pays for the other action, which an agent for `Signs` takes only by chance."""

    def pay(self, action):
        return float(action != self.above)


def ensemble_for(env, centre=0.0, slope=1.0, method="agent0", **more):
    own = [layers.Standardise(size=1, clip=10), layers.Linear(inputs=1, outputs=2)]
    weights = {"0.mean": [centre], "0.std": [1.0], "1.weight": [[-slope], [slope]], "1.bias": [0.0, 0.0]}
    spec = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="")
    agent = NetworkAgent(Checkpoint(spec, own, {name: np.array(one) for name, one in weights.items()}))
    return llmens.build_ensemble([agent], registered(lambda: env(centre)), method, **more)


def as_tested(ensemble, best=0.0, objective=RETURN):
    """Play the test episodes. Return the candidate, with their scores and recordings."""
    env, recordings, measures = gymnasium.make(ensemble._env.id), [], []
    for seed in SEEDS:
        observations, actions, score, cost = [env.reset(seed=seed)[0]], [], 0.0, 0.0
        ensemble.reset(seed)
        for _ in range(STEPS):
            actions.append(ensemble.predict(observations[-1])[0])
            observation, reward, *_, info = env.step(actions[-1])
            observations, score, cost = [*observations, observation], score + reward, cost + float(info["cost"])
        recordings.append(Recording(observations[:-1], [], [], actions))
        measures.append({"return": score, "success": float(info["is_success"]), "info:cost": cost})
    scores = [one["return"] for one in measures]
    origin = Origin(seed=0, score=Score.of(scores, 0), best_single=Score.of([best], 0), scores=scores, sources={})
    if objective != RETURN:
        origin = origin.model_copy(update={"objective": objective, "measures": measures, "best_measures": measures})
    manifest = manifest_of(ensemble._spec, ensemble._resources.pool, ensemble._env)
    manifest = manifest.model_copy(update={"origin": origin, "max_steps": 100})
    checked_env(ensemble._env)
    Signs.played.clear()
    return Candidate(manifest, lambda: ensemble._policy, recordings)


def export(folder, wanted, file_format="onnx", distilled=None, most_steps=None):
    with counting_steps(most_steps) as count:
        written = export_onnx(folder, file_format, wanted, distilled, wanted.manifest.env, "")
    assert count.played == len(Signs.played)
    return written


def stated(folder):
    return float(re.search(r"It scores ([\d.]+)", (folder / "README.md").read_text())[1])


def played(folder, monkeypatch):
    """Return the mean score of the README's lines on the test seeds, with one session."""
    monkeypatch.chdir(folder)
    setup, loop = lines(folder).split("observation, info = env.reset(seed=0)")
    exec(setup, variables := {})
    scores = []
    for seed in SEEDS:
        exec(f"observation, info = env.reset(seed={seed}){loop}", variables)
        scores.append(variables["score"])
    return np.mean(scores)


def test_a_file_that_repeats_the_recorded_actions_has_the_tested_score_without_a_step(tmp_path, monkeypatch):
    export(tmp_path, as_tested(ensemble_for(Signs)), most_steps=0)
    assert stated(tmp_path) == played(tmp_path, monkeypatch) == 20


def test_only_the_episodes_that_differ_are_played_and_the_readme_has_the_files_own_score(tmp_path, monkeypatch):
    wanted = as_tested(ensemble_for(Signs, epsilon=0.1))
    differing = sum(score < 20 for score in wanted.manifest.origin.scores)
    written = export(tmp_path, wanted)
    assert 0 < differing < 10 and len(Signs.played) == differing * STEPS
    assert stated(tmp_path) == played(tmp_path, monkeypatch) == 20
    assert f"The policy that was tested scores {wanted.manifest.origin.score.mean:.1f}" in written.text


@pytest.mark.parametrize("most_steps", [0, 39, 119])
def test_a_check_that_cannot_pay_for_six_episodes_stops_within_its_steps(tmp_path, most_steps):
    with pytest.raises(OutOfStepsError):
        export(tmp_path, as_tested(ensemble_for(Signs))._replace(recordings=()), most_steps=most_steps)
    assert len(Signs.played) <= most_steps


@pytest.mark.parametrize(("most_steps", "episodes"), [(120, 6), (240, 6), (333, 8), (400, 10)])
def test_beyond_six_episodes_the_first_file_leaves_half_of_the_steps_to_the_second(tmp_path, most_steps, episodes):
    written = export(tmp_path, as_tested(ensemble_for(Signs))._replace(recordings=()), most_steps=most_steps)
    assert f"20.0 over {episodes} test episodes" in written.text and len(Signs.played) <= most_steps


@pytest.mark.parametrize(
    "chance", [{"epsilon": 1.0}, {"slope": 0.01, "method": "boltzmann_add"}], ids=["exploration", "sampling"]
)
def test_a_policy_that_needs_chance_gets_a_file_that_draws(tmp_path, monkeypatch, chance):
    export(tmp_path, as_tested(ensemble_for(Surprises, **chance)))
    assert [stated(tmp_path), played(tmp_path, monkeypatch)] == pytest.approx([10, 10], abs=2.5)


def test_a_policy_without_a_test_keeps_its_exploration_too(tmp_path, monkeypatch):
    ensemble_for(Surprises, epsilon=1.0).save(tmp_path, "onnx")
    assert "It was not tested." in (tmp_path / "README.md").read_text()
    assert played(tmp_path, monkeypatch) == pytest.approx(10, abs=2.5)


def test_observations_that_float32_rounds_are_refused_with_a_cure_that_works(tmp_path, monkeypatch):
    wanted = as_tested(ensemble := ensemble_for(Signs, centre=2.0**30))
    with pytest.raises(llmens.UserError, match=r"where the policy scores 20, .* Export the format `onnx-float64`"):
        export(tmp_path / "out", wanted)
    with pytest.raises(llmens.UserError, match="`onnx-float64`"):
        ensemble.save(tmp_path / "out", "onnx")
    assert not (tmp_path / "out").exists()
    Signs.played.clear()
    export(tmp_path, wanted, "onnx-float64", most_steps=0)
    assert stated(tmp_path) == played(tmp_path, monkeypatch) == 20


def test_a_distilled_network_that_loses_the_gain_does_not_stand_in(tmp_path):
    env_id = (student := ensemble_for(Signs, slope=-1.0))._env.id
    teacher = llmens.build_ensemble([llmens.as_agent(lambda seen: int(seen[0] > 0), env_id)], env_id, "agent0")
    with pytest.raises(llmens.UserError, match=r"scores 0 where the policy scores 20, .* --method distilled"):
        export(tmp_path, as_tested(teacher, best=10.0), distilled=as_tested(student))


@pytest.mark.parametrize(
    ("objective", "said"),
    [
        (Objective(name="success"), "success rate of 0, where the policy scores 20, with a success rate of 1,"),
        (Objective(name="-info:cost"), "negated mean total of `cost` of -20, where .* of 0,"),
        (Objective(limits={"cost": 19}), r"`cost` of 20 \(over 19\), where .* of 0 \(within 19\)"),
        (Objective(limits={"cost": 25}), None),
    ],
)
def test_a_file_with_the_same_return_must_keep_the_objective_and_the_limits(tmp_path, objective, said):
    env_id = (student := ensemble_for(Unpaid, slope=-1.0))._env.id
    teacher = llmens.build_ensemble([llmens.as_agent(lambda seen: int(seen[0] > 0), env_id)], env_id, "agent0")
    wanted, distilled = as_tested(teacher, objective=objective), as_tested(student, objective=objective)
    with pytest.raises(llmens.UserError, match=said) if said else nullcontext():
        export(tmp_path, wanted, distilled=distilled)
        readme = (tmp_path / "README.md").read_text()
        assert re.search(r"It scores [^`]*`cost` of 20 \(within 25\).*was tested [^`]*`cost` of 0 ", readme, re.S)
