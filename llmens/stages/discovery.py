"""The part of `label` that finds situations from play: the trials, the tree, and the rules that a model revises."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.envs.state import StoredSnapshot
from llmens.experience.budget import LENGTH_MARGIN, SPARE, TRIALS, Budget
from llmens.experience.failures import failure_sentences
from llmens.experience.measures import scored_episodes
from llmens.experience.names import AGENT_PREFIX
from llmens.experience.parquet import write_table
from llmens.llm.client import Llm
from llmens.methods.controls import RandomSwitchSpec
from llmens.methods.method import Suggestion
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, PolicySpec
from llmens.selection.validation import PairedEpisodes
from llmens.situations.advantages import Trials, findings
from llmens.situations.formula import Variable
from llmens.situations.labellers.base import FittedLabeller
from llmens.situations.labellers.rules import RulesLabeller, write_rules_file
from llmens.situations.labellers.tree import fit_tree
from llmens.situations.revision import Evidence, Proposal, Revision, revise_rules
from llmens.stages.sample import Sampled
from llmens.stages.stage_run import StageRun
from llmens.stages.trials import FIRST_SCORED, TRIALS_METHOD, ProposedRulesSpec, TrialsJob
from llmens.workspace.plans import DiscoveryPlan, LabelPlan, SamplePlan
from llmens.workspace.pool_record import with_playing_members

if TYPE_CHECKING:
    import pandas as pd

_MEMBERS = 6  # only so many of the best take turns in the trials
_TURNS = 10  # in an episode, at the least
_USUAL_STEPS = 50_000
_FEWEST_TRIALS = 60  # turns; a budget that pays for fewer finds no situations


@dataclass
class Discovery:
    trials: Trials | None = None
    labellers: dict[str, FittedLabeller] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def discover(plan: LabelPlan, variables: Sequence[Variable], llm: Llm | None, run: StageRun) -> Discovery:
    """Play the trials of the first repeat's pool, fit the tree to them, and let the model write rules if it is to."""
    if (settings := plan.discovery) is None:
        return Discovery()
    sample, pool, staging_dir = (
        run.finished("sample"),
        with_playing_members(settings.pool, run.workspace),
        run.staging_dir,
    )
    episodes = scored_episodes(sample, pool.objective).query("repeat == 0").copy()
    episodes["member"] = episodes["method"].str.removeprefix(AGENT_PREFIX)
    episodes["score"] = episodes.groupby("member")["score"].transform(pool.objective.terms)
    budget = _budget(pool, settings, run)
    job = _trials_job(plan, episodes, budget)
    if settings.revision is None and (len(job.spec.actors) < 2 or job.allowance < _FEWEST_TRIALS * job.spec.interval):
        return Discovery()
    [played] = budget.run([job])
    trials = job.trials(played)
    found = Discovery(trials)
    if tree := fit_tree(trials, variables, settings.tree.situations):
        found.labellers["tree"] = FittedLabeller(tree, "a decision tree, fitted to the members' advantages")
    elif "tree" in plan.labellers:
        found.notices.append("The labeller `tree` is skipped: no variable separates states in which members differ.")

    def play(proposals: Sequence[Proposal | None], indices: range) -> list[list[float]]:
        specs = dict(_rules_spec(one, job.spec) for one in proposals)
        rounds = PairedEpisodes("search", first_episode=indices.start, first_seed=FIRST_SCORED)
        rounds.usual_length = job.episode_steps
        rounds.play(specs, len(indices), budget, budget.for_episodes(math.inf, named=True))
        scores = [rounds.of(spec).scores for spec in specs.values()]
        if not (shared := min(map(len, scores), default=1)):
            raise UserError(
                "the budget does not pay for trying the model's rules. Raise it, or lower revision.episodes."
            )
        return [pool.objective.terms(own[:shared]).tolist() for own in scores]

    if settings.revision:
        assert llm
        scores = {str(name): own.to_numpy() for name, own in episodes.groupby("member")["score"]}
        evidence = Evidence(
            plan.description or "", variables, scores, failure_sentences(sample, variables), trials, tree
        )
        asked = len(llm.calls)
        revision = revise_rules(llm, evidence, play, settings.revision.rounds, settings.revision.episodes)
        requests = len({call["key"] for call in llm.calls[asked:]})
        for name, one, count in (("rules", revision.final, requests), ("first_rules", revision.first, 1)):
            assert one.rules
            source = f"rules written by {llm.settings.model_name} from evidence, in round {one.round}"
            found.labellers[name] = FittedLabeller(one.rules, source, count)
        found.notices += revision.notices
        _write_rounds(plan.study, staging_dir, revision, trials.members)
    for name, fitted in found.labellers.items():
        assert isinstance(fitted.labeller, RulesLabeller)
        write_rules_file(staging_dir / "rules" / f"{name}.yaml", fitted.labeller)
    return found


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
                | {
                    "advantage": _finite_or_none(estimate.mean),
                    "standard_error": _finite_or_none(estimate.standard_error),
                }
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
    size, own = pool.budget or sampled.default_budget, settings.revision.most_episodes if settings.revision else 0
    later = (
        LENGTH_MARGIN * sampled.episode_steps * (1 + (sampled.test_ratio or 1)) / 2 * (pool.needs.episodes - own)
        + pool.needs.steps
    )
    steps = size * (1 - SPARE) - run.charged(0, pool) - later if pool.budget else size
    run.progress.total = size * pool.repeats
    return run.budget(context, size, steps)


def _trials_job(plan: LabelPlan, episodes: "pd.DataFrame", budget: Budget) -> TrialsJob:
    """Let the best few members of the sample take turns, which are short enough for an episode to have several."""
    assert plan.discovery
    best = episodes.groupby("member")["score"].mean().sort_values(ascending=False, kind="stable").index[:_MEMBERS]
    lengths = episodes.loc[episodes["member"].isin(best), "steps"]
    spec = RandomSwitchSpec(
        actors=[Actor(kind="member", name=name) for name in best],
        epsilon=plan.discovery.pool.epsilon,
        interval=int(np.clip(lengths.mean() // _TURNS, 1, plan.interval)),
    )
    named = plan.discovery.tree.steps
    steps = budget.allow(min(TRIALS * budget.size, named or _USUAL_STEPS), named)
    steps = max(steps, _FEWEST_TRIALS * spec.interval) if plan.discovery.revision else steps
    return TrialsJob(method=TRIALS_METHOD, spec=spec, allowance=steps, episode_steps=float(lengths.mean()))


def _rules_spec(proposal: Proposal | None, spec: RandomSwitchSpec) -> tuple[str, PolicySpec]:
    """Name a proposal's policy. Without one, the best member plays alone."""
    if proposal is None or proposal.rules is None:
        return "search:rules@alone", FixedSpec(actors=spec.actors[:1], epsilon=spec.epsilon)
    name = f"search:rules@{f'{proposal.round}.{proposal.number}' if proposal.round else 'tree'}"
    fields = spec.model_dump(exclude={"rule"})
    return name, ProposedRulesSpec(**fields, rules=proposal.rules.stored, table=proposal.table)


def _write_rounds(study: str, staging_dir: Path, revision: Revision, members: Sequence[str]) -> None:
    """Write each round's prompt and sets as files, and the table `rule_rounds`."""
    rows: list[dict[str, object]] = []
    for number, prompt in enumerate(revision.prompts, start=1):
        write_text(staging_dir / "rounds" / f"{number}.prompt.md", prompt + "\n")
    for one in revision.proposals:
        shared = {"study": study, "round": one.round, "proposal": one.number, "idea": one.idea, "problem": one.problem}
        shared |= {"episodes": len(one.scores), "score": float(np.mean(one.scores)) if one.scores else None}
        shared |= {"is_first": one is revision.first, "is_final": one is revision.final}
        if one.rules is None:
            rows.append(dict(shared))
            continue
        write_rules_file(staging_dir / "rounds" / f"{one.round}.{one.number}.yaml", one.rules)
        rows += [
            {**shared, "situation": situation, "name": rule.name, "definition": rule.when, "share": finding.share}
            | {"agent": members[finding.best], "lead": _finite_or_none(finding.lead.mean)}
            | {"standard_error": _finite_or_none(finding.lead.standard_error)}
            for situation, (rule, finding) in enumerate(zip(one.rules.rules, one.findings, strict=True))
        ]
    write_table(staging_dir, "rule_rounds", rows)


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
