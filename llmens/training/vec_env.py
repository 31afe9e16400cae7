"""The games that a learner plays side by side, with their raw scores."""

from typing import Any

import numpy as np

from llmens.core.files import Arrays
from llmens.core.seeding import training_seed
from llmens.envs.env import Env
from llmens.envs.failures import refuse_nan
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.learner import Actions, Observations, Transitions
from llmens.training.settings import TrainingSettings

# Seeding an Atari game loads its ROM again, but resuming replays everything since the last seed.
_EPISODES_PER_SEED = 10


class VecEnv:
    """Call `start` or `restore` before the first step."""

    observations: Observations

    def __init__(
        self,
        games: list[Env],
        settings: TrainingSettings,
        rng: np.random.Generator,
        *,
        repeats: bool = True,
        seeds_every_episode: bool = False,
    ) -> None:
        """`repeats` says whether the games can be restored by replaying their seeds and actions."""
        self.steps = 0
        self.curve: list[tuple[int, float]] = []
        """The step at which each episode ended, and its raw score over all lives."""
        self._games = games
        self._repeats = repeats
        self._episodes_per_seed = 1 if seeds_every_episode else _EPISODES_PER_SEED
        self._settings = settings
        self._rng = rng
        self._view = training_preprocessor(games[0].info)
        self._episodes = np.zeros(len(games), np.int64)
        self._lengths = np.zeros(len(games), np.int64)
        self._scores = np.zeros(len(games))

    def start(self) -> None:
        self.observations = np.stack([self._begin_episode(index) for index in range(len(self._games))])

    def step(self, actions: Actions) -> Transitions:
        rewards = np.zeros(len(actions))
        terminal, done = np.zeros((2, len(actions)), bool)
        seen, following = self.observations, np.empty_like(self.observations)
        for index, game in enumerate(self._games):
            rewards[index], terminal[index], done[index] = self._play(index, int(actions[index]))
            following[index] = self._view.advance(seen[index], game)
        refuse_nan(following, self._games[0].info.name, "a learner")
        self.observations = following.copy()
        for index in done.nonzero()[0].tolist():
            self.observations[index] = self._begin_episode(index)
        if self._settings.clip_rewards:
            rewards = rewards.clip(-1, 1)
        return Transitions(seen, actions, rewards, following, terminal, done)

    @property
    def can_be_saved(self) -> bool:
        """A game that cannot be replayed is saved only between episodes, and resumes with a new one."""
        return self._repeats or not self._lengths.any()

    def state(self) -> Arrays:
        return {
            "steps": np.array([self.steps]),
            "curve": np.array(self.curve, np.float64).ravel(),
            "observations": self.observations,
            "episodes": self._episodes,
            "lengths": self._lengths,
            "scores": self._scores,
            **{f"history{index}": np.array(game.history) for index, game in enumerate(self._games)},
        }

    def restore(self, state: Arrays) -> None:
        self.steps = int(state["steps"][0])
        self.curve = [(int(step), score) for step, score in state["curve"].reshape(-1, 2).tolist()]
        self.observations = state["observations"]
        self._episodes, self._lengths, self._scores = state["episodes"], state["lengths"], state["scores"]
        if not self._repeats:
            self.start()
            return
        for index, game in enumerate(self._games):
            game.replay(state[f"history{index}"].tolist())

    def _begin_episode(self, index: int) -> Any:
        game = self._games[index]
        game.reset(None if self._episodes[index] % self._episodes_per_seed else training_seed(self._rng))
        self._episodes[index] += 1
        self._lengths[index] = self._scores[index] = 0
        refuse_nan(first := self._view.advance(None, game), game.info.name, "a learner")
        return first

    def _play(self, index: int, action: int) -> tuple[float, bool, bool]:
        """The raw reward, whether the learner is to see an end, and whether the episode is over."""
        game = self._games[index]
        lives = game.lives
        reward, terminated, truncated = game.step(action)
        self.steps += 1
        self._lengths[index] += 1
        self._scores[index] += reward
        done = terminated or truncated or self._lengths[index] >= self._settings.max_episode_steps
        if done:
            self.curve.append((self.steps, float(self._scores[index])))
        return reward, terminated or (self._settings.end_on_lost_life and game.lives < lives), done
