"""Checking by a little random play how an environment must be seeded, and whether its instances are independent.

The check sees one process, and only the first steps of episodes. It takes at most `MOST_STEPS`, which conditions share.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count, zip_longest
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from llmens.core.errors import UserError
from llmens.core.settings import Settings
from llmens.envs.conditions import with_conditions
from llmens.envs.config import EnvConfig
from llmens.envs.env import Env, StepResult
from llmens.envs.failures import PlayError
from llmens.envs.generators import Seeding, borrowed_globals, held_generators, named_globals
from llmens.envs.make import INSPECTING, EnvMaker, env_makers

_TRIAL_STEPS = 30
_PROBED_EPISODES = (0, 1, 2, 3, 5, 9, 16, 28, 50, 88, 150, 260)  # one lies between any number and its double
_PROBING_SECONDS = 3
MOST_STEPS = 9 * _TRIAL_STEPS + 2 * len(_PROBED_EPISODES) * (_TRIAL_STEPS // 10)

_SEED = 1_000
_OTHER_SEED = 2_000
_GLOBAL_SEED = 1_234_567_891  # none that an environment would set by itself
_SEED_CURE = (
    "In reset(), call super().reset(seed=seed), then clear whatever the last episode left, and seed the simulator or "
    "choose the episode's data from self.np_random."
)


class Findings(Settings):
    """What the check found of one condition, as data that another process can take in place of a check of its own."""

    global_names: list[str]
    attributes: bool
    everywhere: bool
    reproducible: bool
    side_by_side: bool


class CheckedEnv(NamedTuple):
    maker: EnvMaker
    seeding: Seeding
    reproducible: bool
    """Whether a seed and the actions decide an episode, whichever instance plays it and whatever it played before."""
    side_by_side: bool
    """Whether several instances may play at once in a process. If not, close each before making the next."""
    fingerprint: str = ""
    """A digest of the random play, if that is reproducible. Two processes with the same environment get the same."""
    conditions: "tuple[CheckedEnv, ...]" = ()
    """The check of each condition. `maker` is then that of the first, with the longest time limit of any."""

    @property
    def findings(self) -> list[Findings]:
        return [
            Findings(
                global_names=sorted(one.seeding.global_names),
                attributes=one.seeding.attributes,
                everywhere=one.seeding.everywhere,
                reproducible=one.reproducible,
                side_by_side=one.side_by_side,
            )
            for one in self.conditions or [self]
        ]

    def create_env(self) -> Env:
        if self.conditions:
            return with_conditions([one.create_env for one in self.conditions], side_by_side=self.side_by_side)
        return _another_instance(self.maker, self.seeding)


def checked_env(config: EnvConfig, findings: Sequence[Findings] | None = None) -> CheckedEnv:
    """Check the environment, once in each process. Refuse one on which methods cannot be compared."""
    with INSPECTING:
        makers = tuple(env_makers(config))
        if findings is None or len(findings) != len(makers):
            return _check_all(makers)
    seedings = [Seeding(frozenset(one.global_names), one.attributes, one.everywhere) for one in findings]
    checks = zip(makers, seedings, findings, strict=True)
    return _joined([CheckedEnv(maker, seeding, one.reproducible, one.side_by_side) for maker, seeding, one in checks])


def needs_seed_every_episode(checked: CheckedEnv) -> bool:
    """Tell whether the last seed fails to decide the episodes after it, as when an unseeded reset draws a new one."""
    if checked.conditions or not checked.reproducible:  # only a seed changes the condition
        return True
    if not checked.maker.env_type.needs_check:
        return False
    with closing(checked.create_env()) as env:
        first, again = (list(_play(env, _SEED, _TRIAL_STEPS, seeds_once=True)) for _ in range(2))
    return first != again


class _Step(NamedTuple):
    observation: bytes
    result: StepResult | None
    """This is None for a reset."""


_Trace = list[_Step | None]
"""A series of steps, with None for a failure. Reporting that is left to real play, which can name the method."""


@lru_cache(maxsize=64)  # every Python call that passes an object has makers of its own
def _check_all(makers: tuple[EnvMaker, ...]) -> CheckedEnv:
    """Check each condition beside the next, since an argument that is kept on the class would change the other."""
    steps = max(1, _TRIAL_STEPS // len(makers))
    return _joined([_check(maker, makers[(place + 1) % len(makers)], steps) for place, maker in enumerate(makers)])


def _joined(checks: Sequence[CheckedEnv]) -> CheckedEnv:
    if len(checks) == 1:
        return checks[0]
    limits = [one.maker.time_limit or 0 for one in checks]
    return CheckedEnv(
        maker=replace(checks[0].maker, time_limit=max(limits) if all(limits) else None),
        seeding=checks[0].seeding,
        reproducible=all(one.reproducible for one in checks),
        side_by_side=all(one.side_by_side for one in checks),
        fingerprint="".join(one.fingerprint for one in checks),
        conditions=tuple(checks),
    )


def _check(maker: EnvMaker, neighbour: EnvMaker, steps: int) -> CheckedEnv:
    if not maker.env_type.needs_check:
        return CheckedEnv(maker, Seeding(), reproducible=True, side_by_side=True)
    with borrowed_globals(_GLOBAL_SEED) as used, closing(_another_instance(maker, Seeding())) as env:
        list(_play(env, _SEED, steps))
        used |= named_globals(env.gym_env)
        holds_generators = any(held_generators(env.gym_env, everywhere=False))
    # Seed only the generators that were found. If episodes still differ, try again with every one that can be reached.
    for seeding in (Seeding(frozenset(used), holds_generators), Seeding(frozenset(used), True, everywhere=True)):
        first, again = _trials(maker, seeding, steps, instance=0, times=2)
        [second] = _trials(maker, seeding, steps, instance=1, times=1)
        if first == again == second:
            if _changes_later(maker, seeding, steps // 10):
                break
            is_independent = _is_independent(maker, neighbour, seeding, steps, first)
            return CheckedEnv(maker, seeding, True, is_independent, hashlib.sha256(repr(first).encode()).hexdigest())
    if None not in first + again + second:
        _refuse_unfair(maker, seeding, steps, first, again, second)
    return CheckedEnv(maker, seeding, reproducible=False, side_by_side=False)


def _refuse_unfair(maker: EnvMaker, seeding: Seeding, steps: int, first: _Trace, again: _Trace, second: _Trace) -> None:
    """Refuse an environment whose episodes follow from the instance, or from their number, and not from chance."""
    if first == again != second:
        third, third_again = _trials(maker, seeding, steps, instance=2, times=2)
        if third == third_again:
            raise UserError(
                f'every instance of "{maker.config.id}" is a different environment, whatever seed reset() is given, so '
                "methods would be compared on different problems. Fix what its constructor draws at random (give it a "
                "seed or a layout in env_kwargs), or draw it in reset() from self.np_random."
            )
    if first == second != again:
        # Running statistics, as NormalizeObservation keeps them, leave the seed to decide the episode.
        with closing(_another_instance(maker, seeding)) as env:
            follows_seed = next(_play(env, _OTHER_SEED, 0)) != first[0]
        if not follows_seed or [one and one.result for one in first] != [one and one.result for one in again]:
            raise UserError(
                f'"{maker.config.id}" does not repeat an episode from its seed, and every new instance plays the same '
                f"series of episodes, so the test would repeat the episodes on which choices were made. {_SEED_CURE} "
                "Leave out wrappers that carry scores or lives on from one episode to the next, such as "
                "NormalizeReward and EpisodicLifeEnv. In place of AtariWrapper, which has that one, give the plain "
                '"ALE/<Game>-v5": llmens prepares the screen for each agent.'
            )


def _changes_later(maker: EnvMaker, seeding: Seeding, steps: int) -> bool:
    """Tell whether a seed gives another episode later, by chance. Refuse an environment that counts its episodes."""
    change = _first_change(maker, seeding, steps)
    if change and change == _first_change(maker, seeding, steps):
        raise UserError(
            f'"{maker.config.id}" counts its episodes: by episode {change[0] + 1}, the same seed gives another one '
            "than at first. Every new instance plays the same series, and llmens plays a few episodes on each of many, "
            f"so it would score only the start of that series. {_SEED_CURE} Or give each data set as one of the "
            "`conditions`."
        )
    return change is not None


def _first_change(maker: EnvMaker, seeding: Seeding, steps: int) -> tuple[int, _Trace] | None:
    """Start one episode many times, and step a few of them. Return the first that differs, with its number."""
    with borrowed_globals(_GLOBAL_SEED), closing(_another_instance(maker, seeding)) as env:
        first, deadline = list(_play(env, _SEED, steps)), monotonic() + _PROBING_SECONDS
        for episode in range(1, _PROBED_EPISODES[-1] + 1):
            trace = list(_play(env, _SEED, steps if episode in _PROBED_EPISODES else 0))
            if trace != first[: len(trace)]:
                return episode, trace
            if monotonic() > deadline:
                break
    return None


def _another_instance(maker: EnvMaker, seeding: Seeding) -> Env:
    try:
        return maker.make(seeding)
    except UserError as error:
        raise UserError(
            f"{error}\nIt could be made once. If it allows one instance at a time, close any of your own, make its "
            "close() release whatever the next instance needs, and set runtime.workers: 1."
        ) from error.__cause__


def _trials(maker: EnvMaker, seeding: Seeding, steps: int, *, instance: int, times: int) -> list[_Trace]:
    """Play the same seeds several times on a new instance. Each instance is made under other global seeds."""
    with borrowed_globals(_GLOBAL_SEED + instance), closing(_another_instance(maker, seeding)) as env:
        return [list(_play(env, _SEED, steps)) for _ in range(times)]


def _is_independent(maker: EnvMaker, neighbour: EnvMaker, seeding: Seeding, steps: int, alone: _Trace) -> bool:
    """Tell whether an instance plays as it does alone while another is made and plays other episodes."""
    with borrowed_globals(_GLOBAL_SEED), closing(_another_instance(maker, seeding)) as env:
        own = _play(env, _SEED, steps)
        trace = [next(own)]
        with suppress(UserError), closing(neighbour.make(seeding)) as other:
            trace += [step for _, step in zip_longest(_play(other, _OTHER_SEED, steps), own)]
            return trace[: len(alone)] == alone
    return False


def _play(env: Env, first_seed: int, steps: int, *, seeds_once: bool = False) -> Iterator[_Step | None]:
    """Play so many steps at random, and yield every reset and step. No episode gets more than 20."""
    rng = np.random.default_rng(first_seed)
    for seed in count(first_seed):
        try:
            env.reset(None if seeds_once and seed > first_seed else seed)
            yield _Step(_digest(env.observation), None)
            for _ in range(min(steps, 20)):
                steps -= 1
                result = env.step(env.random_action(rng))
                yield _Step(_digest(env.observation), result)
                if result.done:
                    break
        except PlayError:
            steps -= 1
            yield None
        if steps <= 0:
            return


def _digest(observation: Any) -> bytes:
    if isinstance(observation, dict | tuple | list):
        parts = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else observation
        return b"".join(map(_digest, parts))
    array = np.asarray(observation)
    return b"" if array.dtype == object else hashlib.sha256(array.tobytes()).digest()


class EnvPool:
    """Instances of one environment, kept for reuse: making an Atari game takes as long as 400 steps."""

    def __init__(
        self, config: EnvConfig, num_envs: int | None = None, findings: Sequence[Findings] | None = None
    ) -> None:
        self.config = config
        self.checked = checked_env(config, findings)
        self.info = self.checked.maker.info
        self._idle: list[Env] = []
        self.num_envs = (num_envs or (100 if self.info.kind == "vector" else 32)) if self.checked.side_by_side else 1
        """How many episodes are played side by side."""

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        self.put_back(env := self.take())
        self.release()
        return env.gym_env.observation_space

    def take(self) -> Env:
        return self._idle.pop() if self._idle else self.checked.create_env()

    def put_back(self, env: Env) -> None:
        self._idle.append(env)

    def release(self) -> None:
        """Close the instance of an environment that allows one at a time, so that the next run makes a new one."""
        while self._idle and not self.checked.side_by_side:
            self._idle.pop().close()
