"""Imported agents played for a few episodes, and compared with their own training returns and with random play.

An agent can load without fault and still meet observations unlike those of its training. Its score then falls to about
that of random play. The scale used here runs from random play (0) to the recorded returns (1).
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.checkpoint import Checkpoint, TrainingRecord
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.errors import UserError
from llmens.core.seeding import episode_seed
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.failures import playing
from llmens.envs.make import env_info, interface_difference
from llmens.envs.step_count import OutOfStepsError
from llmens.experience.rollout import rollout
from llmens.importers.foreign_files import how_to_set
from llmens.importers.target_env import WRAPPER_CURE
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy

logger = logging.getLogger(__name__)

_FIRST_EPISODES, _EPISODES = 3, 20  # only an agent that looks short in the first few plays them all
_QUICK_EPISODES, _RECENT_EPISODES = 2, 5
_FAR_SHORT, _NEAR_RECORD = 0.25, 0.75  # places on the scale from random play to the recorded returns
_ERRORS = 3.0  # a difference counts once it is this many standard errors
_TRAINED_STEPS = 10_000
_TRAINED_CONTINUOUS_STEPS = 1_000_000  # PPO and A2C can need hundreds of thousands to beat random play on Pendulum
_NOISES = [0.1, 0.3, 0.6, 1.0]  # standard deviations, as shares of half an action's range
_MAX_STEPS, _UNRECORDED_MAX_STEPS = 27_000, 2_000

Array = NDArray[np.float64]


class _Sample(NamedTuple):
    returns: Array
    lengths: Array


class _Shortfall(NamedTuple):
    recorded: float
    played: float
    random: float


class _Player:
    """Plays agents one at a time on `screen` seeds, which no verdict uses."""

    def __init__(self, env: EnvConfig, seed: int) -> None:
        self._seed = seed
        self._env_pool = cache(lambda sticky: EnvPool(_with_sticky_actions(env, sticky), _EPISODES))
        self._random: dict[tuple[float | None, int, int], _Sample] = {}

    def agent(self, checkpoint: Checkpoint, episodes: int) -> Iterator[_Sample]:
        """Play the agent greedily and as it may have explored in training, with which it may do far better."""
        assert checkpoint.record
        ways: dict[str, list[tuple[float | None, float]]] = {  # temperatures and epsilons, the likeliest first
            "values": [(None, 0.0), (None, max(checkpoint.record.epsilon, 0.01))],
            "logits": [(1.0, 0.0), (None, 0.0)],
            "actions": [(noise, 0.0) for noise in (None, *_NOISES)],
        }
        for temperature, epsilon in ways[checkpoint.spec.kind]:
            yield self._play(checkpoint, Actor(kind="member", name="agent", temperature=temperature), epsilon, episodes)

    def random(self, checkpoint: Checkpoint, episodes: int) -> _Sample:
        """Play at random under the conditions in which this agent is played."""
        key = checkpoint.spec.sticky, _max_steps(checkpoint), episodes
        if key not in self._random:
            self._random[key] = self._play(checkpoint, Actor(kind="random", name="random"), 0.0, episodes)
        return self._random[key]

    def _play(self, checkpoint: Checkpoint, actor: Actor, epsilon: float, episodes: int) -> _Sample:
        envs = self._env_pool(None)
        if envs.info.sticky is not None and checkpoint.spec.sticky not in (None, envs.info.sticky):
            with suppress(UserError):  # a user's own registration may take no arguments
                envs = self._env_pool(checkpoint.spec.sticky)
        policy = Policy(Pool({"agent": NetworkAgent(checkpoint)}, envs.info), [actor], epsilon)
        fresh = (Episode(index, episode_seed(self._seed, 0, "screen", index)) for index in range(episodes))
        with playing("the check of imported agents' scores"):
            ended = list(rollout(policy, envs, fresh, _max_steps(checkpoint)))
        if len(ended) < episodes:
            raise OutOfStepsError
        return _Sample(np.array([one.score for one in ended]), np.array([one.step for one in ended], np.float64))


def check_scores(checkpoints: Mapping[str, Checkpoint], pool_size: int, env: EnvConfig, seed: int) -> None:
    """Refuse agents that fall far short of their training returns, and a trained pool that plays at random."""
    try:
        _check_scores(checkpoints, pool_size, env, seed)
    except OutOfStepsError:
        logger.warning(
            "The budget did not pay for checking that the imported agents score as they did in training. Compare their "
            "scores with those that you know, or raise `budget`."
        )


def _check_scores(checkpoints: Mapping[str, Checkpoint], pool_size: int, env: EnvConfig, seed: int) -> None:
    records = {name: one.record for name, one in checkpoints.items() if one.record}
    players = [_Player(one, seed) for one in _possible_training_envs(env)]
    recorded = [name for name, record in records.items() if _has_returns(record)]
    doubted = [name for name in recorded if not _reaches_record(players[0], checkpoints[name])]
    shares = {name: _best_share(players, checkpoints[name]) for name in doubted}
    short_runs = {records[name].run for name, share in shares.items() if isinstance(share, _Shortfall)} - {""}
    relatives = [name for name in recorded if name not in shares and records[name].run in short_runs]
    shares |= {name: _best_share(players, checkpoints[name]) for name in relatives}
    # One checkpoint of a run can be far worse than the episodes before it. If another plays well, the inputs are right.
    sound_runs = {
        records[name].run for name, share in shares.items() if isinstance(share, float) and share > _NEAR_RECORD
    }
    short = [
        f"{name} scored {share.recorded:.4g} in training and scores {share.played:.4g} here; "
        f"random play scores {share.random:.4g}."
        for name, share in shares.items()
        if isinstance(share, _Shortfall) and records[name].run not in sound_runs - {""}
    ]
    if short:
        more = [f"So do {len(short) - 5} more."] * (len(short) > 5)
        raise _refusal(["imported agents fall far short of the returns that their files record.", *short[:5], *more])
    unrecorded = [name for name in records if name not in recorded and _is_trained(checkpoints[name])]
    beat_random = (_beats_random(player, checkpoints[name]) for name in unrecorded for player in players)
    if 0 < len(unrecorded) == pool_size and not any(beat_random):
        raise _refusal([f"no agent of the pool plays better than random, in {_EPISODES} episodes each."])


def may_fall_short(checkpoint: Checkpoint, scores: Sequence[float]) -> bool:
    """Say whether the scores that an agent has played anyway leave a reason to check it."""
    if not (checkpoint.record and _has_returns(checkpoint.record)):
        return False
    return len(scores) < 2 or _exceeds(_returns_to_reach(checkpoint.record), np.array(scores), _ERRORS)


def _returns_to_reach(record: TrainingRecord) -> Array:
    """The returns span many updates. An agent that was getting worse is held to its latest ones."""
    return min(record.returns, record.returns[-_RECENT_EPISODES:], key=np.mean)


def _possible_training_envs(env: EnvConfig) -> list[EnvConfig]:
    """An agent may have been trained under any one condition, or under none. It need play well only there."""
    plain = env.under({})
    with suppress(UserError):  # the environment may need the arguments of a condition
        if plain not in env.variants and not interface_difference(env_info(plain), env_info(env)):
            return [*env.variants, plain]
    return env.variants


def _reaches_record(player: _Player, checkpoint: Checkpoint) -> bool:
    """Most agents pass here, in a few episodes and with no random play. Nothing is known against the others yet."""
    assert checkpoint.record
    tries = islice(player.agent(checkpoint, _QUICK_EPISODES), 2)
    return any(played.returns.mean() >= checkpoint.record.returns.mean() for played in tries)


def _best_share(players: list[_Player], checkpoint: Checkpoint) -> float | _Shortfall | None:
    """Give an agent's `_share` in the first environment where it does not fall short, or else its least shortfall."""
    shortfalls = []
    for player in players:
        if not isinstance(share := _share(player, checkpoint), _Shortfall):
            return share
        shortfalls.append(share)
    return max(shortfalls, key=lambda shortfall: shortfall.played)


def _has_returns(record: TrainingRecord) -> bool:
    return len(record.returns) >= 2


def _is_trained(checkpoint: Checkpoint) -> bool:
    """Say whether the agent was trained for so long that it should beat random play."""
    assert checkpoint.record
    is_continuous = checkpoint.spec.kind == "actions"
    return checkpoint.record.steps >= (_TRAINED_CONTINUOUS_STEPS if is_continuous else _TRAINED_STEPS)


def _max_steps(checkpoint: Checkpoint) -> int:
    """Return the length of the longest training episode, since training may have had a time limit of its own."""
    assert checkpoint.record
    lengths = checkpoint.record.lengths
    return min(int(lengths.max()), _MAX_STEPS) if _has_returns(checkpoint.record) else _UNRECORDED_MAX_STEPS


def _share(player: _Player, checkpoint: Checkpoint) -> float | _Shortfall | None:
    """Place an agent on the scale, or give its shortfall. Return None where the episodes show neither."""
    assert checkpoint.record
    record = _Sample(checkpoint.record.returns, checkpoint.record.lengths)
    recorded = _returns_to_reach(checkpoint.record)
    random = player.random(checkpoint, _FIRST_EPISODES)
    if recorded.mean() <= random.returns.mean():
        return None
    played = next(player.agent(checkpoint, _FIRST_EPISODES))
    share = float((played.returns.mean() - random.returns.mean()) / (recorded.mean() - random.returns.mean()))
    if share > _NEAR_RECORD:
        return share if _exceeds(recorded, random.returns, _ERRORS) else None

    random = player.random(checkpoint, _EPISODES)
    if not _exceeds(recorded, random.returns, _ERRORS):
        return None
    threshold = random.returns.mean() + _FAR_SHORT * (recorded.mean() - random.returns.mean())
    if checkpoint.spec.kind == "actions" and not (_is_trained(checkpoint) or _is_steady(checkpoint.record, threshold)):
        return None
    best = -np.inf
    for played in player.agent(checkpoint, _EPISODES):
        if played.returns.mean() >= threshold or not _exceeds(recorded, played.returns, _ERRORS):
            return None
        if _differs_only_in_rewards(record, played, random):
            return None
        best = max(best, played.returns.mean())
    return _Shortfall(float(recorded.mean()), float(best), float(random.returns.mean()))


def _is_steady(record: TrainingRecord, threshold: float) -> bool:
    """Say whether a continuous agent's record is its own doing.

    Early in training one update can ruin a policy, and the noise of gSDE or an Ornstein-Uhlenbeck process, which we
    do not repeat, can carry a useless one to the goal now and then.
    """
    recent = record.returns[-_RECENT_EPISODES:]
    return bool(record.steps >= _TRAINED_STEPS and len(recent) == _RECENT_EPISODES and recent.min() > threshold)


def _differs_only_in_rewards(record: _Sample, played: _Sample, random: _Sample) -> bool:
    """Tell whether the agent beats random play in episodes as long as before, as it would with rescaled rewards."""
    gap = abs(record.lengths.mean() - random.lengths.mean())
    as_long = abs(record.lengths.mean() - played.lengths.mean()) < _FAR_SHORT * gap
    return bool(as_long and _exceeds(played.returns, random.returns, _ERRORS))


def _beats_random(player: _Player, checkpoint: Checkpoint) -> bool:
    random = player.random(checkpoint, _EPISODES).returns
    return any(_exceeds(played.returns, random, 1.0) for played in player.agent(checkpoint, _EPISODES))


def _exceeds(first: Array, second: Array, errors: float) -> bool:
    """Say whether one mean lies above the other by more than so many standard errors of their difference."""
    is_few = len(first) < _RECENT_EPISODES  # a few episodes can agree by chance, which shows no certainty
    error = np.sqrt(max(first.var(ddof=1), second.var(ddof=1) * is_few) / len(first) + second.var(ddof=1) / len(second))
    return bool(first.mean() - second.mean() > errors * error)


def _with_sticky_actions(env: EnvConfig, sticky: float | None) -> EnvConfig:
    """Set the sticky actions of training. They alone can cost an Atari agent most of its score."""
    if sticky is None:
        return env
    return env.model_copy(update={"kwargs": env.kwargs | {"repeat_action_probability": sticky}})


def _refusal(findings: list[str]) -> UserError:
    return UserError(
        "\n  ".join(findings) + "\nThe likely causes are:\n"
        f"  - A wrapper changed observations, actions or the frame skip in training. {WRAPPER_CURE}.\n"
        "  - The environment had other arguments or another version. Give it the same env_kwargs.\n"
        "  - VecNormalize statistics are missing, or are another agent's. Name them with the setting `statistics`.\n"
        f"To go on with an agent as it plays here, set {how_to_set('check_score', False)}."
    )
