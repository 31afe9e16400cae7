"""Conditions and specialists, on a toy whose scores show the condition that it was made under."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import llmens
from llmens.core.errors import UserError
from llmens.envs.arguments import env_config
from llmens.envs.checking import EnvPool, checked_env
from llmens.workspace.params import resolve
from llmens.workspace.paths import Workspace, agent_path
from llmens.workspace.planning import plan_study
from llmens.workspace.views import workspace_views
from tests.envs.toys import scores
from tests.training.stage import build_pool

LEVERS = "tests.envs.test_conditions:Levers"
SIDES = {"left": {"good": 0}, "right": {"good": 1}}


class Levers(gymnasium.Env):
    """For ten steps the lever `good` pays. The observation shows which one that is."""

    def __init__(self, good=1, pay=1.0, levers=2, size=1, limit=10):
        self.good, self.pay, self.limit = good, pay, limit
        self.observation_space, self.action_space = spaces.Box(0, 1, (size,)), spaces.Discrete(levers)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.full(self.observation_space.shape, self.good, np.float32), {}

    def step(self, action):
        self.time += 1
        observation = np.full(self.observation_space.shape, self.good, np.float32)
        return observation, self.pay * (action == self.good), False, self.time == self.limit, {}


class SharedLevers(Levers):
    """Its pay is kept on the class, as a simulator's gravity may be."""

    def __init__(self, pay):
        super().__init__()
        del self.pay
        SharedLevers.pay = pay


def paying(*pays, env=LEVERS):
    return env_config(env, conditions=[{"pay": pay} for pay in pays])


def plan(root, pool, **study):
    content = {"studies": {"toy": {"env": LEVERS, "pool": "all", **study}}, "pools": {"all": pool}}
    return plan_study(root, resolve(content | {"labellers": ["cluster"]}).study("toy"))


@pytest.mark.parametrize("num_envs", [1, 4])
def test_the_seed_picks_the_condition_whatever_was_played_before(num_envs):
    assert scores(paying(1, 2, 3), [3, 4, 5, 6, 11, 10], num_envs=num_envs) == [10, 20, 30, 10, 30, 20]


def test_conditions_that_share_a_simulator_are_played_one_at_a_time():
    config = paying(1, 2, env="tests.envs.test_conditions:SharedLevers")
    assert not checked_env(config).side_by_side
    assert scores(config, range(4)) == [10, 20, 10, 20]


def test_a_replay_and_a_trial_keep_the_condition():
    envs = EnvPool(paying(1, 2, 3))
    env, replayed, trial = envs.take(), envs.take(), envs.take()
    env.reset(5)
    env.step(1)
    replayed.replay(env.history)
    trial.branch_from(env, np.random.default_rng(0))
    assert [one.step(1).reward for one in (replayed, trial)] == [3, 3]


def test_an_atari_trial_keeps_the_condition():
    envs = EnvPool(env_config("ALE/Breakout-v5", conditions=[{"max_episode_steps": 9}, {"max_episode_steps": 2}]))
    env, trial = envs.take(), envs.take()
    env.reset(1)
    env.step(0)
    trial.branch_from(env, np.random.default_rng(0))
    assert (trial.step(0).truncated, trial.lives, envs.checked.maker.time_limit) == (True, 5, 9)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([{}, {"size": 2}], r'"default" and "size=2" differ in the shape of observations \(\[1\] against \[2\]\)'),
        ({"few": None, "many": {"levers": 3}}, r'"few" and "many" differ in the action space.*study of its own'),
        ([{}, {"colour": 2}], r'the condition "colour=2": cannot make'),
        ([{"pay": 1}, {"pay": 1}], "listed twice"),
        (["windy"], "should be a list of env_kwargs"),
        ({"pay": 2}, r"conditions.pay: should hold `key: value` pairs"),
        ([{"pay": pay} for pay in range(33)], "limit of 32"),
    ],
)
def test_conditions_that_cannot_be_played_are_refused(tmp_path, conditions, message):
    with pytest.raises(UserError, match=message):
        plan(tmp_path, [{"learner": "dqn"}], conditions=conditions)


def test_a_specialist_of_another_space_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"dqn_s0 trains and that of the study differ in the action space"):
        plan(tmp_path, [{"learner": "dqn", "env_kwargs": {"levers": 3}}])


def test_a_study_without_conditions_stores_no_trace_of_them(tmp_path):
    stored = plan(tmp_path, [{"learner": "dqn"}]).train.model_dump()
    assert (list(stored["env"]), list(stored["members"][0])) == (["id", "kwargs"], ["name", "settings", "seed"])


def test_specialists_train_under_their_own_arguments_and_others_under_every_condition(tmp_path):
    learner = {"learner": "q_learning", "steps": 400, "games": 1}
    pool = [learner | {"name": "only", "grid": {"env_kwargs": [{"good": 0}, {"pay": 5}]}}, learner]
    trained = build_pool(plan(tmp_path, pool, conditions=SIDES).train, tmp_path)
    assert [job.member.name for job in trained] == ["only_good=0_s0", "only_pay=5_s0", "q_learning_s0"]
    assert [max(score for _, score in job.curve()) for job in trained] == [10, 50, 10]
    generalist = llmens.load_agent(agent_path(tmp_path / "draft", 0, "q_learning_s0"), LEVERS)
    results = llmens.evaluate(llmens.build_ensemble([generalist], LEVERS), LEVERS, conditions=SIDES, episodes=10)
    assert results.loc["ensemble", "mean"] == 10

    # The same training in a study without conditions is the same stored member.
    plain = plan(tmp_path, [learner], env_kwargs={"good": 0}).train
    assert not build_pool(plain, tmp_path)


def test_fit_switches_by_observation_and_reports_each_condition(tmp_path):
    methods = ["agent:*", "llm_ens:cluster", "lookahead"]
    fitted = llmens.fit(
        {"zero": lambda _: 0, "one": lambda _: 1},
        Levers,
        conditions={"left": {"good": 0}, "right": {"good": 1, "pay": 2}},
        out=tmp_path,
        labellers=["cluster"],
        sample={"episodes": 4},
        evaluate={"episodes": 20, "validate_episodes": 8, "max_steps": 50, "methods": methods},
        runtime={"workers": 1},
        progress=False,
    )
    with workspace_views(Workspace(tmp_path)) as views:
        rows = views.sql("SELECT method, condition, mean, gain FROM condition_results").fetchall()
        counts = views.sql("SELECT DISTINCT n FROM condition_results WHERE method = 'selected'").fetchall()
    found = {(method, condition): (mean, gain) for method, condition, mean, gain in rows}
    assert counts == [(10,)]
    assert [found["agent:zero", side] for side in SIDES] == [(10, 10), (0, -20)]
    for method in ("selected", "lookahead"):
        assert [found[method, side] for side in SIDES] == [(10, 10), (20, 0)]
    page = fitted.report.read_text(encoding="utf-8")
    assert "Scores by condition" in page
    assert "Where episodes end" in page and "8 of the 8 episodes" in page
    assert [fitted.policy.predict(np.full(1, side, np.float32), episode_start=[True])[0] for side in (0, 1)] == [0, 1]
