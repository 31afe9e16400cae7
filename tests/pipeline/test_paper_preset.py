"""The `paper` preset on one game, with nothing changed but its sizes and the server's address."""

import pytest

from llmens.config.methods import PAPER_BASELINES
from tests.llm.scripted_server import ScriptedServer
from tests.pipeline.workspaces import query, run

SHORT = [
    "studies={breakout: {env: ALE/Breakout-v5, pool: dqn, repeats: 2}}",
    "pools.dqn.0.steps=102",
    "pools.dqn.0.learning_starts=100",
    "sample.episodes=2",
    "evaluate.episodes=2",
    "evaluate.validate_episodes=2",
    "evaluate.episodes_for={}",
    "evaluate.max_steps=70",
]


@pytest.mark.slow
def test_it_fills_the_papers_table_by_asking_the_papers_model(tmp_path, prefect):
    root = tmp_path / "paper"
    with ScriptedServer() as server:
        settings = [f"--set={one}" for one in (*SHORT, f"llm.base_url={server.url}")]
        run(tmp_path, "llmens", "init", root, "--preset", "paper", *settings)
        run(root, "dvc", "repro", env=prefect)
    assert ("gpt-4o-mini", 1.0) in {(request["model"], request.get("temperature")) for request in server.requests}
    episodes = dict(query(root, "SELECT method, n FROM results"))
    assert {episodes[method] for method in ("best_single", *PAPER_BASELINES, "llm_ens")} == {2 * 2}
    asked_at = "SELECT DISTINCT step FROM labels WHERE phase = 'test' AND labeller = 'llm' ORDER BY step"
    assert query(root, asked_at) == [(0,), (30,), (60,)]
