"""ONNX exports against Stable-Baselines3's `predict` and ours, and the lines of every export's README."""

import re
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.stats import rankdata
from stable_baselines3 import DQN, PPO, SAC

import llmens
from llmens.agents import layers
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.agents.onnx_agent import open_session
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.preprocessing import Preprocessor
from llmens.export import onnx_check
from llmens.export.ensemble import Ensemble
from llmens.export.folder import Manifest, Origin, Score
from llmens.export.onnx_actors import PolicyWriter
from llmens.export.onnx_formula import FormulaWriter
from llmens.export.onnx_layers import Graph, write_layers
from llmens.export.onnx_policy import write_policy
from llmens.export.readme import llmens_readme
from llmens.methods.committees import COMMITTEES
from llmens.methods.critics.critic import mlp
from llmens.methods.critics.policy import FusedSpec, GateSpec
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.rules.formula import Variable, parse_formula
from llmens.situations.variables import NetworkInputs
from tests.importers import models
from tests.importers.foreign import Samples, registered, saved
from tests.policies.test_combiners import SHARES

CARTPOLE, PENDULUM, TAXI = "CartPole-v1", "Pendulum-v1", next(one for one in gymnasium.registry if "Taxi" in one)
MULTI = registered(lambda: Samples(spaces.Box(-1, 1, (2, 3)), actions=spaces.MultiDiscrete([2, 3], start=[1, -1])))
BLOCKED = "import sys; sys.modules.update(llmens=None, torch=None, cv2=None, onnx=None)\n"


@pytest.fixture(autouse=True)
def shortest_check(monkeypatch):
    """These tests compare actions themselves, so `save` takes its first file after one step."""
    monkeypatch.setattr(onnx_check, "_TRIAL_EPISODES", 1)
    monkeypatch.setattr(onnx_check, "_TRIAL_STEPS", {"vector": 1, "image": 1, "atari": 1})
    monkeypatch.setattr(onnx_check, "_keeps_score", lambda *_: True)


def network(env_id, seed, view=None, **spec):
    """Return an agent with random weights."""
    env, view = env_info(EnvConfig(id=env_id)), view or Preprocessor(kind="vector")
    own = [layers.Divide(by=255.0), layers.Flatten()] * (view.kind != "vector")
    own += [layers.Linear(inputs=int(np.prod(view.shape(env))), outputs=8), layers.Activation(name="Tanh")]
    own.append(layers.Linear(inputs=8, outputs=env.actions))
    torch.manual_seed(seed)
    weights = {
        name: one.numpy() * (1 + 9 * one.ndim // 2) for name, one in layers.build_network(own).state_dict().items()
    }
    kind = "actions" if env.action_space.kind == "box" else "values"
    return NetworkAgent(Checkpoint(AgentSpec(kind=kind, preprocessor=view, algorithm="random", **spec), own, weights))


def lines(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]


def run_lines(folder, monkeypatch, steps=None):
    """Return the variables that the README's lines leave, after at most so many steps."""
    monkeypatch.chdir(folder)
    code, variables = lines(folder), {"taken": []}
    code = code.replace("print(score)", f"    taken.append(actions[0]); done |= len(taken) == {steps}" * bool(steps))
    exec(code, variables)
    return variables


def our_actions(ensemble, env_id, steps):
    env, actions, done = llmens.make_env(env_id), [], False
    observation, _ = env.reset(seed=0)
    ensemble.reset()
    while not done and len(actions) < steps:
        actions.append(ensemble.predict(observation, deterministic=True, env=env)[0])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        done = terminated or truncated
    return actions


def assert_plays_as_we_do(ensemble, env_id, folder, monkeypatch, steps=40, atol=0):
    ensemble.save(folder, format="onnx")
    taken = run_lines(folder, monkeypatch, steps)["taken"]
    np.testing.assert_allclose(taken, our_actions(ensemble, env_id, steps), rtol=0, atol=atol)


@pytest.mark.parametrize(("algorithm", "env_id"), [(DQN, CARTPOLE), (PPO, PENDULUM), (SAC, PENDULUM), (PPO, MULTI)])
def test_one_member_gives_the_actions_of_stable_baselines3(tmp_path, algorithm, env_id):
    env = gymnasium.make(env_id)
    if env_id == MULTI:  # Stable-Baselines3 knows no `start`
        env = gymnasium.make(
            env_id := registered(lambda: Samples(spaces.Box(-1, 1, (2, 3)), actions=spaces.MultiDiscrete([2, 3])))
        )
    model, file = saved(tmp_path, algorithm, env, net_arch=[16])
    llmens.build_ensemble({"it": llmens.load_agent(file, env_id)}, env_id, "it").save(tmp_path / "out", "onnx")
    observations = np.random.default_rng(0).normal(size=(50, *env.observation_space.shape)).astype(np.float32)
    [actions] = open_session((tmp_path / "out/policy.onnx").read_bytes()).run(None, {"observation": observations})
    expected = model.predict(observations, deterministic=True)[0]
    assert actions.dtype == expected.dtype and len(np.unique(expected)) > 1
    np.testing.assert_allclose(actions, expected, atol=1e-5)


@pytest.mark.parametrize("committee", [one for one in COMMITTEES if not one.combiner], ids=lambda one: one.name)
def test_every_committee_is_exact(tmp_path, monkeypatch, committee):
    for env_id in [PENDULUM] if "box" in committee.action_kinds else [TAXI, MULTI]:
        ensemble = llmens.build_ensemble([network(env_id, seed) for seed in range(4)], env_id, committee.name)
        assert_plays_as_we_do(ensemble, env_id, tmp_path / env_id, monkeypatch)


@pytest.mark.parametrize(("rule", "env_id"), [("gate", TAXI), *(("fused", one) for one in (TAXI, MULTI, PENDULUM))])
def test_a_critic_is_exact(tmp_path, monkeypatch, rule, env_id):
    resources = llmens.build_ensemble([network(env_id, seed) for seed in range(3)], env_id)._resources
    actors = [Actor(kind="member", name=name) for name in resources.pool.agents]
    spec = GateSpec(actors=actors, weights="it", interval=1)
    if rule == "fused":
        variables = [Variable(name="a", value="state[0] * 2", range=[-1.0, 3.0]), Variable(name="b", value="1 / a")]
        inputs, actors = (
            NetworkInputs(variables=variables, names=["a", "b"]),
            [*actors, Actor(kind="critic", name=rule)],
        )
        spec = FusedSpec(actors=actors, weights="it", correction=0.5, variables=inputs)
    selector, env = spec.untrained(resources), resources.pool.env
    width = env.shape[0] + 3 * 8 + (rule == "fused") * (2 + 3 * env.actions)
    sizes = selector.critic.sizes(width, CriticSettings(heads=2, hidden=8))
    selector.critic.networks, selector.critic.pull = {name: mlp(one) for name, one in sizes.items()}, 0.02
    selector.critic.save(tmp_path / "critic", type("Unprojected", (), {"folded_into": lambda weights: weights}), {})
    ensemble = Ensemble(spec, replace(resources, weights=lambda _: tmp_path / "critic"), env=EnvConfig(id=env_id))
    assert_plays_as_we_do(ensemble, env_id, tmp_path / "out", monkeypatch)


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [(DQN, CARTPOLE), (PPO, PENDULUM), (SAC, PENDULUM), (PPO, models.MULTI), (PPO, models.CELLS)],
)
def test_a_member_from_an_onnx_file_is_embedded(tmp_path, monkeypatch, algorithm, env_id):
    file = models.as_in_the_guide(models.model_of(algorithm, models.vec_env(env_id)), tmp_path)
    agent = llmens.load_agent(file, env_id)
    ensemble = llmens.build_ensemble([agent, network(env_id, 0), agent], env_id)
    assert_plays_as_we_do(ensemble, env_id, tmp_path / "out", monkeypatch, atol=1e-3)


def test_a_table_is_exact_only_if_it_decides_at_every_step(tmp_path, monkeypatch):
    agents, names = [network(CARTPOLE, seed) for seed in range(3)], ["agent0", "rank_vote", "agent2", "agent1"]
    situations = ["falling left", "falling right", "recovering from the left", "recovering from the right"]
    table = dict(zip(situations, names, strict=True))
    assert_plays_as_we_do(llmens.build_ensemble(agents, CARTPOLE, table, interval=1), CARTPOLE, tmp_path, monkeypatch)
    with pytest.raises(llmens.UserError, match=r'an actor for 4 steps\. Save it with format="llmens", [\w ]+\.$'):
        llmens.build_ensemble(agents, CARTPOLE, table, interval=4).save(tmp_path, "onnx")


def test_a_stack_of_frames_is_one_input_from_which_each_member_takes_its_own(tmp_path, monkeypatch):
    agents = [network(PENDULUM, stack, Preprocessor(kind="vector", stack=stack, pad="zeros")) for stack in (1, 2, 3)]
    assert_plays_as_we_do(llmens.build_ensemble(agents, PENDULUM, "mean_action"), PENDULUM, tmp_path, monkeypatch)
    assert open_session((tmp_path / "policy.onnx").read_bytes()).get_inputs()[0].shape == ["batch", 3, 3]


class Missions(Samples):
    def __init__(self):
        parts = {"mission": spaces.Text(3), "action_mask": spaces.MultiBinary(3), "place": spaces.Box(-1, 1, (2,))}
        super().__init__(spaces.Dict(list(parts.items())), actions=spaces.Discrete(3))

    def reset(self, **arguments):
        return super().reset(**arguments)[0] | {"action_mask": np.int8([1, 0, 0])}, {}

    def step(self, action):
        observation, *rest = super().step(action)
        observation["action_mask"][(action + 1) % 3] = 1
        return observation, *rest


def test_the_lines_leave_out_text_and_find_a_mask_in_the_observation(tmp_path, monkeypatch):
    env_id = registered(Missions)
    ensemble = llmens.build_ensemble([network(env_id, 0, Preprocessor(kind="vector", stack=2))], env_id, "agent0")
    assert_plays_as_we_do(ensemble, env_id, tmp_path, monkeypatch)


@pytest.mark.parametrize("shape", [(9, 8, 3), (2, 9, 8)])
def test_images_are_taken_as_the_environment_gives_them(tmp_path, monkeypatch, shape):
    env_id = registered(lambda: Samples(spaces.Box(0, 255, shape, np.uint8), start=5))
    ensemble = llmens.build_ensemble([network(env_id, 0, Preprocessor(kind="image", stack=2))], env_id, "agent0")
    assert_plays_as_we_do(ensemble, env_id, tmp_path, monkeypatch)


def test_an_atari_agent_gets_raw_frames_and_serves(tmp_path, monkeypatch):
    game, view = "ALE/Breakout-v5", Preprocessor(kind="grey", stack=4, max_pool=True, pad="zeros")
    ensemble = llmens.build_ensemble([network(game, 1, view, fire_on_new_life=True)], game, "agent0")
    assert_plays_as_we_do(ensemble, game, tmp_path, monkeypatch, steps=80)


@pytest.mark.parametrize("resize_first", [False, True])
def test_frames_are_resized_as_opencv_does(resize_first):
    frames = np.random.default_rng(0).integers(256, size=(1, 210, 160, 3), dtype=np.uint8)
    env_id = registered(lambda: Samples(spaces.Box(0, 255, frames.shape[1:], np.uint8)))
    view = Preprocessor(kind="grey", resize_first=resize_first)
    writer = PolicyWriter(llmens.build_ensemble([network(env_id, 0, view)], env_id)._policy, "uint8", draws=False)
    model = writer.graph.model(writer._preprocess(view), "grey", np.float32, [1, 84, 84])
    [[grey]] = open_session(model).run(None, {"observation": frames})
    errors = np.abs(grey - view.advance(None, type("State", (), {"frame": frames[0]})))
    assert errors.max() <= 1 and errors.mean() < 0.01  # a sum that ends in .5 may be rounded the other way


def test_every_layer_computes_what_torch_does():
    dense = [layers.Standardise(size=4, clip=1.5), layers.LayerNorm(channels=4), layers.Clip(limit=1.0)]
    activations = [[layers.Activation(name=name)] for name in layers.ACTIVATIONS]
    branches = [dense, [layers.Lookup(cuts=2, rows=4, outputs=3)], [layers.ToBounds(size=4, squash=True)], *activations]
    own = [layers.Gather(shape=[2, 3, 3]), layers.Conv(inputs=2, outputs=4, kernel=2, stride=2)]
    own += [layers.LayerNorm(channels=4, image=True), layers.Flatten(), layers.Branches(branches=branches)]
    torch.manual_seed(0)
    module, inputs = layers.build_network(own).requires_grad_(False), torch.randn(20, 18)
    given = {"0.order": torch.randperm(18).reshape(2, 3, 3), "4.1.0.features": torch.tensor([3, 1])}
    given |= {"4.1.0.strides": torch.tensor([1, 2]), "4.2.0.low": -torch.ones(4)}
    module.load_state_dict(
        {name: given.get(name, 0.2 + torch.rand(one.shape)) for name, one in module.state_dict().items()}
    )
    graph, weights = Graph(), {name: one.numpy() for name, one in module.state_dict().items()}
    output = write_layers(graph, own, weights, graph.input("x", np.float32, [18]), np.float32)[-1]
    [found] = open_session(graph.model(output, "y", np.float32, module(inputs).shape[1:])).run(
        None, {"x": inputs.numpy()}
    )
    np.testing.assert_allclose(found, module(inputs), atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "0 < state[0] <= state[1] or not state[1]",
        "state[0] // state[1] + state[0] % state[1] != -2 and true",
        "sqrt(state[0]) / state[1] >= min(1, abs(-state[1]), max(+state[0], 0)) * (state[0] == 2) - 1",
    ],
)
def test_a_condition_holds_where_the_interpreters_does(text):
    graph, states = Graph(), np.random.default_rng(0).integers(-3, 4, (200, 2)).astype(np.float32)
    holds = FormulaWriter(graph, graph.input("x", np.float32, [2]), []).condition(text)
    [found] = open_session(graph.model(holds, "y", bool, [1])).run(None, {"x": states})
    assert found[:, 0].tolist() == [bool(parse_formula(text, {}, 2)(state)) for state in states.tolist()]


def test_every_layer_on_vectors_computes_in_double_precision():
    own = [
        layers.Standardise(size=4, clip=1.5),
        layers.LayerNorm(channels=4),
        layers.Divide(by=2),
        layers.Clip(limit=1),
    ]
    branches = [[layers.Linear(inputs=4, outputs=4), layers.Activation(name=name)] for name in layers.ACTIVATIONS]
    own.append(layers.Branches(branches=[*branches, [layers.Lookup(cuts=2, rows=1, outputs=3)]]))
    module, inputs = layers.build_network(own).requires_grad_(False).double(), 1e9 + torch.randn(20, 4).double()
    module[0].mean += 1e9
    graph, weights = Graph(), {name: one.numpy() for name, one in module.state_dict().items()}
    output = write_layers(graph, own, weights, graph.input("x", np.float64, [4]), np.float64)[-1]
    [found] = open_session(graph.model(output, "y", np.float64, [39])).run(None, {"x": inputs.numpy()})
    np.testing.assert_allclose(found, module(inputs), atol=1e-5)


def scripted(preferences, actions):
    """Return the resources of members that always have these preferences."""
    env_id = registered(lambda: Samples(spaces.Box(-1, 1, (1,)), actions=actions))
    spec = AgentSpec(
        kind="values" if actions.dtype.kind == "i" else "actions",
        preprocessor=Preprocessor(kind="vector"),
        algorithm="",
    )
    own = [layers.Linear(inputs=1, outputs=len(preferences[0]))]
    weights = [{"0.weight": np.zeros((len(one), 1)), "0.bias": np.array(one, float)} for one in preferences]
    return llmens.build_ensemble([NetworkAgent(Checkpoint(spec, own, one)) for one in weights], env_id)._resources


def actions_of(resources, actor, epsilon=0.0, count=4000, draws=True):
    file = write_policy(FixedSpec(actors=[actor], epsilon=epsilon).build(resources), draws=draws)
    return open_session(file.model).run(None, {"observation": np.zeros((count, 1), np.float32)})[0]


@pytest.mark.parametrize(
    ("name", "temperature", "epsilon", "expected"),
    [
        ("agent0", None, 0.3, [0.8, 0.1, 0.1]),
        ("agent0", 1.0, 0, [0.5, 0.4, 0.1]),
        ("rank_vote", None, 0, [0.5, 0.5, 0]),
        ("aggregation", None, 0, [0, 1, 0]),
        ("boltzmann_add", 1.0, 0, [0.35, 0.5, 0.15]),
        ("boltzmann_multiply", 1.0, 0, np.array([0.0125, 0.096, 0.003]) / 0.1115),
        ("boltzmann_average", 1.0, 0, np.exp([0.35, 0.5, 0.15]) / np.exp([0.35, 0.5, 0.15]).sum()),
        ("sampled_vote", 1.0, 0, [0.3343, 0.5473, 0.1183]),  # summed over the 27 ballots
    ],
)
def test_a_file_that_draws_takes_each_action_as_often_as_the_policy(name, temperature, epsilon, expected):
    resources = scripted(np.log(SHARES[:, 0]), spaces.Discrete(3))
    actor = Actor(kind="member" if name == "agent0" else "committee", name=name, temperature=temperature)
    shares = np.bincount(actions_of(resources, actor, epsilon, 20_000), minlength=3) / 20_000
    assert shares == pytest.approx(expected, abs=0.012)


def test_a_file_that_draws_adds_noise_to_continuous_actions_and_explores_their_range():
    resources, actor = scripted([[1.0]], spaces.Box(-10, 30, (1,))), Actor(kind="member", name="agent0")
    noisy = actions_of(resources, actor.model_copy(update={"temperature": 0.1}))
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 2), abs=0.1)
    explored = (actions := actions_of(resources, actor, 0.5))[actions != 1]
    assert [len(explored) / 100, *np.quantile(explored, [0, 0.5, 1])] == pytest.approx([20, -10, 10, 30], abs=1.5)


def test_ranks_are_shared_in_ties_among_the_actions_of_chess():
    preferences = np.random.default_rng(0).integers(50, size=(3, 4672))
    actor = Actor(kind="committee", name="rank_vote")
    [found] = set(actions_of(scripted(preferences, spaces.Discrete(4672)), actor, count=64, draws=False))
    assert found == rankdata(preferences, axis=1).sum(axis=0).argmax()


def test_the_lines_run_without_llmens_and_those_of_the_other_format_without_opencv(tmp_path):
    ensemble = llmens.build_ensemble([network(CARTPOLE, seed) for seed in range(3)], CARTPOLE)
    ensemble.save(tmp_path / "llmens")
    llmens.load(tmp_path / "llmens").save(tmp_path / "onnx", "onnx")
    blocked = {"onnx": BLOCKED, "llmens": "import sys; sys.modules.update(cv2=None, ale_py=None)\n"}
    for name, first in blocked.items():
        code = first + lines(tmp_path / name)
        printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / name, capture_output=True, text=True)
        assert printed.stdout == f"{len(our_actions(ensemble, CARTPOLE, 500))}.0\n", printed.stderr
        assert len(lines(tmp_path / name).splitlines()) == 10


def test_an_export_keeps_the_users_readme_and_an_export_of_the_other_format(tmp_path):
    ensemble = llmens.build_ensemble([network(CARTPOLE, 0)], CARTPOLE)
    ensemble.save(tmp_path)
    (tmp_path / "contents.json").unlink()
    (tmp_path / "README.md").write_text("mine")
    ensemble.save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine" and (tmp_path / "README.llmens.md").exists()
    with pytest.raises(llmens.UserError, match="holds an export of another format"):
        ensemble.save(tmp_path, "onnx")


def test_odd_names_leave_the_readme_printable_and_its_lines_runnable(tmp_path, monkeypatch):
    env_id = registered(lambda **kwargs: gymnasium.make(CARTPOLE))
    llmens.build_ensemble([network(CARTPOLE, 0)], env_id, env_kwargs={"lambda": 0.5}).save(tmp_path)
    assert run_lines(tmp_path, monkeypatch)["score"] > 0
    score = Score(mean=1, low=None, high=None, episodes=1)
    origin = Origin(seed=0, score=score, best_single=score, sources={"a": "\x1b[2J\u202e`a.zip"})
    assert "`a`: `[2J 'a.zip`" in llmens_readme(Manifest.load(tmp_path).model_copy(update={"origin": origin}), {})


def test_an_environment_of_the_users_own_is_asked_for(tmp_path):
    ensemble = llmens.build_ensemble([network(CARTPOLE, 0)], lambda: gymnasium.make(CARTPOLE))
    with pytest.raises(llmens.UserError, match="Pass it as env="):
        ensemble.save(tmp_path, "onnx")
    with pytest.raises(llmens.UserError, match="was made for CartPole"):
        ensemble.save(tmp_path, "onnx", env=PENDULUM)
    ensemble.save(tmp_path, "onnx", env=gymnasium.make(CARTPOLE))
    assert "env = in_process_CartPoleEnv()" in lines(tmp_path)


def test_the_lines_end_an_episode_where_the_test_did(tmp_path, monkeypatch):
    _, file = saved(tmp_path, PPO, gymnasium.make(PENDULUM), net_arch=[16])
    ensemble = llmens.build_ensemble({"it": llmens.load_agent(file, PENDULUM)}, PENDULUM, "it")
    ensemble.save(tmp_path / "saved")
    manifest = tmp_path / "saved/ensemble.json"
    manifest.write_text(re.sub(r'"max_steps": null', '"max_steps": 7', manifest.read_text()))
    for form in ("llmens", "onnx"):
        llmens.load(tmp_path / "saved").save(tmp_path / form, form)
        assert run_lines(tmp_path / form, monkeypatch)["steps"] == 7
