"""Telling whether stored work is stale, by replaying its episodes.

No reading of a user's code can see all that it depends on, such as variables, databases and installed packages. So the
same seed and actions must give the same observations and rewards, and each member that is code the same actions.
Checkpoints need no replay, since the digests of their files are in the keys of jobs.
"""

import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import load_pool
from llmens.core.errors import UserError
from llmens.envs.checking import EnvPool
from llmens.experience.budget import REPLAYING
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.store import Experience, StoredEpisode, play_back, read_episodes, repeats
from llmens.policies.policy import Actor, Policy
from llmens.workspace.jobs import delete_jobs_of
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import SamplePlan, StudyPlan
from llmens.workspace.pool_record import TEST_FINDINGS, stored_findings
from llmens.workspace.provenance import was_run_with
from llmens.workspace.stage_graph import STAGES

logger = logging.getLogger(__name__)

_MOST_SHARE = 0.1  # of a given budget. Work whose best and worst episodes take more to replay is done again
_PLAYED_BACK_STEPS = 5_000  # for each member


class Changes(NamedTuple):
    environment: bool = False
    members: frozenset[str] = frozenset()
    test_env: bool = False

    def __bool__(self) -> bool:
        return self.environment or self.test_env or bool(self.members)

    def __str__(self) -> str:
        if self.members:
            return f"{min(self.members)} no longer acts"
        return f"the {'test ' * self.test_env}environment may no longer play"


def drop_stale_jobs(plan: SamplePlan, workspace: Workspace) -> None:
    """Delete the stored jobs of a study that would now give other results."""
    store = workspace.jobs / plan.study
    if changes := find_changes(plan, workspace, sorted(store.glob("*/*/output"))):
        logger.info("Stored work of %s is done again, since %s as it did.", plan.study, changes)
        if changes.environment:
            shutil.rmtree(store)
        elif changes.members:
            delete_jobs_of(set(changes.members), store)
        tests = store.glob("*/*/output/episodes/r*-test-*") if changes.test_env else []
        for folder in {part.parents[2] for part in tests}:
            shutil.rmtree(folder)


def renew_if_stale(plan: StudyPlan, workspace: Workspace) -> bool:
    """For DVC: drop the stale jobs, and say whether outputs that it takes for fresh must be made again."""
    drop_stale_jobs(plan.sample, workspace)
    stages = [stage for stage in STAGES if was_run_with(workspace, stage, getattr(plan, stage))]
    outputs = [workspace.output(plan.sample.study, stage) for stage in stages]
    return bool(find_changes(plan.sample, workspace, outputs))


def refuse_stale_outputs(plan: SamplePlan, workspace: Workspace) -> None:
    if changes := find_changes(plan, workspace, [workspace.output(plan.study, "sample")]):
        raise UserError(f"{changes} as it did when `sample` of {plan.study} was run. Run `llmens run`.")


def find_changes(plan: SamplePlan, workspace: Workspace, folders: Sequence[Path]) -> Changes:
    """Replay episodes of the first repeat in these folders. An environment that cannot be seeded is not replayed."""
    train = workspace.output(plan.study, "train")
    try:
        findings, test_findings = stored_findings(train), stored_findings(train, TEST_FINDINGS)
        rows = sorted(Experience(folders).rows(), key=lambda row: row["score"])
    except UserError:  # a damaged file
        return Changes(environment=True)
    tested = [row for row in rows if row["phase"] == "test"]
    if plan.test_env or any(row["phase"] == "reference" for row in rows):  # the test is, or was, played elsewhere
        rows = [row for row in rows if row["phase"] != "test"]
    if not rows or not (envs := EnvPool(plan.env, findings=findings)).checked.reproducible:
        return Changes()
    if not _replays(rows, envs, plan):
        return Changes(environment=True)
    try:
        functions = [one for one in plan.members if isinstance(one, FunctionMember)]
        members = frozenset(one.name for one in functions if not _acts_alike(one, rows, plan, envs))
    except (UserError, ValueError, LookupError):  # the stored actions or observations do not fit the spaces
        return Changes(environment=True)
    if not (plan.test_env and tested):
        return Changes(members=members)
    is_same = test_findings and _replays(tested, EnvPool(plan.test_env, findings=test_findings), plan)
    return Changes(members=members, test_env=not is_same)


def _replays(rows: Sequence[dict[str, Any]], envs: EnvPool, plan: SamplePlan) -> bool:
    """Say whether a few of these episodes, which are sorted by score, repeat."""
    places = list(dict.fromkeys([len(rows) - 1, 0, len(rows) // 3, 2 * len(rows) // 3]))  # the best and the worst first
    budget = (plan.budget or math.inf) / (1 + bool(plan.test_env))
    steps = np.cumsum([rows[place]["steps"] for place in places])
    if steps[:2].max() > _MOST_SHARE * budget:
        return False
    places = places[: max(2, int(np.searchsorted(steps, REPLAYING * budget, "right")))]
    with suppress(UserError, ValueError, LookupError), closing(envs.take()) as env:
        stored = read_episodes(rows[place] for place in places)
        return all(repeats(env, one, one.row["seed"], plan.objective.keys) for one in stored)
    return False


def _acts_alike(member: FunctionMember, rows: Sequence[dict[str, Any]], plan: SamplePlan, envs: EnvPool) -> bool:
    """Show a member its sampled episodes. That takes no steps."""
    own = [row for row in rows if (row["phase"], row["method"]) == ("sample", AGENT_PREFIX + member.name)]
    if own and not any(row["observed"] for row in own):
        return False
    own = [row for row in own[-1:] + own[:-1] if row["observed"]]
    count = int(np.searchsorted(np.cumsum([row["steps"] for row in own]), _PLAYED_BACK_STEPS)) + 2
    stored: list[StoredEpisode] = list(read_episodes(own[:count]))
    pool = load_pool({member.name: member}, envs.info, {}, "cpu")
    policy = Policy(pool, [Actor(kind="member", name=member.name)], plan.epsilon)
    return all(
        np.allclose(episode.actions[-1], action, rtol=1e-6, atol=1e-9)
        for batch, actions in play_back(policy, stored, envs.observation_space)
        for episode, action in zip(batch, actions, strict=True)
    )
