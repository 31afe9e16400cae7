"""Is the shipped policy ever worse than the best of the RL Zoo's public agents, which leave little room?

Each pool is given to `llmens.fit` with a budget of 100,000 steps. The policy that it ships and the best member then
play 50 episodes on seeds of their own.
"""

import argparse
from pathlib import Path

import equal_budget_arms as arms
import numpy as np
from equal_budget_report import interval, verdict
from equal_budget_tasks import Task

import llmens
from llmens.core.statistics import paired_differences
from llmens.methods.choices import Choices
from llmens.stages.export import export_method
from llmens.workspace.paths import Workspace, choices_path

POOLS = {  # the environment, and the Zoo's name for it
    "Acrobot-v1": "Acrobot-v1",
    "Pendulum-v1": "Pendulum-v1",
    "CartPole-v1": "CartPole-v1",
    "LunarLander-v3": "LunarLander-v2",
    "LunarLanderContinuous-v3": "LunarLanderContinuous-v2",
    "BipedalWalker-v3": "BipedalWalker-v3",
    "Walker2d-v4": "Walker2d-v3",
}
SETTINGS = {"budget": 100_000, "runtime": {"workers": 1}}


def row(env: str, zoo: Path) -> str:
    files = {path.parts[-3]: path for path in sorted(zoo.glob(f"*/{POOLS[env]}_1/{POOLS[env]}.zip"))}
    fitted = llmens.fit(files, env, progress=False, **SETTINGS)
    workspace = Workspace(fitted.report.parents[2])
    [study] = workspace.study_names
    selected = Choices.load(choices_path(workspace.output(study, "evaluate"), 0)).selected
    opening = f"| {env} | {len(files)} | {fitted.steps:,} |"
    if "best_single" in (selected, fitted.policy._manifest.method):
        return f"{opening} The best member | | | |"
    export_method(study, workspace, "best_single", folder := workspace.root / "best")
    best, ours = (np.array([arms.play_policy(Task(env, (), 0), one)]) for one in (llmens.load(folder), fitted.policy))
    gain = interval(paired_differences(ours, best))
    figures = f"{best.mean():,.0f} | {ours.mean():,.0f} | {gain.low:+,.1f} to {gain.high:+,.1f}, `{verdict(gain)}`"
    return f"{opening} `{selected}` | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a copy of DLR-RM/rl-trained-agents")
    parser.add_argument("--envs", nargs="+", choices=POOLS, default=POOLS)
    options = parser.parse_args()
    print("| Task | Agents | Steps | Shipped | Best member | Its score | Gain |\n|---|--:|--:|---|--:|--:|---|")
    with arms.one_thread():
        for env in options.envs:
            print(row(env, options.zoo), flush=True)


if __name__ == "__main__":
    main()
