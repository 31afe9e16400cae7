"""The agents of a comparison. Each is loaded only while it plays, since hundreds may not fit in memory."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from llmens.agents.agent import FunctionMember, check_compatible
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import FunctionAgent
from llmens.agents.networks import build_agent
from llmens.agents.pool import Pool, code_agent
from llmens.core.errors import UserError
from llmens.core.user_code import import_function, reference_to
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.export.ensemble import Ensemble
from llmens.export.loading import load_ensemble
from llmens.importers.folders import find_agents
from llmens.importers.live import check_code_agents
from llmens.importers.score_check import check_scores, may_fall_short
from llmens.importers.sources import member_names
from llmens.policies.spec import Resources
from llmens.stages.file_members import CHECKED_RUNS, Files
from llmens.stages.fit_arguments import agent_entries
from llmens.workspace.agent_import import find_export
from llmens.workspace.members import expand_pool
from llmens.workspace.plans import TrainPlan

logger = logging.getLogger(__name__)


class ComparedAgents:
    """Call it within an `object_scope`. Files are converted into `scratch`."""

    def __init__(self, given: Any, env: EnvConfig, file_settings: dict[str, Any], device: str, scratch: Path) -> None:
        self._env, self._device = env, device
        entries, self._recorded = agent_entries(given, env, file_settings, scratch / "objects", (Ensemble,))
        entries = _without_lone_folders(entries, device)
        members = expand_pool(entries, "compare", "agents") if entries else []
        plan = TrainPlan(study="", env=env, env_source=[], seed=0, repeats=1, members=list(members))
        self._files = files = Files(plan, Path(), scratch)
        if files.members:
            files.read_all()
        for notice in files.notices:
            logger.warning("%s", notice)
        self._code = {one.name: self._load_code(one) for one in members if isinstance(one, FunctionMember)}
        self.names = [*files.usable, *self._code]
        if len(self.names) < 2:
            found = f"there is only {self.names[0]}" if self.names else "none is given"
            raise UserError(f"a comparison needs two or more agents, and {found}. Add another, or name a folder.")

        self.paths = {name: files.members[name].file for name in files.usable}
        self.folders: dict[str, list[str]] = defaultdict(list)
        """The agents of each folder, the latest first. Many files that were given one by one count as a folder."""
        folders = [entry["folder"] for entry in entries if "folder" in entry]
        for name in reversed(files.by_step([name for name in files.usable if files.members[name].screen])):
            folder = next((one for one in folders if Path(self.paths[name]).is_relative_to(one)), "the files")
            self.folders[folder].append(name)
        series = [files.by_step(run) for run in files.by_run(files.usable) if len(run) > 1]
        self.last_of = {name: run[-1] for run in series if files.steps[run[-1]] for name in run}
        """For each checkpoint of a training run, the last one of that run."""

    def player(self, name: str) -> Ensemble | Resources:
        """Return an ensemble as it is, or a pool that holds this one agent."""
        if name in self._code:
            return self._code[name]
        info = env_info(self._env)
        return Resources(Pool({name: build_agent(self._files.load(name), info, self._device)}, info))

    def check_scores(self, returns: Mapping[str, Sequence[float]], seed: int) -> None:
        """Check the best and the last checkpoint of each run, if the returns that they have played leave a doubt."""
        files, doubted = self._files, dict[str, Checkpoint]()
        ranking = sorted((name for name in returns if name in self.paths), key=lambda name: -fmean(returns[name]))
        for run in files.by_run(ranking)[:CHECKED_RUNS]:
            ends = {name: self._recorded.get(name) or files.load(name) for name in (run[0], files.by_step(run)[-1])}
            if any(may_fall_short(checkpoint, returns[name]) for name, checkpoint in ends.items()):
                doubted |= ends
            for notice in check_compatible(run[0], ends[run[0]].spec, files.env.info):
                logger.warning("%s", notice)
        check_scores(doubted, pool_size=0, env=self._env, seed=seed)

    def _load_code(self, member: FunctionMember) -> Ensemble | Resources:
        code, info = import_function(member.function), env_info(self._env)
        if isinstance(code, Ensemble):
            code._check_fits(info, member.name)
            agents = code._resources.pool.agents.values()
            check_code_agents([agent for agent in agents if isinstance(agent, FunctionAgent)], self._env)
            return code
        check_code_agents([agent := code_agent(code, info, member.kind, member.name)], self._env)
        return Resources(Pool({member.name: agent}, info))


def _without_lone_folders(entries: list[dict[str, Any]], device: str) -> list[dict[str, Any]]:
    """Turn an export, or a folder with one agent, into the entry of one agent that has the folder's name."""
    folders, taken = [entry for entry in entries if "folder" in entry], {entry.get("name") for entry in entries}
    for entry, own in zip(folders, member_names([entry["folder"] for entry in folders]), strict=True):
        name, folder = entry.get("name", own + "-folder" * (own in taken)), Path(entry["folder"]).expanduser()
        if export := find_export(folder):
            entry.clear()
            entry.update(name=name, function=reference_to(_load_export(export, device), name))
        elif len(paths := find_agents(folder)) == 1:
            entry.update(name=name, file=str(Path(entry.pop("folder"), paths[0])))
    return entries


def _load_export(folder: Path, device: str) -> Ensemble:
    try:
        return load_ensemble(folder, {}, None, device)
    except UserError as error:
        raise UserError(
            f"`llmens.load` cannot open {folder} by its path alone: {error}\n"
            "`llmens.compare` also takes what that function returns."
        ) from None
