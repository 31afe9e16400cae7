"""The bare state dicts that CleanRL's `dqn.py` and `dqn_atari.py` save."""

from typing import Any

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Divide
from llmens.agents.readers.conversion import Conversion
from llmens.agents.readers.foreign_files import read_tensors, starts_with, unsupported, zip_entries
from llmens.agents.readers.sources import AgentFiles
from llmens.agents.readers.target_env import TargetEnv, check_action_start
from llmens.envs.preprocessing import Preprocessor

_OLD_TORCH_SIGNATURE = b"\x80\x02\x8a\x0a"  # before PyTorch 1.6 its files were not zips


def read_cleanrl(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    """Read any file of `torch.save`, and refuse one that holds another network."""
    path = files.agent
    if not (starts_with(path, _OLD_TORCH_SIGNATURE) or any(name.endswith("/data.pkl") for name in zip_entries(path))):
        return None
    state = read_tensors(path, path.read_bytes())
    if (first := state.get("network.0.weight")) is None:
        raise unsupported(path, "its architecture is not CleanRL's DQN (of Stable-Baselines3, give the whole zip)")
    check_action_start(path, member, env.info)
    network = Conversion(path, state)
    if first.ndim == 4:
        network.add(Divide(by=255.0))
        network.nature_convolutions("network")
        network.linear("network.7", "ReLU")
        actions, shape = network.linear("network.9"), [first.shape[1], 84, 84]
        view = Preprocessor(kind="grey", stack=shape[0], pad="repeat", max_pool=True, resize_first=True)
        if env.info.shape == [84, 84, shape[0]]:  # the environment has the wrappers
            view = Preprocessor(kind="image")
        atari: dict[str, Any] = {"sticky": 0.0, "frame_skip": 4, "fire_on_new_life": True}
    else:
        *hidden, last = network.sequence("network")
        for name in hidden:
            network.linear(name, "ReLU")
        actions, shape = network.linear(last), [first.shape[1]]
        view, atari = Preprocessor(kind="vector"), {}
    network.check_nothing_left()
    spec = AgentSpec(kind="values", view=view, algorithm="dqn", input_shape=shape, actions=actions, **atari)
    return Checkpoint(spec, network.layers, network.weights)
