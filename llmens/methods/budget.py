"""One budget of environment steps for searching, learning and validation, and how it is shared out."""

import math
from collections.abc import Collection

from llmens.methods.settings import DEFAULT_BUDGET_STEPS, SearchSettings

_LEARNING_SHARE = 0.55
_SELECTION_SHARE = 0.28
_RACE_SHARE = 1 / 3  # of the steps that are kept for nothing else
_SEARCH_SHARE = 0.8  # the rest is for checking what was found
_USUAL_LEARNING_STEPS = 200_000
_FEWEST_LEARNING_STEPS = 1_000
_TOO_FEW_STEPS = "`search.total_steps` leaves it too few steps"


class Budget:
    """The steps of one repeat's pool or subset. Allowances follow from the settings and results, never from timing.

    Under `search.total_steps`, fixed shares are kept for the learnt methods and for the selection, and what a part
    does not use passes to those after it. Without it, each part has only its own cap. A very small total is
    exceeded, since episodes under way are finished, and races and the confirmation have a least number of episodes.
    """

    def __init__(self, settings: SearchSettings | None = None, learners: int = 1, named: Collection[str] = ()) -> None:
        """`learners` learnt methods will ask for steps. Those `named` by the user run even if nothing can be gained."""
        self._settings = settings or SearchSettings()
        self._learners = learners
        self._named = named
        self._searched = 0
        self._learnt: dict[str, int] = {}
        self.spent = 0
        self.solved_by: str | None = None
        """A candidate that got the highest possible score in every validation episode."""
        self.selected: str | None = None
        """The selected method, once there is one. Whatever learns after that is a control."""
        self.notices: list[str] = []

    @property
    def left(self) -> float:
        return (self._settings.total_steps or math.inf) - self.spent

    def for_race(self) -> float:
        """Return the steps that one race may take before the selection."""
        return _RACE_SHARE * self._unreserved()

    def allow_search(self, name: str, searches: int, fewest: float, *, after_failure: bool) -> int:
        """Take the steps of the first of so many searches, or return 0 with a notice if it is to be skipped.

        `fewest` is the cost of the smallest search. After a search that found nothing, the next gets half as much.
        """
        if self._skips_as_solved(name):
            return 0
        if each := self._settings.steps_each:
            self.spent += each
            return each
        cap = self._settings.budget_steps
        if self._settings.total_steps:
            share = _SEARCH_SHARE * self._unreserved() / searches
            if share < min(cap, fewest):
                return self._skip(name, _TOO_FEW_STEPS)
        else:
            share = (max(cap, DEFAULT_BUDGET_STEPS) - self._searched) / searches
        steps = math.ceil(min(cap, share) / (2 if after_failure else 1))
        self._searched += steps
        self.spent += max(steps, round(fewest))
        return steps

    def allow_learning(self, name: str) -> int:
        """Take the steps that a method may learn from, or return 0 with a notice if it is to be skipped.

        A control gets the steps of the selected method, or else of another that learnt. They are outside the budget.
        """
        cap = self._learning_cap()
        if self.selected is not None:
            usual = min(cap, math.ceil(self._kept(_LEARNING_SHARE))) if self._settings.total_steps else cap
            return self._learnt.get(self.selected) or max(self._learnt.values(), default=usual)
        share = (self.left - self._kept(_SELECTION_SHARE)) / max(self._learners, 1)
        self._learners -= 1
        if self._skips_as_solved(name):
            return 0
        if share < min(cap, _FEWEST_LEARNING_STEPS):
            return self._skip(name, _TOO_FEW_STEPS)
        steps = self._learnt[name] = int(min(cap, share))
        self.spent += steps
        return steps

    def learnt_steps(self, name: str) -> int:
        """Return the steps that a method was allowed to learn from."""
        return self._learnt.get(name, 0)

    def _learning_cap(self) -> int:
        settings = self._settings
        if settings.total_steps or settings.gate_steps:
            return settings.learning_steps
        return min(settings.budget_steps, max(_USUAL_LEARNING_STEPS, settings.budget_steps * 2 // 3))

    def _kept(self, share: float) -> float:
        return share * (self._settings.total_steps or 0)

    def _unreserved(self) -> float:
        """Return what is left for races and searches. The selection gets half of what learning does not need."""
        learning = min(self._kept(_LEARNING_SHARE), max(self._learners, 0) * self._learning_cap())
        return max(0.0, self.left - (learning + self._kept(_LEARNING_SHARE)) / 2 - self._kept(_SELECTION_SHARE))

    def _skips_as_solved(self, name: str) -> bool:
        if self.solved_by is None or name in self._named:
            return False
        self._skip(name, f"{self.solved_by} got the highest possible score in every validation episode")
        return True

    def _skip(self, name: str, cause: str) -> int:
        self.notices.append(f"`{name}` is skipped: {cause}.")
        return 0
