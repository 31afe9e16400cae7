"""A running environment with its raw rewards and its masks of allowed actions."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.core.warning_filters import call_unshielded
from llmens.envs.actions import Action, Mask, MultiDiscreteActions
from llmens.envs.config import EnvInfo, rebuild
from llmens.envs.copying import BOX2D_SETTINGS
from llmens.envs.failures import PlayError
from llmens.envs.generators import Generators, Seeding
from llmens.envs.images import image_as_frame, picture_as_frame
from llmens.envs.state import Frame, State
from llmens.envs.step_count import count_step

_RESET = -1
_NEW_INTERFACE = (
    "If it is written to the old gym interface, give it Gymnasium's: reset(self, *, seed=None, options=None) calls "
    "super().reset(seed=seed) and returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info)."
)


class StepResult(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Env:
    """A Gymnasium environment as an `EnvState`. It never resets by itself, so the last observation is the true one."""

    observation: Any
    needs_check = True
    """Whether it takes random play to tell that a seed decides an episode. See `llmens.envs.checking`."""
    restores_by_replay = True
    """Whether `branch_from` plays the whole episode again, which takes longer with every step."""

    def __init__(self, gym_env: gymnasium.Env[Any, Any], info: EnvInfo, seeding: Seeding) -> None:
        self.gym_env = gym_env
        self.info = info
        self.history: list[Action] = []
        """The last seed, then every action and unseeded reset since. `replay` takes it."""
        self._generators = Generators(seeding)
        self._needs_first_reset = seeding.everywhere  # which may create generators
        self.last_info: dict[str, Any] = {}
        """The `info` that the last reset or step returned."""
        self._frame: Frame | None = None
        self._is_box = info.space["type"] == "box"
        self._space = gym_env.observation_space if self._is_box else rebuild(info.space)
        self._renders_on_demand = False
        self._actions = info.action_space
        self._mask: Mask | None = None
        self._mask_method = mask_method(gym_env)

    def render_only_on_demand(self) -> None:
        """Turn off a render mode that only we asked for. With one, LunarLander simulates its exhaust at every step."""
        with suppress(AttributeError):  # it may be a read-only property
            self.gym_env.unwrapped.render_mode = None
            self._renders_on_demand = True

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        """Start an episode. Without a seed, the random generators go on from where they are."""
        if self._needs_first_reset:
            self._needs_first_reset = False
            self.reset(seed, options)
        if seed is not None:
            self._call("seed", self._generators.seed, self.gym_env, seed)
        _renew_world(self.gym_env.unwrapped)
        returned = self._call(
            "reset", self.gym_env.reset, seed=seed, **({} if options is None else {"options": options})
        )
        if not (isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[1], dict | None)):
            raise self._failure(f"returned no pair (observation, info) from reset(). {_NEW_INTERFACE}")
        self._observe(*returned)
        if seed is None:
            self.history.append(_RESET)
        else:
            self.history = [seed]

    def step(self, action: Action) -> StepResult:
        count_step()
        self.history.append(action)
        returned = self._call("step", self.gym_env.step, self._actions.to_env(action))
        try:
            observation, reward, terminated, truncated, step_info = returned
            ends = bool(terminated), bool(truncated)
        except (TypeError, ValueError):
            raise self._failure(f"returned {_brief(returned)} from step(). {_NEW_INTERFACE}") from None
        self._observe(observation, step_info)
        return StepResult(self._finite(reward), *ends)

    def close(self) -> None:
        self._call("close", self.gym_env.close)

    def replay(self, history: Sequence[Action]) -> None:
        """Restore a state exactly. Copying would not do: a copied Box2D world silently loses its bodies."""
        self.reset(history[0])
        for action in history[1:]:
            if isinstance(action, int) and action == _RESET:
                self.reset(None)
            else:
                self.step(action)

    def branch_from(self, other: "Env", rng: np.random.Generator) -> None:
        """Take on the state of `other`, with random generators that are seeded afresh from `rng`."""
        self.replay(other.history)
        seed = int(rng.integers(2**63))
        self._call("seed", self._generators.seed, self.gym_env, seed % 2**31)
        self.gym_env.unwrapped.np_random = np.random.default_rng(seed)

    @property
    def state(self) -> State:
        if self.info.kind == "image":
            return np.empty(0)
        try:
            flat = self.observation if self._is_box else spaces.flatten(self._space, self.observation)
            return np.array(flat, np.float64).reshape(self.info.shape)
        except (TypeError, ValueError, LookupError, AssertionError):
            raise self._outside_space() from None

    @property
    def frame(self) -> Frame:
        if self.info.kind != "vector":
            return image_as_frame(self.observation, channels_first=self.info.channels_first)
        if self._frame is None:
            self._frame = (
                picture_as_frame(np.asarray(self.observation)) if self.info.observes_frames else self._render()
            )
        return self._frame

    @property
    def previous_frame(self) -> Frame:
        return self.frame

    @property
    def lives(self) -> int:
        return 0

    @property
    def action_mask(self) -> Mask | None:
        """The actions that are allowed now, from `action_masks()`, the last `info` or the observation."""
        if self._mask is None:
            method = self._mask_method
            given = self._call("action_masks", method) if method else mask_in(self.last_info, self.observation)
            if given is not None and isinstance(self._actions, MultiDiscreteActions):
                try:
                    self._mask = self._actions.as_mask(given)
                except ValueError as error:
                    raise self._failure(
                        f"gave an action mask that {error}. Mend the mask. A wrapper that changes the actions needs "
                        "an action_masks() of its own."
                    ) from None
        return self._mask

    def random_action(self, rng: np.random.Generator) -> Action:
        return self._actions.sample(rng, self.action_mask)

    def _observe(self, observation: Any, step_info: dict[str, Any]) -> None:
        """Keep a copy, because an environment may write every observation into one buffer."""
        if self.info.kind != "vector":
            self.observation = np.array(observation)
            if self.observation.shape != self._space.shape:
                raise self._outside_space()
        else:
            self.observation = observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
        self.last_info, self._frame, self._mask = step_info, None, None

    def _finite(self, reward: Any) -> float:
        try:
            number = float(reward) if isinstance(reward, float | int) else np.asarray(reward).item() * 1.0
            if math.isfinite(number):
                return number
        except (TypeError, ValueError, RuntimeError):
            pass
        raise self._failure(f"gave a reward of {reward!s:.60}. Make every reward one finite number.")

    def _render(self) -> Frame:
        inner = self.gym_env.unwrapped
        if self._renders_on_demand:
            inner.render_mode = "rgb_array"
        try:
            drawn = self._call("render", (self.gym_env if self.gym_env.render_mode == "rgb_array" else inner).render)
        finally:
            if self._renders_on_demand:
                inner.render_mode = None
        if np.ndim(drawn) != 3 or np.shape(drawn)[2] not in (3, 4):
            raise self._failure(f"returned {_brief(drawn)} from render(). Make it return an array [height, width, 3].")
        return np.array(np.asarray(drawn)[:, :, :3], np.uint8, order="C")

    def _call(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return call_unshielded(self._generators.call, function, *args, **kwargs)
        except USER_FAILURES as error:
            is_old = any(sign in str(error) for sign in ("argument 'seed'", "argument 'options'", "values to unpack"))
            cure = _NEW_INTERFACE if is_old else "Mend the environment."
            raise self._failure(f"failed in {name}() with {describe_exception(error)}\n{cure}") from error

    def _outside_space(self) -> PlayError:
        return self._failure(
            f"gave {_brief(self.observation)}, which does not fit its observation_space, "
            f"{self.gym_env.observation_space!s:.100}. Make the two agree."
        )

    def _failure(self, what: str) -> PlayError:
        return PlayError(f'the environment "{self.gym_env.spec.id if self.gym_env.spec else self.info.name}" {what}')


def mask_method(gym_env: Any) -> Callable[[], Any] | None:
    """Return the `action_masks` method of an environment or of its wrappers, as sb3-contrib names it."""
    with suppress(AttributeError):
        return found if callable(found := gym_env.get_wrapper_attr("action_masks")) else None
    return None


def mask_in(*holders: Any) -> Any:
    """Return the mask in the first of these that has one: an `info`, or an observation that is a dict."""
    for holder in holders:
        if isinstance(holder, dict) and (mask := holder.get("action_mask", holder.get("action_masks"))) is not None:
            return mask
    return None


def gives_masks(env: Env) -> bool:
    """Tell whether a new episode has a mask. Reporting a failure is left to real play, which can name the method."""
    with suppress(PlayError):
        env.reset(0)
        return env.action_mask is not None
    return False


def _renew_world(inner: Any) -> None:
    """Give BipedalWalker a new Box2D world, as LunarLander gives itself. A used one orders its contacts differently."""
    if type(inner).__module__ == "gymnasium.envs.box2d.bipedal_walker":
        inner._destroy()
        used, inner.world = inner.world, type(inner.world)()
        for name in BOX2D_SETTINGS["b2World"]:
            setattr(inner.world, name, getattr(used, name))


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"{len(value)} values" if isinstance(value, tuple | list) else " ".join(repr(value).split())[:60]
