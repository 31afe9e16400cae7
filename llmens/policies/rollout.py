"""The one loop that plays episodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from llmens.envs.checking import EnvPool
from llmens.envs.env import Env
from llmens.envs.failures import PlayError
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy


def rollout(
    policy: Policy,
    games: EnvPool,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
    *,
    one_at_a_time: bool = False,
) -> Iterator[Episode]:
    """Yield every episode as it ends. Each brings its seed, so short episodes are not favoured."""
    waiting = iter(episodes)
    running: list[tuple[Episode, Env]] = []
    try:
        while True:
            while len(running) < (1 if one_at_a_time else games.num_envs) and (episode := next(waiting, None)):
                episode.env_state = game = games.take()
                running.append((episode, game))
                game.reset(episode.seed)
            if not running:
                return
            if before_step:
                for episode, _ in running:
                    before_step(episode)
            running, ended = advance(policy, running, max_steps)
            for episode, game in ended:
                games.put_back(game)
                yield episode
    finally:
        for _, game in running:  # after a failure their state is unknown
            with suppress(PlayError):
                game.close()
        games.release()


def within_budget(episodes: Iterable[Episode], steps: int, usual_steps: float) -> Iterator[Episode]:
    """For `rollout`. None starts once those begun are expected to take `steps`, each at least as long as is usual.

    What is usual follows the episodes as they end.
    """
    running: list[Episode] = []
    spent = 0
    for episode in episodes:
        yield episode
        running.append(episode)
        for ended in (one for one in running if one.done):
            spent += ended.step
            usual_steps += 0.1 * (ended.step - usual_steps)
        running = [one for one in running if not one.done]
        if spent + sum(max(one.step, usual_steps) for one in running) >= steps:
            return


def advance(
    policy: Policy, running: Sequence[tuple[Episode, Env]], max_steps: int
) -> tuple[list[tuple[Episode, Env]], list[tuple[Episode, Env]]]:
    """One step in each game. Returns those that go on and those that have ended."""
    going, ended = [], []
    actions = policy.act([episode for episode, _ in running])
    for (episode, game), action in zip(running, actions, strict=True):
        reward, terminated, truncated = game.step(action)
        episode.rewards.append(reward)
        episode.score += reward
        if terminated or truncated or episode.step >= max_steps:
            episode.done, episode.truncated = True, not terminated
            ended.append((episode, game))
        else:
            going.append((episode, game))
    return going, ended
