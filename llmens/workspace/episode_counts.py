"""Which methods are tested, on how many episodes, and so the least that a study's budget must pay for."""

import math
from collections.abc import Iterable

from llmens.core.seeding import MAX_EPISODES
from llmens.core.statistics import corrected_level, smallest_sample
from llmens.experience.names import BEST, SHUFFLED, parse_name
from llmens.methods.committees import Committee
from llmens.methods.registry import is_named, learners, method_of, suited_methods
from llmens.methods.search import MIN_EPISODES, SHARED_STEPS
from llmens.methods.settings import Evaluation
from llmens.selection.subsets import subset_count

USUAL_EPISODES = 100
"""The most test episodes, unless `evaluate.episodes` is given."""
FEWEST_LEARNING_STEPS = 1_000
FEW_EPISODES = 10  # of `random`, and of the methods that are costly to play
_SMALLEST_BLOCK = 3
_NAMED_BLOCKS = 12  # about so many blocks are played in all races together
_ALWAYS_TESTED = ("selected", BEST, "random")


class EpisodeCounts:
    """The counts follow from the settings alone, so that estimates agree with what is played."""

    def __init__(self, settings: Evaluation) -> None:
        self._settings = evaluate = settings.evaluate
        subsets = subset_count(len(settings.members), settings.subsets)
        names = [name for one in suited_methods(settings) for name in one.names(settings) if is_named(evaluate, name)]
        if evaluate.learning_controls:
            names += [one.name for one in learners(settings) if one.role == "control" and one.name not in names]
        self._comparisons = max(_comparisons(names), subsets)
        objective = settings.objective
        fewest = max(smallest_sample(corrected_level(self._comparisons)), objective.fewest_episodes)
        self.fewest = math.ceil(fewest / settings.repeats)
        """The fewest test episodes in each repeat that can give a verdict."""
        self.block = evaluate.validate_episodes and max(evaluate.validate_episodes, _SMALLEST_BLOCK)
        self.are_named = bool(evaluate.episodes or evaluate.episodes_for or names or objective.share < 1)
        """Whether the user has asked for test episodes, for methods to test, or for an objective that needs many."""
        tested, safest = [*_ALWAYS_TESTED, *names], bool(objective.limits)  # that member is tested too
        most = self.test_episodes(tested)
        self.most_episodes = sum(most.values()) + safest * most[BEST]
        """The test episodes of one pool, where the budget sets no limit."""
        least = self.test_episodes(tested, self.fewest)
        in_subsets = sum(count for name, count in least.items() if method_of(name).role == "ensemble" or name == BEST)
        self.fewest_episodes = sum(least.values()) + safest * least[BEST] + subsets * in_subsets
        """The test episodes that any budget must pay for."""
        self.search_episodes = (1 + subsets) * MIN_EPISODES * sum(name.startswith("search:") for name in names)
        self.learning_steps = (1 + subsets) * FEWEST_LEARNING_STEPS * sum(method_of(name).learns for name in names)
        """This and `search_episodes` are the least that the methods which the user named can be fitted with."""
        searches = sum(name.startswith("search:") for name in names) or len(settings.labellers)
        learning = max(len(learners(settings)), 1) * (settings.search.learning_steps or 0)
        search = settings.search.steps_each or min(settings.search.budget_steps or 0, SHARED_STEPS / max(searches, 1))
        self._pools, self._named_steps = 1 + subsets, learning + searches * search

    def named_steps(self, budget: int, episode_steps: float, tests: float) -> float:
        """Estimate how far the episodes, the steps and the subsets that the user named raise a default budget."""
        episodes = self.are_named * tests * self.most_episodes + (self.block or 0) * _NAMED_BLOCKS
        return self._pools * (episodes * episode_steps + self._named_steps) + (self._pools - 1) * budget

    def test_episodes(self, methods: Iterable[str], most: int = USUAL_EPISODES) -> dict[str, int]:
        """Count the episodes of those methods that are tested. `most` stands for a number that the user did not give.

        A method's name may end in a subset. `best_single` plays every seed that any method does.
        """
        settings, counts = self._settings, {}
        for name in methods:
            plain = parse_name(name).without_subset
            method = method_of(plain)
            if plain in _ALWAYS_TESTED or is_named(settings, plain) or (method.learns and method.role == "control"):
                key, asked = settings.episodes_setting(plain)
                is_few = key == "episodes" and (plain in method.costly or plain == "random")
                counts[name] = max(min(asked or most, FEW_EPISODES if is_few else MAX_EPISODES), self.fewest)
        return counts | {name: max(counts.values()) for name in counts if parse_name(name).family == BEST}

    def notices(self, methods: Iterable[str]) -> list[str]:
        """Name each setting that was raised for these methods."""
        settings, notices = self._settings, []
        if settings.validate_episodes != self.block:
            notices.append(
                f"`evaluate.validate_episodes` is raised from {settings.validate_episodes} to {self.block}: "
                "fewer cannot tell the candidates apart."
            )
        asked = dict(map(settings.episodes_setting, self.test_episodes(methods)))
        return notices + [
            f"`evaluate.{key}` is raised from {episodes} to {self.fewest}: with fewer, no verdict is possible"
            + (f" among {self._comparisons} comparisons." if self._comparisons > 1 else ".")
            for key, episodes in asked.items()
            if episodes and episodes < self.fewest
        ]


def _comparisons(names: list[str]) -> int:
    """Count the named methods that the report may have to correct for. Some may turn out to play alike."""
    synonyms = {name for name in names if isinstance(one := method_of(name), Committee) and one.combiner in names}
    unplayed = {name for name in names if (own := parse_name(name)).family == SHUFFLED and own.argument not in names}
    return len({*names, "random"} - synonyms - unplayed - {BEST, "selected"})
