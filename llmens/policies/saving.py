"""Exporting an ensemble that is in memory, for `Ensemble.save`."""

from collections.abc import Callable
from pathlib import Path

from llmens.agents.agent import Agent
from llmens.agents.functions import FunctionAgent
from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.policies.export_folder import LABELLER, ExportedMember, Manifest, member_file, write_export
from llmens.policies.policy import consulted
from llmens.policies.spec import PolicySpec, Resources


def save_ensemble(
    folder: Path, spec: PolicySpec, resources: Resources, origin: Manifest | None, weights: bytes
) -> None:
    """`origin` is the manifest that the ensemble was loaded from, if any, and `weights` what its method has learnt."""
    spec, pool = spec.for_export(), resources.pool
    agents = {name: pool.agents[name] for name in consulted(spec.actors, pool.agents)}
    if len({name.casefold() for name in agents}) < len(agents):
        raise UserError("two members' names differ only in case, which some disks ignore. Give them other names.")
    manifest = origin or Manifest(
        method=spec.rule if spec.switches else spec.actors[0].name,
        recipe=spec,
        members=[_member(name, agent) for name, agent in agents.items()],
        member_temperatures=pool.own_temperatures,
        env=None,
        env_info=pool.env,
        max_steps=None,
    )
    writers: dict[str, Callable[[Path], object]] = {manifest.weights_file: lambda path: path.write_bytes(weights)}
    for name, agent in pool.agents.items():
        if checkpoint := getattr(agent, "checkpoint", None):
            writers[member_file(name)] = checkpoint.save
    if LABELLER in manifest.files:
        writers[LABELLER] = resources.labeller(manifest.recipe.labeller_name).save  # type: ignore[arg-type, attr-defined]
    try:
        write_export(folder, manifest, writers)
    except OSError as error:
        raise UserError(f"cannot write {folder}: {error}. Name a folder that you can write to.") from error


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
