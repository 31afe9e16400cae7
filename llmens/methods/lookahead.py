"""A reference that needs the simulator: try every member from the present state, and follow the best."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.env import Env
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy
from llmens.policies.rollout import advance
from llmens.policies.spec import PolicySpec

_MIN_HORIZON = 45
_EPISODES_AT_ONCE = 8  # enough to fill a network's batch, and few enough games to make


class LookaheadChooser:
    """Trials draw fresh randomness, so they do not foresee the luck of the real episode. Ties go to the first."""

    def __init__(self, pool: Pool, recipe: PolicySpec, games: EnvPool) -> None:
        self.recipe = recipe
        self.policy = Policy(pool, recipe.actors, recipe.epsilon)
        self.horizon = max(_MIN_HORIZON, recipe.interval * 3 // 2)
        self.games = games
        self.trial_steps = 0

    def choose(self, episodes: Sequence[Episode]) -> None:
        due = [episode for episode in episodes if episode.step % self.recipe.interval == 0]
        for episode, values in zip(due, self.trial_values(due), strict=True):
            episode.actor = int(np.argmax(values))

    def trial_values(self, episodes: Sequence[Episode]) -> Iterator[Array]:
        """For each episode, the score of each member's trial, less the cost of the lives that it lost."""
        actors = range(len(self.recipe.actors))
        for start in range(0, len(episodes), _EPISODES_AT_ONCE):
            some = episodes[start : start + _EPISODES_AT_ONCE]
            lucks = [(episode, int(episode.rng.integers(2**31))) for episode in some]
            running = trials = [self._branch(episode, actor, luck) for episode, luck in lucks for actor in actors]
            while running:
                running, _ = advance(self.policy, running, self.horizon)
            scores, lives = np.array([(one.score, one.lives_left) for one, _ in trials]).T.reshape(2, len(some), -1)
            for trial, game in reversed(trials):
                self.trial_steps += trial.step
                self.games.put_back(game)
            lost = np.maximum(0, np.array([[episode.env_state.lives] for episode in some]) - lives)
            yield from scores - self.recipe.life_cost * lost

    def _branch(self, episode: Episode, actor: int, luck: int) -> tuple[Episode, Env]:
        trial = episode.branch(luck)
        trial.actor = actor
        trial.env_state = game = self.games.take()
        game.branch_from(cast(Env, episode.env_state), np.random.default_rng(luck))
        return trial, game
