"""A real game through every stage, with no model configured, and so with the shipped labels."""

import sys

import gymnasium
import pytest

import llmens
from tests.pipeline.workspaces import command, query, run, run_stages, write_inputs

PARAMS = {
    "studies": {"pacman": {"env": "ALE/MsPacman-v5", "pool": "unlike"}},
    "pools": {"unlike": [{"learner": "dqn", "steps": 200, "learning_starts": 100}, {"learner": "pqn", "steps": 256}]},
    "labellers": ["llm", "rules"],
    "sample": {"episodes": 1, "max_steps": 2000},
    "search": {"gate_steps": 200},
    "evaluate": {
        "episodes": 3,
        "validate_episodes": 2,
        "max_steps": 90,
        "epsilon": 0.1,
        "tuned_epsilons": [],
        "episodes_for": {"lookahead": 1},
        "methods": ["llm_ens:*", "rank_vote", "gate", "lookahead"],
    },
    "runtime": {"workers": 1},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_inputs(tmp_path_factory.mktemp("atari"), PARAMS)
    run_stages(root)
    return root


@pytest.mark.slow
def test_logged_scores_equal_a_replay_of_the_logged_actions_in_a_bare_emulator(root):
    logged = """
        SELECT seed, score, truncated, list(action ORDER BY step)
        FROM episodes JOIN steps USING (phase, method, episode)
        WHERE phase = 'sample' OR method IN ('lookahead', 'llm_ens:student') GROUP BY phase, method, 1, 2, 3
    """
    env, episodes = gymnasium.make("ale_py:ALE/MsPacman-v5").unwrapped, query(root, logged)
    assert {truncated for _, _, truncated, _ in episodes} == {True, False}
    for seed, score, truncated, actions in episodes:
        env.reset(seed=seed)
        buttons = env.ale.getMinimalActionSet()
        assert sum(env.ale.act(buttons[action]) for action in actions for _ in range(4)) == score
        assert env.ale.game_over() != truncated


@pytest.mark.slow
def test_the_student_plays_with_no_llm_and_says_who_taught_it(root):
    assert query(root, "FROM llm_calls") == []
    assert "No model is configured" in (root / "data/report/table.md").read_text()
    assert "model-labelled" in (root / "data/report/index.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rank_vote", "llm_ens:rules", "gate"])
def test_an_export_repeats_the_actions_of_a_test_episode(root, tmp_path, method, own_imports):
    command("export", "pacman", tmp_path, "--method", method, "-w", root)
    where = f"WHERE phase = 'test' AND method = '{method}' AND episode = 1"
    [(seed,)] = query(root, f"SELECT seed FROM episodes {where}")
    ensemble, env = llmens.load(tmp_path), gymnasium.make("ale_py:ALE/MsPacman-v5")
    ensemble.reset(seed)
    observation, _ = env.reset(seed=seed)
    for (action,) in query(root, f"SELECT action FROM steps {where} ORDER BY step"):
        assert ensemble.predict(observation, env=env)[0] == action
        observation, *_ = env.step(action)


@pytest.mark.slow
def test_workers_free_their_emulators_quietly_at_exit(tmp_path, prefect):
    root = write_inputs(tmp_path, PARAMS | {"runtime": {"workers": 2}})
    run_stages(root, stages=["train"])
    assert "nanobind" not in run(root, "llmens", "sample", "pacman", env=prefect)


def test_an_emulator_in_uncollected_garbage_is_freed_quietly_at_exit(tmp_path):
    program = """
from ale_py import ALEInterface
from llmens_flows.processes import defer_garbage_collection
defer_garbage_collection()
cycle = [ALEInterface()]
cycle.append(cycle)
"""
    assert "nanobind" not in run(tmp_path, sys.executable, "-c", program)
