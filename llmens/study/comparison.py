"""One ensemble against its best member, in this process and without logs."""

import logging

import numpy as np
import pandas as pd

from llmens.agents.networks import NetworkAgent
from llmens.config.params import Sections
from llmens.core.errors import UserError
from llmens.core.seeding import Phase, episode_seed
from llmens.core.settings import parse
from llmens.core.statistics import LEVEL, smallest_sample
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.failures import playing
from llmens.methods.settings import EvaluateSettings
from llmens.policies.ensemble import Ensemble
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.rollout import rollout
from llmens.policies.score_check import check_scores
from llmens.policies.spec import Actor
from llmens.report.results import results_table

logger = logging.getLogger(__name__)


def compare_with_members(ensemble: Ensemble, env: EnvConfig, episodes: int, seed: int, max_steps: int) -> pd.DataFrame:
    settings = parse(EvaluateSettings, {"episodes": episodes, "max_steps": max_steps}, "evaluate")
    seed = parse(Sections, {"seed": seed}, "evaluate").seed
    episodes, max_steps = max(settings.episodes, smallest_sample(LEVEL)), settings.max_steps
    if episodes > settings.episodes:
        logger.warning("episodes=%d is too few for a verdict, so %d are played.", settings.episodes, episodes)
    policy, games = ensemble._policy, EnvPool(env)
    pool = policy.pool
    same_observations = games.info.shape == pool.env.shape or games.info.space == pool.env.space
    if not same_observations or games.info.actions != pool.env.actions:
        raise UserError(
            f"this ensemble was made for {pool.env.name}, whose observations or actions are not {env.id}'s."
        )
    networks = {name: agent.checkpoint for name, agent in pool.agents.items() if isinstance(agent, NetworkAgent)}
    check_scores(networks, len(pool.agents), env, seed)

    def played(name: str, policy: Policy, phase: Phase) -> list[Episode]:
        fresh = (Episode(index, episode_seed(seed, 0, phase, index)) for index in range(episodes))
        with playing(name):
            return sorted(rollout(policy, games, fresh, max_steps), key=lambda episode: episode.index)

    alone = {f"agent:{name}": Policy(pool, [Actor(kind="member", name=name)], policy.epsilon) for name in pool.agents}
    means = {name: np.mean([episode.score for episode in played(name, one, "validate")]) for name, one in alone.items()}
    methods = {
        "random": Policy(pool, [Actor(kind="random", name="random")], 0),
        "best_single": alone[max(means, key=lambda name: float(means[name]))],
        "selected": policy,
    }
    rows = [
        {"method": method, "repeat": 0, "episode": episode.index, "seed": episode.seed, "score": episode.score}
        for method, one in methods.items()
        for episode in played("ensemble" if method == "selected" else method, one, "test")
    ]
    results = results_table("", env.id, pd.DataFrame(rows), seed)
    return results.drop(columns="study").replace({"method": {"selected": "ensemble"}}).set_index("method")
