"""What a whole run costs for 200 checkpoints of one PPO run, and for every tenth of them.

Episodes are kept short, which leaves the screening and the reading of files a larger share.
"""

import math
import shutil
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import llmens
from llmens.core import telemetry
from llmens.workspace.paths import Workspace
from llmens.workspace.views import workspace_views

ENV, INTERVAL = "CartPole-v1", 32
FEW, MANY = 20, 200
SETTINGS = {"evaluate": {"max_steps": 100}, "runtime": {"workers": 1}}


def write_runs(folder: Path) -> None:
    model = PPO("MlpPolicy", VecNormalize(make_vec_env(ENV, seed=0)), n_steps=INTERVAL, batch_size=INTERVAL, n_epochs=1)
    model.set_random_seed(0)
    model.learn(MANY * INTERVAL, CheckpointCallback(INTERVAL, str(folder / str(MANY)), save_vecnormalize=True))
    (folder / str(FEW)).mkdir()
    for path in (folder / str(MANY)).iterdir():
        if int(path.stem.split("_")[-2]) % (MANY // FEW * INTERVAL) == 0:
            shutil.copy(path, folder / str(FEW))


def cost(runs: Path, out: Path) -> tuple[int, int, float]:
    """Return the steps of the screening and of the whole run, and the CPU seconds."""
    start = time.process_time()
    llmens.fit([runs], ENV, out=out, progress=False, **SETTINGS)
    seconds = time.process_time() - start
    query = "SELECT coalesce(sum(steps) FILTER (phase = 'screen'), 0), sum(steps) FROM spending"
    [(screening, whole)] = workspace_views(Workspace(out)).sql(query).fetchall()
    return screening, whole, seconds


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with telemetry.switched_off():  # or the first run would pay for the imports
        import_module("llmens.stages.fit")
        import_module("llmens.stages.log_checks")
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(folder := Path(scratch))
        costs = {size: cost(folder / str(size), folder / f"out{size}") for size in (FEW, MANY)}
    print("| Checkpoints | Steps of screening | Steps in all | CPU seconds |\n|---|---|---|---|")
    for size, (screening, whole, seconds) in costs.items():
        print(f"| {size} | {screening:,} | {whole:,} | {seconds:.0f} |")
    print(
        "| Ratio |",
        " | ".join(f"{large / (small or math.nan):.2f}" for small, large in zip(*costs.values(), strict=True)),
        "|",
    )


if __name__ == "__main__":
    main()
