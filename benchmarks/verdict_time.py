"""The CPU time from agents to verdict, and the share of it that the environment itself takes.

Each pool is trained first, untimed, and kept in `--folder`. The timed run is `llmens.fit` in one process, with
the default settings. On Atari it has a smaller budget.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llmens
from llmens.envs.atari import AtariEnv
from llmens.envs.config import EnvConfig
from llmens.envs.env import Env
from llmens.training.loop import train
from llmens.training.settings import LEARNERS

ATARI_DQN = LEARNERS["dqn"](steps=20_000, n_step=3, learning_rate=5e-4, target_every=500)
POOLS = {
    "vector": ("LunarLander-v3", [settings(steps=20_000) for settings in LEARNERS.values()], {}),
    "atari": ("ALE/MsPacman-v5", [ATARI_DQN] * 3, {"budget": 300_000}),
}


class Stopwatch:
    """It counts the steps of every environment in this process, and the CPU time that they take."""

    def __init__(self) -> None:
        self.steps, self.seconds = 0, 0.0
        for kind in (Env, AtariEnv):
            kind.step = self._timed(kind.step)

    def _timed(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def timed_step(*arguments: Any) -> Any:
            start = time.thread_time()
            result = step(*arguments)
            self.steps, self.seconds = self.steps + 1, self.seconds + time.thread_time() - start
            return result

        return timed_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*", default=list(POOLS), help="vector or atari. Default: both.")
    parser.add_argument("--folder", type=Path, default=Path("build/verdict_time"))
    options, stopwatch = parser.parse_args(), Stopwatch()
    print("| Pool | Steps | CPU seconds | In the environment | Best member | `selected` |\n|---" + "|--:" * 5 + "|")
    for name in options.pools:
        env, members, sections = POOLS[name]
        files = [options.folder / name / f"{one.learner}{seed}.safetensors" for seed, one in enumerate(members)]
        for seed, (settings, file) in enumerate(zip(members, files, strict=True)):
            if not file.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    train(EnvConfig(id=env), settings, seed, Path(scratch)).checkpoint.save(file)
        stopwatch.steps, stopwatch.seconds, start = 0, 0.0, time.process_time()
        means = llmens.fit(files, env, runtime={"workers": 1}, **sections).results.set_index("method")["mean"]
        seconds = time.process_time() - start
        cost = f"{stopwatch.steps:,} | {seconds:.0f} | {stopwatch.seconds / seconds:.0%}"
        print(f"| {env} | {cost} | {means['best_single']:.0f} | {means['selected']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
