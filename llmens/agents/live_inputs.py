"""What a live model saw in training: the work of the vector wrappers around its environment, for one episode.

Gymnasium wrappers are not taken from the model's environment. The environment that llmens is given must have them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from llmens.agents.vec_normalize import Statistics, read_statistics, shows_normalising
from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo, rebuild
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.state import EnvState

Transform = Callable[[Any, Any], Any]
"""Takes a batch of one observation and its own last result, or None at the start, and gives its new result."""


def is_a(obj: object, class_name: str) -> bool:
    """Check a class by its name, since Stable-Baselines3 need not be installed."""
    return any(kind.__name__ == class_name for kind in type(obj).__mro__)


def has_library_methods(obj: object, *methods: str) -> bool:
    """Say whether these methods are Stable-Baselines3's own, and not a subclass's or the instance's."""
    modules = [getattr(getattr(obj, method, None), "__globals__", {}).get("__name__", "") for method in methods]
    return all(module.startswith(("stable_baselines3.", "sb3_contrib.")) for module in modules)


def library_policy(model: Any) -> Any:
    """Return the policy that gives the model's actions, or None if the user's own code takes part in choosing them."""
    policy = model.policy if is_a(model, "BaseAlgorithm") and has_library_methods(model, "predict") else model
    return policy if is_a(policy, "BasePolicy") and has_library_methods(policy, "predict", "_predict") else None


@dataclass(frozen=True)
class LiveModel:
    """A user's object with `predict`, and what lay between it and the environment. It holds no environment."""

    model: Any
    inner_space: Any
    """The observation space below all vector wrappers, where they are known."""
    transforms: list[Transform]
    """The wrappers that stack or transpose observations, innermost first."""
    frame_stack: int
    statistics: Any
    """A VecNormalize, the path of a saved one, or None."""
    statistics_place: int | None
    """How many of the transforms come before the statistics, where the wrappers show it."""
    statistics_are_stated: bool
    """Whether the user gave the statistics, or said that there are none."""

    @classmethod
    def of(cls, given: Any, name: str) -> "LiveModel":
        """Read a model, or a pair of a model and a vector environment, a path of statistics or None."""
        if isinstance(given, LiveModel):
            return given
        wrappers, statistics = _wrappers_and_statistics(given, name)
        transforms: list[Transform] = []
        frame_stack, place = 1, None
        for wrapper in wrappers:
            if wrapper is statistics:
                place = len(transforms)
            elif is_a(wrapper, "VecFrameStack"):
                transforms.append(partial(_stacked, wrapper.stacked_obs))
                frame_stack *= wrapper.stacked_obs.n_stack
            elif is_a(wrapper, "VecTransposeImage") and not wrapper.skip:
                transforms.append(partial(_transposed, vars(wrapper).get("image_space_keys", [])))
        is_pair, space = isinstance(given, tuple), wrappers[0].observation_space if wrappers else None
        return cls(given[0] if is_pair else given, space, transforms, frame_stack, statistics, place, is_pair)

    @property
    def predict(self) -> Any:
        """With this, it counts as a live model itself."""
        return self.model.predict

    def check_statistics(self, name: str) -> None:
        """Refuse a model without statistics, if its last observations show that it learnt behind VecNormalize."""
        if self.statistics_are_stated or self.statistics is not None or not is_a(self.model, "BaseAlgorithm"):
            return
        last, raw, space = self.model._last_obs, self.model._last_original_obs, self.model.observation_space
        was_normalised = raw is not None  # an on-policy model keeps a raw observation only behind VecNormalize
        if last is not None and was_normalised and is_a(self.model, "OffPolicyAlgorithm"):
            parts = (
                [(last[key], raw[key], space[key]) for key in raw] if isinstance(raw, dict) else [(last, raw, space)]
            )
            was_normalised = any(
                shows_normalising(seen, original, box.low.ravel(), box.high.ravel())
                for seen, original, box in parts
                if isinstance(box, spaces.Box)
            )
        if was_normalised:
            raise UserError(
                f'the agent "{name}" was trained behind VecNormalize, and plays badly without its statistics. Give it '
                'as (model, vec_normalize) or (model, "vecnormalize.pkl"), or as (model, None) if that scaled only '
                "rewards."
            )


def _wrappers_and_statistics(given: Any, name: str) -> tuple[list[Any], Any]:
    model, beside = given if isinstance(given, tuple) else (given, None)
    wrappers = _wrappers(model.get_env()) if is_a(model, "BaseAlgorithm") else []
    if not isinstance(given, tuple):
        own = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
        return wrappers or _wrappers(own), _normaliser(wrappers) or own
    if is_a(beside, "VecEnv"):
        named = _wrappers(beside)
        has_stack = any(is_a(wrapper, "VecFrameStack") for wrapper in named)
        return named if has_stack or not wrappers else wrappers, _normaliser(named) or _normaliser(wrappers)
    if not isinstance(beside, str | PathLike | None):
        raise UserError(
            f'the agent "{name}" is a pair of a model and {beside!r:.80}. Its second part should be a '
            "VecNormalize or another vector environment, the path of saved statistics, or None."
        )
    return wrappers, None if beside is None or beside == "none" else Path(beside).expanduser().absolute()


def _wrappers(vec_env: Any) -> list[Any]:
    """List a vector environment and the wrappers around it, innermost first."""
    return [*_wrappers(vars(vec_env).get("venv")), vec_env] if is_a(vec_env, "VecEnv") else []


def _normaliser(wrappers: list[Any]) -> Any:
    return next((wrapper for wrapper in wrappers if is_a(wrapper, "VecNormalize")), None)


class LiveInputs:
    """Turns an environment's states into a model's inputs. It only reads the user's wrappers, and never steps them."""

    def __init__(self, live: LiveModel, env: EnvInfo, name: str) -> None:
        space = getattr(live.model, "observation_space", None)
        self._dtypes = _leaves(lambda part: part.dtype, space) if isinstance(space, spaces.Space) else None
        self.preprocessor = _preprocessor(live, space, env)
        stacks = self.preprocessor.stack > 1 or live.frame_stack > 1
        blank = _leaves(lambda part: np.zeros(part.shape), rebuild(env.space))
        if self.preprocessor.kind != "raw":
            blank = self._single(np.zeros(self.preprocessor.shape(env)))
        self._transforms = list(live.transforms)
        try:
            self._add_normaliser(live, blank)
            fits = self._dtypes is None or _fits(self._apply(None, blank)[-1], space)
        except (ValueError, LookupError, TypeError, AttributeError):
            fits = False
        if not fits:
            stack_cure = "" if stacks else " If it was trained behind VecFrameStack, give it as (model, vec_env)."
            raise UserError(
                f'the agent "{name}" takes {space!s:.200}, which its wrappers and statistics do not make of '
                f"{env.name}'s observations of shape {_leaves(np.shape, blank)}. Use the environment that it was "
                f"trained on, with the same wrappers, and its own statistics.{stack_cure}"
            )

    def advance(self, previous: list[Any] | None, env_state: EnvState) -> list[Any]:
        """Return the observation before each wrapper and after the last, which is the model's input."""
        observation = self.preprocessor.advance(previous[0] if previous else None, env_state)
        return [observation, *self._apply(previous[1:] if previous else None, self._single(observation))]

    def _single(self, observation: Any) -> Any:
        return observation.transpose(1, 2, 0) if self.preprocessor.kind == "grey" else observation

    def _apply(self, previous: list[Any] | None, observation: Any) -> list[Any]:
        results = [_batch_of_one(observation, self._dtypes)]
        for index, transform in enumerate(self._transforms, 1):
            results.append(transform(results[-1], previous[index] if previous else None))
        return results

    def _add_normaliser(self, live: LiveModel, blank: Any) -> None:
        """Normalise at the wrapper's own place, or else at the first place where the statistics have the shape."""
        normalise, shapes = _normalise(live.statistics)
        if normalise is None:
            return
        if (place := live.statistics_place) is None:
            place = [_has_sizes(result, shapes) for result in self._apply(None, blank)].index(True)
        self._transforms.insert(place, lambda new, _: normalise(new))


def _preprocessor(live: LiveModel, space: Any, env: EnvInfo) -> Preprocessor:
    """Stand in for AtariWrapper or FlattenObservation, where the model's space shows that it was trained behind one."""
    given = space if live.inner_space is None else live.inner_space
    if not isinstance(given, spaces.Box):
        return Preprocessor(kind="raw")
    if env.kind == "atari" and len(given.shape) == 3:
        channels, height, width = given.shape if has_channels_first(given.shape) else np.roll(given.shape, 1).tolist()
        if height == width and channels % 3:
            return Preprocessor(kind="grey", stack=channels, pad="zeros", size=height, max_pool=True)
    is_flattened = env.kind == "vector" and list(given.shape) == env.shape != env.space.get("shape")
    return Preprocessor(kind="vector" if is_flattened else "raw")


def _leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to each part of a space or an observation."""
    if isinstance(tree, dict | spaces.Dict):
        return {key: _leaves(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple | spaces.Tuple):
        return tuple(_leaves(function, part) for part in tree)
    return function(tree)


def unbatched(observation: Any) -> Any:
    return _leaves(lambda part: part[0], observation)


def _batch_of_one(observation: Any, dtypes: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _batch_of_one(part, dtypes and dtypes[key]) for key, part in observation.items()}
    if isinstance(dtypes, np.dtype):
        return np.array(observation, dtypes)[None]
    return _leaves(lambda part: np.array(part)[None], observation)


def _fits(batch: Any, space: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return set(batch) == set(space) and all(_fits(batch[key], space[key]) for key in space)
    if isinstance(space, spaces.Tuple):
        return all(_fits(*pair) for pair in zip(batch, space, strict=True))
    shape = batch.shape[1:]
    return shape == space.shape or (len(shape) == 3 and (shape[2], *shape[:2]) == space.shape)  # `predict` transposes


def _transposed(keys: list[str], new: Any, last: Any) -> Any:
    """Do what VecTransposeImage does to an image, or to these keys of a Dict."""
    if isinstance(new, dict):
        return {key: part.transpose(0, 3, 1, 2) if key in keys else part for key, part in new.items()}
    return new.transpose(0, 3, 1, 2)


def _stacked(stack: Any, new: Any, last: Any) -> Any:
    """Do what the `StackedObservations` of a VecFrameStack does: zeros at first, and the newest observation last."""
    if isinstance(new, dict):
        return {key: _stacked(stack.sub_stacked_observations[key], new[key], last and last[key]) for key in new}
    axis, dtype = stack.stack_dimension, stack.observation_space.dtype
    last = np.zeros((1, *stack.stacked_shape), dtype) if last is None else last
    return np.concatenate([np.split(last, [new.shape[axis]], axis)[1], new.astype(dtype)], axis)


def _normalise(statistics: Any) -> tuple[Callable[[Any], Any] | None, dict[str, int]]:
    """Return the function that normalises, and the number of values that it takes, under each key of a Dict or ""."""
    if isinstance(statistics, Path):
        if not (saved := read_statistics(statistics)):
            return None, {}
        return lambda batch: _standardised(batch, saved), {key: one.mean.size for key, one in saved.items()}
    if statistics is None or not statistics.norm_obs:
        return None, {}
    running = statistics.obs_rms if isinstance(statistics.obs_rms, dict) else {"": statistics.obs_rms}
    return statistics.normalize_obs, {key: one.mean.size for key, one in running.items()}


def _standardised(batch: Any, saved: dict[str, Statistics], key: str = "") -> Any:
    if isinstance(batch, dict):
        return {key: _standardised(part, saved, key) if key in saved else part for key, part in batch.items()}
    return saved[key].normalise(batch).astype(np.float32)


def _has_sizes(batch: Any, sizes: dict[str, int]) -> bool:
    return all((batch[key] if key else batch).size == size for key, size in sizes.items())
