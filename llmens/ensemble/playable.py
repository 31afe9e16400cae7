"""An ensemble for the user's own Gymnasium loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.pool import Pool
from llmens.ensemble.build import build_policy
from llmens.ensemble.gate import Gate
from llmens.ensemble.recipe import Recipe
from llmens.envs.handed_over import HandedScene, one_each, split_batch
from llmens.envs.spaces import rebuild
from llmens.episode import Episode
from llmens.errors import UserError
from llmens.situations.labeller import Labeller


class Ensemble:
    """Made by `llmens.load` and `llmens.build_ensemble`."""

    def __init__(self, recipe: Recipe, pool: Pool, labeller: Labeller | None = None, gate: Gate | None = None) -> None:
        self._recipe = recipe
        self._labeller = labeller
        self._policy = build_policy(recipe, pool, labeller, gate=gate)
        self._space = rebuild(pool.env.space)
        self.reset()

    def reset(self, seed: int | Sequence[int] | None = None) -> None:
        """Start new episodes. With the environment's own seed, exploration and ties fall as in the pipeline.

        In a batch, one seed `s` stands for s, s + 1, ..., as it does for a vector environment.
        """
        self._episodes: list[Episode] = []
        self._seeds = None if seed is None else np.asarray(seed)
        self._later_seeds = np.random.default_rng(seed)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        env: Any = None,
        frame: Any = None,
        reward: Any = None,
    ) -> tuple[NDArray[np.int64] | np.int64, Any]:
        """The action for one observation, or the actions for a batch, and a state that need not be passed back."""
        observations, is_batch = split_batch(observation, self._space)
        count, info = len(observations), self._policy.pool.env
        episodes = self._episodes if state is None else list(state)
        if len(episodes) != count:
            episodes = [Episode(row, seed) for row, seed in enumerate(self._first_seeds(count))]
        envs, frames = one_each(env, count, is_batch, "env"), one_each(frame, count, is_batch, "frame")
        rewards = one_each(reward, count, is_batch, "reward")
        starts = one_each(
            False if episode_start is None else episode_start, count, bool(np.ndim(episode_start)), "episode_start"
        )
        for row, episode in enumerate(episodes):
            if episode.step and starts[row]:
                episodes[row] = Episode(row, int(self._later_seeds.integers(2**31)))
            elif episode.step and self._recipe.rule == "online":
                if rewards[row] is None:
                    raise UserError("this ensemble learns as it plays. Pass the last step's reward as reward=.")
                episode.rewards.append(float(rewards[row]))
            episodes[row].scene = HandedScene(observations[row], info, self._space, envs[row], frames[row])
        actions = np.array(self._policy.act(episodes, deterministic=deterministic)) + info.first_action
        self._episodes = episodes
        return actions if is_batch else actions[0], episodes

    @property
    def acting(self) -> list[str]:
        """Who chose each of the last actions."""
        return [self._recipe.actors[episode.actor].name for episode in self._episodes]

    @property
    def situation(self) -> list[str | None]:
        """In which situation each was chosen."""
        names = dict(enumerate(one.name for one in self._labeller.situations)) if self._labeller else {}
        return [None if one.situation is None else names[one.situation] for one in self._episodes]

    def _first_seeds(self, count: int) -> list[int]:
        seeds = np.asarray(self._later_seeds.integers(2**31) if self._seeds is None or self._episodes else self._seeds)
        if seeds.ndim and len(seeds) != count:
            raise UserError(f"reset was given {len(seeds)} seeds, and predict {count} observations.")
        return [int(seed) for seed in (seeds if seeds.ndim else seeds + np.arange(count))]
