"""ONNX files, as Stable-Baselines3's guide and other tools export them, against the networks that they came from."""

import os
import shutil

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import DQN, PPO, SAC, TD3

import llmens
from llmens.agents.agent import FileMember
from llmens.envs.config import EnvConfig
from llmens.importers.sources import member_files
from llmens.workspace.agent_import import ensemble_params, pool_entries, prepare_workspace
from tests.importers.models import (
    CARTPOLE,
    CELLS,
    DICT,
    GOAL,
    IMAGE,
    MASKED,
    MULTI,
    NOISE,
    PENDULUM,
    SHIFTED,
    as_in_the_guide,
    export,
    model_of,
    our_actions,
    own_actions,
    vec_env,
)


def played(path, env, **settings):
    return our_actions(llmens.build_ensemble([llmens.load_agent(path, env, **settings)], env, "agent0"), env)


def preferences(agent, env, observation):
    ensemble = llmens.build_ensemble([agent], env, "agent0")
    return ensemble._policy.pool.preferences("agent0", ensemble.predict(observation)[1])[0]


@pytest.mark.parametrize(
    ("algorithm", "env", "policy"),
    [
        (PPO, NOISE, "MlpPolicy"),
        (PPO, PENDULUM, "MlpPolicy"),
        (PPO, MULTI, "MlpPolicy"),
        (PPO, IMAGE, "CnnPolicy"),
        (PPO, CELLS, "MlpPolicy"),
        (DQN, NOISE, "MlpPolicy"),
        (SAC, PENDULUM, "MlpPolicy"),
        (TD3, PENDULUM, "MlpPolicy"),
    ],
)
def test_the_guides_export_needs_no_setting(tmp_path, algorithm, env, policy):
    model = model_of(algorithm, vec_env(env), policy)
    assert played(as_in_the_guide(model, tmp_path), env) == pytest.approx(own_actions(model), abs=1e-4)


@pytest.mark.parametrize("wrappers", [["normalise", "stack"], ["stack", "normalise"]])
def test_statistics_and_a_stack_are_asked_for_and_applied(wrappers, tmp_path):
    model = model_of(PPO, vec_env(PENDULUM, *wrappers))
    path, statistics = as_in_the_guide(model, tmp_path), tmp_path / "vecnormalize.pkl"
    model.get_vec_normalize_env().save(statistics)
    with pytest.raises(llmens.UserError, match="frame_stack: 3"):
        played(path, PENDULUM)
    with pytest.raises(llmens.UserError, match="statistics: none"):
        played(path, PENDULUM, frame_stack=3)
    assert played(path, PENDULUM, frame_stack=3, statistics=statistics) == pytest.approx(own_actions(model), abs=1e-4)


def test_a_graph_may_have_a_wrapper_of_its_own(tmp_path):
    model = model_of(SAC, TimeFeatureWrapper(gymnasium.make(PENDULUM)))
    actions = played(as_in_the_guide(model, tmp_path), PENDULUM, observation_wrappers="TimeFeatureWrapper")
    assert actions == pytest.approx(own_actions(model), abs=1e-4)


def test_a_dict_is_matched_by_names_or_by_the_setting(tmp_path):
    model = model_of(PPO, vec_env(DICT, "normalise"), "MultiInputPolicy")
    model.get_env().save(statistics := tmp_path / "statistics.pkl")
    blanks = torch.zeros(1, 3), torch.zeros(1, 3), torch.zeros(1, dtype=torch.int64)

    def act(speed, place, gear):
        return model.policy({"speed": speed, "place": place, "gear": gear}, deterministic=True)

    path = export(tmp_path, act, dict(zip(["obs_speed", "place", "x"], blanks, strict=True)), policy=model.policy)
    assert np.array_equal(played(path, DICT, statistics=statistics), own_actions(model))
    path = export(tmp_path, act, dict(zip("abc", blanks, strict=True)), policy=model.policy)
    with pytest.raises(llmens.UserError, match="`inputs: "):
        played(path, DICT, statistics=statistics)
    assert np.array_equal(played(path, DICT, statistics=statistics, inputs={"a": "speed"}), own_actions(model))


@pytest.mark.parametrize("blank", [torch.zeros(4), torch.zeros(5, 4), torch.zeros(1, 4, dtype=torch.float64)])
def test_scores_need_their_kind_unless_the_graph_shows_it(tmp_path, blank):
    path = export(tmp_path, lambda seen: seen[..., :2] * 2, {"x": blank}, ["y"])
    with pytest.raises(llmens.UserError, match="kind: values"):
        llmens.load_agent(path, CARTPOLE)
    with pytest.raises(llmens.UserError, match="sum to 1"):
        llmens.load_agent(path, CARTPOLE, kind="probabilities")
    assert preferences(llmens.load_agent(path, CARTPOLE, kind="values"), CARTPOLE, [1, 2, 0, 0]).tolist() == [2, 4]
    path = export(tmp_path, lambda seen: seen[..., :2].softmax(-1), {"x": blank}, ["y"])
    agent = llmens.load_agent(path, CARTPOLE)
    assert agent.spec.kind == "logits"
    assert np.exp(preferences(agent, CARTPOLE, [0, np.log(3), 0, 0])) == pytest.approx([0.25, 0.75])


def test_one_of_several_outputs_must_be_named(tmp_path):
    path = export(tmp_path, lambda seen: (seen[:, :2], seen[:, 2:]), {"x": torch.zeros(1, 4)}, ["q_values", "logits"])
    with pytest.raises(llmens.UserError, match="output: q_values"):
        llmens.load_agent(path, CARTPOLE)
    agent = llmens.load_agent(path, CARTPOLE, output="logits")
    assert agent.spec.kind == "logits" and preferences(agent, CARTPOLE, [1, 2, 3, 4]).tolist() == [3, 4]


def test_continuous_actions_need_their_range(tmp_path):
    path = export(tmp_path, lambda seen: seen[:, 2:] / 2, {"x": torch.zeros(1, 3)})
    with pytest.raises(llmens.UserError, match="action_range: unit"):
        llmens.load_agent(path, PENDULUM)
    for action_range, expected in {"unit": [1, 2], "env": [0.5, 2]}.items():
        agent = llmens.load_agent(path, PENDULUM, action_range=action_range)
        assert [preferences(agent, PENDULUM, [0, 0, speed])[0] for speed in (1, 7)] == expected


def test_pixels_need_their_range_unless_they_are_bytes(tmp_path):
    image = np.zeros((36, 40, 3), np.uint8)
    image[1, 2] = 51, 102, 255
    path = export(
        tmp_path, lambda seen: seen[:, 1, 2].float(), {"x": torch.zeros(1, 36, 40, 3, dtype=torch.uint8)}, ["logits"]
    )
    assert preferences(llmens.load_agent(path, IMAGE), IMAGE, image).tolist() == [51, 102, 255]
    path = export(tmp_path, lambda seen: seen[:, :, 1, 2], {"x": torch.zeros(1, 3, 36, 40)}, ["logits"])
    with pytest.raises(llmens.UserError, match="pixel_range: 1"):
        llmens.load_agent(path, IMAGE)
    assert preferences(llmens.load_agent(path, IMAGE, pixel_range=1), IMAGE, image) == pytest.approx([0.2, 0.4, 1])


def test_a_graph_like_ml_agents_gets_its_mask_and_its_memory_also_from_an_export(tmp_path):
    def act(seen, masks, memory):
        """Take the first allowed action in the first 6 steps, and then the last."""
        scores = masks * (10 + torch.arange(5) * (memory[:, 0] - 5.5).sign()) + 0 * seen[:, :1]
        return torch.tensor([3.0]), scores.multinomial(1), scores.argmax(1, keepdim=True), memory + 1

    inputs = {"obs_0": torch.zeros(1, 4), "action_masks": torch.ones(1, 5), "recurrent_in": torch.zeros(1, 1, 1)}
    path = export(
        tmp_path, act, inputs, ["version_number", "discrete_actions", "deterministic_discrete_actions", "recurrent_out"]
    )
    llmens.build_ensemble([llmens.load_agent(path, MASKED)], MASKED).save(tmp_path / "out")
    path.unlink()
    ensemble = llmens.load(tmp_path / "out")
    for _ in range(2):
        assert our_actions(ensemble, MASKED).tolist() == [0, 1, 2] * 2 + [3, 4, 2] * 2


@pytest.mark.parametrize("env", [CARTPOLE, PENDULUM])
def test_sampled_actions_are_refused(tmp_path, env):
    path = as_in_the_guide(model_of(PPO, vec_env(env)), tmp_path, deterministic=False)
    with pytest.raises(llmens.UserError, match="deterministic=True"):
        llmens.load_agent(path, env)


def with_data_file(path, location="agent.onnx.data"):
    """Rewrite a file as torch's default exporter writes it."""
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location, size_threshold=64)
    return path.with_name(location)


def test_weights_in_a_data_file_are_read_and_go_into_a_workspace_and_an_export(tmp_path):
    (originals := tmp_path / "originals").mkdir()
    data = with_data_file(path := as_in_the_guide(model := model_of(PPO, vec_env(NOISE)), originals), "weights.bin")
    assert member_files(FileMember(file=str(path)), tmp_path) == [path, data]
    study, content = ensemble_params(pool_entries([str(path)], {}), EnvConfig(id=NOISE))
    (tmp_path / "study").mkdir()
    prepare_workspace(tmp_path / "study", study, content, lambda root, text: (root / "params.yaml").write_text(text))
    llmens.build_ensemble([llmens.load_agent(path, NOISE)], NOISE, "agent0").save(tmp_path / "export")
    shutil.rmtree(originals)
    assert np.array_equal(played(tmp_path / "study" / content["pools"]["agents"][0]["file"], NOISE), own_actions(model))
    assert np.array_equal(our_actions(llmens.load(tmp_path / "export"), NOISE), own_actions(model))


def test_a_data_file_must_be_whole_and_in_the_graphs_own_folder(tmp_path):
    (folder := tmp_path / "agent").mkdir()
    data = with_data_file(path := as_in_the_guide(model_of(PPO, vec_env(NOISE)), folder))
    outside = data.rename(tmp_path / data.name)
    with pytest.raises(llmens.UserError, match=r"agent\.onnx\.data, which is missing"):
        llmens.load_agent(path, NOISE)
    data.write_bytes(outside.read_bytes()[:100])
    with pytest.raises(llmens.UserError, match="cut off"):
        llmens.load_agent(path, NOISE)
    data.unlink()
    data.symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for location in (data.name, f"../{data.name}", str(outside)):
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(model.SerializeToString())
        with pytest.raises(llmens.UserError, match="only a plain file in its own folder"):
            llmens.load_agent(path, NOISE)
        assert member_files(FileMember(file=str(path)), tmp_path) == [path]


@pytest.mark.parametrize(
    ("env", "observation", "expected"), [(CARTPOLE, [1, 2, 3, 4], [1, 2]), (PENDULUM, [0.25, -1, 0], [0.5])]
)
def test_rllibs_graph_gives_logits_or_a_mean_from_minus_one_to_one(tmp_path, env, observation, expected):
    inputs = {"obs": torch.zeros(1, len(observation)), "state_ins": torch.ones(1, dtype=torch.float64)}
    path = export(tmp_path, lambda seen, state: (seen[:, :2], state), inputs, ["output", "state_outs"])
    agent = llmens.load_agent(path, env)
    assert preferences(agent, env, observation).tolist() == expected
    llmens.build_ensemble([agent], env, "agent0").save(tmp_path / "out", "onnx")  # it is not taken to be recurrent
    assert np.array_equal(played(tmp_path / "out/policy.onnx", env), played(path, env))


def test_rllibs_recurrent_graph_is_refused(tmp_path):
    inputs = {"obs": torch.zeros(1, 4), "state_ins": torch.zeros(1, 2), "seq_lens": torch.zeros(1, 2)}
    path = export(tmp_path, lambda seen, h, c: (seen[:, :2] + h * c, h + 1), inputs, ["output", "state_outs"])
    with pytest.raises(llmens.UserError, match="recurrent model for whole batches"):
        llmens.load_agent(path, CARTPOLE)


def test_the_sensors_of_ml_agents_share_one_box_in_the_order_of_their_numbers(tmp_path):
    inputs = {"obs_1": torch.zeros(1, 3), "obs_0": torch.zeros(1, 1)}
    path = export(tmp_path, lambda second, first: torch.cat([first, second[:, 1:2]], 1), inputs, ["logits"])
    assert preferences(llmens.load_agent(path, CARTPOLE), CARTPOLE, [1, 2, 3, 4]).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("env", "wrappers", "settings"),
    [(GOAL, [], {}), (PENDULUM, ["normalise", "stack"], {"frame_stack": 3}), (IMAGE, [], {}), (SHIFTED, [], {})],
)
def test_our_own_export_is_read_back(tmp_path, env, wrappers, settings):
    model = model_of(PPO, vec_env(env, *wrappers), "MultiInputPolicy" if env == GOAL else "MlpPolicy")
    model.save(tmp_path / "agent.zip")
    if wrappers:
        model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    agent = llmens.load_agent(tmp_path / "agent.zip", env, shift_actions=True, **settings)
    llmens.build_ensemble([agent], env, "agent0").save(tmp_path / "out", "onnx")
    expected = own_actions(model) - (env == SHIFTED)
    assert played(tmp_path / "out/policy.onnx", env) == pytest.approx(expected, abs=1e-4)


def test_custom_operators_are_never_used(tmp_path):
    whole = onnx.load(path := as_in_the_guide(model_of(PPO, vec_env(NOISE)), tmp_path))
    whole.graph.node[0].domain = whole.opset_import.add(domain="mine", version=1).domain
    onnx.save(whole, path)
    with pytest.raises(llmens.UserError, match="standard operators"):
        llmens.load_agent(path, NOISE)


def test_a_damaged_file_or_another_environment_is_refused(tmp_path):
    variables = dict(os.environ)
    path = as_in_the_guide(model_of(PPO, vec_env(CARTPOLE)), tmp_path)
    with pytest.raises(llmens.UserError, match="environment that it was trained on"):
        llmens.load_agent(path, "Acrobot-v1")
    assert dict(os.environ) == variables
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(llmens.UserError, match="cut off"):
        llmens.load_agent(path, CARTPOLE)
