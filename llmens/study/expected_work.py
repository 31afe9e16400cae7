"""The work that each stage of a study is expected to take, from its settings alone. It only weighs the progress line.

The unit is one step of play in a vector environment. The factors are rough: they are those of the demo and of four
LunarLander agents.
"""

from collections.abc import Sequence

from llmens.config.params import Study
from llmens.methods.budget import Budget
from llmens.methods.distilled import distilled_steps
from llmens.methods.names import BEST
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
_RIVALS = {"random", BEST}  # these play every seed that any method does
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

    def of_test(self, jobs: Sequence[str]) -> float:
        """Return the work of the test's jobs, which are named `test STUDY method, method (repeat 0)`."""
        return self._of_tests([job.split(" ", 2)[2].partition(" (")[0].split(", ") for job in jobs])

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
        methods = self._evaluate.methods
        named = [*_RIVALS, "selected", *methods]
        unnamed = len(members) + _USUAL_METHODS - len(named) if "*" in methods else 0
        tests = [[name] for name in [*named, *["*"] * unnamed]]
        choosing = STAGE_WORK + self._of_selection(len(tests)) + self._of_controls()
        return [choosing, self._of_tests(tests)] * settings.repeats

    def _of_selection(self, policies: int) -> float:
        search = self._study.settings.search
        work = (policies / 2 + _SELECTION_BLOCKS) * self._evaluate.validate_episodes * self._episode
        if self._plays("search"):
            work += search.budget_steps * self.of_unit("search", "steps")
        if self._plays("fused") or self._plays("gate"):
            work += Budget(search).allow_learning("fused") * self.of_unit("learn", "steps")
        return min(work, search.total_steps * self.of_unit("learn", "steps")) if search.total_steps else work

    def _of_controls(self) -> float:
        """Controls are outside `search.total_steps`. A learnt method is expected to be selected, and to need them."""
        search, methods = self._study.settings.search, self._evaluate.methods
        steps, work = Budget(search).allow_learning("fused"), 0.0
        needed = self._evaluate.learning_controls and (self._plays("fused") or self._plays("gate"))
        can_train = any(isinstance(member, TrainedMember) for member in self._study.members)
        if needed or "fused_single" in methods:
            work += steps * self.of_unit("learn", "steps")
        if can_train and (needed or "trained_longer" in methods):
            work += steps * self.of_unit("train", "steps")
        if self._plays("distilled"):
            work += distilled_steps(search, is_vector=not self._is_atari) * self.of_unit("learn", "steps")
        return work

    def _of_tests(self, tests: Sequence[Sequence[str]]) -> float:
        """Each test is one policy, under the names of all the methods that play it."""
        counts = [max(self._evaluate.episodes_setting(name)[1] for name in names) for names in tests]
        played = [max(counts) if _RIVALS & set(names) else count for names, count in zip(tests, counts, strict=True)]
        return sum(played) * self._episode

    def _plays(self, family: str) -> bool:
        return any(method.partition(":")[0] in ("*", family) for method in self._evaluate.methods)
