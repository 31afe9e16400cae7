"""What a stage is given while it runs: its folder, its workers, and the account of the steps that it plays."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from llmens.envs.checking import MOST_STEPS
from llmens.envs.step_count import counting_steps
from llmens.experience.budget import CHECK_STEPS, REPLAYING, Budget
from llmens.experience.jobs import Played, PoolJob, Result
from llmens.experience.parquet import read_table, write_table
from llmens.stages.progress import RunProgress
from llmens.workspace.jobs import RunJobs, StoredJob
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import TrainPlan
from llmens.workspace.run_context import RunContext
from llmens.workspace.stage_graph import STAGES, Stage

Spending = Counter[tuple[int, str, str]]
"""Steps by repeat, phase and method."""

ENVIRONMENT, REPLAY, SCORES = ((0, "check", name) for name in ("environment", "replay", "scores"))
"""The checks of the environment and of agents that are code, of stored episodes, and of imported agents' scores."""
TEST_ENVIRONMENT = (0, "check", "test environment")


@dataclass
class StageRun:
    workspace: Workspace
    study: str
    stage: Stage
    staging_dir: Path
    run_jobs: RunJobs
    device: str = "cpu"
    progress: RunProgress = field(default_factory=RunProgress)
    spending: Spending = field(default_factory=Counter)
    reused: int = 0
    """The steps among `spending` that an earlier run played and stored."""
    _used: set[Path] = field(default_factory=set)

    @property
    def progress_folder(self) -> Path:
        return self.workspace.progress(self.study, self.stage)

    def finished(self, stage: Stage) -> Path:
        return self.workspace.finished(self.study, stage)

    def context(self, plan: TrainPlan, repeat: int, max_steps: int) -> RunContext:
        earlier = [self.finished(stage) for stage in STAGES[self.stage].needs]
        train = self.staging_dir if self.stage == "train" else None
        return RunContext(self.workspace, plan, repeat, max_steps, self.staging_dir, train, earlier)

    def play(self, jobs: Sequence[tuple[RunContext, PoolJob[Result]]]) -> list[Played[Result]]:
        """Run those of the jobs that no earlier run has finished, and copy the files of all into the stage's output."""
        store = self.workspace.jobs / self.study / self.stage
        stored = [StoredJob.of(job, context, store, self.progress_folder) for context, job in jobs]
        unfinished = [one for one in stored if not one.is_finished()]
        unfinished.sort(key=lambda one: -one.job.expected_steps)  # so that no worker starts a long job last
        with self.progress.watching(self.progress_folder):
            self.run_jobs(unfinished)
        results = [one.played() for one in stored]
        for one, (_, steps) in zip(stored, results, strict=True):
            one.copy_files(self.staging_dir)
            self._used.add(one.folder)
            self.spending[one.context.repeat, one.job.phase, one.job.method] += steps
            self.progress.done += steps
            self.reused += steps * all(one is not other for other in unfinished)
        return results

    def budget(self, context: RunContext, size: float, steps: float) -> Budget:
        """Return a budget of so many steps, whose jobs play in this context. Shares are taken of `size`."""

        def run_jobs(jobs: Sequence[PoolJob[Result]]) -> list[Played[Result]]:
            return self.play([(context.for_test if job.phase == "test" else context, job) for job in jobs])

        return Budget(run_jobs, size, bool(context.plan.budget), steps)

    @contextmanager
    def checking(self, account: tuple[int, str, str], limit: float | None = None) -> Iterator[None]:
        """Count the steps that a check plays in this process."""
        with counting_steps(limit) as count:
            try:
                yield
            finally:
                self.spending[account] += count.played

    def played(self, repeat: int | None = None) -> Spending:
        """Return what the run has played so far, in this stage and in those before it."""
        spending = self.spending.copy()
        for stage in takewhile(lambda one: one != self.stage, STAGES):
            for row in read_table(self.workspace.output(self.study, stage), "spending").to_pylist():
                spending[row["repeat"], row["phase"], row["method"]] += row["steps"]
        return Counter({key: steps for key, steps in spending.items() if repeat in (None, key[0])})

    def charged(self, repeat: int, plan: TrainPlan) -> int:
        """Return the steps of a repeat that later parts cannot have.

        A check's steps depend on what this process has checked before. So that no result does, the checks are charged
        what is set aside for them, and replays are paid from the budget's spare share as far as that goes.
        """
        spending = self.played(repeat)
        spare = int(min(spending[REPLAY], REPLAYING * (plan.budget or math.inf)))
        checks = max(spending.pop(ENVIRONMENT, 0), CHECK_STEPS)
        checks += max(spending.pop(TEST_ENVIRONMENT, 0), MOST_STEPS * bool(plan.test_env))
        return checks + spending.total() - spare

    def finish(self) -> None:
        """Write the table `spending`. Keep only this run's jobs, so that the store stays the size of its output."""
        names = ("repeat", "phase", "method")
        rows = [
            dict(zip(names, key, strict=True), study=self.study, steps=steps) for key, steps in self.spending.items()
        ]
        if rows := [row for row in rows if row["steps"]]:
            write_table(self.staging_dir, "spending", rows)
        for folder in set((self.workspace.jobs / self.study / self.stage).glob("*/")) - self._used:
            shutil.rmtree(folder)
