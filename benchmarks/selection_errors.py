"""The true score of the policy that a study ships, and how often its verdict is falsely `better`.

The product's own races, test and verdict run on the scores of `simulated_scores.py`, with four members, the default
methods and no labellers. Learning takes its share of the budget, and does not change what the learnt policy scores.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import pandas as pd
from simulated_scores import KINDS, MEMBERS, POOLS, World

from llmens.agents.agent import FunctionMember
from llmens.envs.config import EnvConfig
from llmens.experience.budget import CHECK_STEPS, SAMPLE, SPARE, Budget
from llmens.experience.jobs import Played, RolloutJob, RolloutStats
from llmens.methods.method import Profile
from llmens.methods.settings import Evaluation
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.report.results import results_table
from llmens.stages.evaluator import Evaluator
from llmens.stages.sample import USUAL_EPISODES

LENGTH = 100
SETTINGS = Evaluation(
    env=EnvConfig(id="CartPole-v1"), members=[FunctionMember(name=name, function="") for name in MEMBERS]
)


def verdict(tested: dict[str, RolloutStats]) -> str:
    rows = [(name, 0, seed, score) for name, stats in tested.items() for seed, score in enumerate(stats.scores)]
    table = results_table("", "", pd.DataFrame(rows, columns=["method", "repeat", "seed", "score"]), 0)
    return str(table.set_index("method").loc["selected", "verdict"])


def study(world: World, budget: int) -> dict[str, float]:
    """Return one run's outcome. Its episodes are those of the sample, the races and the test."""
    episodes = 0

    def play(spec: Any, phase: str, first: int, count: int) -> RolloutStats:
        nonlocal episodes
        episodes += count
        return RolloutStats(scores=world.scores(spec, phase, first, count), lengths=[LENGTH] * count)

    def run(job: Any) -> Played[Any]:
        if not isinstance(job, RolloutJob):
            return Played(job.result_type(), job.allowance)
        count = min(job.episodes, (job.allowance or 0) // LENGTH)
        return Played(play(job.spec, job.phase, job.first_episode, count), count * LENGTH)

    def run_jobs(jobs: Sequence[Any]) -> list[Played[Any]]:
        return [run(job) for job in jobs]

    each = min(max(int(SAMPLE * budget / LENGTH / len(MEMBERS)), 1), USUAL_EPISODES)
    members = [FixedSpec(actors=[Actor(kind="member", name=name)]) for name in MEMBERS]
    profile = Profile(LENGTH, LENGTH, sampled=[(spec, play(spec, "validate", 0, each)) for spec in members])
    steps = budget * (1 - SPARE) - CHECK_STEPS - episodes * LENGTH
    evaluator = Evaluator(SETTINGS, Budget(run_jobs, budget, True, steps), profile)
    specs = evaluator.choose().recipes
    tested, _ = evaluator.test(specs)

    selected, best = world.mean(specs["selected"]), world.mean(specs["best_single"])
    lead = sum(tested["selected"].scores) - sum(tested["best_single"].scores)
    is_better = lead > 0 and verdict(tested) == "better"
    return {
        "shipped": best if lead < 0 else selected,
        "false better": is_better and selected <= best,
        "true better": is_better and selected > best,
        "episodes": episodes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="for each kind of score and each pool")
    parser.add_argument("--budget", type=int, default=130_000, help=f"episodes have {LENGTH} steps")
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--pools", nargs="+", default=list(POOLS), choices=POOLS)
    parser.add_argument("--csv", help="a file for the outcome of every run")
    given = parser.parse_args()
    outcomes = pd.DataFrame(
        {"kind": kind, "pool": pool, **study(World(kind, pool, run), given.budget)}
        for kind in given.kinds
        for pool in given.pools
        for run in range(given.runs)
    )
    if given.csv:
        outcomes.to_csv(given.csv, index=False)
    print(f"Means of {given.runs} runs. `shipped` is the true score above the best member's, in standard deviations.")
    print(outcomes.groupby(["kind", "pool"], sort=False).mean().to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
