"""Whether our DQN learns MsPacman as well as Stable-Baselines3's, with the settings that `speed.py` times.

The figure is the mean raw score of the training episodes that end in the last third of the steps.
"""

import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import speed_work as work

from llmens.training.dqn import DqnSettings
from llmens.training.loop import train
from llmens.workspace.params import RuntimeSettings

STEPS = 30_000
SEEDS = range(4)
Curve = list[tuple[int, float]]


def llmens(seed: int) -> Curve:
    settings = DqnSettings(network="nature", steps=STEPS, games=4, update_every=4, **work.TRAINING)
    with tempfile.TemporaryDirectory() as folder:
        return train(work.PACMAN, settings, seed, Path(folder)).curve


def stable_baselines3(seed: int) -> Curve:
    curve: Curve = []

    def note(state: dict, _globals: dict) -> bool:
        curve.extend((model.num_timesteps, info["episode"]["r"]) for info in state["infos"] if "episode" in info)
        return True

    schedules = {"train_freq": 1, "target_update_interval": 1000, "exploration_fraction": DqnSettings().epsilon_share}
    model = work.peer(4, 1, seed=4 * seed, **schedules, **work.TRAINING)
    model.learn(STEPS, note)
    return curve


def main() -> None:
    with ProcessPoolExecutor(RuntimeSettings().worker_count, multiprocessing.get_context("spawn")) as executor:
        for trainer in (llmens, stable_baselines3):
            curves = executor.map(trainer, SEEDS)
            scores = [statistics.fmean(score for step, score in curve if step > STEPS * 2 / 3) for curve in curves]
            each = ", ".join(f"{score:.0f}" for score in scores)
            print(f"| {trainer.__name__} | {statistics.fmean(scores):.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
