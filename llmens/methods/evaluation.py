"""Evaluating a pool: fit every method, select on validation episodes, then play the test episodes once."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from llmens.core.statistics import corrected_level, smallest_sample
from llmens.envs.checking import checked_env
from llmens.envs.make import env_info
from llmens.methods.budget import Budget
from llmens.methods.choices import Choices
from llmens.methods.committees import Committee
from llmens.methods.jobs import RolloutJob, RolloutStats, RunPoolJobs
from llmens.methods.method import FitContext, FitResult, Method, Profile
from llmens.methods.names import AGENT_PREFIX, BEST, PAIRED, SHUFFLED, TUNED, parse_name
from llmens.methods.registry import method_of, study_methods, wants
from llmens.methods.search import Search
from llmens.methods.selection import MIN_VALIDATION_EPISODES, select
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.methods.subsets import Subset, subset_count, subsets_of
from llmens.methods.tables import best_on_named_situations
from llmens.methods.validation import Validation, ValidationCache
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, PolicySpec

logger = logging.getLogger(__name__)

_COSTLY_EPISODES = 10


class Evaluator:
    """Evaluates the pool of one repeat. No subset plays again what the pool or another subset has played."""

    def __init__(self, settings: Evaluation, run_jobs: RunPoolJobs, profile: Profile, repeat: int = 0) -> None:
        self._settings = settings
        self._run_jobs = run_jobs
        self._profile = profile
        self._repeat = repeat
        self._cache: ValidationCache = {}
        self.counts = EpisodeCounts(settings)

    def choose(self) -> Choices:
        """Make every choice for the whole pool, and then for each of its subsets."""
        settings, names = self._settings, [member.name for member in self._settings.members]
        whole = self.fit_and_select(self.context(Subset("", names)))
        subsets = subsets_of(names, settings.subsets, np.random.default_rng([settings.seed, self._repeat]))
        chosen = {subset.name: self.fit_and_select(self.context(subset)) for subset in subsets}
        return whole.model_copy(update={"subsets": chosen})

    def context(self, subset: Subset) -> FitContext:
        """Rank these members on validation episodes, which is where every method starts from."""
        settings, env = self._settings, checked_env(self._settings.env)
        budget = Budget(settings.search, len(_learners(settings)), settings.evaluate.methods)
        budget.spent += 0 if subset.name or self._repeat else self._profile.discovery_steps
        horizon = min(settings.evaluate.max_steps, env.maker.time_limit or math.inf)
        validation = Validation(self._run_jobs, self.counts.validation, subset.name, self._cache, budget, horizon)
        agents = {
            AGENT_PREFIX + name: FixedSpec(actors=[Actor(kind="member", name=name)], epsilon=settings.evaluate.epsilon)
            for name in subset.members
        }
        ranking = [agents[name].actors[0] for name in validation.ranking(agents)]
        return FitContext(
            settings, env, self._repeat, subset, self._profile, ranking, validation, self._run_jobs, budget
        )

    def fit_and_select(self, context: FitContext) -> Choices:
        """Fit the wanted methods, select one on validation episodes, and then fit the whole pool's controls."""
        evaluate, validation, budget = self._settings.evaluate, context.validation, context.budget
        methods, ensembles = _suited_methods(self._settings), dict[str, PolicySpec]()
        context = replace(context, ensembles=ensembles)
        results = []
        for method in (method for method in methods if method.role != "control"):
            wanted = [name for name in method.names(self._settings) if wants(evaluate, name)]
            if wanted and (method.learns or isinstance(method, Search)):
                # Race the cheaper methods first. If one has the highest possible score, the budget skips this one.
                ready = {name: spec for name, spec in _candidates(context).items() if not spec.weights_name}
                validation.means({BEST: context.best, **ready})
            if wanted or method.role == "baseline":
                results.append(method.fit(replace(context, wanted=wanted)))
                ensembles.update(results[-1].specs if method.role == "ensemble" else {})
        specs, notices, details = self._finish(results)
        ensembles.update({name: spec for name, spec in specs.items() if method_of(name).role == "ensemble"})

        semantic = best_on_named_situations(context)
        singles = {name: specs[name] for name in (BEST, TUNED)}
        selected, reason = select(validation, _candidates(context), singles)
        logger.info(
            "Validation selects %s%s. %s", selected, context.subset.name and f" for {context.subset.name}", reason
        )

        budget.selected = selected
        required = [selected, *(_learning_controls(evaluate, selected) if budget.learnt_steps(selected) else [])]
        controls = [
            method.fit(replace(context, wanted=wanted, selected=specs[selected]))
            for method in methods
            if method.role == "control" and not context.subset.name
            if (wanted := [name for name in method.names(self._settings) if wants(evaluate, name) or name in required])
        ]
        control_specs, control_notices, control_details = self._finish(controls)

        played = {
            name: one for name, one in (specs | control_specs).items() if wants(evaluate, name) or name in required
        }
        played["selected"] = specs[selected].simplest()
        agents = {AGENT_PREFIX + member.name: context.alone(member) for member in context.ranking}
        raced = {name: validation.raced(spec).scores for name, spec in {**agents, **singles, **ensembles}.items()}
        means = {name: float(np.mean(scores)) for name, scores in raced.items() if scores}
        notices += control_notices + [
            f"`{method.name}` is skipped: it does not suit the actions of {context.env.maker.info.name}."
            for method in study_methods(evaluate)
            if method not in methods and method.name in evaluate.methods
        ]
        return Choices(
            recipes=played,
            validate_means=dict(sorted(means.items(), key=lambda item: -item[1])),
            validate_episodes={name: len(raced[name]) for name in means},
            selected=selected,
            reason=reason,
            semantic=semantic,
            controls=[name for name in method_of(semantic).controls(semantic) if name in played] if semantic else [],
            learnt_steps=budget.learnt_steps(selected),
            notices=[*self.counts.notices(played), *budget.notices, *notices],
            **details | control_details,
        )

    def _finish(self, results: Sequence[FitResult]) -> tuple[dict[str, PolicySpec], list[str], dict[str, Any]]:
        """Run the methods' jobs side by side. Return their policies and notices, and the jobs' fields of `Choices`."""
        learnt = iter(self._run_jobs([job for result in results for job in result.jobs]))
        specs, notices, details = dict[str, PolicySpec](), list[str](), dict[str, Any]()
        for result in results:
            own = [next(learnt) for _ in result.jobs]
            if result.revise:
                result, own = result.revise(own), []
            specs.update(result.specs)
            notices += result.notices
            details.update({key: value for fields in own for key, value in fields}, **result.details)
        return specs, notices, details

    def test(self, specs: Mapping[str, PolicySpec]) -> dict[str, RolloutStats]:
        """Play the test episodes. Methods that play alike share one rollout, and so its statistics."""
        counts = {name: self.counts.test(name) for name in specs}
        rivals = [name for name in specs if parse_name(name).family in PAIRED]
        counts |= dict.fromkeys(rivals, max(counts.values()))
        # A table that never switches is its one actor. Live labels are still asked for: they are the method's cost.
        plain = {name: spec if spec.calls_llm else spec.simplest() for name, spec in specs.items()}
        alike: dict[str, dict[str, int]] = defaultdict(dict)
        for name in sorted(specs, key=lambda name: name not in method_of(name).costly):  # long jobs start first
            alike[plain[name].model_dump_json()][name] = counts[name]
        jobs = [RolloutJob(spec=plain[next(iter(group))], phase="test", episodes=group) for group in alike.values()]
        return {name: stats for job, stats in zip(jobs, self._run_jobs(jobs), strict=True) for name in job.episodes}


def _candidates(context: FitContext) -> dict[str, PolicySpec]:
    """Return the ensembles fitted so far that may be selected, without those that come down to one member."""
    return {
        name: spec
        for name, spec in context.ensembles.items()
        if context.may_select(spec) and len(context.ranking) > 1 and not spec.is_one_member
    }


def _suited_methods(settings: Evaluation) -> list[Method]:
    return [method for method in study_methods(settings.evaluate) if method.suits(env_info(settings.env))]


def _learners(settings: Evaluation) -> list[Method]:
    methods = _suited_methods(settings)
    return [one for one in methods if one.learns and one.role == "ensemble" and wants(settings.evaluate, one.name)]


def _learning_controls(settings: EvaluateSettings, learner: str) -> list[str]:
    return method_of(learner).controls(learner) if settings.learning_controls else []


class EpisodeCounts:
    """How many episodes are played: those asked for, or more where so few could never give a verdict.

    The counts follow from the settings alone, so the estimate of LLM calls agrees with what is played.
    """

    def __init__(self, settings: Evaluation) -> None:
        self._settings = settings.evaluate
        subsets = subset_count(len(settings.members), settings.subsets)
        self._comparisons = max(self._planned_comparisons(settings), subsets)
        self._fewest = math.ceil(smallest_sample(corrected_level(self._comparisons)) / settings.repeats)
        self.validation = max(self._settings.validate_episodes, MIN_VALIDATION_EPISODES)
        """The size of one block of validation episodes."""

    def test(self, method: str) -> int:
        """Return the test episodes of a method in each repeat. Its name may end in a subset."""
        return max(self._asked(parse_name(method).without_subset), self._fewest)

    def notices(self, methods: Iterable[str]) -> list[str]:
        """Name each setting that was raised for these methods. A default is raised without a notice."""
        settings, notices = self._settings, []
        if settings.validate_episodes < self.validation:
            notices.append(
                f"`evaluate.validate_episodes` is raised from {settings.validate_episodes} to {self.validation}: "
                "fewer cannot tell the candidates apart."
            )
        asked = dict(map(settings.episodes_setting, methods))
        return notices + [
            f"`evaluate.{key}` is raised from {episodes} to {self._fewest}: with fewer, no verdict is possible"
            + (f" among {self._comparisons} comparisons." if self._comparisons > 1 else ".")
            for key, episodes in asked.items()
            if episodes < self._fewest
        ]

    def _asked(self, method: str) -> int:
        key, episodes = self._settings.episodes_setting(method)
        return min(episodes, _COSTLY_EPISODES) if key == "episodes" and method in method_of(method).costly else episodes

    def _planned_comparisons(self, settings: Evaluation) -> int:
        """Count the methods that the report may have to correct for. More of them may turn out to be aliases."""
        evaluate, repeated = settings.evaluate, settings.repeats > 1
        names = {name for one in _suited_methods(settings) for name in one.names(settings) if wants(evaluate, name)}
        names |= {name for one in _learners(settings) for name in _learning_controls(evaluate, one.name)}
        controls = {name for name in names if parse_name(name).family == SHUFFLED}
        played_controls = {name for name in controls if parse_name(name).argument in names}
        synonyms = {name for name in names if isinstance(one := method_of(name), Committee) and one.combiner in names}
        distinct = names - controls - synonyms - {BEST, TUNED, "selected"} | played_controls
        # `best_single`, `selected` and `shuffled_labels` each stand for another method, which may differ by repeat.
        has_best = bool(settings.members) and all(AGENT_PREFIX + one.name in names for one in settings.members)
        tuned = repeated or TUNED in names or self._asked(TUNED) != self._asked("selected")
        return len(distinct) + tuned + (bool(played_controls) if repeated else -has_best)
