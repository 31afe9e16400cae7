"""The gate, `trained_longer` and subsets, through every stage."""

import json

import gymnasium
import pytest

import llmens
from llmens.methods.choices import Choices
from llmens.report.episode_files import read_episodes
from llmens.report.results import results_table
from llmens_flows.cli import invoke
from tests.pipeline import rooms
from tests.pipeline.workspaces import query, rooms_params, run_stages, write_inputs

pytestmark = pytest.mark.slow

THREE = {"left": "left", "right": "right", "twin": "left"}
PARAMS = rooms_params(
    search={"gate_steps": 2400},
    evaluate={"episodes": 12, "validate_episodes": 4, "tuned_epsilons": [], "methods": ["gate", "trained_longer"]},
)
PARAMS["pools"]["barely"] = [{"learner": "q_learning", "steps": 1, "games": 1, "epsilon_end": 1.0, "gamma": 0.0}]
PARAMS["pools"]["three"] = [{"function": f"rooms:{side}", "name": name} for name, side in THREE.items()]
PARAMS["studies"] |= {
    "longer": PARAMS["studies"]["rooms"] | {"pool": "barely"},
    "pairs": PARAMS["studies"]["rooms"]
    | {"pool": "three", "subsets": "pairs", "evaluate": {"methods": ["llm_ens:rules", "majority_vote"]}},
    "few": PARAMS["studies"]["rooms"]
    | {
        "repeats": 2,
        "search": {"budget_steps": 3000, "intervals": [5]},
        "evaluate": {
            "episodes": 1,
            "validate_episodes": 2,
            "epsilon": 0.1,
            "tuned_epsilons": [0.0, 0.05, 0.5],
            "methods": ["best_single_tuned", "llm_ens:rules", "search:rules", "shuffled_labels"],
        },
    },
}
PARAMS = json.loads(json.dumps(PARAMS).replace('"rooms:', f'"{rooms.__name__}:'))  # as this process knows it


def command(root, *words):
    invoke(["-w", str(root), *map(str, words)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_inputs(tmp_path_factory.mktemp("learning"), PARAMS)
    run_stages(root)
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
    assert steps == pytest.approx(2400, abs=60)


def test_an_exported_gate_needs_nothing_but_observations(root, tmp_path):
    command(root, "export", "rooms", tmp_path)
    ensemble = llmens.load(tmp_path, functions={"left": rooms.left, "right": rooms.right})
    env = gymnasium.make("Rooms-v0")
    observation, _ = env.reset(seed=0)
    for _ in range(60):
        observation, reward, *_ = env.step(ensemble.predict(observation)[0])
        assert reward == 1


def test_trained_longer_goes_on_learning_and_is_never_selected(root):
    scores = means(root, "longer")
    assert scores["selected"] == scores["best_single"] < scores["trained_longer"] == 60
    said = (root / "data/report/table.md").read_text().replace("\\", "")
    assert "`trained_longer` is skipped: the best member" in said
    lead = scores["selected"] - 60
    assert f"The gain of selected over trained_longer: {lead:.1f}, " in said
    assert "`llmens export longer DIR --method trained_longer`" in said
    command(root, "export", "longer", root / "out", "--method", "trained_longer")
    assert [llmens.load(root / "out").predict([room])[0] for room in (0.0, 1.0)] == [0, 1]


def test_the_smallest_counts_are_raised_until_a_clear_gain_is_selected_and_better(root):
    # Six comparisons need 8 episodes, so 4 in each of the two repeats.
    assert query(root, "SELECT DISTINCT n FROM results WHERE study = 'few'") == [(8,)]
    assert query(root, "SELECT verdict FROM results WHERE study = 'few' AND method = 'selected'") == [("better",)]
    assert Choices.load(root / "data/studies/few/evaluate/choices/r1.json").selected == "llm_ens:rules"
    said = (root / "data/report/table.md").read_text()
    assert "is raised from 1 to 4" in said and "is raised from 2 to 3" in said


def test_no_method_explores_less_than_the_protocol_and_each_table_has_its_control(root):
    tuned = "SELECT DISTINCT method FROM episodes WHERE study = 'few' AND method LIKE '%@epsilon%'"
    assert query(root, tuned) == [("best_single_tuned@epsilon=0.5",)]
    choices = Choices.load(root / "data/studies/few/evaluate/choices/r0.json")
    assert {recipe.epsilon for recipe in choices.recipes.values()} == {0.1}
    for method in ("llm_ens:rules", "search:rules"):
        table, control = choices.recipes[method], choices.recipes[f"shuffled_labels:{method}"]
        assert control.rule == "shuffled"
        assert (control.actors, control.table, control.interval) == (table.actors, table.table, table.interval)
    scores = means(root, "few")
    assert scores["shuffled_labels"] < 40 < scores["llm_ens:rules"]


def test_repeats_of_functions_claim_no_training_seeds_and_are_redrawn_as_reported(root):
    page = (root / "data/report/index.html").read_text()
    assert "<b>few</b>: the test episodes of one pool, and the choices" in page and "training seeds" not in page
    episodes = read_episodes(root / "data/report/episodes.csv").query("study == 'few'")
    assert set(episodes["repeat"]) == {0, 1} and episodes.query("method == 'random'")["same_policy"].all()
    redrawn = results_table("few", "", episodes, 0)
    reported = query(root, "SELECT method, gain_low FROM results WHERE study = 'few'")
    assert dict(reported) == pytest.approx(dict(zip(redrawn["method"], redrawn["gain_low"], strict=True)))


def test_each_pair_has_its_own_members_alone_and_nobody_is_profiled_twice(root):
    scores = means(root, "pairs")
    assert scores["selected/left+right"] == scores["llm_ens:rules/right+twin"] == 60
    assert (
        scores["llm_ens:rules/left+twin"] == scores["majority_vote/left+twin"] == scores["best_single/left+twin"] < 40
    )
    assert scores["majority_vote/left+right"] != scores["majority_vote"] == scores["best_single/left+twin"]
    assert query(root, "SELECT count(*) FROM episodes WHERE study = 'pairs' AND phase = 'sample'") == [(15,)]
    assert (root / "data/report/figures/pairs.subsets.svg").exists()


def test_a_pair_is_exported_and_filmed_without_the_rest_of_the_pool(root, tmp_path):
    command(root, "export", "pairs", tmp_path / "pair", "--method", "majority_vote/left+twin")
    ensemble = llmens.load(tmp_path / "pair", functions={"left": rooms.left, "twin": rooms.left})
    assert ensemble.predict([1.0])[0] == 0
    command(root, "watch", "pairs", "--method", "selected/left+right", "--out", tmp_path / "film.mp4")
    assert (tmp_path / "film.mp4").stat().st_size
