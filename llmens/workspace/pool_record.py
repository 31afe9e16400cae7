"""What `train` found out about the members that come from files, and so which of a plan's members play."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from llmens.core.files import read_json
from llmens.core.settings import Settings, parse
from llmens.envs.checking import Findings
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import TrainPlan

FINDINGS, TEST_FINDINGS = "environment.json", "test_environment.json"

_Plan = TypeVar("_Plan", bound=TrainPlan)


class PoolRecord(Settings):
    """It is stored in `pool.json`, under `files`, unless every field has its default."""

    left_out: Sequence[str] = ()
    """The members that no later stage plays: unusable ones, duplicates, and those that were screened out."""
    screened: Sequence[str] = ()
    """The members that were screened, the best first."""
    steps: dict[str, int] = {}
    """The step of training at which each was saved, where that is known."""
    last: Sequence[str] = ()
    """The playing members that are the last checkpoint of their run. It is empty unless some run has several."""
    runs: Sequence[Sequence[str]] = ()
    """The groups of playing members that are of one run and one architecture, so that their weights can be averaged."""
    borrowed: dict[str, str] = {}
    """For a member without statistics of its own, the path from its folder to those of its run that it plays with."""

    @classmethod
    def load(cls, train: Path) -> "PoolRecord":
        path = train / "pool.json"
        return parse(cls, read_json(path, "pool").get("files"), str(path))


def stored_findings(train: Path, name: str = FINDINGS) -> list[Findings] | None:
    """Return what the check of the environment found. Earlier releases did not store it."""
    path = train / name
    return [Findings(**one) for one in read_json(path, "findings")["conditions"]] if path.exists() else None


def stochastic_members(train: Path) -> list[str]:
    """List the members that give probabilities of discrete actions."""
    return list(read_json(train / "pool.json", "pool").get("stochastic", []))


def with_playing_members(plan: _Plan, workspace: Workspace) -> _Plan:
    """Return the plan without the members that `train` left out."""
    left_out = set(PoolRecord.load(workspace.finished(plan.study, "train")).left_out)
    return plan.model_copy(update={"members": [one for one in plan.members if one.name not in left_out]})
