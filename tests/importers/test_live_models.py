"""Objects with Stable-Baselines3's `predict` play as they do in its own loop."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC

import llmens
from llmens.agents.agent import FunctionMember
from llmens.agents.live_agent import LiveAgent
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool, load_pool
from llmens.core.user_code import is_live_model
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.rollout import rollout
from llmens.importers.live import convert_model
from llmens.methods.lookahead import LookaheadSpec
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import Resources
from tests.importers.models import (
    CARTPOLE,
    CUSTOM,
    DICT,
    IMAGE,
    LSTM,
    MASKED,
    MASKED_MULTI,
    MULTI,
    NOISE,
    PENDULUM,
    SITUATIONS,
    model_of,
    our_actions,
    own_actions,
    vec_env,
)


class Counter:
    """Keeps its number of steps in its state, which it changes in place, and pushes right at every third."""

    def __init__(self):
        self.calls = 0

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic and episode_start.tolist() == [state is None]
        self.calls += 1
        state = np.zeros(len(observation)) if state is None else state
        actions = (state % 3 == 0).astype(int)
        state += 1
        return actions, state


class Lean:
    """Takes one observation, and no batch."""

    def predict(self, observation, deterministic=False):
        return int(observation[2] > 0), None


def alone(agent, env):
    return llmens.build_ensemble([agent], env, "agent0")


@pytest.mark.parametrize(
    ("algorithm", "env", "wrappers", "settings", "kind"),
    [
        (RecurrentPPO, NOISE, ["normalise"], LSTM, "logits"),
        (RecurrentPPO, PENDULUM, [], LSTM, "actions"),
        (PPO, NOISE, ["normalise", "stack"], CUSTOM, "logits"),
        (PPO, MULTI, ["stack", "normalise"], CUSTOM, "logits"),
        (PPO, IMAGE, ["stack"], CUSTOM, "logits"),
        (RecurrentPPO, DICT, ["normalise"], LSTM | {"policy": "MultiInputLstmPolicy"}, "logits"),
        (DQN, NOISE, [], CUSTOM, "values"),
        (QRDQN, NOISE, [], CUSTOM | {"n_quantiles": 3}, "values"),
        (SAC, PENDULUM, ["normalise"], CUSTOM, "actions"),
        (MaskablePPO, MASKED, [], CUSTOM, "logits"),
        (MaskablePPO, MASKED_MULTI, [], CUSTOM, "logits"),
    ],
)
def test_a_model_that_stays_live_gives_the_actions_of_its_own_loop(algorithm, env, wrappers, settings, kind):
    model = model_of(algorithm, vec_env(env, *wrappers), **settings)
    agent = llmens.as_agent(model, env)
    assert isinstance(agent, LiveAgent) and agent.spec.kind == kind
    ensemble = alone(agent, env)
    for seed in (3, 4):
        assert np.array_equal(our_actions(ensemble, env, seed), own_actions(model, seed))


@pytest.mark.parametrize(
    ("algorithm", "env", "wrappers"),
    [
        (PPO, NOISE, ["normalise", "stack"]),
        (DQN, NOISE, []),
        (SAC, PENDULUM, ["normalise"]),
        (MaskablePPO, MASKED_MULTI, []),
    ],
)
def test_a_model_that_the_readers_know_is_converted(algorithm, env, wrappers, tmp_path):
    model = model_of(algorithm, vec_env(env, *wrappers))
    assert isinstance(llmens.as_agent(model, env), NetworkAgent)
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    for path in (first, second):
        convert_model(model, EnvConfig(id=env), "model").save(path)
    assert first.read_bytes() == second.read_bytes()
    assert our_actions(alone(llmens.load_agent(first, env), env), env) == pytest.approx(own_actions(model), abs=1e-4)


def test_a_subclass_that_changes_rare_actions_stays_live_and_gets_its_masks():
    class Careful(MaskablePPO):
        def predict(self, observation, *args, **kwargs):
            action, state = super().predict(observation, *args, **kwargs)
            return np.where(observation[:, 0] > 2.99, np.argmax(kwargs["action_masks"]), action), state

    model = model_of(Careful, vec_env(MASKED))
    assert convert_model(model, EnvConfig(id=MASKED), "model") is None
    assert np.array_equal(our_actions(alone(model, MASKED), MASKED), own_actions(model))


def test_a_model_whose_settings_hide_a_change_is_caught_by_the_trial():
    model = model_of(PPO, vec_env(NOISE))
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    assert isinstance(llmens.as_agent(model, NOISE), LiveAgent)


@pytest.mark.parametrize("settings", [{}, CUSTOM])
def test_a_loaded_model_needs_its_statistics_and_takes_them_in_each_form(settings, tmp_path):
    env = vec_env(NOISE, "normalise")
    model = model_of(PPO, env, **settings)
    model._setup_learn(1)
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "statistics.pkl")
    loaded = PPO.load(tmp_path / "model.zip")
    with pytest.raises(llmens.UserError, match=r"\(model, vec_normalize\)"):
        llmens.as_agent(loaded, NOISE)
    for statistics in (env, tmp_path / "statistics.pkl"):
        assert np.array_equal(our_actions(alone((loaded, statistics), NOISE), NOISE), own_actions(model))
    assert not np.array_equal(our_actions(alone((loaded, None), NOISE), NOISE), own_actions(model))


def test_an_off_policy_model_shows_by_one_part_of_a_dict_that_it_needs_statistics():
    model = model_of(DQN, vec_env(DICT), "MultiInputPolicy")
    model._last_original_obs = model.get_env().reset()
    model._last_obs = model._last_original_obs | {"place": np.full((1, 3), 5.0)}
    with pytest.raises(llmens.UserError, match="behind VecNormalize"):
        llmens.as_agent(model, DICT)


@pytest.mark.parametrize("settings", [{}, CUSTOM])
def test_the_users_objects_are_left_as_they_were(settings):
    env = vec_env(NOISE, "normalise")
    model = model_of(PPO, env, **settings)
    env.training, mean = True, env.obs_rms.mean.copy()
    model.policy.set_training_mode(True)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    our_actions(alone(model, NOISE), NOISE)
    assert all(module.training for module in model.policy.modules())
    assert env.training and np.array_equal(env.obs_rms.mean, mean)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert all(map(np.array_equal, np.random.get_state(), numpy_state))


def test_a_recurrent_member_is_advanced_once_a_step_whoever_acts():
    counter, env = Counter(), gymnasium.make(CARTPOLE)
    table = dict(zip(SITUATIONS, ["lean", "counter", "counter", "lean"], strict=True))
    ensemble = llmens.build_ensemble({"counter": counter, "lean": Lean()}, CARTPOLE, table, interval=1)
    counter.calls, acting = 0, set()
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        for step in range(8):
            action, _ = ensemble.predict(observation, episode_start=step == 0)
            assert action == (step % 3 == 0 if ensemble.acting == ["counter"] else observation[2] > 0)
            acting.update(ensemble.acting)
            observation, *_ = env.step(action)
    assert acting == {"counter", "lean"} and counter.calls == 24


def test_each_row_of_a_batch_has_its_own_state_and_a_given_state_is_not_changed():
    ensemble, observations = llmens.build_ensemble([Counter(), Counter(), Lean()], CARTPOLE), np.zeros((2, 4))
    actions, state = ensemble.predict(observations)
    assert actions.tolist() == [1, 1]
    assert copy.deepcopy(state)[0].observations[0].agent is state[0].observations[0].agent
    for _ in range(3):
        assert ensemble.predict(observations, state, [False, True], deterministic=True)[0].tolist() == [0, 1]


def test_an_episode_does_not_depend_on_its_batch_nor_on_the_trials_of_lookahead():
    config = EnvConfig(id=NOISE)
    model = model_of(RecurrentPPO, vec_env(NOISE), **LSTM)
    envs, actor = EnvPool(config), Actor(kind="member", name="lstm")
    pool = Pool({"lstm": llmens.as_agent(model, NOISE)}, envs.info)
    lookahead = LookaheadSpec(actors=[actor, actor], interval=4).build(Resources(pool, envs=envs))
    for policy in (Policy(pool, [actor], 0.0), lookahead):
        for episode in rollout(policy, envs, [Episode(seed, seed) for seed in range(3)], 30):
            assert episode.actions == own_actions(model, episode.seed).tolist()


def test_a_workers_copy_keeps_the_wrappers_that_a_pickled_vec_normalize_drops():
    model = model_of(PPO, vec_env(NOISE, "stack", "normalise"), **CUSTOM)
    copied = pickle.loads(pickle.dumps(llmens.as_agent(model, NOISE).portable))
    assert np.array_equal(our_actions(alone(copied, NOISE), NOISE), own_actions(model))


def test_a_pool_may_name_a_model():
    members = {"lean": FunctionMember(function="tests.importers.test_live_models:LEAN")}
    assert isinstance(load_pool(members, EnvPool(EnvConfig(id=CARTPOLE)).info, {}, "cpu").agents["lean"], LiveAgent)


LEAN = Lean()


def test_a_function_that_also_has_another_kind_of_predict_is_no_model():
    class Regressor:
        def __call__(self, observation): ...
        def predict(self, rows, batch_size=None): ...

    assert [is_live_model(one) for one in (Regressor(), Lean, Lean(), (Lean(), None))] == [False, False, True, True]


class Forgetful:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.steps = 0 if episode_start[0] else self.steps + 1
        return np.array([self.steps % 2]), None


class Bare:
    def predict(self, observation, **_):
        return 1


def rescaled(name):
    return gymnasium.wrappers.RescaleObservation(gymnasium.make(name), np.float32(0), np.float32(1))


@pytest.mark.parametrize(
    ("make", "env", "cause"),
    [
        (Forgetful, CARTPOLE, "remembers earlier calls"),
        (Bare, CARTPOLE, "must return a pair"),
        (lambda: (Lean(), 3), CARTPOLE, "second part"),
        (lambda: model_of(PPO, vec_env(PENDULUM)), CARTPOLE, "not those of CartPole"),
        (lambda: model_of(PPO, vec_env("MountainCar-v0"), **CUSTOM), "Acrobot-v1", "observations of shape"),
        (lambda: model_of(PPO, rescaled(PENDULUM)), PENDULUM, "bounds differ"),
    ],
)
def test_a_model_that_would_play_wrongly_is_refused(make, env, cause):
    with pytest.raises(llmens.UserError, match=cause):
        llmens.as_agent(make(), env)
