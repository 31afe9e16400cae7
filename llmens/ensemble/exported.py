"""An ensemble as a self-contained folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from llmens.agents.agent import Agent, Kind
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.function_agent import FunctionAgent
from llmens.agents.network_agent import NetworkAgent
from llmens.agents.pool import Pool
from llmens.config.llm import LlmSettings
from llmens.config.members import Name
from llmens.config.strict import Settings, parse
from llmens.ensemble.gate import Gate
from llmens.ensemble.playable import Ensemble
from llmens.ensemble.recipe import Recipe
from llmens.envs.spec import EnvInfo, EnvSpec
from llmens.errors import UserError
from llmens.files import read_json, write_json
from llmens.llm.client import Llm
from llmens.situations.labeller import Labeller, Situation
from llmens.situations.llm_labeller import LlmLabeller
from llmens.situations.stored import load_labeller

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
    recipe: Recipe
    members: list[ExportedMember]
    member_temperatures: dict[str, float]
    env: EnvSpec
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
        if (folder / "ensemble" / MANIFEST).is_file():  # the workspace that `llmens ensemble` made
            return load_ensemble(folder / "ensemble", functions, llm, device)
        raise UserError(f"{folder} holds no {MANIFEST}. Write one with `llmens export STUDY DIR`.")
    manifest = parse(Manifest, read_json(folder / MANIFEST, "ensemble"), str(folder / MANIFEST))
    agents: dict[str, Agent] = {}
    for member in manifest.members:
        if member.function is None:
            agents[member.name] = NetworkAgent(Checkpoint.load(member_path(folder, member.name)), device)
        elif member.name in functions:
            agents[member.name] = FunctionAgent(
                functions[member.name], manifest.env_info.actions, member.kind, member.name
            )
        else:
            raise UserError(
                f'the member "{member.name}" is the function {member.function}, and a stored ensemble never imports '
                f'code. Import it yourself, and pass functions={{"{member.name}": ...}}.'
            )
    pool = Pool(agents, manifest.env_info, manifest.member_temperatures)
    gate = Gate.load(folder / GATE) if manifest.recipe.rule == "gate" else None
    return Ensemble(manifest.recipe, pool, _labeller(folder, manifest, llm, device), gate)


def _labeller(folder: Path, manifest: Manifest, llm: Mapping[str, Any] | None, device: str) -> Labeller | None:
    name = manifest.recipe.labeller
    if name != "llm":
        return load_labeller(name, folder / LABELLER) if name else None
    if llm is None:  # a stored file must not decide where a key is sent, or what is paid for
        raise UserError("this ensemble calls an LLM as it plays. Pass llm={...} with the `llm` section of params.yaml.")
    client = Llm(parse(LlmSettings, dict(llm), "llm="), folder / "cache", study="", stage="play", device=device)
    return LlmLabeller(client, manifest.env_info.name, manifest.description, manifest.situations)
