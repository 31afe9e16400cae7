"""One ensemble against its best member, in this process and without logs."""

import numpy as np
import pandas as pd

from llmens.config.sections import EvaluateSettings, Sections
from llmens.config.strict import parse
from llmens.ensemble.playable import Ensemble
from llmens.ensemble.policy import Policy
from llmens.ensemble.recipe import Actor
from llmens.envs.spec import EnvSpec
from llmens.episode import Episode
from llmens.errors import UserError
from llmens.report.results import results_table
from llmens.rollout import Games, play
from llmens.seeds import Phase, episode_seed


def compare_with_members(ensemble: Ensemble, env: EnvSpec, episodes: int, seed: int, max_steps: int) -> pd.DataFrame:
    parse(EvaluateSettings, {"episodes": episodes, "max_steps": max_steps}, "evaluate")
    parse(Sections, {"seed": seed}, "evaluate")
    policy, games = ensemble._policy, Games(env)
    pool = policy.pool
    if (games.info.shape, games.info.actions) != (pool.env.shape, pool.env.actions):
        raise UserError(
            f"this ensemble was made for {pool.env.name}, whose observations or actions are not {env.id}'s."
        )

    def played(policy: Policy, phase: Phase) -> list[Episode]:
        fresh = (Episode(index, episode_seed(seed, 0, phase, index)) for index in range(episodes))
        return sorted(play(policy, games, fresh, max_steps), key=lambda episode: episode.index)

    alone = [Policy(pool, [Actor(kind="member", name=name)], policy.epsilon) for name in pool.agents]
    best = max(alone, key=lambda one: float(np.mean([episode.score for episode in played(one, "validate")])))
    methods = {
        "random": Policy(pool, [Actor(kind="random", name="random")], 0),
        "best_single": best,
        "selected": policy,
    }
    rows = [
        {"method": method, "repeat": 0, "episode": episode.index, "seed": episode.seed, "score": episode.score}
        for method, one in methods.items()
        for episode in played(one, "test")
    ]
    results = results_table("", env.id, pd.DataFrame(rows), seed)
    return results.drop(columns="study").replace({"method": {"selected": "ensemble"}}).set_index("method")
