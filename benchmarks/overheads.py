"""Start-up times, the cost of a stage that has next to nothing to do, and how time and memory grow with the logs.

With --against, it compares the CPU time of `dvc repro` on the tiny preset with another version's instead (Linux only).
"""

import argparse
import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from llmens.experience.parquet import write_table
from llmens.workspace.stage_graph import STAGES

PR_SET_CHILD_SUBREAPER = 36
TRIVIAL = {
    "studies": {"pole": {"env": "CartPole-v1", "pool": "pair"}},
    "pools": {"pair": [{"learner": "q_learning", "steps": 8, "seeds": [0, 1]}]},
    "labellers": ["rules"],
    "sample": {"episodes": 1},
    "evaluate": {"episodes": 2, "validate_episodes": 2, "methods": ["llm_ens:rules"], "tuned_epsilons": []},
}
AGGREGATE = """
import sys, pathlib
from llmens.experience.rewards import AggregateSettings, reward_distribution
folder = pathlib.Path(sys.argv[1])
table = reward_distribution(folder, folder, 30, AggregateSettings(spread_rewards=sys.argv[2] == "True"))
assert sum(table["steps"].to_pylist()) == int(sys.argv[3])
"""


def measure(*command: str | Path) -> tuple[float, float]:
    """Return the seconds taken, and the peak GiB of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def show(what: str, *command: str | Path, times: int = 1) -> None:
    seconds, memory = zip(*(measure(*command) for _ in range(times)), strict=True)
    print(f"| {what} | {statistics.median(seconds):.2f} s | {max(memory):.2f} GiB |", flush=True)


def commands(root: Path) -> None:
    for stage in STAGES:
        show(f"`{stage}`", "llmens", "-w", root, stage, "pole")
    show("`report`", "llmens", "-w", root, "report")
    show("`llmens --help`", "llmens", "--help", times=5)
    show("`llmens sql`", "llmens", "-w", root, "sql", "FROM results", times=5)


def growth(root: Path, sizes: tuple[int, ...] = (5_000, 50_000)) -> None:
    measure("llmens", "-w", root, "train", "pole")
    for episodes in sizes:
        sets = ["--set", f"sample.episodes={episodes}", "--set", "labellers=[]", "--set", "interval=1000"]
        show(f"`sample`, {episodes:,} episodes an agent", "llmens", "-w", root, "sample", "pole", *sets)


def aggregate(root: Path, parts: int = 400) -> None:
    """Aggregate parts like those that `sample` writes: 250 episodes of 1,000 steps, a reward on one step in ten."""
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(250_000), 1000)
    for part in range(parts):
        origin = {"study": "big", "repeat": 0, "phase": "sample", "method": f"agent:{part % 4}"}
        steps = {name: [value] * len(step) for name, value in origin.items()} | {"episode": episode + 250 * part}
        played = {"agent": [str(part % 4)] * len(step), "action": rng.integers(9, size=len(step))}
        rewards = 10.0 * (rng.random(len(step)) < 0.1)
        played |= {"step": step, "reward": rewards}
        played |= {name: [None] * len(step) for name in ("action_vector", "objective_reward")}
        write_table(root, "steps", steps | played, str(part))
        labels = [
            origin | {"episode": 250 * part + one, "step": at, "labeller": "rules", "situation": (one + at) % 7}
            for one in range(250)
            for at in range(0, 1000, 30)
        ]
        write_table(root, "labels", labels, str(part))
    for spread in (False, True):
        command = sys.executable, "-c", AGGREGATE, root, str(spread), str(parts * len(step))
        show(f"R over {parts * len(step):,} steps, spreading {spread}", *command)


def repro_cpu_seconds(variables: dict[str, str]) -> float:
    """Return the CPU time of `dvc repro` in a new tiny workspace, counting every process that it leads to."""
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | variables
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": env, "check": True, "capture_output": True}
        subprocess.run(["llmens", "init", ".", "--preset", "tiny"], **options)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(["dvc", "repro"], **options)
        with suppress(ChildProcessError):
            while True:  # the Prefect server ends after DVC, as an orphan that this process has adopted
                os.wait()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare(other: str, times: int) -> None:
    """Alternate between this version and the `other`, which is a folder that holds its `llmens`, or a PYTHONPATH."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_bin = Path(other, "llmens").is_file()
    variables = {"PATH": other + os.pathsep + os.environ["PATH"], "PYTHONPATH": ""} if is_bin else {"PYTHONPATH": other}
    for _ in range(times):
        theirs, ours = repro_cpu_seconds(variables), repro_cpu_seconds({})
        print(f"| `dvc repro`, tiny | {ours:.1f} CPU-s | against {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (commands, growth, aggregate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--against", metavar="PATH", help="the other version's bin folder, or its PYTHONPATH")
    parser.add_argument("--times", type=int, default=3, help="how many pairs of runs to compare")
    arguments = parser.parse_args()
    if arguments.against:
        return compare(arguments.against, arguments.times)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "params.yaml").write_text(json.dumps(TRIVIAL))
        measure("llmens", "-w", root, "ui", "--background", "--port", "0")
        try:
            for name in arguments.parts or parts:
                parts[name](root)
        finally:
            measure("llmens", "-w", root, "ui", "--stop")


if __name__ == "__main__":
    main()
