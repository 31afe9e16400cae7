"""A few episodes that are not logged, which show what an environment reports and how long its episodes are."""

import math
from functools import partial

from llmens.experience.budget import Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import run_here
from llmens.policies.spec import Resources
from llmens.selection.reporting import refuse_unreported
from llmens.selection.validation import PairedEpisodes, Specs
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import TrainPlan


def probe(plan: TrainPlan, resources: Resources, specs: Specs, max_steps: int, steps: float, run: StageRun) -> float:
    """Refuse an objective that `resources.envs` never reports. Return the mean steps of these policies' episodes.

    If none ended within so many `steps`, return infinity.
    """
    assert resources.envs
    collector = Collector(resources, resources.envs, plan.seed, max_steps, objective=plan.objective)
    budget, episodes = Budget(partial(run_here, collector), 0, True, steps), PairedEpisodes("validate")
    is_test = resources.envs.config == plan.test_env
    with run.checking((0, "check", "test episodes" if is_test else "objective")):
        episodes.play(specs, 1, budget, steps)
        env = "the test environment " * is_test + resources.envs.config.id
        refuse_unreported(plan.objective, env, episodes, specs, budget, budget.left)
    lengths = [episodes.length(spec) for spec in specs.values() if episodes.of(spec).scores]
    return sum(lengths) / len(lengths) if lengths else math.inf
