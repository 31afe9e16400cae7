"""The `paper` preset on one game, with nothing changed but its sizes and the server's address."""

import pytest

from llmens.llm.settings import DEFAULT_MODELS
from llmens.methods.committees import PAPER_BASELINES
from llmens.situations.label_sheet import shipped_labels
from tests.llm.scripted_server import ScriptedServer, by_pixels
from tests.pipeline.workspaces import command, query, run_stages

SHORT = [
    "studies={breakout: {env: ALE/Breakout-v5, pool: dqn, repeats: 2}}",
    "pools.dqn.0.steps=102",
    "pools.dqn.0.learning_starts=100",
    "sample.episodes=2",
    "evaluate.episodes=5",
    "evaluate.validate_episodes=3",
    "evaluate.episodes_for={}",
    "evaluate.max_steps=70",
]


def knowing_the_shipped_frames():
    shipped = shipped_labels("Breakout")
    pairs = zip(shipped.snapshots, shipped.labels, strict=True)
    known = {moment.frame.tobytes(): shipped.situations[label].name for moment, label in pairs}
    return lambda frame, names: known[frame.tobytes()] if "serve" in names else by_pixels(frame, names)


@pytest.mark.slow
def test_it_fills_the_papers_table_by_asking_a_model_that_passed_the_exam(tmp_path, own_imports, caplog):
    root = tmp_path / "paper"
    caplog.set_level("INFO", "llmens")
    with ScriptedServer(choose=knowing_the_shipped_frames()) as server:
        settings = [f"--set={one}" for one in (*SHORT, f"llm.base_url={server.url}")]
        command("init", root, "--preset", "paper", *settings)
        run_stages(root)
    assert "passed the exam for breakout. It labelled 8 of 8 known frames rightly" in caplog.text
    asked = {(request["model"], request.get("temperature")) for request in server.requests}
    assert (DEFAULT_MODELS["openai"], 1.0) in asked
    episodes = dict(query(root, "SELECT method, n FROM results"))
    methods = ("best_single", *(one.name for one in PAPER_BASELINES), "llm_ens")
    assert {episodes[method] for method in methods} == {2 * 5}
    asked_at = "SELECT DISTINCT step FROM labels WHERE phase = 'test' AND labeller = 'llm' ORDER BY step"
    assert query(root, asked_at) == [(0,), (30,), (60,)]
