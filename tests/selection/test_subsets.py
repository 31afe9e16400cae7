import numpy as np
import pytest

import llmens
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.selection.subsets import subsets_of
from llmens.stages.estimate import estimate_study
from llmens.workspace.params import resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.planning import plan_study
from tests.pipeline import rooms
from tests.policies.test_play import ROOMS, played


def study(subsets, members=3):
    pools = {"few": [{"learner": "dqn", "seeds": list(range(members))}]}
    studies = {"a": {"env": "CartPole-v1", "pool": "few", "subsets": subsets}}
    return resolve({"studies": studies, "pools": pools, "llm": {"backend": "openai"}, "evaluate": {"methods": "*"}})


def test_every_pair_stands_once():
    assert [subset.name for subset in subsets_of("abc", "pairs", np.random.default_rng(0))] == ["a+b", "a+c", "b+c"]


def test_a_larger_subset_holds_the_smaller_ones_and_mixes_the_pools_entries():
    one, ten, whole = subsets_of(range(100), [1, 10, 100], np.random.default_rng(0))
    assert [len(subset.members) for subset in (one, ten, whole)] == [1, 10, 100]
    assert set(one.members) < set(ten.members) and min(ten.members) < 50 < max(ten.members)


def test_the_estimate_counts_the_live_labels_of_each_subset(tmp_path):
    none, one, three = (
        estimate_study(plan_study(tmp_path, study(subsets).study("a")), Workspace(tmp_path)).usage.calls
        for subsets in ([], [2], "pairs")
    )
    assert one > none and three - none == pytest.approx(3 * (one - none), abs=3)


def test_sizes_may_come_in_any_order():
    assert study([3, 1, 3]).study("a").settings.subsets == [1, 3]


@pytest.mark.parametrize(
    ("subsets", "members", "message"),
    [
        ("pair", 3, "should be `pairs` or a list of sizes"),
        ([0], 3, "should be `pairs` or a list of sizes"),
        ([2, 4], 3, "a subset of 4 is larger than the pool, which has 3"),
        ("pairs", 1, "a subset of 2 is larger"),
        ("pairs", 21, "210 subsets are more than the limit of 200"),
    ],
)
def test_impossible_subsets_are_refused(subsets, members, message):
    with pytest.raises(llmens.UserError, match=rf"studies\.a\.subsets: {message}"):
        study(subsets, members)


@pytest.mark.parametrize(("voters", "action"), [([], 0), (["right"], 1)])
def test_only_a_committees_own_members_vote(voters, action):
    functions = {"left": rooms.left, "right": rooms.right, "twin": rooms.left}
    agents = {name: llmens.as_agent(function, ROOMS) for name, function in functions.items()}
    spec = FixedSpec(actors=[Actor(kind="committee", name="majority_vote", members=voters)])
    assert set(played(spec, agents, count=1)[0].actions) == {action}
