"""From any agent file that we know to a checkpoint that fits the environment, or to the reason why not."""

from pathlib import Path

import numpy as np

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.cleanrl import read_cleanrl
from llmens.agents.fit import check_fit
from llmens.agents.foreign_files import MAX_UNPACKED_BYTES, ZIP_SIGNATURE, UnsupportedError, file_start, open_zip
from llmens.agents.network_agent import NetworkAgent
from llmens.agents.sb3 import read_sb3
from llmens.agents.sources import member_files
from llmens.config.members import FileMember
from llmens.envs.make import env_info
from llmens.envs.spec import EnvInfo, EnvSpec
from llmens.errors import UserError

_OLD_TORCH_SIGNATURE = b"\x80\x02\x8a\x0a"  # before PyTorch 1.6 its files were not zips


def read_member(member: FileMember, root: Path, env: EnvSpec) -> Checkpoint:
    """Read a pool's entry, whose paths are relative to `root`."""
    return read_checkpoint(member_files(member, root)[0], env_info(env))


def read_checkpoint(path: Path, env: EnvInfo) -> Checkpoint:
    """Read a Stable-Baselines3 zip, a CleanRL DQN or one of our own files. Nothing in them is run."""
    checkpoint = _read(path, env)
    check_fit(str(path), checkpoint.traits, env)
    if not all(np.isfinite(array).all() for array in checkpoint.weights.values()):
        raise UserError(f"{path} has weights that are not finite: its training diverged. Use an earlier checkpoint.")
    _try_once(path, checkpoint, env)
    return checkpoint


def _read(path: Path, env: EnvInfo) -> Checkpoint:
    start = file_start(path, MAX_UNPACKED_BYTES)
    if path.suffix.lower() == ".safetensors":
        return Checkpoint.load(path)
    if start.startswith(_OLD_TORCH_SIGNATURE):
        return read_cleanrl(path)
    if not start.startswith(ZIP_SIGNATURE):
        raise UnsupportedError(path, "it is not a Stable-Baselines3 zip, a CleanRL PyTorch file or our .safetensors")
    with open_zip(path, path) as archive:
        names = archive.namelist()
        if "data" in names and "policy.pth" in names:
            return read_sb3(path, archive, env)
    if any(name.endswith("/data.pkl") for name in names):
        return read_cleanrl(path)
    raise UnsupportedError(path, 'the zip lacks the "data" and "policy.pth" that Stable-Baselines3 saves at its top')


def _try_once(path: Path, checkpoint: Checkpoint, env: EnvInfo) -> None:
    blank = np.zeros(checkpoint.traits.view.shape(env), np.uint8)
    try:
        shape = NetworkAgent(checkpoint).preferences([blank]).shape
    except (RuntimeError, KeyError, IndexError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UnsupportedError(path, f"its layers do not fit each other or the observation ({cause})") from error
    if shape != (1, env.actions):
        raise UserError(f"{path} gives {shape[-1]} numbers, but {env.name} has {env.actions} actions.")
