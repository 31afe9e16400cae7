"""llmens beside Stable-Baselines3 and the bare emulator, on all cores. Writes the ratios to data/bench.json.

The peer gets the better of two set-ups: a process for each core, or one process with all threads and its games in
subprocesses.
"""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import speed_work as work

from llmens.config.sections import RuntimeSettings
from llmens.files import write_text

CORES = min(RuntimeSettings().worker_count, 4)
POOL = 4


def rate(processes: int, function: Callable[..., work.Timed], *arguments: int) -> float:
    """Steps a second of all processes together, until the slowest is done."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as executor:
        barrier = manager.Barrier(processes)
        futures = [executor.submit(function, barrier.wait, *arguments) for _ in range(processes)]
        steps, seconds = zip(*(future.result() for future in futures), strict=True)
    print(f"  {function.__name__}{arguments} in {processes} processes: {sum(steps) / max(seconds):,.0f} steps/s")
    return float(sum(steps) / max(seconds))


def train_vs_sb3() -> tuple[float, float]:
    each, steps = POOL // CORES, 2000
    peer = max(rate(CORES, work.peer_training, each, steps, 1), rate(1, work.peer_training, POOL, steps, CORES))
    return rate(CORES, work.our_training, each, steps), peer


def play_vs_sb3() -> tuple[float, float]:
    peer = max(rate(CORES, work.peer_play, 12_000, 1), rate(1, work.peer_play, 12_000, CORES))
    return rate(CORES, work.our_play, 64), peer


def play_vs_emulator() -> tuple[float, float]:
    return rate(CORES, work.our_switching, 64), rate(CORES, work.bare_emulator, 30_000)


def vote_100_vs_1() -> tuple[float, float]:
    """A ratio of times, so the single agent's rate comes first."""
    return rate(CORES, work.our_vote, 1, 300), rate(CORES, work.our_vote, 100, 300)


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
    print(f"\nOn {CORES} cores:\n\n| Name | Steps/s | Against | Ratio | Target |\n|---|--:|--:|--:|---|")
    for measure, (ours, other) in rates.items():
        print(f"| `{measure.__name__}` | {ours:,.0f} | {other:,.0f} | {ours / other:.2f} | {TARGETS[measure]} |")
    ratios = {measure.__name__: round(ours / other, 3) for measure, (ours, other) in rates.items()}
    write_text(Path(__file__).parents[1] / "data" / "bench.json", json.dumps(ratios, indent=1) + "\n")


if __name__ == "__main__":
    main()
