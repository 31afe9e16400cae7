"""An ensemble for the user's own Gymnasium loop."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from llmens.agents.controller_agent import ControllerAgent
from llmens.agents.functions import FunctionAgent
from llmens.core.errors import UserError
from llmens.core.user_code import object_scope, scope_objects
from llmens.envs.arguments import EnvArgument, env_config
from llmens.envs.config import EnvConfig, EnvInfo, rebuild
from llmens.envs.step_count import counting_steps
from llmens.envs.user_env import UserEnvState, innermost, one_each
from llmens.export.folder import LABELLER, Manifest, Writers
from llmens.export.saving import manifest_of, write_export
from llmens.policies.episode import Episode
from llmens.policies.spec import PolicySpec, Resources

if TYPE_CHECKING:
    from llmens.export.onnx_check import Recording
    from llmens.export.onnx_export import Candidate

logger = logging.getLogger(__name__)


class _PlayedEpisode(Episode):
    """An entry of the state that `predict` returns. It knows its spec, so that another ensemble can refuse it."""

    def __init__(self, index: int, seed: int, spec: PolicySpec) -> None:
        super().__init__(index, seed)
        self.spec = spec
        del self.objective_rewards, self.objective_score  # `predict` is given no `info`
        if not spec.reads_rewards:  # `predict` is given none, so a selector that reads them anyway must fail
            del self.rewards, self.score


class Ensemble:
    """A policy with the `predict` of Stable-Baselines3. `llmens.load` and `llmens.build_ensemble` return one."""

    def __init__(
        self, spec: PolicySpec, resources: Resources, manifest: Manifest | None = None, env: EnvConfig | None = None
    ) -> None:
        """`env` is an environment that `save` may make, so it names no code that came from a stored file."""
        self._env = env
        self._env_objects: dict[str, Any] = {}
        """The objects of the calling process that `_env` refers to."""
        self._distilled: Candidate | None = None
        """The network that stands in for it in an ONNX file, if it cannot be written exactly."""
        self._recordings: Sequence[Recording] = ()
        """Its test episodes in `_env`, which spare the check of an ONNX file from playing."""
        self._export_budget: Callable[[], AbstractContextManager[Any]] = counting_steps
        """It limits and logs the steps of that check."""
        self._spec = spec
        self._manifest = manifest
        # It is kept for `save`, since the folder that it was loaded from may be gone by then.
        self._weights = resources.weights(spec.weights_name).read_bytes() if spec.weights_name else b""
        self._resources = resources
        self._policy = spec.build(resources)
        self._situations = resources.labeller(spec.labeller_name).situations if spec.labeller_name else []
        pool = resources.pool
        self._space = rebuild(pool.env.space)
        self._takes_nan = all(isinstance(agent, FunctionAgent) for agent in pool.agents.values())
        self.reset()

    def reset(self, seed: int | Sequence[int] | None = None) -> None:
        """Start new episodes. With the environment's own seed, exploration and ties fall as in the pipeline.

        In a batch, one seed `s` stands for s, s + 1, ..., as it does for a vector environment.
        """
        seeds = None if seed is None else _numbers(seed, "iu")
        if seed is not None and (seeds is None or seeds.ndim > 1 or (seeds < 0).any()):
            raise UserError(f"seed should be an integer from 0, or a list of them, not {seed!r:.80}.")
        self._episodes: list[Episode] = []
        self._seeds = seeds
        self._later_seeds = np.random.default_rng(None if seeds is None else seeds.tolist())

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        env: Any = None,
        frame: Any = None,
        reward: Any = None,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action for one observation, or those for a batch, and a state that need not be passed back.

        With `deterministic`, nothing is drawn at random and a `state` that is passed is left as it was. An ensemble
        that labels states, labels frames or reads rewards needs `env`, `frame` or the last step's `reward`. Only
        actions that `action_masks` allows are taken. In a batch, give one of each for every row; `env` may also be a
        `SyncVectorEnv`.
        """
        if not isinstance(deterministic, int | np.bool_):
            raise UserError(f"deterministic should be True or False, not {deterministic!r:.80}.")
        info = self._policy.pool.env
        is_batch = bool(batch := _check_observation(observation, self._space, info, takes_nan=self._takes_nan))
        observations = list(iterate(batch_space(self._space, batch[0]), observation)) if is_batch else [observation]
        count = len(observations)
        episodes = list(self._episodes) if state is None else self._given_episodes(state, count)
        if deterministic and state is not None:
            episodes = [_copied(episode) for episode in episodes]
        if len(episodes) != count:
            episodes = [_PlayedEpisode(row, seed, self._spec) for row, seed in enumerate(self._first_seeds(count))]
        envs, frames = one_each(env, count, is_batch, "env"), one_each(frame, count, is_batch, "frame")
        masks = one_each(action_masks, count, is_batch, "action_masks")
        for one_env, one_frame in zip(envs, frames, strict=True):
            _check_env_and_frame(one_env, one_frame, info)
        rewards = [None] * count if reward is None else _number_each(reward, count, "reward")
        starts = _number_each(False if episode_start is None else episode_start, count, "episode_start")
        for row, episode in enumerate(episodes):
            if episode.step and starts[row]:
                episodes[row] = _PlayedEpisode(row, int(self._later_seeds.integers(2**31)), self._spec)
            elif episode.step and self._spec.reads_rewards:
                if (last_reward := rewards[row]) is None:
                    raise UserError("this ensemble reads rewards as it plays. Pass the last step's reward as reward=.")
                episode.rewards.append(last_reward)
                episode.score += last_reward
            episodes[row].env_state = UserEnvState(
                observations[row], info, self._space, envs[row], frames[row], masks[row]
            )
        chosen = self._policy.act(episodes, deterministic=deterministic)
        actions = np.array(list(map(info.action_space.to_env, chosen)))
        self._episodes = episodes
        return actions if is_batch else actions[0], episodes

    def save(
        self,
        folder: str | PathLike[str],
        format: Literal["llmens", "onnx", "onnx-float64", "python"] = "llmens",
        *,
        env: EnvArgument | None = None,
    ) -> None:
        """Write an export for `llmens.load`, `policy.onnx`, or a controller's Python function.

        An earlier export is replaced, and other files stay. The ONNX file is checked in episodes of `env`, which is
        needed only where the ensemble cannot make it itself.
        """
        if not isinstance(folder, str | PathLike):
            raise UserError(f"folder should be a path, not {folder!r:.80}.")
        if not isinstance(format, str) or format not in ("llmens", "onnx", "onnx-float64", "python"):
            raise UserError(f'format should be "llmens", "onnx", "onnx-float64" or "python", not {format!r:.80}.')
        path = Path(folder).expanduser()
        manifest = self._manifest or manifest_of(self._spec, self._resources.pool, self._env)
        try:
            if format == "llmens":
                self._save_folder(path, manifest)
            elif format == "python":
                from llmens.export.python_controller import export_python

                agents = self._resources.pool.agents.items()
                own = {name: one.controller.rule_set for name, one in agents if isinstance(one, ControllerAgent)}
                export_python(path, manifest, own)
            else:
                self._save_onnx(path, format, manifest, env)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error}. Name a folder that you can write to.") from error

    def _save_folder(self, folder: Path, manifest: Manifest) -> None:
        agents: Mapping[str, Any] = self._resources.pool.agents
        others: Writers = {
            LABELLER: lambda path: self._resources.labeller(self._spec.labeller_name).save(path),  # type: ignore[arg-type, attr-defined]
            manifest.weights_file: lambda path: path.write_bytes(self._weights),
        }
        checkpoints = {one.name: agents[one.name].checkpoint for one in manifest.members if one.function is None}
        write_export(folder, manifest, checkpoints, others)

    @object_scope()
    def _save_onnx(self, folder: Path, file_format: str, manifest: Manifest, env: EnvArgument | None) -> None:
        from llmens.export.onnx_export import Candidate, export_onnx

        scope_objects().update(self._env_objects)
        if (config := self._env if env is None else env_config(env)) is None:
            raise UserError(
                "the ONNX file is checked in real episodes, and this ensemble's environment is your own code, which it "
                "does not hold. Pass it as env=, with its wrappers."
            )
        cure = 'Save it with format="llmens", which holds the policy itself.'
        if manifest.method == "selected":  # no other policy is ever distilled
            cure += " Or distil it into one network: fit it again with `distilled` among evaluate.methods."
        wanted = Candidate(manifest, lambda: self._policy, self._recordings if env is None else ())
        with self._export_budget():
            written = export_onnx(folder, file_format, wanted, self._distilled, config, cure)
        logger.log(logging.WARNING if written.is_distilled else logging.INFO, "%s", written.text)

    @property
    def acting(self) -> list[str]:
        """The name of the member or combiner that chose each of the last actions."""
        return [self._spec.actors[episode.actor].name for episode in self._episodes]

    @property
    def situation(self) -> list[str | None]:
        """The name of the situation in which each of the last actions was chosen."""
        return [None if one.situation is None else self._situations[one.situation].name for one in self._episodes]

    def _check_fits(self, env: EnvInfo, name: str = "this ensemble") -> None:
        own = self._resources.pool.env
        if (env.actions, env.vector_actions) != (own.actions, own.vector_actions) or (
            env.shape != own.shape and env.space != own.space
        ):
            raise UserError(f"{name} was made for {own.name}, whose observations or actions are not {env.name}'s.")

    def _given_episodes(self, state: Any, count: int) -> list[Episode]:
        if not isinstance(state, list | tuple) or not all(
            isinstance(one, _PlayedEpisode) and one.spec == self._spec for one in state
        ):
            raise UserError(f"state should be None, or what this ensemble's predict returned, not {state!r:.80}.")
        if len(state) != count:
            raise UserError(f"state is that of {len(state)} episodes, but predict was given {count} observations.")
        return list(state)

    def _first_seeds(self, count: int) -> list[int]:
        seeds = np.asarray(self._later_seeds.integers(2**31) if self._seeds is None or self._episodes else self._seeds)
        if seeds.ndim and len(seeds) != count:
            raise UserError(f"reset was given {len(seeds)} seeds, and predict {count} observations.")
        return [int(seed) for seed in (seeds if seeds.ndim else seeds + np.arange(count))]


def _copied(episode: Episode) -> Episode:
    """Copy all that a step changes. Its `env_state` may hold the user's environment, and is replaced anyway."""
    twin = copy.copy(episode)
    vars(twin).update({name: value.copy() for name, value in vars(episode).items() if isinstance(value, list | dict)})
    return twin


def _numbers(given: Any, kinds: str = "biuf") -> NDArray[Any] | None:
    """Give an array of one of NumPy's `kinds` of number, or None."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in kinds else None


def _number_each(given: Any, count: int, name: str) -> list[float]:
    values = _numbers(given)
    if values is None or not np.isfinite(values).all():
        raise UserError(f"{name}= should hold finite numbers or booleans, not {given!r:.80}.")
    if values.size != count and (values.ndim or name == "reward"):
        raise UserError(f"{name}= needs one entry for each of the {count} observations.")
    return [float(value) for value in np.broadcast_to(values.ravel(), count)]


def _check_observation(given: Any, space: spaces.Space[Any], info: EnvInfo, *, takes_nan: bool) -> tuple[int, ...]:
    """Refuse values that the space cannot hold, in one observation or a batch. Return the batch's shape."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts: dict[Any, Any] = dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))
        is_listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim > 0)
        given_parts = given if isinstance(given, Mapping) else dict(enumerate(given)) if is_listed else {}
        if set(given_parts) - set(info.space.get("unread") or ()) != set(parts):  # type: ignore[arg-type]
            raise UserError(f"expected an observation with the parts {list(parts)}, not {given!r:.80}.")
        batches = {_check_observation(given_parts[key], parts[key], info, takes_nan=takes_nan) for key in parts}
        if len(batches) > 1:
            raise UserError("the parts of this observation hold batches of different sizes.")
        return batches.pop()
    values, shape = _numbers(given), space.shape or ()
    if values is None:
        raise UserError(f"expected an observation of numbers, not {given!r:.80}. Pass it without reward or info.")
    batch = values.shape[: values.ndim - len(shape)]
    if values.shape != (*batch, *shape) or len(batch) > 1 or 0 in batch:
        raise UserError(f"expected an observation of shape {shape}, or a batch of them, not shape {values.shape}.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if values.dtype.kind == "f" or ((values < space.start) | (values >= space.start + counts)).any():
            raise UserError(f"expected integers from the space {space}, not {given!r:.80}.")
    elif values.dtype.kind == "f" and not takes_nan and np.isnan(values).any():
        raise UserError("the observation holds NaN, which no network can act on. Check the environment.")
    elif info.kind != "vector" and values.dtype != np.uint8 and (values != values.round().clip(0, 255)).any():
        raise UserError("expected an image of integers from 0 to 255. Pass it unscaled, as the environment gives it.")
    return batch


def _check_env_and_frame(env: Any, frame: Any, info: EnvInfo) -> None:
    inner = innermost(env)
    if env is not None and (inner is None or (info.kind == "atari" and not hasattr(inner, "ale"))):
        raise UserError(f"env= should be the {info.name} environment that is being played, not {env!r:.80}.")
    pixels = None if frame is None else _numbers(frame)
    if frame is not None and (pixels is None or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size):
        raise UserError("frame= should be an RGB image of shape (height, width, 3), as `env.render()` gives it.")
