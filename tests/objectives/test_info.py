"""What is kept of `info`, and what a learner is given of it."""

import numpy as np
import pytest

from llmens.agents.pool import Pool
from llmens.core.objective import Objective
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.failures import PlayError
from llmens.envs.info import MAX_KEYS, InfoTotals
from llmens.experience.collector import Collector
from llmens.experience.jobs import RolloutStats
from llmens.experience.parquet import read_table
from llmens.methods.search import TableSearch
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources


def test_numbers_and_booleans_are_summed_and_all_else_is_left_out():
    info = InfoTotals()
    info.add({"cost": np.float32(0.5), "hit": True, "name": "a", "mask": np.ones(3), "none": None, "nan": np.nan})
    info.add({"cost": np.array([2]), "hit": np.False_, "episode": {"r": 7}, "is_success": np.array(1.0)})
    assert info.totals == {"cost": 2.5, "hit": 1, "episode.r": 7, "is_success": 1}
    assert (info.last["cost"], info.last["hit"], info.success) == (2, 0, True)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"success": np.True_}, True),
        ({"success": 0.0}, False),
        ({"is_success": False, "success": True}, False),
        ({"success": 0.3}, None),
        ({"grasp": {"success": True}}, None),
    ],
)
def test_success_stands_in_for_is_success(given, expected):
    (info := InfoTotals()).add(given)
    assert info.success is expected


def test_keys_beyond_the_limit_are_kept_only_if_they_are_needed():
    info = InfoTotals(["cost"])
    info.add({f"key{number}": 1 for number in range(100)} | {"cost": 1, "is_success": False})
    assert len(info.totals) == MAX_KEYS + 2 and (info.totals["cost"], info.success) == (1, False)
    with pytest.raises(PlayError, match=r'nan as info\["cost"\]'):
        info.add({"cost": np.nan})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("success", {(0, 0, 0, 0), (0, 0, 0, 1)}),
        ("-info:cost", {(-cost,) * 4 for cost in (0, 0.5, 1.5, 2)}),
        ("info:episode.l", {(0, 0, 0, 4)}),
    ],
)
def test_a_learner_gets_the_objectives_rewards_in_play_and_from_stored_episodes(name, expected, tmp_path):
    envs = EnvPool(EnvConfig(id="tests.objectives.toys:Styles"))
    resources, spec = Resources(Pool({}, envs.info)), FixedSpec(actors=[Actor(kind="random", name="random")])
    collector = Collector(resources, envs, 0, 10, output=tmp_path, stored=[tmp_path], objective=Objective(name=name))
    policy, log = spec.build(resources), collector.recorder("search", "random", spec.actors)
    played = collector.play_steps(policy, (collector.episode("search", one) for one in range(40)), log, 8)
    for batches in (played, collector.play_back(policy, 1000, bool)):
        ended = [episode for batch in batches for episode in batch if episode.done]
        assert {tuple(episode.objective_rewards) for episode in ended} == expected
        assert {episode.rewards[0] for episode in ended} == {1, 2, 4, 6, 10}
    assert sum(read_table(tmp_path, "episodes")["score"].to_pylist()) == pytest.approx(sum(one.score for one in ended))


@pytest.mark.parametrize(
    ("objective", "table"),
    [(Objective(), (1, 1, 1)), (Objective(limits={"cost": 0.5}), (0, 1, 1)), (Objective(name="cvar:0.1"), (1, 1, 0))],
)
def test_the_search_pursues_the_objective(objective, table):
    """Actor 1 gains 3 everywhere. It has a cost in the first, and falls on a tenth of the seeds in the last."""

    def play(pairs, length):
        scores = [3.0 * sum(one.actors) - 20 * one.actors[2] * (seed % 10 == 0) for one, seed in pairs]
        costs = [{"info:cost": float(one.actors[0])} for one, _ in pairs]
        return RolloutStats(scores=scores, measures=costs, lengths=[1] * len(pairs))

    assert TableSearch(play, 2_000, 1, np.random.default_rng(0), objective).run(3, 2, [1]).actors == table
