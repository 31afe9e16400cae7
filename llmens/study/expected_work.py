"""The work that each stage of a study is expected to take, from its settings alone. It only weighs the progress line.

The unit is one step of play in a vector environment. The factors are rough: they are those of the demo and of four
LunarLander agents.
"""

from llmens.config.params import Study
from llmens.methods.budget import Budget
from llmens.methods.distilled import distilled_steps
from llmens.study.stages import Stage
from llmens.training.settings import TrainedMember

WORK_PER_SECOND = 3_000
"""What one worker is taken to do, until the run has shown its own rate."""
STAGE_WORK = 10_000
"""What any stage costs in reading, checking and writing."""

_PIXEL_STEP = 4
_STEP_COSTS = {"train": 5.0, "search": 0.7}
_LEARNING_STEP = 2.5
_LABEL = 1_000  # one call of a model
_USUAL_METHODS = 14
_TREE_WORK = 60_000  # playing the trials and fitting the tree
_SELECTION_BLOCKS = 18  # of validation episodes, over all the policies that the selection plays


class ExpectedWork:
    overhead = STAGE_WORK

    def __init__(self, study: Study) -> None:
        self._study, self._evaluate = study, study.settings.evaluate
        self._is_atari = is_atari = study.settings.env.startswith("ALE/")
        self._step = _PIXEL_STEP if is_atari else 1
        self._episode = self._step * min(self._evaluate.max_steps, 500 if is_atari else 300)

    def of_unit(self, job: str, unit: str) -> float:
        """Return the work in one unit of a job's progress. A job's name begins with what it does."""
        if unit == "steps":
            return self._step * _STEP_COSTS.get(job.partition(" ")[0], _LEARNING_STEP)
        if unit == "episodes":
            return self._episode
        return _LABEL if self._study.settings.llm.configured else 1

    def of_test(self, policies: int) -> float:
        return policies * self._evaluate.episodes * self._episode

    def of_stage(self, stage: Stage) -> list[float]:
        """Return the work of a stage's parts. `evaluate` has two for each repeat: choosing, and then testing."""
        settings, members = self._study.settings, self._study.members
        if stage == "train":
            steps = sum(member.settings.steps for member in members if isinstance(member, TrainedMember))
            return [STAGE_WORK + settings.repeats * steps * self.of_unit("train", "steps")]
        if stage == "sample":
            return [STAGE_WORK + settings.repeats * len(members) * settings.sample.episodes * self._episode]
        if stage == "label" and "tree" in settings.labellers and not self._is_atari:
            return [STAGE_WORK + (settings.tree.steps or _TREE_WORK)]
        if stage != "evaluate":
            return [STAGE_WORK]
        plays_all, search = "*" in self._evaluate.methods, settings.search
        policies = len(members) + (_USUAL_METHODS if plays_all else len(self._evaluate.methods))
        choosing = (policies / 2 + _SELECTION_BLOCKS) * self._evaluate.validate_episodes * self._episode
        if plays_all or any(method.startswith("search") for method in self._evaluate.methods):
            choosing += search.budget_steps * self.of_unit("search", "steps")
        if plays_all or {"fused", "gate"} & set(self._evaluate.methods):
            choosing += Budget(search).allow_learning("fused") * self.of_unit("learn", "steps")
        if plays_all or "distilled" in self._evaluate.methods:
            choosing += distilled_steps(search, is_vector=not self._is_atari) * self.of_unit("learn", "steps")
        if search.total_steps:
            choosing = min(choosing, search.total_steps * self.of_unit("learn", "steps"))
        return [STAGE_WORK + choosing, self.of_test(policies)] * settings.repeats
