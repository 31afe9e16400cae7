"""The method `controller`: the best of a study's controllers, with its constants tuned by CMA-ES (Hansen, 2016)."""

import math
from collections.abc import Sequence

import numpy as np

from llmens.core.objective import Objective
from llmens.experience.collector import Collector
from llmens.experience.jobs import PlayCandidates, PoolJob, candidate_player
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import Evaluation
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import FixedSpec
from llmens.rules.formula import Floats
from llmens.rules.rule_set import Constant, RuleSet
from llmens.selection.validation import USUAL_BLOCKS

NAME = "controller"

_SPREAD = 0.4  # of the first generation, where each end of a constant's range lies 1 from its first guess
_USUAL_GENERATIONS, _FEWEST_GENERATIONS = 25, 2
_START_SHARE, _RACE_SHARE = 0.05, 0.15  # of the method's steps: for choosing what to tune, and for checking the result
_DIGITS = 3  # of the way from a first guess to an end of its range, so that people can read the result


def controller_spec(rule_set: RuleSet, epsilon: float = 0.0) -> FixedSpec:
    actor = Actor(kind="controller", name=NAME, members=rule_set.members, controller=rule_set)
    return FixedSpec(actors=[actor], epsilon=epsilon)


def tuned_constants(
    constants: Sequence[Constant],
    play: PlayCandidates,
    steps: float,
    length: float,
    objective: Objective,
    rng: np.random.Generator,
) -> Floats:
    """Search within so many steps, for episodes of about this `length`. Return the mean of the last distribution.

    A generation's candidates play the same seeds, and are ranked by the limits and then by the objective.
    """
    from cmaes import CMA

    free = {place: one for place, one in enumerate(constants) if one.is_tuned}

    def decoded(point: Floats) -> Floats:
        values = np.array([one.value for one in constants])
        for (place, one), offset in zip(free.items(), point, strict=True):
            low, high = one.range or (one.value, one.value)
            if reach := (high - one.value if offset > 0 else one.value - low) * bool(offset):
                values[place] = round(float(one.value + offset * reach), _DIGITS - math.ceil(math.log10(reach)))
            values[place] = np.clip(values[place], low, high)
        return values

    search = CMA(np.zeros(len(free)), _SPREAD, np.tile([-1.0, 1.0], (len(free), 1)), seed=int(rng.integers(2**31)))
    size, first_seed = search.population_size, 0
    rounds = steps / length / size
    seeds = int(max(rounds / _USUAL_GENERATIONS, min(math.ceil(1 / objective.share), rounds / _FEWEST_GENERATIONS), 1))
    while size * seeds * length <= steps and not search.should_stop():
        points = [search.ask() for _ in range(size)]
        played = play([(one, first_seed + seed) for one in map(decoded, points) for seed in range(seeds)], length)
        if len(played.scores) < size * seeds:
            break
        steps, length, first_seed = steps - sum(played.lengths), float(np.mean(played.lengths)), first_seed + seeds
        each = [played.part(start, start + seeds) for start in range(0, size * seeds, seeds)]
        losses = [(objective.excess(one.measures), -objective.terms(one.scores).mean()) for one in each]
        if len(set(losses)) > 1:  # a tie says nothing, and would move the mean at random
            search.tell([(point, sorted(losses).index(loss)) for point, loss in zip(points, losses, strict=True)])
    return decoded(search.mean)


class _Candidates(Policy):
    def constants(self, episodes: Sequence[Episode]) -> Floats:
        return np.array([episode.selector_state for episode in episodes])


class TuningJob(PoolJob[RuleSet]):
    spec: FixedSpec
    """The controller with its first guesses."""
    allowance: int

    result_type = RuleSet

    def run(self, collector: Collector) -> RuleSet:
        [actor] = self.spec.actors
        assert actor.controller
        policy = _Candidates(collector.resources.pool, [actor], self.spec.epsilon)
        play = candidate_player(collector, policy, collector.recorder("search", self.method, [actor]))
        guesses = actor.controller.constants
        values = tuned_constants(
            guesses, play, self.allowance, self.episode_steps, collector.objective, collector.rng()
        )
        tuned = [one.model_copy(update={"value": value}) for one, value in zip(guesses, values.tolist(), strict=True)]
        return actor.controller.model_copy(update={"constants": tuned})

    @property
    def title(self) -> str:
        return f"tune {self.method}"


class TunedController(Method):
    name, role = NAME, "ensemble"
    description = "Situations in which formulas give the action or a member acts, with constants tuned in play."
    is_finalist = True

    def names(self, settings: Evaluation) -> list[str]:
        return [NAME] if settings.has_controller or NAME in settings.evaluate.patterns else []

    def fit(self, context: FitContext) -> FitResult:
        """The tuned constants must beat the first guesses on validation episodes."""
        if context.subset.name:
            return FitResult()
        starts, notices = _starts(context)
        if not starts:
            cause = "the pool has no controller with a constant to tune, and no model has written one."
            is_missed = NAME in context.settings.evaluate.patterns and not notices
            return self.skipped(cause) if is_missed else FitResult(notices=notices)
        validation, budget, epsilon = context.validation, context.budget, context.best.epsilon
        steps = budget.allow(context.tuning_steps, context.settings.search.tuning_steps)
        specs, before = {name: controller_spec(one, epsilon) for name, one in starts.items()}, budget.spent
        first_round = validation.episodes.cost(specs.values(), 1)
        name = validation.race(specs, max(_START_SHARE * steps * len(specs), first_round), USUAL_BLOCKS)[0]
        left, length = steps - (budget.spent - before), validation.episodes.length(specs[name])
        allowance = budget.allow(left - max(_RACE_SHARE * steps, 2 * length))
        if any(one.is_tuned for one in starts[name].constants):
            job = TuningJob(method=NAME, spec=specs[name], allowance=max(allowance, 0), episode_steps=length)
            [tuned] = budget.run([job])
            if tuned == starts[name]:
                cause = "too few steps were left, or no value played better than another"
                notices.append(f"The constants of `{NAME}` are not tuned: {cause}. Raise `budget`, or widen a range.")
            rivals = {NAME: controller_spec(tuned, epsilon), name: specs[name]}
            specs[name] = rivals[validation.race(rivals, steps - (budget.spent - before), USUAL_BLOCKS)[0]]
        return FitResult({NAME: specs[name]}, notices=notices)


def _starts(context: FitContext) -> tuple[dict[str, RuleSet], list[str]]:
    """Return the controllers to choose from. One that is a member, and has nothing to tune, is only that member."""
    playing, starts, notices = {actor.name for actor in context.ranking}, {}, []
    for name, one in context.profile.controllers.items():
        if absent := set(one.members) - playing:
            notices.append(f"The controller {name} is left out, since {min(absent)}, whom it lets act, was left out.")
        elif name not in playing or any(constant.is_tuned for constant in one.constants):
            starts[f"{NAME}@{name}"] = one
    return starts, notices
