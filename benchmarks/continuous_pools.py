"""`selected` against the best member on ten pools with continuous actions. Writes docs/results/continuous.csv.

Four pools are the RL Zoo's public agents. Six are trained briefly with Stable-Baselines3: three are the checkpoints
of one run, and three are seeds of one recipe. Each is given to `llmens.fit`. The settings that bear on a choice are
the defaults. Only `selected` and its baselines play all their test episodes. It goes
on from the last finished pool.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import llmens

ZOO = {  # the environment, and the Zoo's name for its folders
    "zoo_pendulum": ("Pendulum-v1", "Pendulum-v1"),
    "zoo_lander": ("LunarLanderContinuous-v3", "LunarLanderContinuous-v2"),
    "zoo_bipedal": ("BipedalWalker-v3", "BipedalWalker-v3"),
    "zoo_walker": ("Walker2d-v4", "Walker2d-v3"),
}


class Recipe(NamedTuple):
    env: str
    algorithm: str
    steps: int
    seeds: int = 1
    checkpoints: int = 1


TRAINED = {
    "run_pendulum": Recipe("Pendulum-v1", "SAC", 5_000, checkpoints=10),
    "run_lander": Recipe("LunarLanderContinuous-v3", "PPO", 120_000, checkpoints=12),
    "run_hopper": Recipe("Hopper-v5", "PPO", 120_000, checkpoints=12),
    "seeds_pendulum": Recipe("Pendulum-v1", "TD3", 5_000, seeds=4),
    "seeds_lander": Recipe("LunarLanderContinuous-v3", "PPO", 60_000, seeds=4),
    "seeds_double_pendulum": Recipe("InvertedDoublePendulum-v5", "PPO", 40_000, seeds=4),
}
EVALUATE = {
    "methods": ["*_action", "top_committee", "weight_average", "llm_ens:*", "search:*", "fuse?"],
    "episodes_for": {"selected": 100, "last_checkpoint": 100, "fused_single": 100, "*": 10},
}


def train(recipe: Recipe, folder: Path) -> None:
    import stable_baselines3
    import torch
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    for seed in range(recipe.seeds):
        if (folder / f"seed{seed}" / f"model_{recipe.steps}_steps.zip").exists():
            continue
        if recipe.algorithm == "PPO":
            env, settings = VecNormalize(make_vec_env(recipe.env, 8, seed)), {"n_steps": 250, "batch_size": 125}
        else:
            env = make_vec_env(recipe.env, 1, seed)
            settings = {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
        every = recipe.steps // recipe.checkpoints // env.num_envs
        saving = CheckpointCallback(every, folder / f"seed{seed}", "model", save_vecnormalize=True)
        getattr(stable_baselines3, recipe.algorithm)("MlpPolicy", env, seed=seed, **settings).learn(
            recipe.steps, saving
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*", default=[*TRAINED, *ZOO])
    parser.add_argument("--zoo", type=Path, required=True, help="A copy of DLR-RM/rl-trained-agents.")
    parser.add_argument("--folder", type=Path, default=Path("build/continuous"))
    parser.add_argument("--csv", type=Path, default=Path(__file__).parents[1] / "docs/results/continuous.csv")
    parser.add_argument("--seed", type=int, default=0, help="The study's seed, from which its episodes' seeds follow.")
    parser.add_argument("--controls", action="store_true", help="Fit fused_single where fused is selected.")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    studies = options.folder / f"seed{options.seed}"
    for name in options.pools:
        if name in TRAINED:
            env, agents = TRAINED[name].env, [options.folder / "agents" / name]
            train(TRAINED[name], *agents)
        else:
            env, agents = ZOO[name][0], sorted(options.zoo.glob(f"*/{ZOO[name][1]}_1/{ZOO[name][1]}.zip"))
        if not options.train_only and not (studies / name / "ensemble").exists():
            evaluate = EVALUATE | {"learning_controls": options.controls}
            settings = {"seed": options.seed, "evaluate": evaluate, "runtime": {"workers": 1}}
            llmens.fit(agents, env, out=studies / name, progress=False, **settings)
    files = {name: studies / name / "data/report/episodes.csv" for name in [*ZOO, *TRAINED]}
    if finished := [pd.read_csv(path).assign(study=name) for name, path in files.items() if path.exists()]:
        pd.concat(finished).to_csv(options.csv, index=False)


if __name__ == "__main__":
    main()
