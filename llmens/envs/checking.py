"""Checking by a little random play how an environment must be seeded, and whether its instances are independent.

The check sees one process, and only what random play reaches.
"""

import hashlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from llmens.core.errors import UserError
from llmens.envs.conditions import EnvWithConditions
from llmens.envs.config import EnvConfig
from llmens.envs.env import Env, StepResult
from llmens.envs.failures import PlayError
from llmens.envs.generators import Seeding, borrowed_globals, held_generators
from llmens.envs.make import INSPECTING, EnvMaker, condition_makers, env_maker

_MIN_STEPS = 200
_LONGEST_EPISODE = 1_000  # the first episode is played to its end, where the only reward may come
_LATER_STEPS = 50
_SEED = 1_000
_OTHER_SEED = 2_000
_GLOBAL_SEED = 1_234_567_891  # none that an environment would set by itself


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

    def create_env(self) -> Env:
        if self.conditions:
            return EnvWithConditions([one.create_env for one in self.conditions], side_by_side=self.side_by_side)
        return _another_instance(self.maker, self.seeding)


def checked_env(config: EnvConfig) -> CheckedEnv:
    """Check the environment, once in each process. Refuse one on which methods cannot be compared."""
    with INSPECTING:
        return _check_conditions(tuple(condition_makers(config))) if config.conditions else _check(env_maker(config))


def needs_seed_every_episode(checked: CheckedEnv) -> bool:
    """Tell whether the last seed fails to decide the episodes after it, as when an unseeded reset draws a new one."""
    if checked.conditions:  # only a seed changes the condition
        return True
    if not checked.maker.env_type.needs_check or not checked.reproducible:
        return not checked.reproducible
    with closing(checked.create_env()) as env:
        first, again = (list(_play(env, _SEED, seeds_once=True)) for _ in range(2))
    return first != again


class _Step(NamedTuple):
    observation: bytes
    result: StepResult | None
    """This is None for a reset."""


_Trace = list[_Step | None]
"""A series of steps, with None for a failure. Reporting that is left to real play, which can name the method."""


@lru_cache(maxsize=64)  # every Python call that passes an object has a maker of its own
def _check(maker: EnvMaker) -> CheckedEnv:
    if not maker.env_type.needs_check:
        return CheckedEnv(maker, Seeding(), reproducible=True, side_by_side=True)
    with borrowed_globals(_GLOBAL_SEED) as used, closing(_another_instance(maker, Seeding())) as env:
        list(_play(env, _SEED))
        holds_generators = any(held_generators(env.gym_env, everywhere=False))
    # Seed only the generators that were found. If episodes still differ, try again with every one that can be reached.
    for seeding in (Seeding(frozenset(used), holds_generators), Seeding(frozenset(used), True, everywhere=True)):
        (first, again), (second, second_again) = (_traces(maker, seeding, instance, _SEED) for instance in (0, 1))
        if first == again == second == second_again:
            fingerprint = hashlib.sha256(repr(first).encode()).hexdigest()
            return CheckedEnv(maker, seeding, True, _is_independent(maker, seeding, first, maker), fingerprint)
    name, failed = maker.config.id, None in first + again + second + second_again
    if first == again and second == second_again and not failed:
        raise UserError(
            f'every instance of "{name}" is a different environment, whatever seed reset() is given, so methods would '
            "be compared on different problems. Fix what its constructor draws at random (give it a seed or a layout "
            "in env_kwargs), or draw it in reset() from self.np_random."
        )
    if first == second and not failed:
        other, _ = _traces(maker, seeding, 0, _OTHER_SEED)
        # Running statistics, as NormalizeObservation keeps them, leave the seed to decide the episode.
        only_observations_drift = _results(first) == _results(again) == _results(second_again) and first[0] != other[0]
        if not only_observations_drift:
            raise UserError(
                f'"{name}" does not repeat an episode from its seed, and every new instance plays the same series of '
                "episodes, so the test would repeat the episodes on which choices were made. In reset(), call "
                "super().reset(seed=seed), then clear whatever the last episode left, and seed the simulator or "
                "choose the episode's data from self.np_random. Leave out wrappers that carry scores or lives on "
                "from one episode to the next, such as NormalizeReward and EpisodicLifeEnv. In place of AtariWrapper, "
                'which has that one, give the plain "ALE/<Game>-v5": llmens prepares the screen for each agent.'
            )
    return CheckedEnv(maker, seeding, reproducible=False, side_by_side=False)


@lru_cache(maxsize=64)
def _check_conditions(makers: tuple[EnvMaker, ...]) -> CheckedEnv:
    """Check each condition, and that making one does not change another, as an argument kept on the class would."""
    conditions = tuple(map(_check, makers))
    side_by_side = all(one.side_by_side for one in conditions) and all(
        _is_independent(one.maker, one.seeding, _traces(one.maker, one.seeding, 0, _SEED)[0], other)
        for one, other in zip(conditions, [*makers[1:], makers[0]], strict=True)
        if one.maker.env_type.needs_check
    )
    limits = [maker.time_limit or 0 for maker in makers]
    return CheckedEnv(
        maker=replace(makers[0], time_limit=max(limits) if all(limits) else None),
        seeding=conditions[0].seeding,
        reproducible=all(one.reproducible for one in conditions),
        side_by_side=side_by_side,
        fingerprint="".join(one.fingerprint for one in conditions),
        conditions=conditions,
    )


def _another_instance(maker: EnvMaker, seeding: Seeding) -> Env:
    try:
        return maker.make(seeding)
    except UserError as error:
        raise UserError(
            f"{error}\nIt could be made once. If it allows one instance at a time, close any of your own, make its "
            "close() release whatever the next instance needs, and set runtime.workers: 1."
        ) from error.__cause__


def _traces(maker: EnvMaker, seeding: Seeding, instance: int, seed: int) -> tuple[_Trace, _Trace]:
    """Play the same seeds twice on a new instance. Each instance is made under other global seeds.

    All but instance 0 play one more episode in between. Otherwise a cycle of levels or lives that ends with the first
    run would pass for an environment that repeats.
    """
    with borrowed_globals(_GLOBAL_SEED + instance), closing(_another_instance(maker, seeding)) as env:
        first = list(_play(env, seed))
        for step in _play(env, _OTHER_SEED) if instance else ():
            if step is None or (step.result and step.result.done):
                break
        return first, list(_play(env, seed))


def _is_independent(maker: EnvMaker, seeding: Seeding, alone: _Trace, other_maker: EnvMaker) -> bool:
    """Tell whether an instance plays as it does alone while another is made and plays other episodes."""
    with borrowed_globals(_GLOBAL_SEED), closing(_another_instance(maker, seeding)) as env:
        steps = _play(env, _SEED)
        trace = [next(steps)]
        with suppress(UserError), closing(other_maker.make(seeding)) as other:
            others = (step for seed in count(_OTHER_SEED, _MIN_STEPS) for step in _play(other, seed))
            return [*trace, *(step for _, step in zip(others, steps, strict=False))] == alone
    return False


def _play(env: Env, first_seed: int, *, seeds_once: bool = False) -> Iterator[_Step | None]:
    """Play at least two episodes at random, and yield every reset and step."""
    rng, steps = np.random.default_rng(first_seed), 0
    for seed in count(first_seed):
        limit = _LONGEST_EPISODE if seed == first_seed else max(_LATER_STEPS, _MIN_STEPS - steps)
        steps += 1
        try:
            env.reset(None if seeds_once and seed > first_seed else seed)
            yield _Step(_digest(env.observation), None)
            for _ in range(limit):
                result = env.step(env.random_action(rng))
                steps += 1
                yield _Step(_digest(env.observation), result)
                if result.done:
                    break
        except PlayError:
            yield None
        if steps >= _MIN_STEPS and seed > first_seed:
            return


def _digest(observation: Any) -> bytes:
    if isinstance(observation, dict | tuple | list):
        parts = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else observation
        return b"".join(map(_digest, parts))
    return hashlib.sha256(np.asarray(observation).tobytes()).digest()


def _results(trace: _Trace) -> list[StepResult | None]:
    return [step and step.result for step in trace]


class EnvPool:
    """Instances of one environment, kept for reuse: making an Atari game takes as long as 400 steps."""

    def __init__(self, config: EnvConfig, num_envs: int | None = None) -> None:
        self.config = config
        self.checked = checked_env(config)
        self.info = self.checked.maker.info
        self._idle: list[Env] = []
        self.num_envs = (num_envs or (100 if self.info.kind == "vector" else 32)) if self.checked.side_by_side else 1
        """How many episodes are played side by side."""

    def take(self) -> Env:
        return self._idle.pop() if self._idle else self.checked.create_env()

    def put_back(self, env: Env) -> None:
        self._idle.append(env)

    def release(self) -> None:
        """Close the instance of an environment that allows one at a time, so that the next run makes a new one."""
        while self._idle and not self.checked.side_by_side:
            self._idle.pop().close()
