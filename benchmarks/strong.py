"""Do several weak agents beat one that trains on? The preset `strong`, against a rival that gets all of its steps.

    python benchmarks/strong.py train [--games boxing ...]    # only the members, which `play` would train too
    python benchmarks/strong.py play [--games boxing ...]
    python benchmarks/strong.py collect                       # copies the finished games from --folder to --results

Each game has a workspace of its own in `--folder`, and takes one core. `play` runs the preset there. It then trains
the best member for all the steps that the run played before its test, and plays that rival, `best_single` and
`selected` on the same test seeds. Those episodes, and the race of the rival's snapshots, are outside the budget.

A command skips the games that are finished or that another process has taken. After Ctrl-C it goes on from its saves.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import yaml
from filelock import FileLock, Timeout

from llmens.core.files import write_text
from llmens.core.seeding import episode_seed
from llmens.experience.jobs import RolloutJob
from llmens.experience.parquet import read_table
from llmens.methods.choices import Choices
from llmens.methods.trained_longer import NAME as RIVAL
from llmens.methods.trained_longer import TrainedLongerSpec, TrainLongerJob, member_seed
from llmens.stages.sample import Sampled
from llmens.stages.stage_run import StageRun
from llmens.workspace.jobs import Job, run_job
from llmens.workspace.paths import Workspace, choices_path
from llmens.workspace.project import Project
from llmens.workspace.run_context import RunContext
from llmens.workspace.stage_graph import STAGES
from llmens_flows.scaffold import preset

PARAMS = yaml.safe_load(preset("strong"))
EPISODES = {"random": 10, "best_single": 100, "selected": 100, RIVAL: 100}
RIVAL_SETTINGS = {"learning_rate": 2.5e-4, "replay_size": 100_000, "target_every": 1000}
"""In place of the member's own. Of those tried on the development games, these scored most."""
CHECKOUT = Path(__file__).parents[1]
TABLES = {"episodes.csv": "strong.csv", "costs.csv": "strong/costs.csv"}  # in a game's folder, and below --results


def llmens(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("llmens"), *map(str, arguments)], check=True)


def in_turn(jobs: Sequence[Job]) -> None:
    for job in jobs:
        run_job(job.name, job.run, "cpu", job.calls_llm)


class Game:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.workspace = name, Workspace(folder.resolve() / name)
        self._times = self.workspace.root / "times.csv"

    @contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        """Note the CPU time of this process and its children, also where the part is interrupted."""
        began = sum(os.times()[:4])
        try:
            yield
        finally:
            with self._times.open("a") as file:
                file.write(f"{part},{sum(os.times()[:4]) - began}\n")

    def run_until(self, last: str) -> None:
        own = PARAMS | {"studies": {self.name: PARAMS["studies"][self.name]}, "runtime": {"workers": 1}}
        write_text(self.workspace.params, yaml.safe_dump(own))
        for stage in list(STAGES)[: list(STAGES).index(last) + 1]:
            if not self.workspace.output(self.name, stage).exists():
                with self._timed("members" if stage == "train" else "llmens"):
                    llmens(stage, self.name, "-w", self.workspace.root)

    def test(self) -> None:
        """Train the rival, play the test, and write the game's two tables."""
        root, evaluated = self.workspace.root, self.workspace.finished(self.name, "evaluate")
        plan, choices = Project(root).plan(self.name).evaluate, Choices.load(choices_path(evaluated, 0))
        spending = pd.concat(read_table(evaluated.with_name(stage), "spending").to_pandas() for stage in STAGES)
        steps = int(spending.loc[spending["phase"] != "test", "steps"].sum())
        shutil.copytree(evaluated, root / "outside", dirs_exist_ok=True)  # for the learnt weights
        run = StageRun(self.workspace, "outside", "evaluate", root / "outside", in_turn)  # with its own stored jobs
        context = RunContext(self.workspace, plan, 0, plan.evaluate.max_steps, run.staging_dir)
        best = choices.recipes["best_single"]
        member = next(one for one in plan.members if one.name == best.actors[0].name)
        specs = choices.recipes | {RIVAL: TrainedLongerSpec(actors=best.actors, epsilon=best.epsilon, weights=RIVAL)}
        shared = {"allowance": None, "episode_steps": Sampled.load(evaluated.with_name("sample")).episode_steps}
        rival = TrainLongerJob(
            method=RIVAL,
            spec=specs[RIVAL],
            member=member.model_copy(update={"settings": member.settings.model_copy(update=RIVAL_SETTINGS)}),
            seed=member_seed(plan.seed, 0, member) + 1,
            steps=steps,
            block=None,
            **shared,
        )
        with self._timed(RIVAL):
            [(_, rival_steps)] = run.play([(context, rival)])
        jobs = [
            RolloutJob(method=name, spec=specs[name], phase="test", episodes=count, **shared)
            for name, count in EPISODES.items()
        ]
        episodes = [
            (self.name, plan.env.id, job.method, episode_seed(plan.seed, 0, "test", index), score)
            for job, played in zip(jobs, run.play([(context, job) for job in jobs]), strict=True)
            for index, score in enumerate(played.result.scores)
        ]
        table = pd.DataFrame(episodes, columns=["study", "env", "method", "seed", "score"])
        table["plays_best"] = [int(specs[name].key == best.key) for name in table["method"]]
        seconds = pd.read_csv(self._times, names=["part", "seconds"]).groupby("part")["seconds"].sum()
        costs = {"study": self.name, "selected": choices.selected, "steps_before_test": steps}
        costs |= {"learnt_steps": choices.learnt_steps, f"{RIVAL}_steps": rival_steps}
        costs |= {f"{part}_cpu_minutes": round(total / 60, 1) for part, total in seconds.items()}
        write_text(root / "episodes.csv", table.to_csv(index=False))
        write_text(root / "costs.csv", pd.DataFrame([costs]).to_csv(index=False))
        print(self.name, table.groupby("method")["score"].mean().round(1).to_dict(), flush=True)

    @property
    def is_finished(self) -> bool:
        return (self.workspace.root / "costs.csv").exists()


def collect(games: list[Game], results: Path) -> None:
    """Publish the finished games, and draw their page. The rows of all other games stay."""
    finished = [game for game in games if game.is_finished]
    for own, file in TABLES.items() if finished else ():
        tables = [pd.read_csv(game.workspace.root / own) for game in finished]
        if (results / file).exists():
            earlier = pd.read_csv(results / file)
            tables.append(earlier[~earlier["study"].isin([game.name for game in finished])])
        merged = pd.concat(tables).sort_values("study", kind="stable")
        write_text(results / file, merged.to_csv(index=False, lineterminator="\n"))
    if finished:
        llmens("redraw", results / TABLES["episodes.csv"], "--out", results)
    print(f"Copied {len(finished)} of {len(games)} games to {results}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["train", "play", "collect"])
    parser.add_argument("--games", nargs="+", choices=PARAMS["studies"], default=PARAMS["studies"])
    parser.add_argument("--folder", type=Path, default=CHECKOUT / "build" / "strong", help="for the workspaces")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "docs" / "results")
    options = parser.parse_args()
    games = [Game(name, options.folder) for name in options.games]
    if options.command == "collect":
        collect(games, options.results)
        return
    for game in games:
        game.workspace.root.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(game.workspace.root / "lock", blocking=False):
            game.run_until("train" if options.command == "train" else "evaluate")
            if options.command == "play" and not game.is_finished:
                game.test()


if __name__ == "__main__":
    main()
