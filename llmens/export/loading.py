"""Loading an exported ensemble, and refusing a folder whose parts do not fit each other."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

import llmens.methods.registry  # noqa: F401  # defines every rule
from llmens.agents.agent import FunctionMember
from llmens.agents.controller_agent import ControllerAgent
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import load_pool
from llmens.core.errors import UserError
from llmens.core.files import file_digest, read_contents
from llmens.core.settings import parse
from llmens.envs.config import rebuild
from llmens.envs.state import StoredSnapshot
from llmens.export.ensemble import Ensemble
from llmens.export.folder import LABELLER, MANIFEST, Manifest, member_file
from llmens.importers.formats import check_checkpoint
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.methods.committees import COMMITTEES
from llmens.policies.spec import Resources
from llmens.rules.formula import state_size
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import LABELLERS, load_labeller, needs_llm


def load_ensemble(folder: Path, functions: Mapping[str, Any], llm: Mapping[str, Any] | None, device: str) -> Ensemble:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} holds no {MANIFEST}. Write one with `llmens export STUDY DIR`.")
    try:
        manifest = Manifest.load(folder)
        _check_files(folder, manifest)
        _check_manifest(manifest)
        env = manifest.env if manifest.env and not any(":" in one for one in manifest.env.references) else None
        resources = stored_resources(folder, manifest, partial(_given_code, manifest, functions), llm, device)
        return Ensemble(manifest.recipe, resources, manifest, env)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, AssertionError) as error:
        # Besides the checks below, whatever takes in the files raises these when their contents do not fit.
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise UserError(
            f"{folder} is damaged, or mixes the files of two exports: {cause:.300}. Copy the whole folder again, or "
            "write it into a new folder with `llmens export STUDY DIR`."
        ) from error


def _check_files(folder: Path, manifest: Manifest) -> None:
    digests = read_contents(folder) or {}  # exports of release 0.1 have none
    for name in manifest.files:
        if not (folder / name).is_file():
            raise ValueError(f"{name} is missing")
        if name in digests and digests[name] != file_digest(folder / name):
            raise ValueError(f"{name} is not the file that was exported")


def _check_manifest(manifest: Manifest) -> None:
    spec, env, names = manifest.recipe, manifest.env_info, [member.name for member in manifest.members]
    if not spec.deployable:
        raise ValueError(f'the rule "{spec.rule}" is never exported')
    if len(set(names)) < len(names):
        raise ValueError(f"{MANIFEST} names one member twice")
    for actor in spec.actors:
        known = actor.function or actor.weights or actor.name in [one.name for one in COMMITTEES if one.suits(env)]
        if actor.kind == "committee" and not (known and names):
            raise ValueError(f'there is no combiner "{actor.name}", or it has no members')
        if absent := {*actor.members, *[actor.name] * (actor.kind == "member")} - set(names):
            raise ValueError(f'{MANIFEST} lacks the member "{min(absent)}"')
        written_for = actor.controller and (actor.controller.size, actor.controller.members)
        if written_for != ((state_size(env), actor.members) if actor.kind == "controller" else None):
            raise ValueError("its controller was written for another state or other members")
    if min([env.actions, *manifest.member_temperatures.values()]) <= 0:
        raise ValueError("the number of actions and the temperatures must be positive")
    if flatdim(rebuild(env.space)) != np.prod(env.shape):
        raise ValueError(f"the observation space does not have the shape {env.shape}")


def _given_code(manifest: Manifest, functions: Mapping[str, Any], key: str) -> Any:
    """Return what the caller passed for a member's name, or for the `module:name` of other code."""
    code = {one.name: (one.name, one.function) for one in manifest.members}
    code |= {actor.function: (actor.name, actor.function) for actor in manifest.recipe.actors if actor.function}
    name, reference = code.get(key, (key, key))
    if name not in functions:
        raise UserError(
            f'"{name}" is the code {reference}, and a stored ensemble never imports code. '
            f'Import it yourself, and pass functions={{"{name}": ...}}.'
        )
    return functions[name]


def stored_resources(
    folder: Path, manifest: Manifest, find_code: Callable[[str], Any], llm: Mapping[str, Any] | None, device: str
) -> Resources:
    """A stored ensemble never imports code, nor decides where a key is sent. The caller supplies both."""
    env = manifest.env_info

    @cache
    def labeller(name: str) -> Labeller:
        if needs_llm(name):
            if llm is None:
                raise UserError(
                    "this ensemble calls an LLM as it plays. Pass llm={...} with the `llm` section of params.yaml."
                )
            client = Llm(parse(LlmSettings, dict(llm), "llm="), folder / "cache", study="", stage="play", device=device)
            return LlmLabeller(client, env.name, manifest.description, manifest.situations)
        loaded = load_labeller(name, folder / LABELLER, find_code)
        if loaded.looks_at == "state" and name in LABELLERS:  # one made for another environment cannot read this state
            loaded.label([StoredSnapshot(None, np.zeros(state_size(env)))])
        return loaded

    members: dict[str, Path | FunctionMember] = {
        one.name: FunctionMember(function=one.name, kind=one.kind) if one.function else folder / member_file(one.name)
        for one in manifest.members
    }
    pool = load_pool(members, env, manifest.member_temperatures, device, find_code)
    for name, agent in pool.agents.items():
        if isinstance(agent, NetworkAgent | ControllerAgent):
            check_checkpoint(folder / member_file(name), agent.checkpoint, env)
    return Resources(pool, labeller, lambda _: folder / manifest.weights_file, find_code, device=device)
