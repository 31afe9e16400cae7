"""Writing an export for `llmens.load`."""

from collections.abc import Mapping
from pathlib import Path

from llmens.agents.agent import Agent
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.envs.config import EnvConfig
from llmens.export.folder import MANIFEST, ExportedMember, Manifest, Writers, member_file, write_folder
from llmens.export.readme import llmens_readme
from llmens.policies.policy import consulted
from llmens.policies.spec import PolicySpec


def write_export(
    folder: Path, manifest: Manifest, checkpoints: Mapping[str, Checkpoint], others: Writers, **details: object
) -> None:
    """Write the manifest, the members' checkpoints, those of the `others` that the manifest names, and the README."""
    writers = {**others, **{member_file(name): checkpoint.save for name, checkpoint in checkpoints.items()}}
    files = {name: writers[name] for name in manifest.files} | {MANIFEST: lambda path: manifest.save(path.parent)}
    preprocessors = {name: checkpoint.spec.preprocessor for name, checkpoint in checkpoints.items()}
    write_folder(folder, MANIFEST, files, llmens_readme(manifest, preprocessors), **details)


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


def _member(name: str, agent: Agent) -> ExportedMember:
    """Describe a member. One without a checkpoint is code, which whoever loads the export supplies again."""
    from llmens.agents.live_agent import LiveAgent

    fields: dict[str, object] = {"name": name}
    if isinstance(agent, FunctionAgent | LiveAgent):
        code = agent.function if isinstance(agent, FunctionAgent) else agent.live.model
        named = code if hasattr(code, "__qualname__") else type(code)
        fields |= {"function": f"{named.__module__}:{named.__qualname__}", "kind": agent.spec.kind}
    elif not hasattr(agent, "checkpoint"):
        raise UserError(f'the agent "{name}" cannot be saved. Make it with `load_agent` or `as_agent`.')
    return parse(ExportedMember, fields, "save")
