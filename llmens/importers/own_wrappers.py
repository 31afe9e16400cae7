"""The observation wrappers that an imported agent has to itself: which they are, and whether they can be shared."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from llmens.agents.functions import random_walk
from llmens.core.errors import UserError, error_prefix
from llmens.envs.member_wrappers import BUILT_IN, InnerEnv
from llmens.envs.wrappers import parse_wrapper
from llmens.envs.wrapping import WHOLE_ENV_CURE, WrappedState, Wrapping, user_references
from llmens.importers.target_env import TargetEnv
from llmens.importers.zoo_config import ZooConfig


def config_wrappers(path: Path, config: ZooConfig, env: TargetEnv) -> list[str]:
    """List the built-in wrappers that the Zoo's config names after all those that the environment has itself.

    The Zoo's files are data, so a wrapper that they name is never imported.
    """
    chosen: list[str] = []
    time_limit = env.time_limit
    for wrapper in config.calls:
        name = wrapper.partition("(")[0]
        if name == "TimeLimit":
            time_limit = parse_wrapper(wrapper).kwargs.get("max_episode_steps")
        elif name.rpartition(".")[2] in env.wrappers:
            chosen = []
        elif name == "TimeFeatureWrapper" and time_limit != env.time_limit:
            raise UserError(
                f"{path} reads the time that remains of {time_limit} steps, as its config.yml says, but that is not "
                f"{env.info.name}'s limit. Set env_kwargs: {{max_episode_steps: {time_limit}}}."
            )
        elif name in BUILT_IN:
            chosen.append(wrapper)
    # The zip's own shape shows a FlattenObservation, which needs no wrapper unless others go with it.
    return [] if config.atari or set(chosen) == {"FlattenObservation"} else chosen


def build_wrapping(path: Path, wrappers: Sequence[str], env: TargetEnv) -> tuple[Wrapping, TargetEnv]:
    """Build an agent's wrappers, and describe the environment as the agent meets it behind them."""
    with error_prefix(str(path)):
        wrapping = Wrapping.of(wrappers, InnerEnv(env.info.name, env.space, env.action_space, env.time_limit))
        if user_references(wrappers):
            _check_no_memory(wrapping, env)
    names = [parse_wrapper(wrapper).reference.replace(":", ".").rpartition(".")[2] for wrapper in wrappers]
    wrapped = replace(
        env, info=wrapping.info(env.info), space=wrapping.observation_space, wrappers=env.wrappers + names
    )
    return wrapping, wrapped


def _check_no_memory(wrapping: Wrapping, env: TargetEnv) -> None:
    """Refuse wrappers that answer differently when they are given the same observations in another order."""
    observations = [state.observation for state in random_walk(env.config)]
    answers = [[_wrapped(wrapping, one) for one in observations[::step]][::step] for step in (1, -1)]
    if not np.array_equal(answers[0], answers[1], equal_nan=True):
        raise UserError(
            f"{' or '.join(user_references(wrapping.wrappers))} remembers earlier observations, or draws random "
            f"numbers. A member's own wrapper serves several episodes at once, so it may do neither. {WHOLE_ENV_CURE}."
        )


def _wrapped(wrapping: Wrapping, observation: Any) -> Any:
    space = wrapping.observation_space
    wrapped = wrapping.advance(None, WrappedState(observation, space, (), 0), None)
    try:
        if not isinstance(space, spaces.Box) or np.shape(wrapped.observation) == space.shape:
            return wrapped.state.reshape(spaces.flatdim(space))
    except (TypeError, ValueError, LookupError, AssertionError):
        pass
    raise UserError(
        f"{wrapping.wrappers[-1]} gives {wrapped.observation!r:.80}, which does not fit its observation_space, "
        f"{space!s:.100}. Set that in its __init__."
    )
