"""What 100,000 steps buy for a user who has mediocre agents: llmens against its rivals, on eight tasks.

    python benchmarks/equal_budget.py play [--tasks ...] [--arms ...] [--repeats ...]
    python benchmarks/equal_budget.py collect    # copies the finished cells from --folder to --results
    python benchmarks/equal_budget.py table      # prints the tables of --results, and writes them and the plot there

    best                  the best member, chosen on 30 episodes of its own
    continued             `model.learn` on the best member, with its statistics
    scratch               a new Stable-Baselines3 learner, with the RL Zoo's settings
    llmens                the policy that `llmens.fit` ships, whose own test is paid from the budget
    single                the same, given only the best member
    continued_equal_time  `continued` for as many CPU seconds as `llmens` took, with no limit on steps

Each arm runs on one thread with three seeds, and is scored on the same 50 episodes, which no arm learns from. The
recipe is in equal_budget_tasks.py, and some tasks need the packages in benchmarks/requirements.txt.

A cell is one task, arm and repeat. `play` skips the cells that are finished, published or being played by another
process. To play published cells again, give `--results` another folder.
"""

import argparse
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import equal_budget_arms as arms
import equal_budget_report as report
import numpy as np
import pandas as pd
from equal_budget_tasks import TASKS
from filelock import FileLock, Timeout
from stable_baselines3 import SAC

from llmens.core.files import write_text

BUDGET = 100_000
ARMS = ("best", "continued", "scratch", "llmens", "single", "continued_equal_time")
CHECKOUT = Path(__file__).parents[1]
TABLES = {  # each one's file below --results, and its columns
    "episodes": ("equal_budget.csv", ["study", "env", "method", "seed", "score", "repeat"]),
    "costs": ("equal_budget/costs.csv", ["study", "method", "repeat", "steps", "cpu_seconds"]),
    "curves": ("equal_budget/curves.csv", ["study", "method", "repeat", "steps", "score"]),
}


class Cell(NamedTuple):
    study: str
    method: str
    repeat: int

    def file(self, folder: Path) -> Path:
        return folder / "cells" / f"{self.study}.{self.method}.{self.repeat}.json"

    def read(self, folder: Path) -> arms.Outcome | None:
        return arms.Outcome(**json.loads(self.file(folder).read_text())) if self.file(folder).exists() else None


def all_cells() -> list[Cell]:
    """Return the cells arm by arm, with SAC's slow ones last in their arm, and every task's first repeat first."""
    cells = [Cell(task, arm, repeat) for arm in ARMS for repeat in report.repeats_of(arm) for task in TASKS]

    def turn(cell: Cell) -> tuple[int, bool]:
        return ARMS.index(cell.method), cell.method == "scratch" and TASKS[cell.study].scratch.algorithm is SAC

    return sorted(cells, key=turn)


def cpu_seconds(cell: Cell, folder: Path, results: Path) -> float | None:
    """Return what a cell took, or None if it has not been played."""
    if finished := cell.read(folder):
        return finished.cpu_seconds
    return published(results, "costs").set_index(list(Cell._fields))["cpu_seconds"].to_dict().get(cell)


def outcome(cell: Cell, folder: Path, results: Path) -> arms.Outcome | None:
    """Play the cell, or return None if it needs the CPU time of a `llmens` cell that is not finished."""
    if cell.method == "scratch":
        return arms.scratch(TASKS[cell.study], cell.repeat, BUDGET)
    pool = arms.Pool(TASKS[cell.study], folder / "pools" / cell.study)
    match cell.method:
        case "best":
            return arms.best(pool)
        case "continued":
            return arms.continued(pool, cell.repeat, BUDGET)
        case "llmens":
            return arms.shipped(pool, list(pool.learners), cell.repeat, BUDGET)
        case "single":
            return arms.shipped(pool, [pool.best], cell.repeat, BUDGET)
    ours = cpu_seconds(cell._replace(method="llmens"), folder, results)
    return arms.continued_for(pool, cell.repeat, ours) if ours else None


def play(cell: Cell, folder: Path, results: Path) -> None:
    file = cell.file(folder)
    file.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(file.with_suffix(".lock"), blocking=False), arms.one_thread():
        if cpu_seconds(cell, folder, results) is not None:
            return
        if (result := outcome(cell, folder, results)) is None:
            print(f"{file.stem}: skipped until `llmens` is played", flush=True)
            return
        write_text(file, json.dumps(asdict(result)))
        cost = f"{result.steps:,} steps and {result.cpu_seconds:.0f} CPU seconds"
        print(f"{file.stem}: {np.mean(result.scores):.1f}, from {cost}", flush=True)


def published(results: Path, table: str) -> pd.DataFrame:
    file, columns = TABLES[table]
    return pd.read_csv(results / file) if (results / file).exists() else pd.DataFrame(columns=columns)


def collect(cells: list[Cell], folder: Path, results: Path) -> None:
    """Publish the finished ones of these cells. The rows of all other cells stay."""
    finished = {cell: result for cell in cells if (result := cell.read(folder))}
    rows = defaultdict(list)
    for cell, result in finished.items():
        key, env = cell._asdict(), TASKS[cell.study].env_name
        for seed, score in zip(arms.OUTSIDE_SEEDS, result.scores, strict=True):
            rows["episodes"].append(key | {"env": env, "seed": seed, "score": round(score, 3)})
        rows["costs"].append(key | {"steps": result.steps, "cpu_seconds": round(result.cpu_seconds, 1)})
        rows["curves"] += [key | {"steps": steps, "score": round(score, 3)} for steps, score in result.curve]
    for table, (file, columns) in TABLES.items():
        earlier = published(results, table).to_dict("records")
        kept = [row for row in earlier if Cell(*(row[name] for name in Cell._fields)) not in finished]
        merged = pd.DataFrame(kept + rows[table], columns=columns).sort_values(list(Cell._fields))
        write_text(results / file, merged.to_csv(index=False, lineterminator="\n"))
    print(f"Copied {len(finished)} of {len(cells)} cells to {results}.")


def show(results: Path) -> None:
    episodes, costs, curves = (published(results, table) for table in TABLES)
    tables = "\n\n".join([report.score_table(episodes), report.target_table(episodes), report.cost_table(costs)])
    print(tables)
    write_text(results / "equal_budget.md", f"# What {BUDGET:,} steps buy\n\n{tables}\n")
    if len(episodes):
        report.draw(episodes, curves, costs, results / "equal_budget" / "curves.svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["play", "collect", "table"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--repeats", nargs="+", type=int, choices=range(report.REPEATS), default=range(report.REPEATS))
    parser.add_argument("--folder", type=Path, default=CHECKOUT / "build" / "equal_budget", help="for pools and cells")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "docs" / "results")
    options = parser.parse_args()
    cells = [
        cell
        for cell in all_cells()
        if cell.study in options.tasks and cell.method in options.arms and cell.repeat in options.repeats
    ]
    if options.command == "play":
        for cell in cells:
            play(cell, options.folder, options.results)
    elif options.command == "collect":
        collect(cells, options.folder, options.results)
    else:
        show(options.results)


if __name__ == "__main__":
    main()
