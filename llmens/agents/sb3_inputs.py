"""What a Stable-Baselines3 agent saw in training: its view of the environment, and its normalisation."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from llmens.agents.foreign_files import UnsupportedError
from llmens.agents.vec_normalize import Statistics, read_statistics
from llmens.agents.zoo_config import ZooConfig
from llmens.envs.spec import EnvInfo
from llmens.envs.views import View
from llmens.errors import UserError

Space = dict[str, Any]
"""The readable attributes that Stable-Baselines3 writes beside each pickled space."""


def space_type(space: Space) -> str:
    return str(space[":type:"]).rpartition(".")[2].strip("'>")


def space_shape(space: Space) -> list[int]:
    return [int(size) for size in space.get("_shape", space.get("shape")) or []]


def is_image(space: Space) -> bool:
    return len(space_shape(space)) == 3 and space["dtype"] == "uint8"


def image_view(shape: list[int], env: EnvInfo) -> View:
    """Images are stored channels first. VecFrameStack starts an episode with zeros."""
    channels, height, width = shape
    if env.kind == "atari" and height == width:
        return View(kind="grey", stack=channels, pad="zeros", size=height, max_pool=True)
    return View(kind="image", stack=max(1, channels // env.shape[-1]), pad="zeros")


def vector_view(path: Path, space: Space, inputs: int, config: ZooConfig, env: EnvInfo) -> View:
    """A multiple of the observation's size is no proof of a stack: Acrobot has three times MountainCar's."""
    stack, rest = divmod(inputs, math.prod(env.shape))
    if rest or stack == 1:
        return View(kind="vector")
    shape = space_shape(space)
    if shape == [stack, *env.shape]:  # Gymnasium's FrameStackObservation
        return View(kind="vector", stack=stack, pad="repeat")
    if len(shape) == 1 and (config.frame_stack == stack or _bounds_repeat(space, stack)):
        return View(kind="vector", stack=stack, pad="zeros")
    raise UserError(
        f"{path} takes observations of shape {shape or [inputs]}, but {env.name} gives shape {env.shape}. Use the "
        f"environment that it was trained on. If that is this one behind VecFrameStack, write `frame_stack: {stack}` "
        "in a config.yml beside the zip."
    )


def normalisation(path: Path, data: dict[str, Any], config: ZooConfig, statistics: Path | None) -> Statistics | None:
    normalised = config.normalize
    # PPO, A2C and TRPO keep a raw observation only when they learn behind VecNormalize.
    has_played = data.get("_last_obs") or data.get("_last_original_obs")
    if normalised is None and "gae_lambda" in data and has_played:
        normalised = data.get("_last_original_obs") is not None
    if normalised and statistics is None:
        raise UserError(
            f"{path} was trained on normalised observations, and plays badly without their statistics. Put its "
            "vecnormalize.pkl beside it (or, if only rewards were normalised, a config.yml with `normalize: false`)."
        )
    found = read_statistics(statistics) if statistics and normalised is not False else None
    if found and is_image(data["observation_space"]):
        raise UnsupportedError(path, "its images were normalised by VecNormalize")
    return found


def _bounds_repeat(space: Space, stack: int) -> bool:
    """VecFrameStack repeats each bound in place. That shows a stack unless all the bounds are equal anyway."""
    bounds = np.array(str(space.get("high")).strip("[]").split())
    return len(bounds) % stack == 0 and len(set(bounds)) > 1 and np.array_equal(bounds, bounds[::stack].repeat(stack))
