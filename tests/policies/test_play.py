"""The one play loop, under each rule."""

from types import SimpleNamespace

import numpy as np
import pytest

import llmens
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.rollout import advance, rollout
from llmens.methods.controls import RandomSwitchSpec, ShuffledSpec
from llmens.methods.llm_ens import OnlineSpec, RewardMemory
from llmens.methods.lookahead import LookaheadSpec
from llmens.methods.tables import TableSpec
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.situations.labellers.rules import read_rules
from tests.pipeline import rooms

ROOMS = "Rooms-v0"
SPECIALISTS = {"left": llmens.as_agent(rooms.left, ROOMS), "right": llmens.as_agent(rooms.right, ROOMS)}
MEMBERS = [Actor(kind="member", name=name) for name in SPECIALISTS]


def played(spec, agents=SPECIALISTS, env=ROOMS, count=20, num_envs=None, labeller=None, max_steps=27_000):
    envs = EnvPool(EnvConfig(id=env), num_envs)
    policy = spec.build(Resources(Pool(agents, envs.info), lambda _: labeller, envs=envs))
    episodes = rollout(policy, envs, (Episode(index, 100 + index) for index in range(count)), max_steps)
    return sorted(episodes, key=lambda episode: episode.index)


def mean_score(episodes):
    return np.mean([episode.score for episode in episodes])


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.yaml").write_text(rooms.RULES)
    return read_rules(tmp_path / "rules.yaml", EnvPool(EnvConfig(id=ROOMS)).info)


def test_a_label_holds_for_k_steps(rules):
    spec = TableSpec(actors=MEMBERS, labeller="rules", table=[0, 1], interval=20)
    for episode in played(spec, labeller=rules):
        assert [label.step for label in episode.labels] == [0, 20, 40]
        assert episode.actors == [label.label.situation for label in episode.labels for _ in range(20)]


def test_online_llm_ens_corrects_a_wrong_table_and_starts_each_episode_afresh(rules):
    wrong = RewardMemory(mean=[[0.4, 0.5], [0.5, 0.4]], weight=[[1, 1], [1, 1]])
    spec = OnlineSpec(actors=MEMBERS, labeller="rules", memory=wrong, interval=10)
    for episode in played(spec, labeller=rules, num_envs=1):
        assert episode.score == 60 - 10 * len({label.label.situation for label in episode.labels})


@pytest.mark.parametrize(
    "spec",
    [
        TableSpec(actors=MEMBERS, labeller="rules", table=[1, 0], interval=1),
        OnlineSpec(
            actors=MEMBERS, labeller="rules", memory=RewardMemory(mean=[[0, 1]] * 2, weight=[[1, 1]] * 2), interval=1
        ),
        RandomSwitchSpec(actors=MEMBERS, interval=1),
        LookaheadSpec(actors=MEMBERS, interval=1),
    ],
    ids=lambda spec: spec.rule,
)
def test_a_selector_changes_neither_the_episode_nor_its_state(spec, rules):
    envs, episode = EnvPool(EnvConfig(id=ROOMS)), Episode(0, 0)
    policy = spec.build(Resources(Pool(SPECIALISTS, envs.info), lambda _: rules, envs=envs))
    episode.env_state = env = envs.take()
    env.reset(0)
    for _ in range(3):
        advance(policy, [(episode, env)], 60)
    before = repr(vars(episode))
    assert list(policy.selector.select([episode], [episode.selector_state])) == [0]
    assert repr(vars(episode)) == before


def test_references_that_ignore_the_screen_gain_nothing():
    switching = played(RandomSwitchSpec(actors=MEMBERS, interval=10), count=200)
    shuffled = played(ShuffledSpec(actors=MEMBERS, table=[0, 1], shares=[0.8, 0.2], interval=10), count=200)
    assert (mean_score(switching), mean_score(shuffled)) == pytest.approx((30, 30), abs=3)
    assert np.mean([episode.actors for episode in shuffled]) == pytest.approx(0.2, abs=0.04)


def test_lookahead_finds_room_without_foreseeing_the_episodes_randomness():
    """Rooms change every 10 steps. Deciding every 20, one who knew the future would average 45; so would one who
    knew only the present room. Trials with their own seeds do worse than that, and better than chance's 30."""
    assert 33 < mean_score(played(LookaheadSpec(actors=MEMBERS, interval=20), count=100)) < 43


@pytest.mark.parametrize(("truncated", "left"), [(False, 0), (True, 1)])
def test_a_terminated_episode_has_no_life_left_whatever_its_counter_says(truncated, left):
    episode = Episode(0, 0)
    episode.env_state, episode.done, episode.truncated = SimpleNamespace(lives=1), True, truncated
    assert episode.lives_left == left


def test_exploration_falls_on_the_final_action():
    episodes = played(FixedSpec(actors=MEMBERS[:1], epsilon=0.2), count=100)
    assert np.mean([episode.actions for episode in episodes]) == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("combiner", ["majority_vote", "sampled_vote", "boltzmann_multiply"])
def test_an_episode_does_not_depend_on_its_batch(shared_agents, combiner):
    files = sorted(shared_agents.glob("*/LunarLander-v2_1/*.zip"))
    agents = {file.parts[-3]: llmens.load_agent(file, "LunarLander-v3") for file in files}
    spec = FixedSpec(actors=[Actor(kind="committee", name=combiner, temperature=0.5)], epsilon=0.05)
    alone, together = (played(spec, agents, "LunarLander-v3", 5, num_envs, max_steps=150) for num_envs in (1, 4))
    assert [episode.actions for episode in alone] == [episode.actions for episode in together]
