"""From any agent file that we know to a checkpoint that fits the environment, or to the reason why not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.agents.readers.cleanrl import read_cleanrl
from llmens.agents.readers.foreign_files import (
    MAX_UNPACKED_BYTES,
    ZIP_SIGNATURE,
    UnsupportedError,
    file_start,
    open_zip,
)
from llmens.agents.readers.sb3 import read_sb3
from llmens.agents.readers.sources import AgentFiles, find_files
from llmens.agents.readers.target_env import TargetEnv
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig, EnvInfo

_OLD_TORCH_SIGNATURE = b"\x80\x02\x8a\x0a"  # before PyTorch 1.6 its files were not zips


def read_member(member: FileMember, root: Path, env: EnvConfig) -> Checkpoint:
    """Read a pool's entry, whose paths are relative to `root`."""
    return read_checkpoint(member, root, TargetEnv.of(env))


def read_checkpoint(member: FileMember, root: Path, env: TargetEnv) -> Checkpoint:
    """Read a Stable-Baselines3 zip, a CleanRL DQN or one of our own files. Nothing in them is run."""
    files = find_files(member, root)
    checkpoint = _read(files, member, env)
    check_checkpoint(files.agent, checkpoint, env.info)
    return checkpoint if member.check_score else replace(checkpoint, record=None)


def check_checkpoint(path: Path, checkpoint: Checkpoint, env: EnvInfo) -> None:
    """Refuse a checkpoint that cannot give one finite number for each of the environment's actions."""
    if not all(np.isfinite(array).all() for array in checkpoint.weights.values()):
        raise UserError(f"{path} has weights that are not finite: its training diverged. Use an earlier checkpoint.")
    _try_once(path, checkpoint, env)


def _read(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    path = files.agent
    start = file_start(path, MAX_UNPACKED_BYTES)
    if start.startswith(ZIP_SIGNATURE):
        with open_zip(path, path) as archive:
            names = archive.namelist()
            if "data" in names and "policy.pth" in names:
                return read_sb3(files, archive, member, env)
        if not any(name.endswith("/data.pkl") for name in names):
            raise UnsupportedError(path, 'the zip lacks the "data" and "policy.pth" of Stable-Baselines3 at its top')
        checkpoint = read_cleanrl(path, member, env.info)
    elif start.startswith(_OLD_TORCH_SIGNATURE):
        checkpoint = read_cleanrl(path, member, env.info)
    elif path.suffix.lower() == ".safetensors":
        checkpoint = Checkpoint.load(path)
    else:
        raise UnsupportedError(path, "it is not a Stable-Baselines3 zip, a CleanRL PyTorch file or our .safetensors")
    if member.statistics not in (None, "none") or member.frame_stack or member.padding:
        raise UserError(
            f"{path} is no Stable-Baselines3 zip, so the settings statistics, frame_stack and padding do not apply to "
            "it. Remove them from this agent."
        )
    return checkpoint


def blank_input(traits: AgentSpec, env: EnvInfo) -> NDArray[np.uint8]:
    return np.zeros(traits.input_shape or traits.view.shape(env), np.uint8)


def _try_once(path: Path, checkpoint: Checkpoint, env: EnvInfo) -> None:
    try:
        agent = NetworkAgent(checkpoint)
        Pool({str(path): agent}, env)  # refuses an agent that was trained for other observations or actions
        shape = agent.preferences([blank_input(checkpoint.traits, env)]).shape
    except (RuntimeError, KeyError, IndexError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UnsupportedError(path, f"its layers do not fit each other or the observation ({cause})") from error
    if shape != (1, env.actions):
        raise UserError(f"{path} gives {shape[-1]} numbers, but {env.name} has {env.actions} actions.")
