"""Steps a second of the `paper` preset's DQN on one core, in training and in play. They size the paper's study."""

import tempfile
from pathlib import Path

import speed_work as work

from llmens.core.typed_files import parse_yaml
from llmens.training.loop import TrainingProgress, train
from llmens.training.settings import DqnSettings
from llmens_flows.scaffold import preset

WARM_UP = 1100
"""Updates begin at step 1,000."""
STEPS = 1600


def training_rate() -> float:
    params = parse_yaml(preset("paper"), "paper.yaml")
    entry = {key: value for key, value in params["pools"]["dqn"][0].items() if key != "seeds"}
    seen: list[TrainingProgress] = []
    with tempfile.TemporaryDirectory() as folder:
        train(work.PACMAN, DqnSettings(**entry | {"steps": STEPS}), 0, Path(folder), progress=seen.append)
    first, last = next(one for one in seen if one.step >= WARM_UP), seen[-1]
    return (last.step - first.step) / (last.step / last.steps_per_second - first.step / first.steps_per_second)


def main() -> None:
    print(f"| Training | {training_rate():.1f} steps/s |")
    steps, seconds = work.our_play(lambda: None, 32)
    print(f"| Play | {steps / seconds:,.0f} steps/s |")


if __name__ == "__main__":
    main()
