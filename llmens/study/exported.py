"""An ensemble as a self-contained folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from gymnasium.spaces import flatdim

from llmens.agents.agent import Agent, Kind
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import FunctionAgent
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.agents.readers.formats import blank_input, check_checkpoint
from llmens.core.errors import UserError
from llmens.core.files import file_digest, read_contents, read_json, write_json
from llmens.core.settings import Name, Settings, parse
from llmens.envs.config import EnvConfig, EnvInfo, rebuild
from llmens.envs.state import StoredSnapshot
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.methods.gate import Gate
from llmens.methods.names import COMBINERS
from llmens.policies.ensemble import Ensemble
from llmens.policies.spec import PolicySpec
from llmens.situations.formula import state_size
from llmens.situations.labeller import Labeller, Situation
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import load_labeller
from llmens.situations.settings import LabellerName

MANIFEST = "ensemble.json"
LABELLER = "labeller.safetensors"
GATE = "gate.safetensors"


class ExportedMember(Settings):
    name: Name
    function: str | None = None
    """For the reader's information only: it is never imported."""
    kind: Kind = "values"


class Manifest(Settings):
    method: str
    recipe: PolicySpec
    members: list[ExportedMember]
    member_temperatures: dict[str, float]
    env: EnvConfig
    env_info: EnvInfo
    max_steps: int
    description: str = ""
    situations: list[Situation] = []
    """These two are kept only where an LLM labels in play."""

    def save(self, folder: Path) -> None:
        write_json(folder / MANIFEST, "ensemble", self.model_dump(mode="json"))


def member_path(folder: Path, name: str) -> Path:
    return folder / "agents" / f"{name}.safetensors"


def load_ensemble(
    folder: Path, functions: Mapping[str, Callable[[Any], Any]], llm: Mapping[str, Any] | None, device: str
) -> Ensemble:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} holds no {MANIFEST}. Write one with `llmens export STUDY DIR`.")
    try:
        manifest = parse(Manifest, read_json(folder / MANIFEST, "ensemble"), str(folder / MANIFEST))
        _check_files(folder, manifest)
        _check_recipe(manifest)
        pool = _pool(folder, manifest, functions, device)
        labeller = _labeller(folder, manifest, llm, device)
        if labeller:
            _check_labeller(manifest, labeller)
        gate = Gate.load(folder / GATE) if manifest.recipe.rule == "gate" else None
        if gate:
            _check_gate(manifest, pool, gate)
        return Ensemble(manifest.recipe, pool, labeller, gate)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, AssertionError) as error:
        # Besides the checks below, whatever takes in the files raises these when their contents do not fit.
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise UserError(
            f"{folder} is damaged, or mixes the files of two exports: {cause:.300}. Copy the whole folder again, or "
            "write it anew with `llmens export STUDY DIR`."
        ) from error


def _check_files(folder: Path, manifest: Manifest) -> None:
    names = [member_path(Path(), one.name).as_posix() for one in manifest.members if one.function is None]
    names += [LABELLER] * (manifest.recipe.labeller not in (None, "llm")) + [GATE] * (manifest.recipe.rule == "gate")
    digests = read_contents(folder) or {}  # exports of version 0.1 have none
    for name in names:
        if not (folder / name).is_file():
            raise ValueError(f"{name} is missing")
        if name in digests and digests[name] != file_digest(folder / name):
            raise ValueError(f"{name} is not the file that was exported")


def _check_recipe(manifest: Manifest) -> None:
    recipe, env = manifest.recipe, manifest.env_info
    names = [member.name for member in manifest.members]
    if recipe.rule not in ("fixed", "table", "online", "gate"):
        raise ValueError(f'the rule "{recipe.rule}" is never exported')
    if not recipe.actors or len(set(names)) < len(names):
        raise ValueError(f"{MANIFEST} names no actor, or one member twice")
    for actor in recipe.actors:
        if actor.kind == "committee" and not (actor.name in COMBINERS and names):
            raise ValueError(f'there is no combiner "{actor.name}", or it has no members')
        if absent := {*actor.members, *[actor.name] * (actor.kind == "member")} - set(names):
            raise ValueError(f'{MANIFEST} lacks the member "{min(absent)}"')
    if recipe.labeller not in (None, *get_args(LabellerName)):
        raise ValueError(f'there is no labeller "{recipe.labeller}"')
    if recipe.rule in ("table", "online") and recipe.labeller is None:
        raise ValueError(f'the rule "{recipe.rule}" has no labeller')
    if min([env.actions, *manifest.member_temperatures.values()]) <= 0:
        raise ValueError("the number of actions and the temperatures must be positive")
    if flatdim(rebuild(env.space)) != np.prod(env.shape):
        raise ValueError(f"the observation space does not have the shape {env.shape}")


def _check_labeller(manifest: Manifest, labeller: Labeller) -> None:
    recipe, count = manifest.recipe, len(labeller.situations)
    if recipe.rule == "table" and (len(recipe.table) != count or set(recipe.table) - set(range(len(recipe.actors)))):
        raise ValueError(f"its table does not name one of its actors for each of the labeller's {count} situations")
    if recipe.rule == "online" and not (
        recipe.memory and np.shape(recipe.memory.mean) == np.shape(recipe.memory.weight) == (count, len(recipe.actors))
    ):
        raise ValueError(f"it lacks a mean reward for each actor in each of the labeller's {count} situations")
    if labeller.looks_at == "state":  # one made for another environment cannot read this state
        labeller.label([StoredSnapshot(None, np.zeros(state_size(manifest.env_info)))])


def _check_gate(manifest: Manifest, pool: Pool, gate: Gate) -> None:
    env = pool.env
    features = [np.zeros((1, env.shape[0]), np.float32)] if env.kind == "vector" else []
    for actor in manifest.recipe.actors:
        if isinstance(agent := pool.agents[actor.name], NetworkAgent):
            features += agent.perceive([blank_input(agent.traits, env)])[0]
    try:
        fits = gate.values(features).shape == (1, env.actions)
    except RuntimeError:
        fits = False
    if not fits:
        raise ValueError("its gate was trained for other members")


def _pool(folder: Path, manifest: Manifest, functions: Mapping[str, Callable[[Any], Any]], device: str) -> Pool:
    agents: dict[str, Agent] = {}
    for member in manifest.members:
        if member.function is None:
            checkpoint = Checkpoint.load(path := member_path(folder, member.name))
            check_checkpoint(path, checkpoint, manifest.env_info)
            agents[member.name] = NetworkAgent(checkpoint, device)
        elif member.name in functions:
            agents[member.name] = FunctionAgent(
                functions[member.name], manifest.env_info.actions, member.kind, member.name
            )
        else:
            raise UserError(
                f'the member "{member.name}" is the function {member.function}, and a stored ensemble never imports '
                f'code. Import it yourself, and pass functions={{"{member.name}": ...}}.'
            )
    return Pool(agents, manifest.env_info, manifest.member_temperatures)


def _labeller(folder: Path, manifest: Manifest, llm: Mapping[str, Any] | None, device: str) -> Labeller | None:
    name = manifest.recipe.labeller
    if name != "llm":
        return load_labeller(name, folder / LABELLER) if name else None
    if llm is None:  # a stored file must not decide where a key is sent, or what is paid for
        raise UserError("this ensemble calls an LLM as it plays. Pass llm={...} with the `llm` section of params.yaml.")
    client = Llm(parse(LlmSettings, dict(llm), "llm="), folder / "cache", study="", stage="play", device=device)
    return LlmLabeller(client, manifest.env_info.name, manifest.description, manifest.situations)
