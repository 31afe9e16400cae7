"""`selected` against the best member on 20 pools of weak, unlike agents. Prints the table in docs/results.md.

It goes on from the last finished pool. Every setting not named here is the default.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

LEARNERS = ("dqn", "pqn", "sarsa", "reinforce", "q_learning")
RECIPE = {  # pools, training steps an agent, Gymnasium's solved score
    "CartPole-v1": (7, 3_000, 475),
    "Acrobot-v1": (7, 6_000, -100),
    "LunarLander-v3": (6, 20_000, 200),
}
# A method that is named in full learns even where nothing is left to gain, which by default it does not.
METHODS = ["*_vote", "aggregation", "boltzmann_*", "average_probability", "top_*", "llm_ens*", "search:*", "fuse?"]


def result(folder: Path, env: str, seed: int) -> dict[str, object]:
    """Only `selected` and its rivals need their test episodes, and no control is fitted. That changes no choice."""
    params = {
        "seed": seed,
        "studies": {"pool": {"env": env, "pool": "weak"}},
        "pools": {"weak": [{"learner": learner, "steps": RECIPE[env][1]} for learner in LEARNERS]},
        "labellers": ["rules", "cluster"],
        "evaluate": {"methods": METHODS, "episodes_for": {"selected": 100, "*": 1}, "learning_controls": False},
        "runtime": {"workers": 1},
    }
    if not (folder / "data/report").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "params.yaml").write_text(json.dumps(params))
        subprocess.run(["llmens", "run"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    metrics = json.loads((folder / "data/report/metrics.json").read_text())["pool"]
    chosen = json.loads((folder / "data/studies/pool/evaluate/choices/r0.json").read_text())["selected"]
    return {"env": env, "seed": seed, "method": chosen, **metrics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/weak_pools"))
    parser.add_argument("--at-once", type=int, default=2)
    options = parser.parse_args()
    pools = [(options.folder / f"{env}-{seed}", env, seed) for env in RECIPE for seed in range(1, RECIPE[env][0] + 1)]
    with ThreadPoolExecutor(options.at_once) as threads:
        results = pd.DataFrame(threads.map(lambda pool: result(*pool), pools))
    results.to_csv(options.folder / "weak_pools.csv", index=False)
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
