"""The environments that a learner plays side by side, and the raw scores of their episodes."""

from typing import Any

import numpy as np

from llmens.core.files import Arrays
from llmens.core.seeding import training_seed
from llmens.envs.env import Env
from llmens.envs.failures import refuse_nan
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.learner import TrainingSettings
from llmens.training.transitions import Actions, Observations, Transitions

# Seeding an Atari game may load its ROM again, but resuming replays everything since the last seed.
_EPISODES_PER_SEED = 10


class VecEnv:
    """Environments that step together, and reset when their episodes end. Call `start` or `restore` first."""

    observations: Observations

    def __init__(
        self,
        envs: list[Env],
        settings: TrainingSettings,
        rng: np.random.Generator,
        *,
        reproducible: bool = True,
        seeds_every_episode: bool = False,
    ) -> None:
        """`reproducible` says whether the environments can be restored by replaying their seeds and actions."""
        self.steps = 0
        self.curve: list[tuple[int, float]] = []
        """The step at which each episode ended, and its raw score over all lives."""
        self._envs = envs
        self._reproducible = reproducible
        self._episodes_per_seed = 1 if seeds_every_episode else _EPISODES_PER_SEED
        self._settings = settings
        self._rng = rng
        self._preprocessor = training_preprocessor(envs[0].info)
        self._episodes = np.zeros(len(envs), np.int64)
        self._lengths = np.zeros(len(envs), np.int64)
        self._scores = np.zeros(len(envs))

    def start(self) -> None:
        self.observations = np.stack([self._begin_episode(index) for index in range(len(self._envs))])

    def step(self, actions: Actions) -> Transitions:
        rewards = np.zeros(len(actions))
        terminal, done = np.zeros((2, len(actions)), bool)
        observations, next_observations = self.observations, np.empty_like(self.observations)
        for index, env in enumerate(self._envs):
            rewards[index], terminal[index], done[index] = self._step_one(index, int(actions[index]))
            next_observations[index] = self._preprocessor.advance(observations[index], env)
        refuse_nan(next_observations, self._envs[0].info.name, "a learner")
        self.observations = next_observations.copy()
        for index in done.nonzero()[0].tolist():
            self.observations[index] = self._begin_episode(index)
        if self._settings.clip_rewards:
            rewards = rewards.clip(-1, 1)
        return Transitions(observations, actions, rewards, next_observations, terminal, done)

    @property
    def can_be_saved(self) -> bool:
        """An environment that cannot be replayed is saved only between episodes, and resumes with a new one."""
        return self._reproducible or not self._lengths.any()

    def state(self) -> Arrays:
        return {
            "steps": np.array([self.steps]),
            "curve": np.array(self.curve, np.float64).ravel(),
            "observations": self.observations,
            "episodes": self._episodes,
            "lengths": self._lengths,
            "scores": self._scores,
            **{f"history{index}": np.array(env.history) for index, env in enumerate(self._envs)},
        }

    def restore(self, state: Arrays) -> None:
        self.steps = int(state["steps"][0])
        self.curve = [(int(step), score) for step, score in state["curve"].reshape(-1, 2).tolist()]
        self.observations = state["observations"]
        self._episodes, self._lengths, self._scores = state["episodes"], state["lengths"], state["scores"]
        if not self._reproducible:
            self.start()
            return
        for index, env in enumerate(self._envs):
            env.replay(state[f"history{index}"].tolist())

    def _begin_episode(self, index: int) -> Any:
        env = self._envs[index]
        env.reset(None if self._episodes[index] % self._episodes_per_seed else training_seed(self._rng))
        self._episodes[index] += 1
        self._lengths[index] = self._scores[index] = 0
        refuse_nan(first := self._preprocessor.advance(None, env), env.info.name, "a learner")
        return first

    def _step_one(self, index: int, action: int) -> tuple[float, bool, bool]:
        """Return the raw reward, and the flags `terminal` and `done` of `Transitions`."""
        env = self._envs[index]
        lives = env.lives
        # A masked action is replaced by a random allowed one, and the learner is credited with the result. So its
        # learnt value never exceeds that of the best allowed action.
        if (mask := env.action_mask) is not None and not mask[action]:
            action = env.random_action(self._rng)
        reward, terminated, truncated = env.step(action)
        self.steps += 1
        self._lengths[index] += 1
        self._scores[index] += reward
        done = terminated or truncated or self._lengths[index] >= self._settings.max_episode_steps
        if done:
            self.curve.append((self.steps, float(self._scores[index])))
        return reward, terminated or (self._settings.end_on_lost_life and env.lives < lives), done
