"""`sample`: each member plays alone. These are also its first episodes in validation, and learners start from them."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from llmens.core.files import read_json, write_json
from llmens.core.settings import Settings, omitted, parse
from llmens.envs.make import time_limit_of
from llmens.experience.budget import (
    CHECK_STEPS,
    LENGTH_MARGIN,
    SAMPLE,
    TRIALS,
    Bound,
    default_budget,
    smallest_budget,
    too_small,
)
from llmens.experience.jobs import RolloutStats
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.parquet import read_table
from llmens.selection.reporting import refuse_unreported
from llmens.selection.validation import PairedEpisodes, Specs, each_alone
from llmens.stages.probing import probe
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import SamplePlan
from llmens.workspace.pool_record import with_playing_members

USUAL_EPISODES = 10
_PROBING_MEMBERS = 3


class Sampled(Settings):
    """What the later stages take from the sample."""

    episode_steps: float
    default_budget: int
    repeats: list[dict[str, RolloutStats]] = []
    """What each member played in each repeat."""
    test_ratio: float = omitted(0.0)
    """How many times as long as on the study's own an episode is on the test environment. It is 0 without one."""

    @classmethod
    def load(cls, sample: Path) -> "Sampled":
        if (path := sample / "sampled.json").exists():
            return parse(cls, read_json(path, "sampled"), str(path))
        length = float(np.mean(read_table(sample, "episodes", ["steps"])["steps"]))  # of an earlier release
        return cls(episode_steps=length, default_budget=default_budget(length, None))


def build(plan: SamplePlan, run: StageRun) -> None:
    """Every step is logged, and the frame kept every K steps."""
    plan = with_playing_members(plan, run.workspace)
    specs = each_alone([member.name for member in plan.members], plan.epsilon)
    played = [_sample(plan, specs, run, repeat) for repeat in range(plan.repeats)]
    length = _mean_length([stats for own in played for stats in own.values()])
    size = default_budget(length, time_limit_of(plan.env, plan.max_steps))
    ratio = _test_ratio(plan, played[0], run) if plan.test_env else 0.0
    sampled = Sampled(episode_steps=length, default_budget=size, repeats=played, test_ratio=ratio)
    write_json(run.staging_dir / "sampled.json", "sampled", sampled.model_dump(mode="json"))


def _sample(plan: SamplePlan, specs: Specs, run: StageRun, repeat: int) -> dict[str, RolloutStats]:
    """One episode of each member shows how long episodes are, and so how many more the sample's share pays for."""
    context, charged = run.context(plan, repeat, plan.max_steps), run.charged(repeat, plan)
    steps = math.inf if plan.budget is None else plan.budget - charged
    budget = run.budget(context, 0, steps)
    episodes, limit = PairedEpisodes("sample", keep_frames_every=plan.interval), time_limit_of(plan.env, plan.max_steps)
    length, bound = episodes.play_first(specs, budget, limit)
    if plan.budget is not None:
        _check_budget(plan, charged - CHECK_STEPS, length, bound)
        budget.kept = LENGTH_MARGIN * length * plan.needs.episodes + plan.needs.steps
    size = plan.budget or default_budget(length, limit)
    refuse_unreported(plan.objective, plan.env.id, episodes, specs, budget, SAMPLE * size)
    count = plan.episodes or int(np.clip(SAMPLE * size / length / len(specs), 1, USUAL_EPISODES))
    episodes.play(specs, count, budget, budget.left)
    return {name.removeprefix(AGENT_PREFIX): episodes.of(spec) for name, spec in specs.items()}


def _test_ratio(plan: SamplePlan, played: dict[str, RolloutStats], run: StageRun) -> float:
    """Let the best few members play an episode on the test environment, and refuse a budget too small for such.

    So few episodes may be short by chance, so the test is never planned for shorter ones than the study's own.
    """
    best = sorted(played, key=lambda name: -plan.objective.terms(played[name].scores).mean())[:_PROBING_MEMBERS]
    specs, own = each_alone(best, plan.epsilon), [played[name] for name in best]
    episodes = plan.needs.episodes  # half of them are on the test environment
    steps = max(plan.budget - run.charged(0, plan), 0) / 3 if plan.budget else math.inf
    with ExitStack() as open_models:
        resources = run.context(plan, 0, plan.max_steps).for_test.resources("cpu", open_models)
        length = probe(plan, resources, specs, plan.max_steps, steps, run)
    if plan.budget:
        bound: Bound = "about" if math.isfinite(length) else "at least"
        mean = (max(min(length, steps / len(best)), _mean_length(own)) + _mean_length(own)) / 2
        other = plan.needs.steps + run.charged(0, plan) - CHECK_STEPS
        if plan.budget < smallest_budget(episodes, mean, other):
            needed = smallest_budget(episodes, mean, other, taken=SAMPLE + TRIALS)
            raise too_small(plan.budget, needed, episodes, mean, bound)
    return max(length / _mean_length(own), 1.0)


def _check_budget(plan: SamplePlan, spent: int, length: float, bound: Bound) -> None:
    """`spent` went on screening and on checking scores, which take the same share of a larger budget at most."""
    assert plan.budget
    episodes = plan.needs.episodes + len(plan.members) * (plan.episodes or 1)
    if bound != "about" or plan.budget < smallest_budget(episodes, length, plan.needs.steps + spent):
        needed = smallest_budget(episodes, length, plan.needs.steps, taken=spent / plan.budget)
        raise too_small(plan.budget, needed, episodes, length, bound)


def _mean_length(played: Sequence[RolloutStats]) -> float:
    return float(np.mean([length for stats in played for length in stats.lengths]))
