"""The registry of readers, and the checks that an agent's file passes whichever of them reads it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.controller_agent import controller_checkpoint
from llmens.agents.networks import build_agent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.importers.cleanrl import read_cleanrl
from llmens.importers.foreign_files import check_file, unsupported
from llmens.importers.own_wrappers import build_wrapping, config_wrappers
from llmens.importers.sb3 import read_sb3
from llmens.importers.sources import AgentFiles, find_files
from llmens.importers.target_env import TargetEnv
from llmens.importers.zoo_config import read_zoo_config
from llmens.situations.rules_file import read_controller

Reader = Callable[[AgentFiles, FileMember, TargetEnv], Checkpoint | None]
"""Converts an agent's file without running anything in it. It returns None for a file of another format."""


def _read_ours(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    if files.agent.suffix.lower() != ".safetensors":
        return None
    checkpoint = Checkpoint.load(files.agent)
    if checkpoint.spec.vector_actions is None and env.info.action_space.kind == "multi_discrete":
        raise UserError(
            f"{files.agent} makes one discrete choice, but the actions of {env.info.name} are {env.action_space}. "
            "Use the environment that it was trained on."
        )
    return checkpoint


def _read_onnx(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    if files.agent.suffix.lower() != ".onnx":
        return None
    from llmens.importers.onnx_file import read_onnx  # only those who have such a file wait for the import

    return read_onnx(files, member, env)


def _read_controller(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint | None:
    if not member.is_controller:
        return None
    if members := (controller := read_controller(files.agent, env.info)).members:
        raise UserError(
            f"{files.agent} lets {members[0]} act, so it is no agent on its own. Give it and its members to "
            "`llmens ensemble`, where it plays as the method `controller`."
        )
    return controller_checkpoint(controller, env.info)


READERS: dict[str, Reader] = {
    'a Stable-Baselines3 zip (with "data" and "policy.pth" at its top)': read_sb3,
    "an .onnx file": _read_onnx,
    "a controller's .yaml": _read_controller,
    "a CleanRL PyTorch file": read_cleanrl,
    "our .safetensors": _read_ours,
}
"""The readers by the description of their format, in the order in which they are tried."""


def read_member(member: FileMember, root: Path, env: EnvConfig) -> Checkpoint:
    """Read a pool's entry, whose paths are relative to `root`."""
    return read_checkpoint(member, root, TargetEnv.of(env))


def read_checkpoint(member: FileMember, root: Path, env: TargetEnv) -> Checkpoint:
    """Read an agent's file with the first reader that knows its format, and check that it fits the environment."""
    files = find_files(member, root)
    check_file(files.agent)
    if (wrappers := member.observation_wrappers) is None:
        wrappers = config_wrappers(files.agent, read_zoo_config(files), env)
        if wrappers and not member.check_config:  # the environment may have them under other names
            with suppress(UserError):
                return read_checkpoint(member.model_copy(update={"observation_wrappers": []}), root, env)
    if wrappers:
        wrapping, wrapped = build_wrapping(files.agent, wrappers, env)
        checkpoint = _read_any(files, member, wrapped).with_wrapping(wrapping)
    else:
        checkpoint = _read_any(files, member, env)
        checkpoint = checkpoint.with_code(partial(_refuse_code, files.agent, checkpoint))
    check_checkpoint(files.agent, checkpoint, env.info)
    return checkpoint if member.check_score else replace(checkpoint, record=None)


def _read_any(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    for reader in READERS.values():
        if checkpoint := reader(files, member, env):
            break
    else:
        raise unsupported(files.agent, f"it is not {' or '.join(READERS)}")
    has_settings = member.statistics not in (None, "none") or member.frame_stack or member.padding
    if has_settings and reader not in (read_sb3, _read_onnx):
        raise UserError(
            f"{files.agent} is no Stable-Baselines3 zip, so the settings statistics, frame_stack and padding do not "
            "apply to it. Remove them from this agent."
        )
    return checkpoint


def _refuse_code(path: Path, checkpoint: Checkpoint, reference: str) -> NoReturn:
    wrapping = checkpoint.spec.preprocessor.wrapping
    assert wrapping
    raise UserError(
        f"{path} plays behind the wrapper {reference}, and code that a file names is never imported. If you trust that "
        f"code, give the agent the setting `observation_wrappers: {list(wrapping.wrappers)}`."
    )


def check_checkpoint(path: Path, checkpoint: Checkpoint, env: EnvInfo) -> None:
    """Refuse a checkpoint that cannot give one finite number for each of the environment's actions."""
    if not all(np.isfinite(array).all() for array in checkpoint.weights.values()):
        raise UserError(f"{path} has weights that are not finite: its training diverged. Use an earlier checkpoint.")
    try:
        agent = build_agent(checkpoint, env)
        Pool({str(path): agent}, env)  # refuses an agent that was trained for other observations or actions
        if checkpoint.onnx:  # its reader has run it
            return
        shape = agent.preferences([blank_input(checkpoint.spec, env)]).shape
    except (RuntimeError, KeyError, IndexError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise unsupported(path, f"its layers do not fit each other or the observation ({cause})") from error
    if shape != (1, env.actions):
        raise UserError(f"{path} gives {shape[-1]} numbers, but {env.name} has {env.actions} actions.")


def blank_input(spec: AgentSpec, env: EnvInfo) -> NDArray[np.uint8]:
    return np.zeros(spec.input_shape or spec.preprocessor.shape(env), np.uint8)
