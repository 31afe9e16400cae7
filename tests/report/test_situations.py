"""The report's words on situations, from sampled play whose answer is known."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.collector import Collector
from llmens.experience.failures import Endings
from llmens.experience.jobs import RolloutJob
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.report.situation_rows import LabelledPlay, SampledPlay, clear_leader, situation_table
from llmens.rules.formula import Variable
from llmens.situations.variables import variable_values

VARIABLES = [Variable(name="height", value="state[0]"), Variable(name="fuel", value="state[1]")]
SITUATIONS = pd.DataFrame({"name": ["cluster 1", "cluster 2"], "description": "Similar states."})


class Ledge(gymnasium.Env):
    """Every step pays 1, and draws a new state. Action 0 at a height below 0.2 ends the episode.

    With `tells`, that is a failure, and lasting 40 steps a success.
    """

    observation_space, action_space = spaces.Box(0, 1, (2,), np.float64), spaces.Discrete(2)

    def __init__(self, tells=True):
        self.tells = tells

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([0.9, 0.5]), 0
        return self.state, {}

    def step(self, action):
        falls, self.state = action == 0 and self.state[0] < 0.2, self.np_random.random(2)
        self.time += 1
        return self.state, 1.0, falls, self.time == 40, {"is_success": self.time == 40} if self.tells else {}


def sample(folder, tells=True, max_steps=60, **actions):
    envs = EnvPool(EnvConfig(id=f"{__name__}:Ledge", kwargs={"tells": tells}))
    agents = {name: FunctionAgent(lambda _, one=one: one, envs.info.action_space) for name, one in actions.items()}
    collector = Collector(Resources(Pool(agents, envs.info)), envs, 0, max_steps, output=folder)
    for name in agents:
        spec = FixedSpec(actors=[Actor(kind="member", name=name)], epsilon=0.0)
        job = RolloutJob(
            method=f"agent:{name}", spec=spec, allowance=None, phase="sample", episodes=10, keep_frames_every=30
        )
        job.run(collector)
    return folder


def failure_sentences(folder, variables):
    endings = Endings.read(folder)
    return [*endings.of_pool(variables), *endings.of_members(variables)]


def test_failures_are_those_that_the_environment_reports(tmp_path):
    failed, *others = failure_sentences(sample(tmp_path, rash=0, reckless=0, safe=1), VARIABLES)
    assert failed.startswith("20 of the 30 episodes failed. All of these ended when height is at most 0.")
    assert "fuel" not in failed
    assert (others[0], others[-1]) == ("10 of the 30 episodes succeeded.", "10 of safe's 10 episodes succeeded.")


def test_without_is_success_no_ending_is_called_a_failure_or_a_success(tmp_path):
    sentences = failure_sentences(sample(tmp_path, tells=False, rash=0, safe=1), VARIABLES)
    assert sentences[0].startswith("10 of the 20 episodes terminated") and "height is at most 0." in sentences[0]
    assert sentences[1] == "10 of the 20 episodes ran until a limit on steps."
    assert not any("fail" in sentence or "succe" in sentence for sentence in sentences)


def test_an_episode_that_llmens_cut_has_not_failed(tmp_path):
    sentences = failure_sentences(sample(tmp_path, max_steps=39, rash=0, safe=1), [])
    assert sentences[:2] == [
        "10 of the 20 episodes failed.",
        "10 of the 20 episodes ended without telling success from failure.",
    ]


def test_a_cluster_is_described_by_its_ranges_and_tied_rewards_name_no_best(tmp_path):
    endings = Endings.read(sample(tmp_path, rash=0, reckless=0))
    values = variable_values(VARIABLES, endings.play["state"].tolist())
    labels = (values["height"] < 0.3) * 1.0
    labelled = LabelledPlay(labels, np.ones(20), np.array([0.7, 0.3]))
    empty = pd.DataFrame(columns=["labeller", "situation"])
    sampled = SampledPlay(endings, values, [], [], {"cluster": labelled}, empty, empty)
    rows, _ = situation_table("cluster", SITUATIONS, sampled)
    assert sampled.tie.startswith("Every step pays 1, whoever acts")
    assert rows[1].description.startswith("Mostly where height is at most 0.")
    assert [(row.best, row.failures) for row in rows] == [("", 0), ("", 20)]


def estimates(rng, means, count=10):
    scores = rng.normal(means, 1, (count, len(means)))
    errors = scores.std(axis=0, ddof=1) / np.sqrt(count)
    return pd.DataFrame({"agent": list("abcd"), "mean": scores.mean(axis=0), "error": errors, "count": count})


def test_a_best_agent_is_named_only_for_a_real_lead():
    rng = np.random.default_rng(0)
    assert sum(bool(clear_leader(estimates(rng, [1, 1, 0, 0]), 1)[0]) for _ in range(100)) <= 5
    best, lead = clear_leader(estimates(rng, [0, 9, 5, 0], 10_000), 4)
    assert (best, lead[:7], lead[-21:]) == ("b", "+4.0 ± ", "over c, the next best")
    assert clear_leader(estimates(rng, [0, 9, 5, 0], 2), 4) == ("", "Too few visits to compare")
    # A candidate that was chosen on other episodes is not replaced by the one that leads on these.
    assert clear_leader(estimates(rng, [0, 9, 5, 0], 100).assign(chosen=[True, False, False, False]), 4)[0] == ""
