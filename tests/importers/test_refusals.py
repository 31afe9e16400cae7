import base64
import pickle
import zipfile

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from llmens.agents.agent import AgentSpec, check_compatible
from llmens.core.errors import UserError
from llmens.envs.preprocessing import Preprocessor
from llmens.importers import foreign_files
from tests.importers.foreign import cleanrl_network, info, read, rewrite, saved


def refused(path, cause, env="CartPole-v1", named=None):
    with pytest.raises(UserError, match=cause) as raised:
        read(path, env)
    assert str(named or path) in str(raised.value)


class Doubled(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class Marker:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def marker(tmp_path):
    pickle.loads(pickle.dumps(Marker(tmp_path / "proof"))).close()
    assert (tmp_path / "proof").exists()
    return Marker(tmp_path / "marker")


def test_pickles_in_a_zips_data_are_not_run(tmp_path, marker):
    _, path = saved(tmp_path, PPO, activation_fn=nn.ReLU)
    planted = {":serialized:": base64.b64encode(pickle.dumps(marker)).decode()}
    rewrite(path, data=lambda data: {key: v | planted if isinstance(v, dict) else v for key, v in data.items()})
    assert read(path).layers[1].name == "ReLU"
    assert not marker.path.exists()


def test_pickles_among_weights_are_not_run(tmp_path, marker):
    _, path = saved(tmp_path, PPO)
    rewrite(path, state=lambda state: {**state, "extra": marker})
    torch.save({"network.0.weight": marker}, tmp_path / "dqn.cleanrl_model")
    refused(path, "pickled code")
    refused(tmp_path / "dqn.cleanrl_model", "pickled code")
    assert not marker.path.exists()


def test_pickles_among_statistics_and_tags_in_the_config_are_not_run(tmp_path, marker):
    _, path = saved(tmp_path, PPO)
    env = VecNormalize(make_vec_env("CartPole-v1"))
    env.extra = marker
    env.save(tmp_path / "vecnormalize.pkl")
    (tmp_path / "config.yml").write_text(f"normalize: true\nx: !!python/object/apply:io.open ['{marker.path}', w]")
    assert read(path).layers[0].op == "standardise"
    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(marker))
    refused(path, "no VecNormalize statistics", named=tmp_path / "vecnormalize.pkl")
    assert not marker.path.exists()


@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: b"", "empty"),
        (lambda content: content[:200] + b"x" * 50 + content[250:], "damaged"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (lambda content: b"<!DOCTYPE html>", "not a Stable-Baselines3 zip"),
    ],
)
def test_broken_files(tmp_path, alter, cause):
    _, path = saved(tmp_path, DQN)
    path.write_bytes(alter(path.read_bytes()))
    refused(path, cause)


def test_other_zips(tmp_path):
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    refused(tmp_path / "notes.zip", "at its top")
    with zipfile.ZipFile(tmp_path / "notes.zip", "a") as archive:
        archive.writestr("data", "{}")
    refused(tmp_path / "notes.zip", "no policy.pth: SBX")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda folder: saved(folder, PPO, "Pendulum-v1"), "continuous actions"),
        (lambda folder: saved(folder, RecurrentPPO, policy="MlpLstmPolicy", lstm_hidden_size=4), "recurrent"),
        (lambda folder: saved(folder, PPO, features_extractor_class=Doubled), "custom feature extractor"),
        (lambda folder: saved(folder, PPO, activation_fn=nn.Softsign), "activation .*Softsign"),
        (lambda folder: saved(folder, PPO, "MountainCar-v0"), "3 actions, but CartPole has 2"),
    ],
)
def test_unsupported_agents(tmp_path, save, cause):
    refused(save(tmp_path)[1], cause)


@pytest.mark.parametrize(
    ("trained", "played", "cause"),
    [("MountainCar-v0", "Acrobot-v1", r"shape \[2\].*shape \[6\]"), ("Acrobot-v1", "MountainCar-v0", "frame_stack: 3")],
)
def test_another_observation_is_not_taken_for_a_stack(tmp_path, trained, played, cause):
    refused(saved(tmp_path, DQN, trained)[1], cause, played)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action_net.bias": torch.tensor([0.0, np.nan])}, "not finite"),
        ({"mlp_extractor.norm.weight": torch.ones(4)}, "mlp_extractor.norm.weight"),
        ({"action_net.weight": torch.ones(2, 7)}, "do not fit"),
        ({"huge": torch.ones(1).expand(10**10)}, "limit of 1,000,000,000"),
    ],
)
def test_unsound_weights(tmp_path, change, cause):
    _, path = saved(tmp_path, PPO)
    rewrite(path, state=lambda state: state | change)
    refused(path, cause)


def test_a_zip_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    _, path = saved(tmp_path, PPO)
    rewrite(path, state=lambda state: state | {"padding": torch.zeros(500_000)})
    monkeypatch.setattr(foreign_files, "MAX_UNPACKED_BYTES", 1_000_000)
    assert path.stat().st_size < 1_000_000
    refused(path, "limit of 1,000,000")


def test_cleanrl_files_that_are_not_dqns_for_this_environment(tmp_path):
    state, path = cleanrl_network(atari=False).state_dict(), tmp_path / "agent.pt"
    for content, cause in [(state | {"actor.weight": torch.ones(2, 2)}, "actor"), ({"args": {}}, "other than")]:
        torch.save(content, path)
        refused(path, cause)
    torch.save(state, path)
    refused(path, "2 actions, but Acrobot has 3", "Acrobot-v1")


def test_a_network_of_nested_blocks_is_not_taken_for_cleanrls_dqn(tmp_path):
    torch.save({"network.0.fc.weight": torch.ones(2, 4), "network.0.fc.bias": torch.ones(2)}, tmp_path / "agent.pt")
    refused(tmp_path / "agent.pt", "not that of CleanRL's DQN")


def test_missing_statistics_that_the_zoos_config_asks_for(tmp_path):
    _, path = saved(tmp_path, DQN)
    (tmp_path / "config.yml").write_text("!!python/object/apply:collections.OrderedDict\n- - - normalize\n    - true\n")
    refused(path, "vecnormalize.pkl")


def test_missing_cut_off_or_foreign_statistics_without_a_config(tmp_path):
    path, statistics = tmp_path / "agent.zip", tmp_path / "vecnormalize.pkl"
    A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))).learn(5).save(path)
    refused(path, "normalised observations")
    VecNormalize(make_vec_env("MountainCar-v0")).save(statistics)
    refused(path, "takes 4 values, but the statistics found with it are for 2")
    statistics.write_bytes(statistics.read_bytes()[:300])
    refused(path, "cut off", named=statistics)


def test_frame_skip_is_refused_and_sticky_actions_are_reported():
    view = Preprocessor(kind="grey", stack=4)
    spec = AgentSpec(
        kind="values", preprocessor=view, algorithm="dqn", input_shape=[4, 84, 84], sticky=0.0, frame_skip=4
    )
    game = info("ALE/Breakout-v5")
    [notice] = check_compatible("zoo", spec, game)
    assert "zoo was trained with sticky actions at 0 and plays with 0.25" in notice
    assert check_compatible("zoo", spec, game.model_copy(update={"sticky": 0.0})) == []
    with pytest.raises(UserError, match=r'"ALE/Breakout-v5" with env_kwargs: \{frameskip: 4\}'):
        check_compatible("zoo", spec, game.model_copy(update={"frame_skip": 1}))
    with pytest.raises(UserError, match=r"CartPole gives shape \[4\]"):
        check_compatible("zoo", spec, info())
