"""Writing an export for `llmens.load`, of a study's method or of an ensemble that is in memory."""

from collections.abc import Callable, Mapping
from pathlib import Path

from llmens.agents.agent import Agent
from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.envs.config import EnvConfig
from llmens.envs.preprocessing import Preprocessor
from llmens.policies.export_folder import (
    LABELLER,
    MANIFEST,
    ExportedMember,
    Manifest,
    Writers,
    member_file,
    write_folder,
)
from llmens.policies.export_readme import llmens_readme
from llmens.policies.policy import consulted
from llmens.policies.spec import PolicySpec, Resources


def write_export(
    folder: Path, manifest: Manifest, writers: Writers, views: Mapping[str, Preprocessor], **details: object
) -> None:
    """Write the manifest, each of its files by its writer, and the README, which lists the members' `views`."""
    files = {name: writers[name] for name in manifest.files} | {MANIFEST: lambda path: manifest.save(path.parent)}
    write_folder(folder, MANIFEST, files, llmens_readme(manifest, views), **details)


def manifest_of(spec: PolicySpec, pool: Pool, env: EnvConfig | None) -> Manifest:
    """Describe an ensemble that was built by hand."""
    spec = spec.for_export()
    agents = {name: pool.agents[name] for name in consulted(spec.actors, pool.agents)}
    if len({name.casefold() for name in agents}) < len(agents):
        raise UserError("two members' names differ only in case, which some disks ignore. Give them other names.")
    return Manifest(
        method=spec.rule if spec.switches else spec.actors[0].name,
        recipe=spec,
        members=[_member(name, agent) for name, agent in agents.items()],
        member_temperatures=pool.own_temperatures,
        env=env,
        env_info=pool.env,
        max_steps=None,
    )


def save_ensemble(folder: Path, manifest: Manifest, resources: Resources, weights: bytes) -> None:
    """`weights` is what the ensemble's method has learnt."""
    writers: dict[str, Callable[[Path], object]] = {manifest.weights_file: lambda path: path.write_bytes(weights)}
    views = {}
    for name in (member.name for member in manifest.members if member.function is None):
        checkpoint = resources.pool.agents[name].checkpoint  # type: ignore[attr-defined]
        writers[member_file(name)], views[name] = checkpoint.save, checkpoint.traits.view
    if LABELLER in manifest.files:
        writers[LABELLER] = resources.labeller(manifest.recipe.labeller_name).save  # type: ignore[arg-type, attr-defined]
    write_export(folder, manifest, writers, views)


def _member(name: str, agent: Agent) -> ExportedMember:
    """Describe a member. One without a checkpoint is code, which whoever loads the export supplies again."""
    from llmens.agents.live_agent import LiveAgent

    fields: dict[str, object] = {"name": name}
    if isinstance(agent, FunctionAgent | LiveAgent):
        code = agent.function if isinstance(agent, FunctionAgent) else agent.live.model
        named = code if hasattr(code, "__qualname__") else type(code)
        fields |= {"function": f"{named.__module__}:{named.__qualname__}", "kind": agent.traits.kind}
    elif not hasattr(agent, "checkpoint"):
        raise UserError(f'the agent "{name}" cannot be saved. Make it with `load_agent` or `as_agent`.')
    return parse(ExportedMember, fields, "save")
