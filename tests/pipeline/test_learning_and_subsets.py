"""The gate, `trained_longer` and subsets, through every stage."""

import gymnasium
import pytest

import llmens
from tests.pipeline import rooms
from tests.pipeline.workspaces import query, rooms_params, run, write_inputs

PARAMS = rooms_params(
    search={"gate_steps": 4000},
    evaluate={"episodes": 12, "validate_episodes": 4, "tuned_epsilons": [], "methods": ["gate", "trained_longer"]},
)
PARAMS["pools"]["barely"] = [{"learner": "q_learning", "steps": 4, "epsilon_end": 1.0, "gamma": 0.0}]
PARAMS["pools"]["three"] = [*PARAMS["pools"]["pair"], {"function": "rooms:left", "name": "twin"}]
PARAMS["studies"] |= {
    "longer": PARAMS["studies"]["rooms"] | {"pool": "barely"},
    "pairs": PARAMS["studies"]["rooms"]
    | {"pool": "three", "subsets": "pairs", "evaluate": {"methods": ["llm_ens:rules", "majority_vote"]}},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory, prefect):
    root = write_inputs(tmp_path_factory.mktemp("learning"), PARAMS)
    run(root, "llmens", "run", env=prefect)
    return root


def means(root, study):
    return dict(query(root, f"SELECT method, mean FROM results WHERE study = '{study}'"))


def test_the_gate_is_selected_and_the_report_says_who_acts_where(root):
    assert means(root, "rooms")["selected"] == 60
    page = (root / "data/report/index.html").read_text()
    assert "<dd>gate. At every step" in page and "Whom the gate trusts, and why</h3>" in page
    acted = """
        SELECT DISTINCT name, agent FROM situation_steps JOIN situations USING (study, labeller, situation)
        WHERE method = 'gate' AND phase = 'test' ORDER BY ALL
    """
    assert query(root, acted) == [("blue", "right"), ("red", "left")]
    [(steps,)] = query(root, "SELECT sum(steps) FROM episodes WHERE method = 'gate' AND phase = 'search'")
    assert steps == pytest.approx(4000, abs=60)


def test_an_exported_gate_needs_nothing_but_observations(root, tmp_path):
    run(root, "llmens", "export", "rooms", tmp_path)
    ensemble = llmens.load(tmp_path, functions={"left": rooms.left, "right": rooms.right})
    env = gymnasium.make("Rooms-v0")
    observation, _ = env.reset(seed=0)
    for _ in range(60):
        observation, reward, *_ = env.step(ensemble.predict(observation)[0])
        assert reward == 1


def test_trained_longer_goes_on_learning_and_is_never_selected(root):
    scores = means(root, "longer")
    assert scores["selected"] == scores["best_single"] < scores["trained_longer"] == 60
    assert "`trained_longer` is skipped: the best member" in (root / "data/report/table.md").read_text().replace(
        "\\", ""
    )
    assert "is a reference" in run(root, "llmens", "export", "longer", "out", "--method", "trained_longer", status=2)


def test_each_pair_has_its_own_members_alone_and_nobody_is_profiled_twice(root):
    scores = means(root, "pairs")
    assert scores["selected/left+right"] == scores["llm_ens:rules/right+twin"] == 60
    assert (
        scores["llm_ens:rules/left+twin"] == scores["majority_vote/left+twin"] == scores["best_single/left+twin"] < 40
    )
    assert scores["majority_vote/left+right"] != scores["majority_vote"] == scores["best_single/left+twin"]
    assert query(root, "SELECT count(*) FROM episodes WHERE study = 'pairs' AND phase = 'sample'") == [(15,)]
    assert (root / "data/report/figures/pairs.subsets.svg").exists()
