"""Episodes that are far longer than any so far must still be finished, and count."""

from functools import partial

import gymnasium
import pytest
from gymnasium import spaces

import llmens
from llmens.agents.pool import Pool
from llmens.core.seeding import episode_seed
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.budget import Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import run_here
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.selection.validation import PairedEpisodes, Validation
from tests.envs.toys import registered
from tests.policies.test_action_spaces import Echo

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


class FirstIsLong(Echo):
    """The first episode of the test lasts 100 steps, and every other one 20."""

    def reset(self, *, seed=None, options=None):
        self.length = 100 if seed == episode_seed(0, 0, "test", 0) else 20
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        return self.observation_space.low, 1.0, self.time == self.length, False, {}


@pytest.mark.parametrize("wrap", [lambda env: env, partial(gymnasium.wrappers.TimeLimit, max_episode_steps=100)])
def test_later_episodes_leave_the_steps_that_a_long_first_one_needs(wrap):
    envs = EnvPool(env := registered(lambda: wrap(FirstIsLong(spaces.Discrete(2)))))
    pool = Pool({"it": llmens.as_agent(lambda _: 0, env.id)}, envs.info)
    budget = Budget(partial(run_here, Collector(Resources(pool), envs, 0, 27_000)), 300, True, 300)
    episodes, spec = PairedEpisodes("test"), FixedSpec(actors=[Actor(kind="member", name="it")])
    episodes.usual_length = 20
    episodes.play({"it": spec}, 12, budget, 300)
    assert episodes.of(spec).lengths == [100, *[20] * 10]
