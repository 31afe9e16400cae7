"""The CPU time and peak memory of a llmens run, beside Stable-Baselines3's SAC for the same steps of Hopper.

Each runs in a new process, on one thread. The pool of three PPO agents is trained first, untimed, and kept in
`--folder`. SAC has the RL Zoo's settings, and starts to learn after a tenth of the steps, as it does there at 100,000.
"""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import equal_budget_arms as arms
from equal_budget_tasks import MUJOCO_SAC, PPO, Task

TASK = Task("Hopper-v5", (PPO,) * 3, 20_000, MUJOCO_SAC)
Run = Callable[[arms.Pool, int], int]
"""It spends a budget, and returns the steps played."""


def run_llmens(pool: arms.Pool, budget: int) -> int:
    return int(arms.fit(pool, list(pool.learners), 0, budget).steps)


def run_sac(pool: arms.Pool, budget: int) -> int:
    learner = replace(pool.task.scratch, settings={"learning_starts": budget // 10})
    return arms.new_model(learner, pool.task.make, 0).learn(budget).num_timesteps


def measure(run: Run, pool: arms.Pool, budget: int) -> tuple[int, float, float]:
    """Return the run's steps, its CPU seconds, and this process's peak memory in GiB."""
    with arms.one_thread():
        start = arms.cpu_time()
        steps = run(pool, budget)
        seconds = arms.cpu_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS, and in KiB on Linux
    return steps, seconds, peak / 2 ** (30 if sys.platform == "darwin" else 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--folder", type=Path, default=Path("build/speed_learning"))
    options = parser.parse_args()
    with arms.one_thread():
        pool = arms.Pool(TASK, options.folder)
    print("| Run | Steps | CPU seconds | Peak memory |\n|---|--:|--:|--:|")
    seconds = {}
    for name, run in {"llmens": run_llmens, "SAC": run_sac}.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            steps, seconds[name], peak = process.submit(measure, run, pool, options.steps).result()
        print(f"| {name} | {steps:,} | {seconds[name]:.0f} | {peak:.2f} GiB |", flush=True)
    ratio = seconds["llmens"] / seconds["SAC"]
    print(f"\nllmens takes {ratio:.2f} of SAC's CPU time. The targets are a third or less, and under 2 GiB.")


if __name__ == "__main__":
    main()
