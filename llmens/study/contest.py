"""Every method's recipe for one pool or subset, worked out on search and validation episodes alone."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from llmens.config.plans import EvaluatePlan
from llmens.methods.choices import Choices
from llmens.methods.llm_ens import best_agents, reward_memory
from llmens.methods.names import AGENT_PREFIX, COMBINERS, SHUFFLED, SYNONYMS, VOTES, shuffled_control, switching_method
from llmens.methods.selection import SHORTLIST, Known, Validation, select
from llmens.methods.subsets import Subset
from llmens.policies.combiners import Array
from llmens.policies.spec import Actor, PolicySpec
from llmens.situations.audit import Audit
from llmens.study.episode_counts import EpisodeCounts
from llmens.study.jobs import RunJobs
from llmens.study.learning import Learnt, learn_further
from llmens.study.play import RolloutJob, RolloutStats, RunContext, SearchJob

logger = logging.getLogger(__name__)

_SEARCHED_COMMITTEES = 3
_CONSULTED_MEMBERS = 6  # the gate and `lookahead` run every one of theirs


class Evidence(NamedTuple):
    """What the contests of one repeat share, so that no subset plays again what another has played."""

    audits: Sequence[Audit]
    rewards: Sequence[Mapping[str, Any]]
    scores: Known
    played: dict[str, RolloutStats]
    """The first validation of each recipe, by its key."""


class Contest:
    def __init__(
        self, venue: RunContext, plan: EvaluatePlan, subset: Subset, evidence: Evidence, run_jobs: RunJobs
    ) -> None:
        self._venue = venue
        self._plan = plan
        self._subset = subset
        self._settings = plan.evaluate
        self._evidence = evidence
        self._audits = {audit.labeller: audit for audit in evidence.audits}
        self._run_jobs = run_jobs
        self._counts = EpisodeCounts(plan)
        self._validation = Validation(self._play, self._counts.validation, evidence.scores)

    def hold(self, *, with_lookahead: bool) -> Choices:
        """A subset has its ensembles and its best member. The rest is the whole pool's to show."""
        validation, wants, whole = self._validation, self._settings.wants, not self._subset.name
        agents = {AGENT_PREFIX + name: self._alone(Actor(kind="member", name=name)) for name in self._subset.members}
        agents = {method: agents[method] for method in validation.ranking(agents)}
        members = [recipe.actors[0] for recipe in agents.values()]
        best = next(iter(agents))
        singles = {"best_single": agents[best], "best_single_tuned": self._tuned(agents[best])}
        learnt = self._learnt(members, agents[best])
        committees = self._committees()
        ensembles = committees | self._paper_rules(members) | self._searches(agents, committees) | learnt.ensembles
        deployable = {
            method: recipe
            for method, recipe in ensembles.items()
            if recipe.labeller != "llm" or self._settings.allow_llm_at_play
        }
        distinct = {method: recipe for method, recipe in deployable.items() if self._is_ensemble(recipe)}
        selected, reason = select(validation, distinct, singles, np.random.default_rng(self._plan.seed))
        logger.info("Selected for %s: %s. %s", self._subset.method(self._plan.study), selected, reason)
        means = validation.means(agents | singles | deployable)

        semantic = self._best_semantic(ensembles, means)
        references = {"random_switch": self._among(members, rule="random_switch"), **learnt.references}
        tables = {method: recipe for method, recipe in ensembles.items() if recipe.rule == "table"}
        references |= {shuffled_control(method): self._shuffled(recipe) for method, recipe in tables.items()}
        if semantic in tables:
            references[SHUFFLED] = references[shuffled_control(semantic)]
        if with_lookahead:
            life_cost = abs(means[best]) / max(self._evidence.played[agents[best].key].lives, 1)
            references["lookahead"] = self._among(members[:_CONSULTED_MEMBERS], rule="lookahead", life_cost=life_cost)
        optional = agents | singles | ensembles | references if whole else singles | ensembles
        recipes = {
            **({"random": self._alone(Actor(kind="random", name="random"))} if whole else {}),
            "best_single": agents[best],
            **{method: recipe for method, recipe in optional.items() if wants(method) or method == selected},
            "selected": optional[selected].simplest(),
        }
        controls = [f"{str(semantic).partition(':')[0]}:cluster", shuffled_control(str(semantic))]
        return Choices(
            recipes=recipes,
            validate_means=means,
            selected=selected,
            reason=reason,
            semantic=semantic,
            controls=[control for control in controls if control in recipes],
            gate=learnt.account,
            longer_steps=learnt.longer_steps,
            notices=[*self._counts.notices(recipes), *learnt.notices],
        )

    def _play(self, recipes: Mapping[str, PolicySpec], episodes: range) -> list[Array]:
        jobs = [
            RolloutJob(self._venue, recipe, "validate", {self._subset.method(method): episodes})
            for method, recipe in recipes.items()
        ]
        played = self._run_jobs(jobs)
        for recipe, one in zip(recipes.values(), played, strict=True):
            self._evidence.played.setdefault(recipe.key, one)
        return [one.scores for one in played]

    def _alone(self, actor: Actor) -> PolicySpec:
        return PolicySpec(actors=[actor], epsilon=self._settings.epsilon)

    def _among(self, actors: list[Actor], **fields: Any) -> PolicySpec:
        return PolicySpec(actors=actors, epsilon=self._settings.epsilon, interval=self._plan.interval, **fields)

    def _is_ensemble(self, recipe: PolicySpec) -> bool:
        return len(self._subset.members) > 1 and (recipe.switches or recipe.simplest().actors[0].kind == "committee")

    def _tuned(self, best: PolicySpec) -> PolicySpec:
        """The best agent under each kind of randomness that an ensemble might bring with it.

        No variant explores less than `evaluate.epsilon`, which binds every method.
        """
        variants = {"best_single": best}
        for epsilon in self._settings.tuned_epsilons:
            if epsilon > self._settings.epsilon:
                variants[f"best_single_tuned@epsilon={epsilon}"] = best.model_copy(update={"epsilon": epsilon})
        for temperature in self._settings.temperature:
            sampling = best.actors[0].model_copy(update={"temperature": temperature})
            variants[f"best_single_tuned@temperature={temperature}"] = self._alone(sampling)
        return variants[self._validation.ranking(variants)[0]]

    def _learnt(self, members: list[Actor], best: PolicySpec) -> Learnt:
        consulted, played = self._among(members[:_CONSULTED_MEMBERS]), self._evidence.played[best.key]
        return learn_further(self._venue, self._plan, self._subset, consulted, played.episode_steps, self._run_jobs)

    def _committees(self) -> dict[str, PolicySpec]:
        """Each combiner at the best of the given temperatures."""
        temperatures = self._settings.temperature
        voters = self._subset.members if len(self._subset.members) < len(self._plan.members) else []
        variants = {
            name if name in VOTES or len(temperatures) == 1 else f"{name}@{temperature}": self._alone(
                Actor(
                    kind="committee",
                    name=SYNONYMS.get(name, name),
                    temperature=None if name in VOTES else temperature,
                    members=voters,
                )
            )
            for name in filter(self._settings.wants, COMBINERS)
            for temperature in temperatures
        }
        best = {variant.partition("@")[0]: variants[variant] for variant in reversed(self._validation.means(variants))}
        return {name: best[name] for name in COMBINERS if name in best}

    def _paper_rules(self, members: list[Actor]) -> dict[str, PolicySpec]:
        """Members come best first, so a tie in R goes to the better one."""
        recipes, names = {}, [member.name for member in members]
        own = [row for row in self._evidence.rewards if row["repeat"] == self._venue.repeat and row["agent"] in names]
        for labeller, audit in self._audits.items():
            memory = reward_memory([row for row in own if row["labeller"] == labeller], names, len(audit.situations))
            table = best_agents(np.array(memory.mean), np.array(memory.weight))
            plain = self._among(members, rule="table", labeller=labeller, table=table)
            recipes[switching_method("llm_ens", labeller)] = plain
            online = self._among(members, rule="online", labeller=labeller, memory=memory)
            recipes[switching_method("llm_ens_online", labeller)] = online
        return {method: recipe for method, recipe in recipes.items() if self._settings.wants(method)}

    def _searches(self, agents: dict[str, PolicySpec], committees: dict[str, PolicySpec]) -> dict[str, PolicySpec]:
        labellers = {f"search:{name}": name for name in self._audits if self._settings.wants(f"search:{name}")}
        if not labellers:
            return {}
        distinct = [name for name in self._validation.means(committees) if SYNONYMS.get(name) not in committees]
        joining = distinct[:_SEARCHED_COMMITTEES] if self._plan.search.committees else []
        entrants = agents | {name: committees[name] for name in joining}
        ranking = self._validation.ranking(entrants)
        incumbent, actors = ranking[0], [entrants[method].actors[0] for method in ranking]
        episode_steps = self._evidence.played[entrants[incumbent].key].episode_steps
        jobs = [
            SearchJob(self._venue, self._subset.method(method), labeller, actors, episode_steps)
            for method, labeller in labellers.items()
        ]
        found = dict(zip(labellers, self._run_jobs(jobs), strict=True))
        # The incumbent was chosen partly on these episodes and the tables were not, so any bias is in its favour.
        means = self._validation.means({incumbent: entrants[incumbent], **found}, [SHORTLIST])
        return {
            method: recipe
            if means[method] > means[incumbent]
            else recipe.model_copy(update={"table": [0] * len(recipe.table), "interval": self._plan.interval})
            for method, recipe in found.items()
        }

    def _best_semantic(self, ensembles: Mapping[str, PolicySpec], means: Mapping[str, float]) -> str | None:
        named = [
            method
            for method, recipe in ensembles.items()
            if recipe.rule in ("table", "online") and recipe.labeller != "cluster"
        ]
        tables = [method for method in named if ensembles[method].rule == "table"] or named
        return max(tables, key=lambda method: (means.get(method, -np.inf), ensembles[method].switches), default=None)

    def _shuffled(self, recipe: PolicySpec) -> PolicySpec:
        """The same table on labels that keep their frequencies and lose their link to the screen."""
        shares = self._audits[str(recipe.labeller)].shares
        return recipe.model_copy(update={"rule": "shuffled", "labeller": None, "shares": shares})
