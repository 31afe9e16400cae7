"""From the agents and settings of `llmens.fit` to the content of a `params.yaml`, within an `object_scope`."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from llmens.agents.agent import AgentSpec, FileMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import FunctionAgent
from llmens.agents.live_agent import LiveAgent
from llmens.agents.live_inputs import LiveModel, is_a
from llmens.agents.networks import build_agent
from llmens.core.errors import UserError
from llmens.core.settings import cure_for_key, key_paths, parse
from llmens.core.user_code import is_live_model, reference_to
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.importers.live import convert_model
from llmens.importers.score_check import check_scores
from llmens.workspace.agent_import import ensemble_params, pool_entries
from llmens.workspace.params import RuntimeSettings, Sections, StudySettings


class _Top(Sections):
    runtime: RuntimeSettings = RuntimeSettings()


_TOP_KEYS = list(_Top.model_fields)
_STUDY_KEYS = [key for key in StudySettings.model_fields if key not in (*_TOP_KEYS, "env", "pool")]
AGENT_KEYS = [key for key in FileMember.model_fields if key not in ("file", "name")]
_AGENTS = "a path, a function of one observation, a model with `predict`, or what `load_agent` or `as_agent` gives"


def fit_params(
    agents: Any, env: EnvConfig, settings: Mapping[str, Any], scratch: Path, out: Path | None
) -> tuple[str, dict[str, Any]]:
    """Return the study's name and the parameters. An agent that can be a file is written into `scratch`."""
    refuse_unknown("llmens.fit", settings, [*key_paths(_Top), *_STUDY_KEYS, *AGENT_KEYS, "out", "progress"])
    given = {key: as_data(value, key) for key, value in settings.items()}
    entries, recorded = agent_entries(agents, env, {key: given[key] for key in given if key in AGENT_KEYS}, scratch)
    if not entries:
        raise UserError(f"llmens.fit needs at least one agent: {_AGENTS}.")
    for name, checkpoint in recorded.items():
        check_scores({name: checkpoint}, pool_size=0, env=env, seed=0)
    study, content = ensemble_params(entries, env, out)
    for key in ("description_file", "situations", "rules"):  # in params.yaml, a path starts at the workspace
        if isinstance(given.get(key), str) and Path(given[key]).is_file():
            given[key] = str(Path(given[key]).absolute())
    content["studies"][study] |= {key: given[key] for key in given if key in _STUDY_KEYS}
    return study, content | {key: given[key] for key in given if key in _TOP_KEYS}


def refuse_unknown(caller: str, settings: Mapping[str, Any], paths: list[str]) -> None:
    for key in (key for key in settings if key not in paths or "." in key):
        cure = cure_for_key(key.rpartition(".")[2], paths)
        if found := re.search(r'"(\w+)\.(\w+)"', cure):
            cure += f' Write it as {found[1]}={{"{found[2]}": ...}}.'
        raise UserError(f"{caller} has no setting `{key}`. {cure}")


def as_data(value: Any, key: str) -> Any:
    """Turn a setting into what YAML would give. A combiner, a labeller or a wrapper becomes its reference."""
    if isinstance(value, Mapping):
        return {name: as_data(part, f"{key}.{name}") for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(part, key) for part in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, PathLike) or (key == "student.teacher" and Path(str(value)).is_file()):
        return str(Path(value).absolute())
    if callable(value) and (key in ("labellers", "observation_wrappers") or key.startswith("evaluate.combiners.")):
        return reference_to(value, key.partition(".combiners.")[2])
    return value


def agent_entries(
    agents: Any, env: EnvConfig, file_settings: dict[str, Any], scratch: Path, unconverted: tuple[type, ...] = ()
) -> tuple[list[dict[str, Any]], dict[str, Checkpoint]]:
    """Return the pool's entries: first those of sources that the command takes too, then those of objects.

    Return also the objects whose scores are to be checked, since their files will hold no record of their training.
    """
    recorded: dict[str, Checkpoint] = {}
    if isinstance(agents, Mapping):
        named = dict(agents)
        for name in named:
            parse(FileMember, {"file": "", "name": name}, "agents")
        entries = []
    else:
        is_several = isinstance(agents, list | tuple) or hasattr(agents, "__next__")
        listed = list(agents) if is_several and not _is_model_with_statistics(agents) else [agents]
        entries = pool_entries([fspath(one) for one in listed if isinstance(one, str | PathLike)], file_settings)
        named, taken = {}, {str(entry.get("name", entry.get("function"))).rpartition(":")[2] for entry in entries}
        for agent in (one for one in listed if not isinstance(one, str | PathLike)):
            named[name := _new_name(agent, {one.casefold() for one in (*taken, *named)})] = agent
    has_files = entries or any(isinstance(agent, str | PathLike) for agent in named.values())
    if not has_files and (unused := sorted(file_settings.keys() - {"statistics", "check_score"})):
        raise UserError(
            f"`{unused[0]}` is a setting of agents' files, and no file is given. Save the model and give its path, "
            "or give the setting to `load_agent`."
        )
    for name, agent in named.items():
        if isinstance(agent, str | PathLike):
            entries += [entry | {"name": name} for entry in pool_entries([fspath(agent)], file_settings)]
        elif isinstance(agent, unconverted):
            entries.append({"name": name, "function": reference_to(agent, name)})
        else:
            agent = _converted(name, agent, env, file_settings) if is_live_model(agent) else agent
            entries.append({"name": name} | _object_entry(name, agent, scratch / name))
            if "file" in entries[-1] and agent.checkpoint.record and file_settings.get("check_score", True):
                recorded[name] = agent.checkpoint
    return entries, recorded


def _is_model_with_statistics(agents: Any) -> bool:
    """Tell the pair (model, statistics) from a tuple of two agents."""
    beside = agents[1] if isinstance(agents, tuple) and is_live_model(agents) else ""
    return beside is None or is_a(beside, "VecEnv") or str(beside).endswith(".pkl")


def _new_name(agent: Any, taken: set[str]) -> str:
    """Name an object after its function, algorithm or class, with a number where that is taken."""
    if isinstance(getattr(agent, "spec", None), AgentSpec):
        own = agent.name if isinstance(agent, FunctionAgent) else agent.spec.algorithm.lower()
    else:
        agent = agent[0] if isinstance(agent, tuple) and agent else agent
        own = str(getattr(agent, "__name__", type(agent).__name__.lower()))
    stem = own[:60] if own.isidentifier() else "agent"
    names = [stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name.casefold() not in taken)


def _converted(name: str, model: Any, env: EnvConfig, file_settings: dict[str, Any]) -> Any:
    live, info = LiveModel.of(model, name), env_info(env)
    if "statistics" in file_settings and live.inner_space is None and not live.statistics_are_stated:
        model = model, file_settings["statistics"]
    checkpoint = convert_model(model, env, name)
    return build_agent(checkpoint, info) if checkpoint else LiveAgent(model, info, name)


def _object_entry(name: str, agent: Any, folder: Path) -> dict[str, Any]:
    if isinstance(agent, LiveAgent):
        return {"function": reference_to(agent.portable, name)}
    if hasattr(agent, "checkpoint") and hasattr(agent, "spec"):
        agent.checkpoint.save(path := folder / f"{name}.safetensors")
        wrapping = agent.spec.preprocessor.wrapping
        return {"file": str(path)} | ({"observation_wrappers": wrapping.in_scope()} if wrapping else {})
    if isinstance(agent, FunctionAgent):
        return {"function": reference_to(agent.function, name), "kind": agent.spec.kind}
    if not callable(agent):
        raise UserError(f'the agent "{name}" should be {_AGENTS}, not {agent!r:.80}.')
    return {"function": reference_to(agent, name)}
