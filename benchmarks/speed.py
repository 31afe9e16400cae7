"""llmens beside Stable-Baselines3 and the bare emulator, on all cores. Writes the ratios to data/bench.json.

The peer gets the better of two set-ups: a process for each core, or one process with all threads and its environments
in subprocesses.
"""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import speed_work as work

from llmens.core.files import write_text
from llmens.workspace.params import RuntimeSettings

CORES = min(RuntimeSettings().worker_count, 4)
POOL = 4
ROUNDS = 3
RATIOS = Path(__file__).parents[1] / "data" / "bench.json"
Setup = tuple[Any, ...]
"""The arguments of `rate`."""
Rounds = list[tuple[float, float]]


def rate(processes: int, function: Callable[..., work.Timed], *arguments: int) -> float:
    """Steps a second of all processes together, until the slowest is done."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as executor:
        barrier = manager.Barrier(processes)
        futures = [executor.submit(function, barrier.wait, *arguments) for _ in range(processes)]
        steps, seconds = zip(*(future.result() for future in futures), strict=True)
    print(f"  {function.__name__}{arguments} in {processes} processes: {sum(steps) / max(seconds):,.0f} steps/s")
    return float(sum(steps) / max(seconds))


def in_turns(ours: Setup, *others: Setup) -> Rounds:
    """Both rates in each round, since a machine's speed drifts. Only the best of `others` goes on after the first."""
    first = {setup: rate(*setup) for setup in others}
    best = max(first, key=first.__getitem__)
    return [(rate(*ours), rate(*best) if turn else first[best]) for turn in range(ROUNDS)]


def train_vs_sb3() -> Rounds:
    each, steps = POOL // CORES, 2000
    peers = (CORES, work.peer_training, each, steps, 1), (1, work.peer_training, POOL, steps, CORES)
    return in_turns((CORES, work.our_training, each, steps), *peers)


def play_vs_sb3() -> Rounds:
    return in_turns((CORES, work.our_play, 64), (CORES, work.peer_play, 24_000, 1), (1, work.peer_play, 12_000, CORES))


def play_vs_emulator() -> Rounds:
    return in_turns((CORES, work.our_switching, 64), (CORES, work.bare_emulator, 50_000))


def vote_100_vs_1() -> Rounds:
    """A ratio of times, so the single agent's rate comes first."""
    return in_turns((CORES, work.our_vote, 1, 300), (CORES, work.our_vote, 100, 300))


TARGETS = {
    train_vs_sb3: "2 or more",
    play_vs_sb3: "2 or more",
    play_vs_emulator: "0.5 or more",
    vote_100_vs_1: "5 or less",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    names = parser.parse_args().names
    rates = {measure: measure() for measure in TARGETS if measure.__name__ in names or not names}
    print(f"\nOn {CORES} cores, the middle of {ROUNDS} rounds:\n")
    print("| Name | Steps/s | Against | Ratio | Range | Target |\n|---|--:|--:|--:|--:|---|")
    ratios = {}
    for measure, rounds in rates.items():
        ranked = sorted((ours / other, ours, other) for ours, other in rounds)
        ratio, ours, other = ranked[ROUNDS // 2]
        ratios[measure.__name__] = round(ratio, 3)
        figures = f"{ours:,.0f} | {other:,.0f} | {ratio:.2f} | {ranked[0][0]:.2f} to {ranked[-1][0]:.2f}"
        print(f"| `{measure.__name__}` | {figures} | {TARGETS[measure]} |")
    write_text(RATIOS, json.dumps(ratios, indent=1) + "\n")


if __name__ == "__main__":
    main()
