"""The part of `label` that finds situations from play: the trials, the tree, and the rules that a model revises."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from llmens.envs.make import env_info
from llmens.envs.state import StoredSnapshot
from llmens.experience.budget import LENGTH_MARGIN, SPARE, TRIALS, Budget
from llmens.experience.measures import scored_episodes
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.parquet import write_table
from llmens.llm.client import Llm, NoUsableReplyError
from llmens.methods.controls import RandomSwitchSpec
from llmens.methods.method import Suggestion
from llmens.policies.policy import Actor
from llmens.rules.formula import Variable
from llmens.rules.rule_set import RuleSet
from llmens.situations.advantages import Trials, findings
from llmens.situations.labellers.base import FittedLabeller
from llmens.situations.labellers.registry import labeller_class
from llmens.situations.labellers.rules import RulesLabeller, shipped_rules
from llmens.situations.labellers.tree import fit_tree
from llmens.situations.revision import Revision
from llmens.situations.rules_file import write_rules_file
from llmens.stages.rule_rounds import Rounds
from llmens.stages.sample import Sampled
from llmens.stages.stage_run import StageRun
from llmens.stages.trials import TRIALS_METHOD, TrialsJob
from llmens.workspace.plans import DiscoveryPlan, LabelPlan, SamplePlan
from llmens.workspace.pool_record import with_playing_members

_MEMBERS = 6  # only so many of the best take turns in the trials
_TURNS = 10  # in an episode, at the least
_USUAL_STEPS = 50_000
_FEWEST_TRIALS = 60  # turns; a budget that pays for fewer finds no situations


@dataclass
class Discovery:
    trials: Trials | None = None
    labellers: dict[str, FittedLabeller] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    controller: RuleSet | None = None
    requests: int = 0
    """The calls in which the model wrote it."""


def discover(plan: LabelPlan, variables: Sequence[Variable], llm: Llm | None, run: StageRun) -> Discovery:
    """Play the trials of the first repeat's pool, fit the tree to them, and let the model write rules if it is to."""
    if (settings := plan.discovery) is None:
        return Discovery()
    pool, found = with_playing_members(settings.pool, run.workspace), Discovery()
    episodes = scored_episodes(run.finished("sample"), pool.objective).query("repeat == 0")
    by_member = episodes.groupby(episodes["method"].str.removeprefix(AGENT_PREFIX))
    scores = {str(name): pool.objective.terms(own) for name, own in by_member["score"]}
    scores = dict(sorted(scores.items(), key=lambda item: -item[1].mean()))
    best = list(scores)[:_MEMBERS]
    length = float(np.mean([steps for name in best for steps in by_member.get_group(name)["steps"]]))
    budget = _budget(pool, settings, run)
    job, tree = _trials_job(plan, best, length, budget), None
    if len(best) > 1 and job.allowance >= _FEWEST_TRIALS * job.spec.interval:
        found.trials = job.trials(*budget.run([job]))
        if tree := fit_tree(found.trials, variables, settings.tree.situations):
            found.labellers["tree"] = FittedLabeller(tree, "a decision tree, fitted to the members' advantages")
        elif "tree" in plan.labellers:
            found.notices.append(
                "The labeller `tree` is skipped: no variable separates states in which members differ."
            )
    if settings.revision:
        assert llm
        rounds = Rounds(plan, scores, length, budget, run)
        if settings.is_optional and not rounds.are_affordable:
            found.notices.append("The model writes no controller: the budget is too small to try any. Raise `budget`.")
        else:
            try:
                _take_over(found, rounds.play(llm, variables, found.trials, tree.rule_set if tree else None), llm)
            except NoUsableReplyError as error:
                if not settings.is_optional:
                    raise
                found.notices.append(f"The study goes on without a controller. {error}")
        _replace_missing_rules(found, plan)
    for name, fitted in found.labellers.items():
        assert isinstance(fitted.labeller, RulesLabeller)
        write_rules_file(run.staging_dir / "rules" / f"{name}.yaml", fitted.labeller.rule_set)
    return found


def _take_over(found: Discovery, revision: Revision, llm: Llm) -> None:
    """Keep the model's best controller. The best with several situations, and that of round 1, become labellers."""
    found.controller, found.requests = revision.rankings[-1][0].rules, revision.requests
    found.notices += revision.notices
    for name, ranking in (("rules", revision.rankings[-1]), ("first_rules", revision.rankings[0])):
        for one in ranking:
            assert one.rules
            with suppress(ValueError):
                source = f"rules written by {llm.settings.model_name} from evidence, in round {one.round}"
                found.labellers[name] = FittedLabeller(RulesLabeller(one.rules), source)
                break


def _replace_missing_rules(found: Discovery, plan: LabelPlan) -> None:
    """Where the model gave no labeller, use the shipped rules or say that there is none."""
    if "rules" not in found.labellers and (shipped := shipped_rules(env_info(plan.env))):
        found.labellers["rules"] = FittedLabeller(shipped, "rules shipped with llmens")
    found.notices += [
        f"The labeller `{name}` is skipped: the model wrote no rules with two situations or more."
        for name in plan.labellers
        if "rules" in labeller_class(name).needs and (name if name == "first_rules" else "rules") not in found.labellers
    ]


def write_advantages(
    study: str, staging_dir: Path, found: Discovery, fitted: Mapping[str, FittedLabeller]
) -> dict[str, Suggestion]:
    """Write the table `advantages` for every labeller of states. Return the tables that those found here suggest."""
    if (trials := found.trials) is None:
        return {}
    snapshots, rows, suggestions = [StoredSnapshot(None, state) for state in trials.states], [], {}
    for name, one in fitted.items():
        if one.labeller.looks_at == "state":
            labels = np.array([-1 if it.situation is None else it.situation for it in one.labeller.label(snapshots)])
            own = findings(trials, labels, len(one.labeller.situations))
            rows += [
                {"study": study, "labeller": name, "situation": situation, "agent": agent, "steps": trials.steps}
                | {"share": finding.share, "decisions": finding.held_out, "best": member == finding.best}
                | estimate.as_columns("advantage")
                for situation, finding in enumerate(own)
                for member, (agent, estimate) in enumerate(zip(trials.members, finding.advantages, strict=True))
            ]
            if name in found.labellers:
                suggestions[name] = Suggestion(members=[trials.members[it.best] for it in own], interval=trials.steps)
    write_table(staging_dir, "advantages", rows)
    return suggestions


def _budget(pool: SamplePlan, settings: DiscoveryPlan, run: StageRun) -> Budget:
    """Under a given budget, the stage leaves what the later ones need."""
    context, sampled = run.context(pool, 0, pool.max_steps), Sampled.load(run.finished("sample"))
    size, own = pool.budget or sampled.default_budget, settings.fewest_episodes
    later = (
        LENGTH_MARGIN * sampled.episode_steps * (1 + (sampled.test_ratio or 1)) / 2 * (pool.needs.episodes - own)
        + pool.needs.steps
    )
    steps = size * (1 - SPARE) - run.charged(0, pool) - later if pool.budget else size
    run.progress.total = size * pool.repeats
    return run.budget(context, size, steps)


def _trials_job(plan: LabelPlan, members: Sequence[str], length: float, budget: Budget) -> TrialsJob:
    """Let these members take turns, which are short enough for an episode of this length to have several."""
    assert plan.discovery
    spec = RandomSwitchSpec(
        actors=[Actor(kind="member", name=name) for name in members],
        epsilon=plan.discovery.pool.epsilon,
        interval=int(np.clip(length // _TURNS, 1, plan.interval)),
    )
    named = plan.discovery.tree.steps
    steps = budget.allow(min(TRIALS * budget.size, named or _USUAL_STEPS), named)
    return TrialsJob(method=TRIALS_METHOD, spec=spec, allowance=steps, episode_steps=length)
