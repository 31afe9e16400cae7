"""How many episodes `evaluate` plays: those asked for, or more where so few could never give a verdict."""

import math
from collections.abc import Iterable

from llmens.config.plans import EvaluatePlan
from llmens.core.statistics import corrected_level, smallest_sample
from llmens.methods.names import AGENT_PREFIX, COMBINERS, SHUFFLED, SYNONYMS, switching_method
from llmens.methods.selection import MIN_VALIDATION_EPISODES
from llmens.methods.subsets import split_method, subset_count


class EpisodeCounts:
    """The counts follow from the plan alone, so the estimate of LLM calls agrees with what is played."""

    def __init__(self, plan: EvaluatePlan) -> None:
        self._settings = plan.evaluate
        self._comparisons = max(_planned_comparisons(plan), subset_count(len(plan.members), plan.subsets))
        self._fewest = math.ceil(smallest_sample(corrected_level(self._comparisons)) / plan.repeats)
        self.validation = max(plan.evaluate.validate_episodes, MIN_VALIDATION_EPISODES)
        """The size of one block of validation episodes."""

    def test(self, method: str) -> int:
        """Return the test episodes of a method in each repeat. Its name may end in a subset."""
        return max(self._settings.test_episodes(split_method(method)[0]), self._fewest)

    def notices(self, methods: Iterable[str]) -> list[str]:
        """Name each setting that was raised for these methods. A default is raised without a notice."""
        settings, notices = self._settings, []
        if settings.validate_episodes < self.validation:
            notices.append(
                f"`evaluate.validate_episodes` is raised from {settings.validate_episodes} to {self.validation}: "
                "with fewer, no ensemble could be selected."
            )
        asked = dict(map(settings.episodes_setting, methods))
        return notices + [
            f"`evaluate.{key}` is raised from {episodes} to {self._fewest}: with fewer, no verdict is possible"
            + (f" among {self._comparisons} comparisons." if self._comparisons > 1 else ".")
            for key, episodes in asked.items()
            if episodes < self._fewest
        ]


def _planned_comparisons(plan: EvaluatePlan) -> int:
    """Count the methods that the report may have to correct for. More of them may turn out to be aliases."""
    settings, wants = plan.evaluate, plan.evaluate.wants

    def switching(*rules: str) -> int:
        return sum(wants(switching_method(rule, labeller)) for rule in rules for labeller in plan.labellers)

    agents = sum(wants(AGENT_PREFIX + member.name) for member in plan.members)
    combiners = len({SYNONYMS.get(name, name) for name in COMBINERS if wants(name)})
    tables = switching("llm_ens", "search")
    others = sum(map(wants, ["gate", "random_switch", "lookahead", "trained_longer"])) + switching("llm_ens_online")
    # `best_single`, `selected` and `shuffled_labels` each stand for another method, which may differ by repeat.
    repeated = plan.repeats > 1
    agents -= agents == len(plan.members) and not repeated
    controls = tables + repeated if tables and wants(SHUFFLED) else 0
    tuned = repeated or wants("best_single_tuned")  # it also plays when it is selected
    tuned |= settings.test_episodes("best_single_tuned") != settings.test_episodes("selected")
    return 1 + agents + tuned + combiners + tables + controls + others  # the first is `random`
