"""The one loop that plays episodes."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress

from llmens.envs.checking import EnvPool
from llmens.envs.env import Env
from llmens.envs.failures import PlayError
from llmens.envs.make import time_limit_of
from llmens.envs.step_count import step_count
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy

Running = tuple[Episode, Env]

_OVERRUN = 6  # without a time limit, the oldest episode may be so many times as long as the longest so far


def rollout(
    policy: Policy,
    envs: EnvPool,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
    usual_length: float = 1,
) -> Generator[Episode, None, None]:
    """Yield the episodes as they end, in their order. Each brings its seed, so short episodes are not favoured.

    If the allowance of steps runs out, the episodes from the first unfinished one on are left out.
    """
    begun: list[Episode] = []

    def noted() -> Iterable[Episode]:
        for episode in episodes:
            begun.append(episode)
            yield episode

    for _ in rollout_steps(policy, envs, noted(), max_steps, before_step, usual_length):
        while begun and begun[0].done:
            yield begun.pop(0)


def rollout_steps(
    policy: Policy,
    envs: EnvPool,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
    usual_length: float | None = None,
    most_envs: int | None = None,
) -> Generator[list[Episode], None, None]:
    """Play episodes side by side, until they or the allowance of steps end. After each step, yield all that took it.

    With a `usual_length`, the episodes are meant to be finished. Only as many play as the steps that are left would
    finish if each were half as long again as the longest so far, and the others wait. The oldest keeps the steps to
    reach the time limit, since no later one counts without it.
    """
    waiting, running, count, longest = iter(episodes), list[Running](), step_count(), usual_length or 0
    num_envs = 1 if policy.one_at_a_time else min(envs.num_envs, most_envs or envs.num_envs)
    time_limit = time_limit_of(envs.config, max_steps)
    try:
        while count.left > 0:
            width = int(min(num_envs, count.left))
            if usual_length:
                oldest = time_limit or min(_OVERRUN * longest, max_steps)
                width = _affordable(running, width, oldest, min(1.5 * longest, oldest), count.left)
            while len(running) < width and (episode := next(waiting, None)):
                episode.env_state = env = envs.take()
                running.append((episode, env))
                env.reset(episode.seed)
            if not (batch := [episode for episode, _ in running[:width]]):
                return
            if before_step:
                for episode in batch:
                    before_step(episode)
            running[:width], ended = advance(policy, running[:width], max_steps)
            for _, env in ended:
                envs.put_back(env)
            longest = max(longest, batch[0].step)
            yield batch
    finally:
        for _, env in running:  # after a failure their state is unknown
            with suppress(PlayError):
                env.close()
        envs.release()


def _affordable(running: Sequence[Running], most: int, oldest: float, others: float, steps: float) -> int:
    """Count the episodes, the running ones first, that these steps can bring to those lengths. One always plays."""
    if oldest + most * others <= steps:
        return most
    for place in range(most):
        steps -= max((others if place else oldest) - (running[place][0].step if place < len(running) else 0), 1)
        if steps < 0:
            return max(place, 1)
    return most


def advance(policy: Policy, running: Sequence[Running], max_steps: int) -> tuple[list[Running], list[Running]]:
    """Take one step in each episode. Return those that go on and those that have ended."""
    going, ended = list[Running](), list[Running]()
    actions = policy.act([episode for episode, _ in running])
    for (episode, env), action in zip(running, actions, strict=True):
        reward, terminated, truncated = env.step(action)
        if terminated or truncated or episode.step >= max_steps:
            episode.done, episode.truncated, episode.cut = True, not terminated, not (terminated or truncated)
        info = episode.info.add(env.last_info)
        episode.add_rewards(reward, episode.objective.reward(reward, info, episode.done and bool(episode.success)))
        (ended if episode.done else going).append((episode, env))
    return going, ended
