"""The rival of `controllers.py` that shows what tuning gives alone: a linear policy, written as a controller."""

import numpy as np

from llmens.agents.pool import Pool
from llmens.core.user_code import object_scope
from llmens.envs.arguments import EnvArgument, env_config
from llmens.envs.checking import EnvPool
from llmens.envs.step_count import counting_steps
from llmens.experience.collector import Collector
from llmens.experience.jobs import run_here
from llmens.export.ensemble import Ensemble
from llmens.methods.controller import TuningJob, controller_spec
from llmens.policies.spec import Resources
from llmens.rules.rule_set import Constant, Rule, RuleSet

_RANDOM_STEPS, _MOST_STEPS = 1_000, 10_000


@object_scope()
def tuned_linear_policy(env: EnvArgument, budget: int, seed: int) -> tuple[Ensemble, int]:
    """Return the policy and the steps played. Random play fixes the scales of its inputs, and its weights start at 0.

    Its outputs are the values of a continuous action, or a score for each discrete one.
    """
    with counting_steps(budget) as count:
        envs, rng, states, episodes, done = EnvPool(env_config(env)), np.random.default_rng(seed), [], 0, True
        instance = envs.take()
        for _ in range(_RANDOM_STEPS):
            if done:
                episodes += 1
                instance.reset(int(rng.integers(10**6)))
            states.append(instance.state)
            done = instance.step(instance.random_action(rng)).done
        means, spreads = np.mean(states, axis=0).tolist(), np.std(states, axis=0).tolist()
        inputs = [f"(state[{i}] - {means[i]:.4g}) / {spread:.4g}" for i, spread in enumerate(spreads) if spread > 1e-9]
        weights = [[f"w{row}_{place}" for place in range(len(inputs) + 1)] for row in range(envs.info.actions)]
        action = [" + ".join(map(" * ".join, zip(row, [*inputs, "1"], strict=True))) for row in weights]
        linear = RuleSet(
            variables=[],
            rules=[Rule(name="always", when="otherwise", action=action)],
            size=len(means),
            constants=[Constant(name=name, value=0.0, range=[-1.0, 1.0]) for row in weights for name in row],
        )
        resources, length = Resources(Pool({}, envs.info)), _RANDOM_STEPS / episodes
        job = TuningJob(method="linear", spec=controller_spec(linear), allowance=int(count.left), episode_steps=length)
        [(tuned, _)] = run_here(Collector(resources, envs, seed, _MOST_STEPS), [job])
    return Ensemble(controller_spec(tuned), resources), count.played
