"""The work that each stage of a study is expected to take, from its settings alone. It only weighs the progress line.

The unit is one step of play in a vector environment. The factors are rough: they are those of the demo and of four
LunarLander agents.
"""

from llmens.config.params import Study
from llmens.methods.budget import Budget
from llmens.methods.distilled import distilled_steps
from llmens.methods.names import AGENT_PREFIX, PAIRED
from llmens.methods.registry import wants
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
        tests = self._tested_methods()
        choosing = STAGE_WORK + self._of_selection(len(tests)) + self._of_controls()
        counts = [self._evaluate.episodes_setting(name)[1] for name in tests]
        episodes = sum(max(counts) if name in PAIRED else count for name, count in zip(tests, counts, strict=True))
        return [choosing, episodes * self._episode] * settings.repeats

    def _tested_methods(self) -> list[str]:
        """Return a name or a pattern for each policy that is expected in the test."""
        methods = self._evaluate.methods
        agents = [AGENT_PREFIX + member.name for member in self._study.members]
        others = [*PAIRED, "selected", *(name for name in methods if not name.startswith(AGENT_PREFIX))]
        unnamed = ["*"] * (_USUAL_METHODS - len(others)) if "*" in methods else []
        return [*filter(self._plays, agents), *others, *unnamed]

    def _of_selection(self, policies: int) -> float:
        search = self._study.settings.search
        work = (policies / 2 + _SELECTION_BLOCKS) * self._evaluate.validate_episodes * self._episode
        if self._plays(*(f"search:{labeller}" for labeller in self._study.settings.labellers)):
            work += search.budget_steps * self.of_unit("search", "steps")
        if self._plays("fused", "gate"):
            work += Budget(search).allow_learning("fused") * self.of_unit("learn", "steps")
        return min(work, search.total_steps * self.of_unit("learn", "steps")) if search.total_steps else work

    def _of_controls(self) -> float:
        """Controls are outside `search.total_steps`. A learnt method is expected to be selected, and to need them."""
        search = self._study.settings.search
        steps, work = Budget(search).allow_learning("fused"), 0.0
        needed = self._evaluate.learning_controls and self._plays("fused", "gate")
        can_train = any(isinstance(member, TrainedMember) for member in self._study.members)
        if needed or self._plays("fused_single"):
            work += steps * self.of_unit("learn", "steps")
        if can_train and (needed or self._plays("trained_longer")):
            work += steps * self.of_unit("train", "steps")
        if self._plays("distilled"):
            work += distilled_steps(search, is_vector=not self._is_atari) * self.of_unit("learn", "steps")
        return work

    def _plays(self, *names: str) -> bool:
        return any(wants(self._evaluate, name) for name in names)
