"""Evaluating a pool: fit every method, choose on validation episodes, then play the one held-out test."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from llmens.envs.make import env_info
from llmens.experience import budget as shares
from llmens.experience.budget import LENGTH_MARGIN, Budget
from llmens.experience.jobs import RolloutStats
from llmens.experience.names import AGENT_PREFIX, BEST, LAST, TUNED
from llmens.methods.choices import Choices
from llmens.methods.fused import Fused, has_inputs
from llmens.methods.method import FitContext, FitResult, Method, Profile
from llmens.methods.registry import is_named, learners, method_of, study_methods, suited_methods, wanted_names, wants
from llmens.methods.settings import Evaluation
from llmens.methods.tables import best_on_named_situations
from llmens.policies.spec import PolicySpec
from llmens.selection.subsets import Subset, subsets_of
from llmens.selection.validation import CHOOSING_BLOCKS, USUAL_BLOCKS, PairedEpisodes, Validation, each_alone
from llmens.workspace.episode_counts import FEW_EPISODES, FEWEST_LEARNING_STEPS, USUAL_EPISODES, EpisodeCounts

logger = logging.getLogger(__name__)

_FINALISTS = 2  # of the ensembles that do not learn
_LONGER_EPISODES = 3  # without a time limit, the test is prepared for episodes so many times longer than the members'
_TEST_MARGIN = 1.1
_TAILS_SHARE = 0.2  # the most for ranking the members, where only their worst episodes count
_FREE_PART, _TEST_PART = 0.25, 0.5  # of their shares, for the methods that do not learn and the test, beside `fused`
_USUAL_NETWORK_STEPS = 40_000  # of a default budget, which is chosen to be quick
_TUNING_ALONE = 0.6  # of the steps that are left, where no method learns
_RANDOM_SHARE = 0.1  # of the test's steps
_EXPORT_EPISODES, _EXPORT_SHARE = 8, 0.03  # the test leaves these for scoring an exported file, beside the spare share


class Evaluator:
    """Evaluates the pool of one repeat. No subset plays again what the pool or another subset has played.

    `budget` is that of the whole pool. A given one is split evenly with the subsets, and a default one is raised.
    """

    def __init__(self, settings: Evaluation, budget: Budget, profile: Profile, repeat: int = 0) -> None:
        self._settings, self._budget, self._profile, self._repeat = settings, budget, profile, repeat
        self._validated = PairedEpisodes("validate", profile.time_limit)
        self._validated.known_lengths[""] = profile.episode_steps
        for spec, stats in profile.sampled:
            self._validated.add(spec, stats)
        self.counts = EpisodeCounts(settings)
        env = env_info(settings.env)
        learns = wants(settings.evaluate, Fused.name) and has_inputs(settings.members, env)
        self._learns_network = learns and env.is_small_vector
        self._favours_learning = learns and budget.is_given and not settings.evaluate.methods

    def choose(self) -> Choices:
        """Make every choice for the whole pool, and then for each of its subsets."""
        settings, whole, names = self._settings, self._budget, [member.name for member in self._settings.members]
        subsets = subsets_of(names, settings.subsets, np.random.default_rng([settings.seed, self._repeat]))
        parts = 1 + len(subsets) * whole.is_given
        each, chosen = replace(whole, size=whole.size / parts, steps=whole.left / parts, spent=0, kept=0), {}
        whole.steps += each.steps * len(subsets) * (not whole.is_given)
        for subset in (Subset("", names), *subsets):
            budget = replace(each, kept=self._test_steps(each.size, parts), skipped=[])
            chosen[subset.name] = self._fit_and_select(self.context(subset, budget))
            whole.spent, whole.steps = whole.spent + budget.spent, whole.steps + budget.steps - each.steps
        return chosen.pop("").model_copy(update={"subsets": chosen})

    def context(self, subset: Subset, budget: Budget) -> FitContext:
        """Rank these members, which is where every method starts from. Their sampled episodes count."""
        settings = self._settings
        validation = Validation(self._validated, budget, self.counts.block, subset.name, settings.objective)
        agents = each_alone(subset.members, settings.evaluate.epsilon)
        first = self._validated.cost(agents.values(), 1)
        tails = self._validated.cost(agents.values(), settings.objective.fewest_episodes)
        steps = max(shares.RANKING * budget.size, first, min(tails, budget.share(_TAILS_SHARE)))
        ranked = validation.race(agents, steps, USUAL_BLOCKS)
        ranking = [agents[name].actors[0] for name in ranked]
        return FitContext(settings, env_info(settings.env), self._repeat, subset, self._profile, ranking, validation)

    def _test_steps(self, size: float, parts: int) -> float:
        """Return what a pool keeps for its test: its share unless that is more than enough, or else what it needs."""
        length, limit = self._profile.episode_steps, self._profile.time_limit
        tests = 1 + self._profile.test_ratio
        enough = tests * LENGTH_MARGIN * self.counts.most_episodes * (limit or _LONGER_EPISODES * length)
        if not self._budget.is_given:
            return min(shares.TEST * size, enough)
        needed = tests * LENGTH_MARGIN * self.counts.fewest_episodes * length / parts
        if limit:  # the selected policy may last far longer than any member
            needed += min(self.counts.fewest * max(limit - length, 0), shares.TEST * size)
        return max(min(shares.TEST * self._part(size, _TEST_PART), enough), needed)

    def _part(self, size: float, part: float) -> float:
        """A step gains most in `fused`, so the other parts of a run leave it more."""
        return shares.beside_learning(size, part) if self._favours_learning else size

    def _fit_and_select(self, context: FitContext) -> Choices:
        """Fit the wanted methods, select one on validation episodes, and then fit the whole pool's controls."""
        settings, validation, budget = self._settings, context.validation, context.budget
        ensembles: dict[str, PolicySpec] = {}
        context, for_test = replace(context, ensembles=ensembles), budget.kept
        methods = [method for method in suited_methods(settings) if method.role != "control"]

        for_distilling = 0 if self._favours_learning and self._learns_network else shares.DISTILLING * budget.size
        budget.kept += shares.CHOOSING * budget.size + for_distilling
        tuning = shares.TUNING * budget.size if learners(settings) else budget.left * _TUNING_ALONE
        context = replace(context, tuning_steps=tuning)
        size, budget.size = budget.size, self._part(budget.size, _FREE_PART)
        results = self._fit([method for method in methods if not method.learns], context, ensembles)
        leaders, budget.size = validation.ranking(_candidates(context))[:_FINALISTS], size
        context, for_controls = self._with_learning_steps(context)
        if budget.is_given and not context.learning_steps:  # no learner can use what is left, so the race goes on
            leaders = validation.race(_candidates(context), budget.left, USUAL_BLOCKS)[:_FINALISTS]
        results += self._fit([method for method in methods if method.learns], context, ensembles)

        budget.kept = for_test + for_controls + for_distilling
        specs, notices, details = _finish(results, budget)
        ensembles.update({name: spec for name, spec in specs.items() if method_of(name).role == "ensemble"})
        seeded = [name for name in _candidates(context) if method_of(name).learns or method_of(name).is_finalist]
        finalists = [BEST, TUNED, *leaders, *seeded]
        steps = budget.share(shares.CHOOSING)
        selected = validation.race({name: specs[name] for name in finalists}, steps, CHOOSING_BLOCKS)[0]
        reason = _reason(selected, specs, validation)
        logger.info(
            "Validation selects %s%s. %s", selected, context.subset.name and f" for {context.subset.name}", reason
        )

        budget.kept = for_test
        context = replace(context, selected=(selected, specs[selected]))
        controls = [one for one in suited_methods(settings) if one.role == "control" and not context.subset.name]
        control_specs, control_notices, control_details = _finish(self._fit(controls, context, {}), budget)

        recipes = specs | control_specs | {"selected": specs[selected].simplest()}
        means, semantic = validation.means(specs), best_on_named_situations(context)
        notices += control_notices + [
            f"`{method.name}` is skipped: it does not suit the actions of {context.env.name}."
            for method in study_methods(settings.evaluate)
            if not method.suits(context.env) and method.name in settings.evaluate.patterns
        ]
        notices += [f"`{name}` is skipped: the budget is too small." for name in budget.skipped]
        return Choices(
            recipes=recipes,
            validate_means=means,
            validate_episodes={name: len(self._validated.of(specs[name]).scores) for name in means},
            validate_measures=validation.measures(specs),
            selected=selected,
            reason=reason,
            semantic=semantic,
            controls=[one for one in method_of(semantic).controls(semantic) if one in recipes] if semantic else [],
            learnt_steps=context.learning_steps * method_of(selected).learns,
            notices=[*self.counts.notices(recipes), *notices],
            **details | control_details,
        )

    def _fit(self, methods: Sequence[Method], context: FitContext, ensembles: dict[str, PolicySpec]) -> list[FitResult]:
        results = []
        for method in methods:
            wanted = wanted_names(self._settings, method, context.selected and context.selected[0])
            if wanted or method.role == "baseline":
                results.append(method.fit(replace(context, wanted=wanted)))
                ensembles.update(results[-1].specs if method.role == "ensemble" else {})
        return results

    def _with_learning_steps(self, context: FitContext) -> tuple[FitContext, float]:
        """Give every learner and its controls equal parts of what is left. Return also what the controls need."""
        settings, budget, wanted = self._settings, context.budget, learners(self._settings)
        controls = sum(1 + one.overhead for one in wanted if one.role == "control" and not context.subset.name)
        count = max(sum(one.role != "control" for one in wanted) + controls, 1)
        named = settings.search.learning_steps
        usual = min(budget.left, _USUAL_NETWORK_STEPS if self._learns_network else math.inf)
        steps = budget.allow(budget.left / count if budget.is_given else usual, named) if wanted else 0
        if steps < min(FEWEST_LEARNING_STEPS, named or math.inf):
            is_asked_for = any(is_named(settings.evaluate, one.name) for one in wanted)
            steps = budget.allow(steps, FEWEST_LEARNING_STEPS) if is_asked_for else 0
        budget.steps += (count - 1) * steps * (not budget.is_given)
        return replace(context, learning_steps=steps), controls * steps

    def test(
        self, specs: Mapping[str, PolicySpec], first_seed: int = 0
    ) -> tuple[dict[str, RolloutStats], dict[str, int]]:
        """Play the test. Return what each tested method played, and the episodes that were fixed for it beforehand."""
        budget, tested = self._budget, PairedEpisodes("test", first_seed=first_seed)
        ratio = self._profile.test_ratio or 1
        tested.known_lengths = {key: ratio * length for key, length in self._validated.known_lengths.items()}
        counts, steps = self._fit_test(specs, tested)
        random = self._play_random(specs["random"], counts["random"], steps, first_seed)
        own, steps = self._fit_test({name: specs[name] for name in counts if name != "random"}, tested)
        tested.play({name: specs[name] for name in own}, own, budget, steps)
        return {"random": random} | {name: tested.of(specs[name]) for name in own}, {"random": counts["random"]} | own

    def reference(self, specs: Mapping[str, PolicySpec], first_seed: int = 0) -> dict[str, RolloutStats]:
        """Before a test on another environment, play its seeds on the study's own, with steps for half as many."""
        budget, played = self._budget, PairedEpisodes("reference", first_seed=first_seed)
        played.known_lengths = dict(self._validated.known_lengths)
        budget.kept = budget.left * (1 - 1 / (1 + 2 * self._profile.test_ratio))
        counts, steps = self._fit_test({name: spec for name, spec in specs.items() if name != "random"}, played)
        played.play({name: specs[name] for name in counts}, counts, budget, steps)
        budget.kept = 0
        return {name: played.of(specs[name]) for name in counts}

    def _safest_member(self, specs: Mapping[str, PolicySpec]) -> list[str]:
        """Name the member that was furthest within the limits, if the best one was not. It is tested as a fallback."""
        objective, agents = self._settings.objective, [name for name in specs if name.startswith(AGENT_PREFIX)]
        overshoots = {name: objective.overshoot(self._validated.of(specs[name]).measures) for name in [BEST, *agents]}
        keepers = [name for name in agents if overshoots[name] < overshoots[BEST] and overshoots[name] <= 0]
        played = [name for name in keepers if self._validated.of(specs[name]).scores]
        return sorted(played, key=overshoots.__getitem__)[:1]

    def _fit_test(self, specs: Mapping[str, PolicySpec], tested: PairedEpisodes) -> tuple[dict[str, int], float]:
        """Return the most episodes that the steps pay for, by method, and the test's allowance."""

        def cost(counts: Mapping[str, int]) -> float:
            by_policy = sorted((count, specs[name].key, tested.length(specs[name])) for name, count in counts.items())
            return sum({key: count * length for count, key, length in by_policy}.values())

        def episodes(most: int) -> dict[str, int]:
            counts = self.counts.test_episodes(specs, most)
            return dict.fromkeys(safest, counts[BEST]) | counts

        def with_last(most: int) -> dict[str, int]:
            """The last checkpoint is what its owner would ship, so it plays a few episodes where steps allow."""
            counts = episodes(most)
            if LAST not in specs or LAST in counts:
                return counts
            alike = [count for name, count in counts.items() if specs[name].key == specs[LAST].key]
            return counts | {LAST: max(alike, default=min(FEW_EPISODES, counts[BEST]))}

        budget, safest = self._budget, self._safest_member(specs)
        fewest = episodes(self.counts.fewest)
        if self.counts.are_named and not budget.is_given:
            return with_last(USUAL_EPISODES), math.inf
        for_export = min(_EXPORT_EPISODES * tested.length(specs["selected"]), _EXPORT_SHARE * budget.size)
        left = budget.left - budget.is_given * for_export
        options = map(with_last, range(USUAL_EPISODES, self.counts.fewest - 1, -1))
        counts = next((one for one in options if _TEST_MARGIN * cost(one) <= left), fewest)
        return counts, budget.for_episodes(math.inf, named=LENGTH_MARGIN * cost(fewest) > budget.left)

    def _play_random(self, spec: PolicySpec, episodes: int, steps: float, first_seed: int) -> RolloutStats:
        """Random play may take far longer than any agent. If its part of the steps ends no episode, one is cut."""
        tested = PairedEpisodes("test", first_seed=first_seed)
        tested.usual_length = length = self._profile.episode_steps * (self._profile.test_ratio or 1)
        steps = min(steps / 3, max(_RANDOM_SHARE * steps, 2 * episodes * length))
        tested.play({"random": spec}, episodes, self._budget, 0.9 * steps)
        if not tested.of(spec).scores:
            tested = PairedEpisodes("test", first_seed=first_seed, max_steps=(longest := max(int(0.1 * steps), 1)))
            tested.play({"random": spec}, 1, self._budget, self._budget.for_episodes(longest, named=False))
        return tested.of(spec)


def _finish(results: Sequence[FitResult], budget: Budget) -> tuple[dict[str, PolicySpec], list[str], dict[str, Any]]:
    """Run the methods' jobs side by side. Return their policies and notices, and the jobs' fields of `Choices`."""
    learnt = iter(budget.run([job for result in results for job in result.jobs]))
    specs, notices, details = dict[str, PolicySpec](), list[str](), dict[str, Any]()
    for result in results:
        own = [next(learnt) for _ in result.jobs]
        if result.revise:
            result, own = result.revise(own), []
        specs.update(result.specs)
        notices += result.notices
        details.update({key: value for fields in own for key, value in fields}, **result.details)
    return specs, notices, details


def _candidates(context: FitContext) -> dict[str, PolicySpec]:
    """Return the ensembles fitted so far that may be selected, without those that come down to one member."""
    return {
        name: spec
        for name, spec in context.ensembles.items()
        if context.may_select(spec) and not spec.is_one_member
        if len(context.ranking) > 1 or spec.weights_name or any(one.controller for one in spec.simplest().actors)
    }


def _reason(selected: str, specs: Mapping[str, PolicySpec], validation: Validation) -> str:
    objective = validation.objective
    ours, best = (validation.episodes.of(specs[name]) for name in (selected, BEST))
    if selected == BEST or not (shared := min(len(ours.scores), len(best.scores))):
        return f"No other candidate {'kept the limits and ' * bool(objective.limits)}led the best agent in validation."
    if objective.excess(best.measures[:shared]):
        return f"The best agent broke the limits in validation, and {selected} kept them or came closer."
    lead = float(objective.terms(ours.scores[:shared]).mean() - objective.terms(best.scores[:shared]).mean())
    points = f"{lead:,.0f}" if abs(lead) >= 100 else f"{lead:.3g}"
    return f"{selected} led the best agent by {points} points over {shared} validation episodes."
