"""The one loop that plays episodes."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress

from llmens.envs.checking import EnvPool
from llmens.envs.env import Env
from llmens.envs.failures import PlayError
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy, consulted


def rollout(
    policy: Policy,
    envs: EnvPool,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
) -> Iterator[Episode]:
    """Yield every episode as it ends. Each brings its seed, so short episodes are not favoured."""
    with closing(rollout_steps(policy, envs, episodes, max_steps, before_step)) as steps:
        for batch in steps:
            yield from (episode for episode in batch if episode.done)


def rollout_steps(
    policy: Policy,
    envs: EnvPool,
    episodes: Iterable[Episode],
    max_steps: int,
    before_step: Callable[[Episode], None] | None = None,
    resumed: Iterable[tuple[Episode, Env]] = (),
    most_envs: int | None = None,
) -> Generator[list[Episode], None, None]:
    """Play episodes side by side, the `resumed` ones first. After each step, yield all that took it."""
    waiting, running = iter(episodes), list(resumed)
    num_envs = 1 if policy.one_at_a_time else min(envs.num_envs, most_envs or envs.num_envs)
    try:
        while True:
            while len(running) < num_envs and (episode := next(waiting, None)):
                episode.env_state = env = envs.take()
                running.append((episode, env))
                env.reset(episode.seed)
            if not running:
                return
            batch = [episode for episode, _ in running]
            if before_step:
                for episode in batch:
                    before_step(episode)
            running, ended = advance(policy, running, max_steps)
            for _, env in ended:
                envs.put_back(env)
            yield batch
    finally:
        for _, env in running:  # after a failure their state is unknown
            with suppress(PlayError):
                env.close()
        envs.release()


def resume(policy: Policy, envs: EnvPool, saved: Episode) -> tuple[Episode, Env]:
    """Bring an environment and the members' observations to where an unfinished episode stood, by replaying it.

    If the environment does not repeat the episode, a new one with the same index and seed takes its place.
    """
    pool, members = policy.pool, consulted(policy.actors, policy.pool.agents)
    preprocessors, watch_lives = pool.preprocessors(members), pool.watches_lives(members)
    saved.env_state = env = envs.take()
    if envs.checked.reproducible:
        env.reset(saved.seed)
        actions, saved.actions = saved.actions, []
        for action, reward in zip(actions, saved.rewards, strict=True):
            saved.observe(preprocessors, watch_lives=watch_lives)
            saved.actions.append(action)
            if env.step(action) != (reward, False, False):
                break
        else:
            return saved, env
    fresh = Episode(saved.index, saved.seed)
    fresh.env_state = env
    env.reset(fresh.seed)
    return fresh, env


def advance(
    policy: Policy, running: Sequence[tuple[Episode, Env]], max_steps: int
) -> tuple[list[tuple[Episode, Env]], list[tuple[Episode, Env]]]:
    """Take one step in each episode. Return those that go on and those that have ended."""
    going, ended = [], []
    actions = policy.act([episode for episode, _ in running])
    for (episode, env), action in zip(running, actions, strict=True):
        reward, terminated, truncated = env.step(action)
        episode.rewards.append(reward)
        episode.score += reward
        if terminated or truncated or episode.step >= max_steps:
            episode.done, episode.truncated, episode.cut = True, not terminated, not (terminated or truncated)
            if isinstance(env.last_info, dict) and "is_success" in env.last_info:
                episode.success = bool(env.last_info["is_success"])
            ended.append((episode, env))
        else:
            going.append((episode, env))
    return going, ended
