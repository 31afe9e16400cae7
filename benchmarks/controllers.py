"""Does a controller that an LLM writes add to a weak pool? Six tasks, each with 50,000 steps and three seeds.

    python -m benchmarks.relay docs/results/controllers/replies &    # or another server, named by --base-url
    python benchmarks/controllers.py play [--tasks ...] [--arms ...] [--repeats ...]
    python benchmarks/controllers.py table    # publishes the finished cells of --folder, and writes their page
    python benchmarks/controllers.py train    # only trains the pools

    best_single  the best member, chosen on 30 episodes of its own
    with_llm     the policy that `llmens.fit` ships with a model and the task's description
    controller   the tuned controller of that same run, whether or not it was shipped
    without_llm  the policy that `llmens.fit` ships without a model
    linear       the same optimiser on a linear policy, with the whole budget to itself

Every arm is scored on the same 50 episodes, which none learns from. controller_tasks.yaml holds all that the model is
told of each task, and some tasks need the packages in benchmarks/requirements.txt. `play` takes about an hour of one
core, and skips the cells that --folder holds. A run that stops for want of a reply starts again the next time.
"""

import argparse
import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import equal_budget_arms as arms
import numpy as np
import pandas as pd
from controller_envs import Battery, Crane, Shop, flappy_bird
from controllers_page import ARMS, page
from equal_budget_tasks import A2C, DQN, PPO, TRPO, Task
from equal_budget_tasks import TASKS as EQUAL_BUDGET_TASKS
from filelock import FileLock, Timeout
from linear_policy import tuned_linear_policy

import llmens
from llmens.core.files import write_text
from llmens.core.typed_files import read_yaml
from llmens.stages.export import export_method
from llmens.workspace.paths import Workspace
from llmens.workspace.views import workspace_views

BUDGET, REPEATS = 50_000, 3
TASKS = {
    "crane": Task(Crane, (PPO, TRPO, A2C), 40_000),
    "battery": Task(Battery, (PPO, TRPO, A2C), 40_000),
    "shop": Task(Shop, (PPO, A2C, DQN), 40_000),
    "flappy_bird": Task(flappy_bird, (PPO, A2C, DQN), 40_000),
    "reacher": Task("Reacher-v5", (PPO, TRPO, A2C), 40_000),
    "maze": EQUAL_BUDGET_TASKS["maze"],
}
CHECKOUT = Path(__file__).parents[1]
DESCRIPTIONS = read_yaml(Path(__file__).with_name("controller_tasks.yaml"))


def fitted_cells(name: str, repeat: int, pool: arms.Pool, llm: dict | None, out: Path) -> dict[str, dict]:
    """Run llmens with its defaults. Both arms get the description and the variables, which the tree can use too."""
    files, start = {member: pool.file(member) for member in pool.learners}, arms.cpu_time()
    settings = DESCRIPTIONS[name] | {"runtime": {"workers": 1, "device": "cpu"}} | ({"llm": llm} if llm else {})
    fitted = llmens.fit(files, pool.task.env, out=out, budget=BUDGET, seed=repeat, progress=False, **settings)
    seconds, workspace = arms.cpu_time() - start, Workspace(out)
    with workspace_views(workspace) as views:
        [(winner,)] = views.sql("SELECT method FROM choices WHERE selected").fetchall()
        [(steps,)] = views.sql("SELECT sum(steps) FROM spending WHERE method LIKE 'controller%'").fetchall()
        [(calls,)] = views.sql("SELECT count(DISTINCT key) FROM llm_calls").fetchall()
    shipped = winner if fitted.policy._manifest.method == "selected" else "best_single"
    cell = asdict(arms.Outcome(arms.play_policy(pool.task, fitted.policy), int(fitted.steps), seconds))
    cells = {"with_llm" if llm else "without_llm": cell | {"shipped": shipped, "llm_calls": calls}}
    if llm:
        with TemporaryDirectory() as scratch:
            export_method(workspace.study_names[0], workspace, "controller", Path(scratch))
            cell = asdict(arms.Outcome(arms.play_policy(pool.task, llmens.load(scratch)), int(steps)))
        [file] = workspace.studies.glob("*/evaluate/controllers/r0.yaml")
        cells["controller"] = cell | {"llm_calls": calls, "file": file.read_text()}
    return cells


def play(name: str, arm: str, repeat: int, options: argparse.Namespace) -> None:
    def file_of(arm: str) -> Path:
        return options.folder / "cells" / f"{name}.{arm}.{repeat}.json"

    task, arm = TASKS[name], "with_llm" if arm == "controller" else arm
    file_of(arm).parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(file_of(arm).with_suffix(".lock"), blocking=False), arms.one_thread():
        if file_of(arm).exists() or (arm == "best_single" and repeat):
            return
        pool, out = arms.Pool(task, options.folder / "pools" / name), options.folder / "runs" / file_of(arm).stem
        llm = {"backend": "openai", "base_url": options.base_url, "model": options.model, "timeout_seconds": 3700}
        if arm == "best_single":
            cells = {arm: asdict(arms.best(pool))}
        elif arm == "linear":
            policy, steps = tuned_linear_policy(task.env, BUDGET, repeat)
            cells = {arm: asdict(arms.Outcome(arms.play_policy(task, policy), steps))}
        else:
            shutil.rmtree(out, ignore_errors=True)  # a resumed run would spend steps on replays
            try:
                cells = fitted_cells(name, repeat, pool, llm if arm == "with_llm" else None, out)
            except llmens.UserError as error:
                print(f"{file_of(arm).stem} stopped: {error}", flush=True)
                return
            shutil.rmtree(out / "data" / "work")
        for own, cell in reversed(cells.items()):
            write_text(file_of(own), json.dumps(cell))
            print(f"{file_of(own).stem}: {np.mean(cell['scores']):.2f}, from {cell['steps']:,} steps", flush=True)


def publish(folder: Path, results: Path) -> None:
    """Replace the published results with the finished cells, if there are any."""
    episodes, runs = [], []
    for name, arm, repeat in product(TASKS, ARMS, range(REPEATS)):
        if (file := folder / "cells" / f"{name}.{arm}.{repeat}.json").exists():
            cell, key = json.loads(file.read_text()), {"study": name, "env": TASKS[name].env_name, "method": arm}
            played = zip(arms.OUTSIDE_SEEDS, cell["scores"], strict=True)
            episodes += [key | {"seed": seed, "score": round(score, 3), "repeat": repeat} for seed, score in played]
            costs = {"steps": cell["steps"], "llm_calls": cell.get("llm_calls", 0), "shipped": cell.get("shipped")}
            runs.append({"study": name, "method": arm, "repeat": repeat} | costs)
            if "file" in cell:
                write_text(results / "controllers" / "tuned" / f"{name}.{repeat}.yaml", cell["file"])
    for rows, file in ((episodes, "controllers.csv"), (runs, "controllers/runs.csv")) if runs else ():
        write_text(results / file, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["train", "play", "table"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--repeats", nargs="+", type=int, choices=range(REPEATS), default=range(REPEATS))
    parser.add_argument("--base-url", default="http://127.0.0.1:8765/v1")
    parser.add_argument("--model", default="claude")
    parser.add_argument("--folder", type=Path, default=CHECKOUT / "build" / "controllers", help="for pools and cells")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "docs" / "results")
    options = parser.parse_args()
    if options.command == "train":
        with arms.one_thread():
            for name in options.tasks:
                print(arms.Pool(TASKS[name], options.folder / "pools" / name).folder)
    elif options.command == "play":
        for repeat, name, arm in product(options.repeats, options.tasks, options.arms):
            play(name, arm, repeat, options)
    else:
        publish(options.folder, options.results)
        write_text(options.results / "controllers.md", text := page(options.results))
        print(text)


if __name__ == "__main__":
    main()
