"""The bare state dicts that CleanRL's `dqn.py` and `dqn_atari.py` save."""

from pathlib import Path

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Divide
from llmens.agents.readers.conversion import Conversion
from llmens.agents.readers.foreign_files import UnsupportedError, read_tensors
from llmens.agents.readers.target_env import check_action_start
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor


def read_cleanrl(path: Path, member: FileMember, env: EnvInfo) -> Checkpoint:
    state = read_tensors(path, path.read_bytes())
    if (first := state.get("network.0.weight")) is None:
        raise UnsupportedError(path, "its architecture is not CleanRL's DQN (of Stable-Baselines3, give the whole zip)")
    check_action_start(path, member, env)
    network = Conversion(path, state)
    if first.ndim == 4:
        network.add(Divide(by=255.0))
        network.nature_convolutions("network")
        network.linear("network.7", "ReLU")
        stack = first.shape[1]
        view = Preprocessor(kind="grey", stack=stack, pad="repeat", max_pool=True, resize_first=True)
        traits = AgentSpec(
            kind="values",
            view=Preprocessor(kind="image")
            if env.shape == [84, 84, stack]
            else view,  # the environment has the wrappers
            algorithm="dqn",
            input_shape=[stack, 84, 84],
            actions=network.linear("network.9"),
            sticky=0.0,
            frame_skip=4,
            fire_on_new_life=True,
        )
    else:
        *hidden, last = network.sequence("network")
        for name in hidden:
            network.linear(name, "ReLU")
        actions = network.linear(last)
        traits = AgentSpec(
            kind="values",
            view=Preprocessor(kind="vector"),
            algorithm="dqn",
            input_shape=[first.shape[1]],
            actions=actions,
        )
    network.check_nothing_left()
    return Checkpoint(traits, network.layers, network.weights)
