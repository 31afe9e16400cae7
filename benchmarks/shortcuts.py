"""What each shortcut for speed is worth, on short versions of the workloads of `speed.py`. It needs Linux.

The variants of a workload, and the peers that it is compared with, all run at once on one core. They therefore meet the
same drift in the machine's speed, and each is timed in CPU seconds.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import speed_work as work
import torch

from llmens.agents.pool import Pool
from llmens.envs.atari import Reseeder

Variants = dict[str, Callable[[], object]]
"""Functions that change this process before a workload is timed, by name."""

RESEEDING: Variants = {
    "without reseeding": patch.object(Reseeder, "usable", property(lambda _: False), create=True).start
}
_UNSTACKED = property(lambda pool: [([row], None) for row in range(len(pool.agents))])
STACKING: Variants = {"without stacking": patch.object(Pool, "_groups", _UNSTACKED).start}

Workload = tuple[Callable[..., work.Timed], tuple[int, ...], Variants]
GROUPS: list[list[Workload]] = [
    [
        (work.our_training, (1, 800), {}),
        (work.peer_training, (1, 800, 1), {}),
        (work.our_play, (24,), RESEEDING),
        (work.peer_play, (8000, 1), {}),
    ],
    [
        (work.our_switching, (16,), RESEEDING),
        (work.bare_emulator, (8000,), {}),
        (work.our_vote, (1, 100), {}),
        (work.our_vote, (100, 100), STACKING),
    ],
]


def measure(core: int, function: Callable[..., work.Timed], arguments: tuple[int, ...], variants: Variants) -> None:
    """Set the workload up once, then fork a process for each variant."""
    os.sched_setaffinity(0, {core})
    torch.set_num_threads(1)
    forked: dict[str, Any] = {}

    def fork() -> None:
        for name, change in {"as it is": lambda: None, **variants}.items():
            if os.fork() == 0:
                change()
                forked.update(name=name, started=time.process_time())
                return
        sys.exit(any([os.wait()[1] for _ in range(len(variants) + 1)]))  # noqa: C419  # waits for them all

    steps, _ = function(fork, *arguments)
    rate = steps / (time.process_time() - forked["started"])
    print(f"| {function.__name__}{arguments} | {forked['name']} | {rate:,.0f} steps a CPU second |", flush=True)


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    processes = [
        multiprocessing.get_context("fork").Process(target=measure, args=(cores[index % len(cores)], *workload))
        for index, group in enumerate(GROUPS)
        for workload in group
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        sys.exit("A workload failed.")


if __name__ == "__main__":
    main()
