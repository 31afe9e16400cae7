"""The one loop that plays episodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from llmens.envs.checking import Games
from llmens.envs.env import Game
from llmens.envs.failures import PlayError
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy


def play(
    policy: Policy,
    games: Games,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
    *,
    one_at_a_time: bool = False,
) -> Iterator[Episode]:
    """Yield every episode as it ends. Each brings its seed, so short episodes are not favoured."""
    waiting = iter(episodes)
    running: list[tuple[Episode, Game]] = []
    try:
        while True:
            while len(running) < (1 if one_at_a_time else games.lanes) and (episode := next(waiting, None)):
                episode.scene = game = games.take()
                running.append((episode, game))
                game.reset(episode.seed)
            if not running:
                return
            if before_step:
                for episode, _ in running:
                    before_step(episode)
            running, ended = advance(policy, running, max_steps)
            for episode, game in ended:
                games.give_back(game)
                yield episode
    finally:
        for _, game in running:  # after a failure their state is unknown
            with suppress(PlayError):
                game.close()
        games.release()


def within_budget(episodes: Iterable[Episode], steps: int, usual_steps: float) -> Iterator[Episode]:
    """For `play`. None starts once those begun are expected to take `steps`, each at least as long as is usual.

    What is usual follows the episodes as they end.
    """
    running: list[Episode] = []
    spent = 0
    for episode in episodes:
        yield episode
        running.append(episode)
        for ended in (one for one in running if one.over):
            spent += ended.step
            usual_steps += 0.1 * (ended.step - usual_steps)
        running = [one for one in running if not one.over]
        if spent + sum(max(one.step, usual_steps) for one in running) >= steps:
            return


def advance(
    policy: Policy, running: Sequence[tuple[Episode, Game]], max_steps: int
) -> tuple[list[tuple[Episode, Game]], list[tuple[Episode, Game]]]:
    """One step in each game. Returns those that go on and those that have ended."""
    going, ended = [], []
    actions = policy.act([episode for episode, _ in running])
    for (episode, game), action in zip(running, actions, strict=True):
        reward, terminated, truncated = game.step(action)
        episode.rewards.append(reward)
        episode.score += reward
        if terminated or truncated or episode.step >= max_steps:
            episode.over, episode.truncated = True, not terminated
            ended.append((episode, game))
        else:
            going.append((episode, game))
    return going, ended
