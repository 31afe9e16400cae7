"""A policy whose episodes are far longer than any so far must still win its race."""

from functools import partial

import pytest

import llmens
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.budget import Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import run_here
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.selection.validation import PairedEpisodes, Validation

FUNCTIONS = {"falls": lambda seen: int(seen[2] > 0), "balances": lambda seen: int(seen[2] + seen[3] + seen[1] / 9 > 0)}


@pytest.mark.parametrize("time_limit", [500, None])
def test_the_longest_episodes_are_not_ranked_last_for_never_ending(time_limit):
    envs = EnvPool(EnvConfig(id="CartPole-v1"))
    pool = Pool({name: llmens.as_agent(one, "CartPole-v1") for name, one in FUNCTIONS.items()}, envs.info)
    budget = Budget(partial(run_here, Collector(Resources(pool), envs, 0, 500)), 5_000, True, 5_000)
    episodes = PairedEpisodes("validate", time_limit)
    episodes.usual_length = 40
    specs = {name: FixedSpec(actors=[Actor(kind="member", name=name)]) for name in FUNCTIONS}
    assert Validation(episodes, budget).race(specs, 250, 1) == ["balances", "falls"]
    assert budget.spent <= 5_000
