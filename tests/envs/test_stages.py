"""The stages up to `evaluate`, in this process, on environments that need care."""

import sys

import numpy as np
import pytest

from llmens.core.files import read_json
from llmens.core.seeding import episode_seed
from llmens.experience.parquet import read_table
from llmens.methods import lookahead
from llmens.methods.choices import Choices
from llmens.stages import log_checks
from llmens.stages.runner import run_stage
from llmens.workspace.paths import choices_path
from llmens.workspace.project import Project
from llmens.workspace.stage_graph import STAGES
from tests.envs.toys import Bets, OneInstance, SharedSimulator, registered
from tests.pipeline import rooms
from tests.pipeline.workspaces import rooms_params, write_inputs


@pytest.fixture(autouse=True)
def _importable_agents(monkeypatch):
    monkeypatch.setitem(sys.modules, "rooms", rooms)
    monkeypatch.setattr(log_checks, "validate_output", lambda plan, run: None)


def run_jobs(jobs):
    return [job.run("cpu", lambda progress: None) for job in jobs]


def evaluated(root, spec, methods, repeats=1):
    params = rooms_params(search={"budget_steps": 500, "gate_steps": 300, "intervals": []})
    params["studies"]["rooms"] |= {"env": spec.id, "repeats": repeats}
    params["evaluate"] = {"episodes": 10, "validate_episodes": 10, "methods": methods, "tuned_epsilons": []}
    project = Project(write_inputs(root, params))
    for stage in STAGES:
        folder = run_stage(project, "rooms", stage, run_jobs)
    return folder, read_table(folder, "episodes").to_pandas(), read_json(folder / "notes.json", "notes")["notices"]


@pytest.mark.parametrize("kind", [SharedSimulator, OneInstance])
def test_every_phase_plays_a_shared_simulator_rightly(tmp_path, kind):
    spec = registered(kind)
    _, episodes, notices = evaluated(tmp_path, spec, ["agent:*", "search:rules", "gate", "lookahead"])
    assert set(episodes["phase"]) == {"search", "validate", "test"}
    assert set(episodes["steps"]) == {10}
    bets = episodes[episodes["method"] == "agent:right"]
    assert bets["score"].tolist() == pytest.approx(
        [np.random.default_rng(seed).random(10).sum() for seed in bets["seed"]]
    )
    assert any(notice.startswith("`lookahead` is skipped") and "side by side" in notice for notice in notices)


class Ledge(Bets):
    """Either agent alone falls off after 20 steps. `lookahead` keeps the balance, from a certain seed on for ever."""

    def __init__(self, endless_from):
        super().__init__()
        self.endless_from = endless_from

    def begin(self, seed):
        self.place, self.length = 0, np.inf if seed >= self.endless_from else 30

    def step(self, action):
        self.place += 2 * action - 1
        observation, _, done, *rest = super().step(action)
        return observation, 1.0, done or abs(self.place) >= 20, *rest


def test_lookahead_is_withdrawn_from_every_repeat_when_one_of_its_episodes_passes_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lookahead, "MAX_REPLAYED_STEPS", 30)
    endless_from = episode_seed(0, 1, "test", 3)
    _, episodes, _ = evaluated(tmp_path / "one", registered(Ledge, endless_from=endless_from), ["lookahead"])
    assert set(episodes[episodes["method"] == "lookahead"]["steps"]) == {30}

    folder, episodes, notices = evaluated(
        tmp_path / "two", registered(Ledge, endless_from=endless_from), ["lookahead"], repeats=2
    )
    assert "lookahead" not in {*episodes["method"], *read_table(folder, "steps")["method"].to_pylist()}
    assert not any("lookahead" in Choices.load(choices_path(folder, repeat)).recipes for repeat in range(2))
    assert notices[0].startswith("`lookahead` is skipped: a state is restored by replaying")
