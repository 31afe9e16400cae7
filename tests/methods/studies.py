"""A study's evaluation in this process, without a workspace."""

import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.experience.budget import Budget
from llmens.experience.collector import Collector, weights_path
from llmens.experience.jobs import run_here
from llmens.methods.method import Profile
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.policies.spec import Resources
from llmens.stages.evaluator import Evaluator


def evaluated(folder, env, agents, evaluate, *, budget=None, profile=None, labeller=None, **settings):
    """Return the choices, the mean test scores, the jobs and the steps. The default budget is 20,000 steps."""
    envs, jobs, numbers = EnvPool(env), [], itertools.count()
    resources = Resources(Pool(agents, envs.info), lambda _: labeller, partial(weights_path, folder), envs=envs)

    def run(job):
        jobs.append(job)
        (scratch := folder / f"scratch{next(numbers)}").mkdir()
        collector = Collector(resources, envs, 0, 60, output=folder, scratch=scratch, stored=[folder])
        return run_here(collector, [job])[0]

    settings = {"members": [FunctionMember(name=name, function="unused:act") for name in agents]} | settings
    steps = Budget(lambda some: list(map(run, some)), budget or 20_000, bool(budget), budget or 20_000)
    evaluator = Evaluator(
        Evaluation(env=env, evaluate=EvaluateSettings(**evaluate), **settings),
        steps,
        Profile(**{"episode_steps": 60} | (profile or {})),
    )
    choices = evaluator.choose()
    assert all(job.phase != "test" for job in jobs)
    means = {name: np.mean(stats.scores) for name, stats in evaluator.test(choices.recipes)[0].items()}
    return SimpleNamespace(choices=choices, means=means, jobs=jobs, steps=steps.spent)
