"""A reference that needs the simulator: try every member from the present state, and follow the best."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from llmens.agents.pool import Pool
from llmens.ensemble.policy import Policy
from llmens.ensemble.recipe import Recipe
from llmens.envs.game import Game
from llmens.episode import Episode
from llmens.rollout import Games, advance

_MIN_HORIZON = 45


class LookaheadChooser:
    """Trials draw fresh randomness, so they do not foresee the luck of the real episode. Ties go to the first."""

    def __init__(self, pool: Pool, recipe: Recipe, games: Games) -> None:
        self.recipe = recipe
        self.policy = Policy(pool, recipe.actors, recipe.epsilon)
        self.horizon = max(_MIN_HORIZON, recipe.interval * 3 // 2)
        # Games of its own: an Atari game keeps its random stream, which must not depend on earlier use.
        self.games = Games(games.spec)
        self.trial_steps = 0

    def choose(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.step % self.recipe.interval == 0:
                episode.actor = int(np.argmax(self._trial_values(episode)))

    def _trial_values(self, episode: Episode) -> list[float]:
        luck = int(episode.rng.integers(2**31))
        running = trials = [self._branch(episode, actor, luck) for actor in range(len(self.recipe.actors))]
        while running:
            running, _ = advance(self.policy, running, self.horizon)
        values = []
        for trial, game in reversed(trials):
            values.append(trial.score - self.recipe.life_cost * max(0, episode.scene.lives - game.lives))
            self.trial_steps += trial.step
            self.games.give_back(game)
        return values[::-1]

    def _branch(self, episode: Episode, actor: int, luck: int) -> tuple[Episode, Game]:
        trial = episode.branch(luck)
        trial.actor = actor
        trial.scene = game = self.games.take()
        game.branch_from(cast(Game, episode.scene), np.random.default_rng(luck))
        return trial, game
