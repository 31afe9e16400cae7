"""`evaluate`: choose a policy, and test it."""

import logging
import math
import shutil
from contextlib import closing, suppress
from pathlib import Path

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import digest, read_json, write_json
from llmens.core.seeding import HELD_OUT, MAX_EPISODES
from llmens.envs.checking import EnvPool
from llmens.envs.make import time_limit_of
from llmens.envs.step_count import OutOfStepsError
from llmens.experience.budget import SAMPLE, SPARE, TRIALS, Budget, smallest_budget, too_small
from llmens.experience.jobs import RolloutStats
from llmens.experience.names import BEST
from llmens.experience.parquet import read_table
from llmens.experience.store import Experience, read_episodes, repeats
from llmens.methods.choices import Choices
from llmens.methods.controller import NAME as CONTROLLER
from llmens.methods.method import Profile
from llmens.methods.settings import Evaluation
from llmens.policies.spec import PolicySpec, member_alone
from llmens.situations.rules_file import write_rules_file
from llmens.stages.evaluator import Evaluator
from llmens.stages.label import LabelSummary
from llmens.stages.sample import Sampled
from llmens.stages.stage_run import REPLAY, StageRun
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.paths import Workspace, choices_path
from llmens.workspace.plans import EvaluatePlan
from llmens.workspace.pool_record import (
    TEST_FINDINGS,
    PoolRecord,
    stochastic_members,
    stored_findings,
    with_playing_members,
)

logger = logging.getLogger(__name__)

_TESTS = 10  # so many series of test seeds fit in a repeat's range
_OF_THE_RULES = "(rules)"  # no member can have this name


def build(plan: EvaluatePlan, run: StageRun) -> None:
    """Make every choice on search and validation episodes, then play the test episodes once."""
    plan, sampled = with_playing_members(plan, run.workspace), Sampled.load(run.finished("sample"))
    settings, envs = Evaluation.of(plan), EnvPool(plan.env, findings=stored_findings(run.finished("train")))
    test_envs = (
        EnvPool(plan.test_env, findings=stored_findings(run.finished("train"), TEST_FINDINGS))
        if plan.test_env
        else envs
    )
    size, first_seed = plan.budget or sampled.default_budget, _first_test_seed(plan, run)
    _announce(plan, settings, sampled, run)
    shutil.rmtree(run.workspace.export_steps(plan.study), ignore_errors=True)
    choices, totals, withdrawn, notices, is_same = [], [], dict[str, str](), list[str](), True
    is_same_reference = bool(plan.test_env)
    for repeat in range(plan.repeats):
        context, before = run.context(plan, repeat, plan.evaluate.max_steps), run.charged(repeat, plan)
        steps = size * (1 - SPARE) - (before if plan.budget else size * (SAMPLE + TRIALS))
        budget = run.budget(context, size, steps)
        evaluator = Evaluator(settings, budget, _profile(plan, run, sampled, envs, repeat), repeat)
        choices.append(evaluator.choose())
        specs = {name: spec for name, spec in choices[-1].every_spec().items() if name not in withdrawn}
        if plan.test_env:
            digests = evaluator.reference(specs, first_seed)[BEST].digests
            is_same_reference &= len(digests) > len(set(digests)) == 1
        tested, planned = evaluator.test(specs, first_seed)
        withdrawn |= {name: stats.gave_up for name, stats in tested.items() if stats.gave_up}
        notices += _unfinished(plan, tested, planned, evaluator.counts, budget)
        totals.append(plan.budget or math.ceil(before + budget.steps + size * SPARE) + run.played(repeat)[REPLAY])
        is_same = is_same and _is_one_episode(tested, run, test_envs, repeat, size * SPARE / 2)
    for repeat, chosen in enumerate(choices):
        kept = {name: spec for name, spec in chosen.recipes.items() if name not in withdrawn}
        chosen.model_copy(update={"recipes": kept}).save(choices_path(run.staging_dir, repeat))
        if CONTROLLER in kept and (controller := kept[CONTROLLER].actors[0].controller):
            write_rules_file(run.staging_dir / "controllers" / f"r{repeat}.yaml", controller)
    for name in withdrawn:  # the episodes that it finished are its short ones, so their mean is biased
        for part in [one for phase in HELD_OUT for one in run.staging_dir.glob(f"*/r*-{phase}-{name}-*.parquet")]:
            part.unlink()
    notices += [f"`{name}` is skipped: {reason}." for name, reason in withdrawn.items()]
    if unseeded := [one.config.id for one in (envs, test_envs) if not one.checked.reproducible]:
        shutil.rmtree(run.workspace.jobs / plan.study)  # it cannot be replayed, so only an unfinished run goes on
        notices.append(
            f"{unseeded[0]} does not repeat an episode from its seed, so another run will give other scores."
        )
    notices = list(dict.fromkeys([*notices, *(notice for chosen in choices for notice in chosen.notices)]))
    notes = {"notices": notices, "budget": max(totals), "same_episode": is_same, "first_seed": first_seed}
    write_json(run.staging_dir / "notes.json", "notes", notes | {"same_reference": is_same_reference})
    if run.reused:
        logger.info("An earlier run had stored %s of the steps of evaluate %s.", f"{run.reused:,}", plan.study)


def evaluated_spec(workspace: Workspace, study: str, method: str) -> PolicySpec:
    """Return the policy of a method in the first repeat."""
    specs = Choices.load(choices_path(workspace.finished(study, "evaluate"), 0)).every_spec()
    if method not in specs:
        raise UserError(f'{study} has no method "{method}". {did_you_mean(method, specs)}')
    return specs[method]


def _announce(plan: EvaluatePlan, settings: Evaluation, sampled: Sampled, run: StageRun) -> None:
    """Say what a default budget comes to, now that the length of episodes is known."""
    size, counts, length = sampled.default_budget, EpisodeCounts(settings), sampled.episode_steps
    steps = plan.budget or math.ceil(run.charged(0, plan) + size * (1 - SAMPLE - TRIALS)) + run.played(0)[REPLAY]
    if plan.budget is None:
        named = counts.named_steps(size, length, 1 + sampled.test_ratio)
        amount = f"up to about {round(steps + named, -3):,.0f} steps" if named else f"at most {steps:,} steps"
        logger.info(
            "%s will play %s%s. Set `budget` for another number.", plan.study, amount, " a repeat" * (plan.repeats > 1)
        )
        steps += round(named)
    run.progress.total = steps * plan.repeats


def _first_test_seed(plan: EvaluatePlan, run: StageRun) -> int:
    """Give each budget, pool and objective of a study its own test seeds, since the user has seen the earlier test."""
    path = run.workspace.work / "tests" / f"{plan.study}.json"
    key = digest([plan.budget, [one.name for one in plan.members], plan.objective.model_dump()])
    tests = list(dict.fromkeys([*(read_json(path, "tests")["tests"] if path.exists() else []), key]))
    write_json(path, "tests", {"tests": tests})
    return tests.index(key) % _TESTS * (MAX_EPISODES // _TESTS)


def _unfinished(
    plan: EvaluatePlan, tested: dict[str, RolloutStats], planned: dict[str, int], counts: EpisodeCounts, budget: Budget
) -> list[str]:
    """Say which methods ran out of steps in the test. Refuse a test that has nothing to compare."""
    if not all(tested[name].scores for name in ("selected", BEST, "random")):
        assert plan.budget
        length = max([budget.spent / len(tested), *(steps for stats in tested.values() for steps in stats.lengths)])
        needed = max(smallest_budget(counts.fewest_episodes, length), 2 * plan.budget)
        raise too_small(plan.budget, needed, counts.fewest_episodes, length, "at least")
    return [
        f"`{name}` finished {len(stats.scores)} of its {planned[name]} test episodes within the budget. Raise `budget`."
        for name, stats in tested.items()
        if name != "random"
        and len(stats.scores) < min(planned[name], max(counts.fewest, planned[name] * counts.are_named))
        and not stats.gave_up
    ]


def _is_one_episode(tested: dict[str, RolloutStats], run: StageRun, envs: EnvPool, repeat: int, steps: float) -> bool:
    """Say whether the seed makes no difference. A selected policy that acts at random is replayed on another seed."""
    if len(set(tested[BEST].digests)) > 1 or len(tested[BEST].digests) < 2:
        return False
    if len(set(tested["selected"].digests)) == 1:
        return True
    rows = [row for row in Experience([run.staging_dir], repeat).rows() if row["method"] == "selected"]
    with run.checking((repeat, *REPLAY[1:]), steps), closing(envs.take()) as env, suppress(OutOfStepsError):
        return all(repeats(env, stored, stored.row["seed"] + 1) for stored in read_episodes(rows[:3]))
    return False


def _profile(plan: EvaluatePlan, run: StageRun, sampled: Sampled, envs: EnvPool, repeat: int) -> Profile:
    labelled, files = LabelSummary.load(run.finished("label")), PoolRecord.load(run.finished("train"))
    rewards = read_table(run.finished("aggregate"), "reward_distribution").to_pylist()
    episodes = read_table(run.finished("sample"), "episodes", ["steps", "truncated"]).to_pydict()
    return Profile(
        episode_steps=sampled.episode_steps,
        time_limit=time_limit_of(plan.env, plan.evaluate.max_steps),
        test_ratio=sampled.test_ratio,
        sampled=_as_validation(plan, run.finished("sample"), sampled, repeat),
        can_branch=envs.checked.reproducible and envs.checked.side_by_side,
        restores_by_replay=envs.checked.maker.env_type.restores_by_replay,
        stochastic=stochastic_members(run.finished("train")),
        audits={audit.labeller: audit for audit in labelled.audits},
        rewards=[row for row in rewards if row["repeat"] == repeat],
        longest_episode=math.inf if any(episodes["truncated"]) else max(episodes["steps"]),
        last=files.last,
        runs=files.runs,
        suggestions=labelled.suggestions,
        fused_inputs=labelled.fused_inputs,
        controllers=plan.controllers | ({_OF_THE_RULES: labelled.controller} if labelled.controller else {}),
    )


def _as_validation(
    plan: EvaluatePlan, sample: Path, sampled: Sampled, repeat: int
) -> list[tuple[PolicySpec, RolloutStats]]:
    """The sample counts as validation unless the user gave it another `epsilon` or `max_steps`."""
    settings, evaluate = read_json(sample / "made_from.json", "made_from")["plan"], plan.evaluate
    if not sampled.repeats or (settings["epsilon"], settings["max_steps"]) != (evaluate.epsilon, evaluate.max_steps):
        return []
    return [(member_alone(name, evaluate.epsilon), stats) for name, stats in sampled.repeats[repeat].items()]
