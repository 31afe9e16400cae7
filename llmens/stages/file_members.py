"""The part of `train` that reads the members which come from files, screens them, and checks those that are left."""

import hashlib
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from llmens.agents.agent import FileMember, check_compatible
from llmens.agents.checkpoint import Checkpoint, TrainingRecord
from llmens.agents.controller_agent import controller_checkpoint
from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest
from llmens.core.user_code import import_function
from llmens.experience import budget
from llmens.importers.formats import read_checkpoint
from llmens.importers.runs import positions_of
from llmens.importers.score_check import check_scores
from llmens.importers.sources import OtherEnvironmentError, PreprocessingError, find_files
from llmens.importers.target_env import TargetEnv
from llmens.stages.screening import screen
from llmens.stages.stage_run import SCORES, StageRun
from llmens.workspace.paths import agent_path
from llmens.workspace.plans import SURVIVORS, TrainPlan
from llmens.workspace.pool_record import PoolRecord

CHECKED_RUNS = 16  # the score check sees the best and the last checkpoint of so many training runs
_SHOWN_ERRORS = 3


def import_files(plan: TrainPlan, run: StageRun) -> tuple[PoolRecord, list[str]]:
    """Leave a checkpoint of ours in the stage's output for each file that is to play. Return the record and notices."""
    staging_dir = run.staging_dir
    files = Files(plan, run.workspace.root, staging_dir)
    files.read_all()
    entrants = [name for name in reversed(files.by_step(files.usable)) if plan.screen and files.members[name].screen]
    screened = list(episodes := screen(entrants, plan, run) if len(entrants) > SURVIVORS else {})
    if unplayed := sum(not count for count in episodes.values()):
        files.notices.append(f"The budget did not pay for trying the {unplayed} earliest checkpoints. Raise `budget`.")
    ranking = [name for name in files.usable if name not in screened] + screened
    playing = set(ranking) - set(screened[SURVIVORS:])

    runs = files.by_run(ranking)
    series = [run for run in runs if len(run) > 1]
    lasts = {files.by_step(run)[-1] for run in runs} if any(files.steps[run[0]] for run in series) else set()
    playing.update([name for name in ranking if name in lasts][:1])
    # A run that meets the wrong observations would lose the screening unnoticed, so its best and last are checked too.
    checked = playing | {name for run in series[:CHECKED_RUNS] for name in (run[0], files.by_step(run)[-1])}
    checkpoints = {name: files.load(name) for name in files.usable if name in checked}
    with run.checking(SCORES, plan.budget and max(budget.SCORES * plan.budget - run.spending[SCORES], 0)):
        check_scores(checkpoints, len(checkpoints) + len(plan.members) - len(files.members), plan.env, plan.seed)

    for name in files.usable:
        path = agent_path(staging_dir, 0, name)
        if name not in playing:
            path.unlink()
            continue
        if checkpoints[name].spec.sticky is not None:
            files.notices += check_compatible(name, checkpoints[name].spec, files.env.info)
        for copy in (agent_path(staging_dir, repeat, name) for repeat in range(1, plan.repeats)):
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
    alike = defaultdict(list)
    for name in (name for name in files.usable if name in playing and checkpoints[name].layers):
        alike[files.runs[name], _architecture(checkpoints[name])].append(name)
    record = PoolRecord(
        left_out=tuple(name for name in files.members if name not in playing),
        screened=tuple(name for name in screened if episodes[name]),
        steps={name: files.steps[name] for name in ranking if files.steps[name] and (lasts or screened)},
        last=tuple(name for name in ranking if name in lasts and name in playing),
        runs=tuple(names for names in alike.values() if len(names) > 1),
        borrowed={name: path for name, path in files.borrowed.items() if name in playing},
    )
    return record, files.notices


class Files:
    """The members that come from files. Each is converted and saved at once, since hundreds may not fit in memory."""

    def __init__(self, plan: TrainPlan, root: Path, staging_dir: Path) -> None:
        self._root, self._staging_dir, self._controllers = root, staging_dir, plan.controllers
        self._has_others = not all(isinstance(one, FileMember) for one in plan.members)
        self.env = TargetEnv.of(plan.env)
        self.members = {one.name: one for one in plan.members if isinstance(one, FileMember)}
        self._paths = {name: find_files(one, root) for name, one in self.members.items()}
        positions = positions_of({name: files.agent for name, files in self._paths.items()})
        self.runs = {name: position.run for name, position in positions.items()}
        self.steps = {name: position.step for name, position in positions.items()}
        self._starts = {name: position.start for name, position in positions.items()}
        self.usable: list[str] = []
        self.borrowed: dict[str, str] = {}
        self.notices: list[str] = []
        self._records: dict[str, TrainingRecord | None] = {}
        self._contents: dict[str, str] = {}
        self._errors: dict[str, UserError] = {}
        self._statistics: dict[str, Path] = {}

    def read_all(self) -> None:
        """Read every file. An `optional` one that cannot be used, or that repeats another, gives a notice."""
        for member in self.members.values():
            self._read(member)
        self._borrow_statistics()
        self._refuse_if_unplayable()
        self.notices += self._unusable()
        firsts: dict[str, str] = {}
        copies = []
        for name in sorted((one for one in self.members if one in self._contents), key=self._duplicate_order):
            first = firsts.setdefault(self._contents[name], name)
            if first != name and self.members[name].optional:
                self.steps[first] = max(self.steps[first], self.steps[name])
                copies.append(f"{name} (the same as {first})")
                del self._contents[name]
                agent_path(self._staging_dir, 0, name).unlink()
        if copies:
            self.notices.append(f"Left out as copies, with the same weights as another agent: {', '.join(copies)}.")
        self.usable = [name for name in self.members if name in self._contents]

    def by_run(self, names: Sequence[str]) -> list[list[str]]:
        """Group these members by their run, keeping their order."""
        runs = defaultdict(list)
        for name in names:
            runs[self.runs[name]].append(name)
        return list(runs.values())

    def by_step(self, names: Sequence[str]) -> list[str]:
        """Sort members from the earliest to the latest. A callback saves before the update that ends training."""

        def place(name: str) -> tuple[int, bool]:
            return self.steps[name], not self._paths[name].agent.stem.endswith(("_steps", "best_model"))

        return sorted(sorted(names), key=place)

    def load(self, name: str) -> Checkpoint:
        checkpoint = Checkpoint.load(agent_path(self._staging_dir, 0, name)).with_code(import_function)
        return replace(checkpoint, record=self._records[name])

    def _read(self, member: FileMember) -> None:
        name = member.name
        try:
            if name in self._controllers:  # planning has read it, with the study's variables
                checkpoint = controller_checkpoint(self._controllers[name], self.env.info)
            else:
                checkpoint = read_checkpoint(member, self._root, self.env)
        except UserError as error:
            if not member.optional:
                raise
            self._errors.setdefault(name, error)
            return
        self._errors.pop(name, None)
        checkpoint.save(path := agent_path(self._staging_dir, 0, name))
        self._contents[name] = file_digest(path)
        if checkpoint.statistics:
            self._statistics[name] = checkpoint.statistics.absolute()
        self._records[name] = checkpoint.record and checkpoint.record._replace(run=self.runs[name])

    def _borrow_statistics(self) -> None:
        """Give a checkpoint without statistics, such as EvalCallback's best_model.zip, the nearest of its run."""
        lenders = list(self._statistics)
        for name in self.members:
            distances = {one: abs(self.steps[one] - self.steps[name]) for one in lenders if self._needs(name, one)}
            if distances:
                lender = min(distances, key=distances.__getitem__)
                statistics = self._statistics[lender]
                self._read(self.members[name].model_copy(update={"statistics": str(statistics)}))
                self.borrowed[name] = Path(os.path.relpath(statistics, self._paths[name].agent.parent)).as_posix()

    def _needs(self, name: str, lender: str) -> bool:
        """Say whether a member lacks the statistics of the lender's run.

        A zip of DQN, SAC or TD3 seldom shows that it needs any, but another from the same call of `learn` does.
        """
        if name in self._errors:
            return isinstance(self._errors[name], PreprocessingError) and self.runs[name] == self.runs[lender]
        has_none = name not in self._statistics and self.members[name].statistics is None
        return has_none and "" != self._starts[name] == self._starts[lender]

    def _refuse_if_unplayable(self) -> None:
        """Refuse if a whole run lacks what its observations need, or if no member is left."""
        sound_runs = {self.runs[name] for name in self._contents}
        sizes = Counter(self.runs.values())
        for name, error in self._errors.items():
            if isinstance(error, PreprocessingError) and self.runs[name] not in sound_runs:
                size = sizes[self.runs[name]]
                whole = f"\nNone of the {size} checkpoints of this run can be used until then." * (size > 1)
                raise UserError(f"{error}{whole}")
        if not self._contents and not self._has_others:
            errors = sorted(self._errors.values(), key=lambda error: isinstance(error, OtherEnvironmentError))
            causes = [f"\n  {error}" for error in errors[:_SHOWN_ERRORS]]
            more = f"\n  And {len(self._errors) - len(causes)} more." * (len(self._errors) > len(causes))
            raise UserError(f"none of the agents that were found can play {self.env.info.name}.{''.join(causes)}{more}")

    def _unusable(self) -> list[str]:
        """Return a notice for each cause that files were left out for. Agents of other environments share one."""
        by_cause = defaultdict(list)
        for name, error in self._errors.items():
            cause = str(error).replace(str(self._paths[name].agent), "")
            by_cause[None if isinstance(error, OtherEnvironmentError) else cause].append(name)
        return [
            f"{names[0]} is left out: {self._errors[names[0]]}"
            if len(names) == 1
            else f"{len(names)} agents are left out, for {'one cause' if cause else 'being of other environments'}: "
            f"{', '.join(names)}. For example, {self._errors[names[0]]}"
            for cause, names in by_cause.items()
        ]

    def _duplicate_order(self, name: str) -> tuple[bool, bool]:
        """Of equal agents the first in this order is kept: one that the user named, or one with its own statistics."""
        return self.members[name].optional, name in self.borrowed


def _architecture(checkpoint: Checkpoint) -> str:
    """Digest the layers and the whole numbers among the weights. Those are indices, and cannot be averaged."""
    indices = {
        name: hashlib.sha256(array.tobytes()).hexdigest()
        for name, array in checkpoint.weights.items()
        if array.dtype.kind != "f"
    }
    return digest([repr(checkpoint.layers), indices])
