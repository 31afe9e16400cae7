"""`selected` against the best member on 20 pools of weak, unlike agents. Prints the table in docs/results.md.

It goes on from the last finished pool. Every setting not named here is the default.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import llmens
from llmens.envs.config import EnvConfig
from llmens.methods.trained_longer import member_seed
from llmens.training.loop import train
from llmens.training.settings import LEARNERS, TrainedMember

POOL = ("dqn", "pqn", "sarsa", "reinforce", "q_learning")
RECIPE = {  # pools, training steps an agent, Gymnasium's solved score
    "CartPole-v1": (7, 3_000, 475),
    "Acrobot-v1": (7, 6_000, -100),
    "LunarLander-v3": (6, 20_000, 200),
}
SETTINGS = {"labellers": ["rules", "cluster"], "evaluate": {"episodes": 100}, "runtime": {"workers": 1}}


def result(folder: Path, env: str, seed: int) -> pd.DataFrame:
    """Train a pool as a study with this seed would, and return one row with the verdict and the two means."""
    if not (done := folder / "results.csv").exists():
        files = [folder / f"{learner}.safetensors" for learner in POOL]
        for learner, file in zip(POOL, files, strict=True):
            member = TrainedMember(name=learner, settings=LEARNERS[learner](steps=RECIPE[env][1]), seed=0)
            with tempfile.TemporaryDirectory() as scratch:
                trained = train(EnvConfig(id=env), member.settings, member_seed(seed, 0, member), Path(scratch))
            trained.checkpoint.save(file)
        fitted = llmens.fit(files, env, out=folder / "study", progress=False, seed=seed, **SETTINGS)
        fitted.results.to_csv(done, index=False)
    rows = pd.read_csv(done).set_index("method")
    means = {name: rows.loc[name, "mean"] for name in ("best_single", "selected")}
    return pd.DataFrame([{"env": env, "seed": seed, "verdict": rows.loc["selected", "verdict"], **means}])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(RECIPE), help="Default: all three.")
    parser.add_argument("--folder", type=Path, default=Path("build/weak_pools"))
    options = parser.parse_args()
    pools = [(env, seed) for env in options.envs for seed in range(1, RECIPE[env][0] + 1)]
    results = pd.concat([result(options.folder / f"{env}-{seed}", env, seed) for env, seed in pools])
    print("| Environment | Pools | `better` | `worse` | Best member | `selected` | Solved | Distance closed |")
    print("|---" + "|--:" * 7 + "|")
    for env, rows in results.groupby("env", sort=False):
        solved, best, selected = RECIPE[env][2], rows["best_single"], rows["selected"]
        closed = (selected.clip(upper=solved) - best.clip(upper=solved)).sum() / (solved - best).clip(lower=0).sum()
        verdicts = " | ".join(str((rows["verdict"] == verdict).sum()) for verdict in ("better", "worse"))
        scores = f"{best.mean():.0f} | {selected.mean():.0f} | {solved}"
        print(f"| {env} | {len(rows)} | {verdicts} | {scores} | {closed:.0%} |")


if __name__ == "__main__":
    main()
