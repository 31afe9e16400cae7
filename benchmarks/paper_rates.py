"""Steps a second of the `paper` preset's DQN on one core, in training and in play. They size the paper's study."""

import tempfile
import time
from pathlib import Path

import speed_work as work

from llmens.core.typed_files import parse_yaml
from llmens.training.dqn import DqnSettings
from llmens.training.loop import TrainingProgress, train
from llmens_flows.scaffold import preset

WARM_UP = 1100
"""Updates begin at step 1,000."""
STEPS = 1600


def training_rate() -> float:
    params = parse_yaml(preset("paper"), "paper.yaml")
    entry = {key: value for key, value in params["pools"]["dqn"][0].items() if key != "seeds"}
    times: dict[int, float] = {}

    def note(progress: TrainingProgress) -> None:
        times[progress.step] = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        train(work.PACMAN, DqnSettings(**entry | {"steps": STEPS}), 0, Path(folder), progress=note)
    first = min(step for step in times if step >= WARM_UP)
    return (STEPS - first) / (times[STEPS] - times[first])


def main() -> None:
    print(f"| Training | {training_rate():.1f} steps/s |")
    steps, seconds = work.our_play(lambda: None, 32)
    print(f"| Play | {steps / seconds:,.0f} steps/s |")


if __name__ == "__main__":
    main()
