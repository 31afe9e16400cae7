"""`llmens.compare` and `llmens compare` on tasks whose right answers are known."""

import re

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

import llmens
from llmens.core.objective import RETURN
from llmens.core.seeding import episode_seed
from llmens.experience.jobs import RolloutStats
from llmens.experience.parquet import SCHEMAS
from llmens.report.standings import Standings
from tests.importers.test_score_check import BAD, GOOD, agent
from tests.pipeline.workspaces import command


class Arms(gymnasium.Env):
    """A step pays the arm's mean, a luck that all arms share, and the arm's own noise. It counts its own steps."""

    steps = 0
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(8)

    def __init__(self, means=(0, 1, 2, 3, 4, 5, 6, 7), noise=1.0, length=1, lasts=False):
        self._means, self._noise, self._length, self._lasts = means, noise, length, lasts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time, self._luck = 0, 10 * self._noise * self.np_random.normal()
        return np.float32([self._luck]), {}

    def step(self, action):
        Arms.steps, self._time = Arms.steps + 1, self._time + 1
        reward = self._means[action] + self._luck + self._noise * self.np_random.normal(size=8)[action]
        is_over = self._time >= self._length * (1 + self._lasts * action * abs(self._luck) / 10)
        return np.float32([self._luck]), reward, is_over, False, {}


def arm(number):
    return lambda observation: number


def arms(*numbers):
    return {f"arm{number}": arm(number) for number in numbers}


def save_arm(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"network.0.weight": torch.zeros(8, 1), "network.0.bias": torch.eye(8)[number]}, path)
    return path


def save_run(folder, numbers):
    """Save a checkpoint that pulls each of these arms, in the order of training."""
    for place, number in enumerate(numbers, start=1):
        save_arm(folder / f"model_{place}00_steps.pt", number)
    return folder


def compare(agents, env=Arms, settings=None, **kwargs):
    Arms.steps = 0
    return llmens.compare(agents, env, env_kwargs=kwargs, progress=False, **settings or {})


def by_hand(number, episodes, **kwargs):
    env, scores = Arms(**kwargs), []
    for index in range(episodes):
        env.reset(seed=episode_seed(0, 0, "test", index))
        scores.append(env.step(number)[1])
    return np.array(scores)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_better_agent_is_named_whichever_is_first(order):
    table = compare(arms(*order))
    assert list(table.columns) == SCHEMAS["results"].names
    assert table[["method", "n", "verdict"]].values.tolist() == [["arm1", 100, "better"], ["arm0", 100, "worse"]]
    lead = (by_hand(1, 100) - by_hand(0, 100)).mean()
    assert table["mean"][0] == pytest.approx(by_hand(1, 100).mean()) and list(table["gain"]) == pytest.approx(
        [lead, -lead]
    )
    assert table["ci_low"][0] < table["ci_high"][1]  # only the pairing tells them apart
    assert 0.5 < table["gain_low"][0] < 1 < table["gain_high"][0] < 1.5
    assert re.match(r"arm1 is better than arm0: \S+ against \S+ \(\+\S+, 95% interval \S+ to", table.attrs["answer"])


def test_the_leader_is_better_only_if_it_beats_every_other():
    table = compare(arms(0, 1, 2, 3), means=[5, 5, 0, 1, 0, 0, 0, 0])
    assert list(table["verdict"]) == ["unclear", "unclear", "worse", "worse"]
    first = table.attrs["answer"].splitlines()[0]
    assert "is not clearly better than arm" in first and first.endswith("It is better than arm3, arm2.")
    assert f"About {table['episodes_to_settle'][0]:,} would settle" in table.attrs["answer"]


def test_equal_agents_tie():
    table = compare({"b": arm(1), "a": arm(1)}, settings={"episodes": 10})
    assert table.attrs["answer"].startswith("a ties with b") and set(table["verdict"]) == {"unclear"}


def test_n_episodes_play_those_and_the_check_of_the_environment():
    table = compare(arms(0, 1, 2), settings={"evaluate": {"episodes": 30}}, length=50)
    assert table.attrs["steps"] == Arms.steps and 0 < Arms.steps - 3 * 30 * 50 < 500


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_budget_is_never_passed_and_a_refusal_names_one_that_does(tmp_path, is_folder):
    agents, refused = save_run(tmp_path, [0, 7, 3, 2, 1]) if is_folder else arms(0, 1, 7), []
    for budget in (1, 60, 801, 1100, 1700, 4500):
        try:
            table = compare(agents, settings={"budget": budget, "episodes": 500}, length=10, lasts=True)
            assert table.attrs["steps"] == Arms.steps and table["n"][0] == table["n"][1] >= 6
        except llmens.UserError as error:
            refused.append(re.search(r"would do is ([a-z ]+) ([\d,]+) steps", str(error)).groups())
        assert Arms.steps <= budget
    assert 3 <= len(refused) < 6 and refused[-1][0] == "about"
    needed = int(refused[-1][1].replace(",", ""))
    assert compare(agents, settings={"budget": needed}, length=10, lasts=True)["gain_low"].notna()[0]


def test_a_folder_gives_the_checkpoint_to_ship_and_its_lead_on_fresh_seeds(tmp_path):
    table = compare(save_run(tmp_path, [0, 1, 5, 7, 4, 3]), settings={"episodes": 40})
    answer = table.attrs["answer"]
    assert answer.startswith(
        f"Ship {tmp_path}/model_400_steps.pt. It is better than the last checkpoint, model_600_steps"
    )
    assert Arms.steps < 6 * 40 + 400 and "race, not the test" in answer
    assert table["gain"][0] == pytest.approx((by_hand(7, 40) - by_hand(3, 40)).mean())
    assert list(table["method"][:3]) == ["model_400_steps", "model_600_steps", "model_300_steps"]
    assert len(table) == 6 and table["verdict"][2:].isna().all()


def test_two_folders_are_compared_by_their_best(tmp_path):
    folders = {"a": save_run(tmp_path / "one", [0, 1, 2]), "b": save_run(tmp_path / "two", [3, 7, 5])}
    lines = compare(folders).attrs["answer"].replace(f"{tmp_path}/", "").splitlines()
    assert lines[0].startswith("b-model_200_steps is better than a-model_300_steps")
    assert "Of one, ship one/model_300_steps.pt, the last checkpoint of its run. It is better than a-" in lines[1]
    assert "Of two, ship two/model_200_steps.pt. It is better than the last checkpoint of its run, b-" in lines[2]


@pytest.mark.slow
def test_picking_one_of_equal_checkpoints_inflates_no_lead(tmp_path):
    """On the episodes that picked it, the best of eight would lead the last by 1 standard error on average."""
    folder, leads, false = save_run(tmp_path, range(8)), [], 0
    for seed in range(60):
        table = compare(folder, settings={"seed": seed, "episodes": 20}, means=[0] * 8).set_index("method")
        false += table["verdict"].iloc[0] == "better"
        leads.append(-table["gain"]["model_800_steps"] / np.sqrt(2 / 20))
    print(f"{false} false verdicts in {len(leads)}, and a mean lead of {np.nanmean(leads):.2f} standard errors")
    assert false <= 5 and abs(np.nanmean(leads)) < 0.4


@pytest.mark.slow
def test_the_verdicts_of_equal_agents_hold_together():
    rng, false = np.random.default_rng(0), 0
    for _ in range(100):
        scores = rng.normal(size=(6, 40)).tolist()
        tested = {f"a{row}": RolloutStats(measures=[{"return": one} for one in own]) for row, own in enumerate(scores)}
        false += (Standings(tested, {}, RETURN, 0, False).rows["verdict"] != "unclear").any()
    print(f"{false} of 100 comparisons have a false verdict")
    assert false <= 7


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_a_fixed_series_gives_no_verdict(epsilon):
    table = compare(arms(0, 7), settings={"episodes": 20, "evaluate": {"epsilon": epsilon}}, noise=0, length=9)
    assert set(table["verdict"]) == {"unclear"} and table[["ci_low", "gain_low"]].isna().all(axis=None)
    assert re.match(r"(?s)arm7 scores more than arm0: .* \(on one episode\).*no verdict", table.attrs["answer"])


class Gamble(gymnasium.Env):
    """Action 0 safely pays 1 and succeeds. Action 1 costs 1, and pays 5 or, one time in five, fails and loses 5."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        fails = bool(action and self.np_random.random() < 0.2)
        return 0, [1, -5 if fails else 5][action], True, False, {"is_success": not fails, "cost": float(action)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, r"bold is better than safe.*success.*100%.*bold clearly succeeds less often than safe"),
        ({"objective": "success"}, r"safe is better than bold.*the objective, the success rate"),
        ({"objective": "-info:cost"}, r"safe is better than bold: 0.00 against -1.00"),
        ({"objective": "cvar:0.1"}, r"safe is better than bold: 1.00 against -5.00"),
        (
            {"limits": {"cost": 0.5}},
            r"safe keeps the limits in this test, unlike bold.* better\n.* worse\n"
            r".*limit of 0.5 on cost: safe keeps it .*; bold breaks it",
        ),
        ({"limits": {"cost": -1}}, r"safe comes nearer to the limits than bold.*No tested agent keeps"),
    ],
)
def test_the_objective_and_the_limits_decide(settings, words):
    table = compare({"safe": arm(0), "bold": arm(1)}, Gamble, settings)
    assert re.match(words, table.attrs["answer"], re.S) and words.startswith(table["method"][0])
    rates = table.set_index("method")["success_rate"]
    assert rates["safe"] == 1 and 0.7 < rates["bold"] < 0.9


def test_the_objective_governs_a_folders_race(tmp_path):
    class Costly(Arms):
        def step(self, action):
            return *super().step(action)[:4], {"cost": action}

    folder = save_run(tmp_path, [2, 4, 7, 1, 6])
    for settings, best in (({"objective": "-info:cost"}, 400), ({"limits": {"cost": 5}}, 200)):
        assert compare(folder, Costly, settings | {"episodes": 20})["method"][0] == f"model_{best}_steps"


def test_exports_ensembles_files_and_functions_meet_under_their_own_names(tmp_path):
    def vote(*numbers):
        return llmens.build_ensemble(
            [llmens.load_agent(save_arm(tmp_path / "m.pt", one), Arms) for one in numbers], Arms
        )

    def lowest(observation):
        return 0

    vote(7, 7, 0).save(tmp_path / "high")
    vote(5, 5, 7).save(tmp_path / "middle")  # whose spec is the same
    vote(3).save(tmp_path / "graph", "onnx", env=Arms)
    folders = [tmp_path / name for name in ("middle", "graph", "high")]
    table = compare([lowest, *folders, vote(4, 4, 0), save_arm(tmp_path / "high.pt", 1)], settings={"episodes": 12})
    expected = {"high-folder": 7, "middle": 5, "ensemble": 4, "graph": 3, "high": 1, "lowest": 0}
    assert list(table["method"]) == list(expected)
    assert list(table["mean"]) == pytest.approx([by_hand(number, 12).mean() for number in expected.values()])
    with pytest.raises(llmens.UserError, match="middle was made for Arms"):
        compare([folders[0], lowest], "CartPole-v1")


def test_only_an_agent_that_falls_short_of_its_record_pays_for_a_check(tmp_path):
    good, bad = agent(tmp_path / "good.zip", GOOD, [100] * 9), agent(tmp_path / "bad.zip", BAD, [100] * 9)
    settings = {"episodes": 8, "evaluate": {"max_steps": 100}}
    table = compare([good, DQN.load(good)], "CartPole-v1", settings)
    assert list(table["method"]) == ["dqn", "good"] and table.attrs["steps"] < 2 * 8 * 100 + 400
    for given in (bad, DQN.load(bad)):
        with pytest.raises(llmens.UserError, match=r"(bad|dqn) scored 100 in training"):
            compare([good, given], "CartPole-v1", settings)
    assert compare([good, bad], "CartPole-v1", settings | {"check_score": False})["verdict"][0] == "better"


def test_a_collapsed_last_checkpoint_is_no_reason_to_refuse_its_run(tmp_path):
    for steps, sign in ((20_000, GOOD), (30_000, BAD)):
        agent(tmp_path / f"model_{steps}_steps.zip", sign, [100] * 9, run=7, steps=steps)
    table = compare(tmp_path, "CartPole-v1", {"episodes": 8, "evaluate": {"max_steps": 100}})
    assert "model_20000_steps.zip. It is better than the last checkpoint" in table.attrs["answer"]


@pytest.mark.parametrize(
    ("agents", "settings", "message"),
    [
        ([], {}, "two or more agents, and none is given"),
        (arms(0), {}, "there is only arm0"),
        ([arm(0), 3], {}, 'the agent "int" should be'),
        (arms(0, 1), {"n_eval_episodes": 9}, 'Did you mean "episodes"'),
        (arms(0, 1), {"total_steps": 9}, 'Did you mean "budget"'),
        (arms(0, 1), {"episodes": 0}, "episodes: should be greater"),
        (arms(0, 1), {"runtime": {"workers": 4}}, "one process"),
        (arms(0, 1), {"objective": "success"}, "is_success.*never reported"),
    ],
)
def test_a_mistake_is_refused_before_any_long_play(agents, settings, message):
    with pytest.raises(llmens.UserError, match=message):
        compare(agents, settings=settings, length=10)
    assert Arms.steps < 600


def test_the_command_prints_the_answer_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = [save_arm(tmp_path / f"{name}.pt", number) for name, number in (("old", 0), ("new", 1))]
    options = ["--env-kwarg", "noise=0.1", "--episodes", 12, "--budget", 5000, "--set", "seed=3"]
    command("compare", "--env", f"{__name__}:Arms", *options, "old.pt", "new.pt")
    printed = capsys.readouterr().out
    assert printed.startswith("new is better than old") and "of a budget of 5,000" in printed
    assert re.search(r"new +\S+ +12 ", printed) and set(tmp_path.iterdir()) == set(files)


def test_the_command_takes_an_objective_and_limits(capsys):
    agents = [f"tests.pipeline.rooms:{name}" for name in ("left", "right")]
    command("compare", "--env", f"{__name__}:Gamble", "--objective", "-info:cost", "--limit", "cost=0.5", *agents)
    assert capsys.readouterr().out.startswith("left keeps the limits in this test, unlike right: 0.00 against -1.00")
