"""The part of `label` in which a model writes controllers: its evidence, their races, and the record of each round."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from llmens.core.files import write_text
from llmens.core.seeding import MAX_EPISODES
from llmens.envs.config import EnvInfo, rebuild
from llmens.envs.make import env_info, time_limit_of
from llmens.experience.budget import ROUNDS, Budget
from llmens.experience.failures import Endings
from llmens.experience.parquet import write_table
from llmens.experience.store import Experience, StoredEpisode, StoredState, as_taken, read_episodes
from llmens.llm.client import Llm
from llmens.methods.controller import NAME, controller_spec
from llmens.policies.spec import RANDOM_PLAY, member_alone
from llmens.rules.formula import Floats, Variable
from llmens.rules.rule_set import RuleSet
from llmens.selection.validation import PairedEpisodes, Validation
from llmens.situations.advantages import Trials
from llmens.situations.proposals import PROPOSALS, Evidence, Outcome, Proposal
from llmens.situations.responses import Trace
from llmens.situations.revision import Revision, revise_rules
from llmens.situations.rules_file import write_rules_file
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import LabelPlan

_FIRST_SEED = MAX_EPISODES * 4 // 5  # other parts of a run start at the first seed of `search`
_RANDOM_SHARE = 0.01
_OVERRUN = 2  # a controller's episodes may be far longer than the members'
_READ_STEPS = 30_000
_ALONE, _RANDOM = f"{NAME}@alone", f"{NAME}@random"


class Rounds:
    """`scores` holds each member's sampled scores, the best member first, and `length` their episodes' steps."""

    def __init__(
        self, plan: LabelPlan, scores: dict[str, Floats], length: float, budget: Budget, run: StageRun
    ) -> None:
        assert plan.discovery and plan.discovery.revision
        self._plan, self._pool, self._settings = plan, plan.discovery.pool, plan.discovery.revision
        self._scores, self._length, self._budget, self._run = scores, length, budget, run
        self._env = env_info(plan.env)
        self._played = PairedEpisodes("search", time_limit_of(plan.env, self._pool.max_steps), first_seed=_FIRST_SEED)
        self._played.known_lengths[""] = length
        self._validation = Validation(self._played, budget, self._settings.episodes, objective=self._pool.objective)
        self._round_steps = max(ROUNDS * budget.size / self._settings.rounds, (PROPOSALS + 1) * length)

    @property
    def are_affordable(self) -> bool:
        return self._round_steps * self._settings.rounds <= self._budget.share(_OVERRUN * ROUNDS)

    def play(self, llm: Llm, variables: Sequence[Variable], trials: Trials | None, tree: RuleSet | None) -> Revision:
        """A little random play comes first, since the members' own actions may vary too little to show their effect."""
        budget, sample = self._budget, self._run.finished("sample")
        budget.kept = max(budget.left - _OVERRUN * self._settings.rounds * self._round_steps, 0)
        steps = budget.share(_RANDOM_SHARE)
        chance = PairedEpisodes("search", first_seed=_FIRST_SEED, max_steps=int(min(self._length, steps / 2)) + 1)
        chance.play({_RANDOM: RANDOM_PLAY}, int(steps / self._length) + 2, budget, steps)
        stored = Experience([sample, self._run.staging_dir])
        rows, endings = (
            stored.to_learn_from(_READ_STEPS, lambda _: True, np.random.default_rng(0)),
            Endings.read(sample),
        )
        evidence = Evidence(
            description=self._plan.description or "",
            env=self._env,
            objective=self._pool.objective,
            variables=variables,
            states=np.array(endings.play["state"].tolist(), np.float64),
            scores=self._scores,
            failures=[*endings.of_pool(variables), *endings.of_members(variables)],
            traces=[_trace(one, self._env) for one in read_episodes(rows)],
            trials=trials,
            tree=tree,
        )
        revision = revise_rules(llm, evidence, self._race, self._settings.rounds)
        _write_rounds(self._plan.study, self._run.staging_dir, revision, trials.members if trials else [])
        return revision

    def _race(self, proposals: Sequence[Proposal]) -> tuple[list[Proposal], Outcome]:
        named, epsilon = {f"{NAME}@{one.round}.{one.number}": one for one in proposals}, self._pool.epsilon
        specs = {name: controller_spec(one.rules, epsilon) for name, one in named.items() if one.rules}
        specs[_ALONE] = member_alone(next(iter(self._scores)), epsilon)
        ranking = self._validation.race(specs, self._round_steps if proposals else 2 * self._length, 1)
        rows = [row for row in Experience([self._run.staging_dir]).rows() if row["observed"]]
        outcomes = {}
        for name, spec in specs.items():
            own = sorted((row for row in rows if row["method"] == name), key=lambda row: row["episode"])
            stats = self._played.of(spec)
            outcomes[name] = Outcome(
                stats.scores, stats.measures, [_trace(one, self._env) for one in read_episodes(own)]
            )
        for name, one in named.items():
            one.outcome = outcomes[name]
        return [named[name] for name in ranking if name in named], outcomes[_ALONE]


def _trace(episode: StoredEpisode, env: EnvInfo) -> Trace:
    space = rebuild(env.space)
    states = [StoredState(row, env, space).state for row in episode.observations]
    actions = [np.ravel(env.action_space.to_env(as_taken(one, env))) for one in episode.actions]
    return Trace(np.array(states), np.array(actions, np.float64), np.array(episode.objective_rewards))


def _write_rounds(study: str, staging_dir: Path, revision: Revision, members: Sequence[str]) -> None:
    """Write each round's prompt and controllers as files, and the table `rule_rounds`."""
    rows: list[dict[str, object]] = []
    for number, prompt in enumerate(revision.prompts, start=1):
        write_text(staging_dir / "rounds" / f"{number}.prompt.md", prompt + "\n")
    for one in revision.proposals:
        scores = one.outcome.scores
        shared = {"study": study, "round": one.round, "proposal": one.number, "idea": one.idea, "problem": one.problem}
        shared |= {"episodes": len(scores), "score": float(np.mean(scores)) if scores else None}
        shared |= {"is_first": one is revision.rankings[0][0], "is_final": one is revision.rankings[-1][0]}
        if one.rules is None:
            rows.append(dict(shared))
            continue
        write_rules_file(staging_dir / "rounds" / f"{one.round}.{one.number}.yaml", one.rules)
        for situation, rule in enumerate(one.rules.rules):
            row = {**shared, "situation": situation, "name": rule.name, "definition": rule.when}
            rows.append(row | {"action": rule.action_in_words or None})
            if one.findings:
                share, best, *_, lead = one.findings[situation]
                rows[-1] |= {"share": share, "agent": members[best], **lead.as_columns("lead")}
    write_table(staging_dir, "rule_rounds", rows)
