"""Any object with the `predict` of Stable-Baselines3 as a member of a pool."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from llmens.agents.agent import Kind
from llmens.agents.checkpoint import imported_spec
from llmens.agents.functions import as_preferences
from llmens.agents.live_inputs import LiveInputs, LiveModel, has_library_methods, is_a, library_policy, unbatched
from llmens.agents.stateful import Output, StatefulAgent, Step
from llmens.core.errors import UserError
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.actions import ActionSpace, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.envs.failures import PlayError, refuse_nan
from llmens.envs.state import EnvState

_CATEGORICAL = [f"{prefix}CategoricalDistribution" for prefix in ("", "Multi", "Maskable", "MaskableMulti")]


class LiveAgent(StatefulAgent):
    """Plays a model as an evaluation loop of Stable-Baselines3 does, with one environment and `deterministic=True`."""

    def __init__(self, given: Any, env: EnvInfo, name: str) -> None:
        self.live = live = LiveModel.of(given, name)
        self.name = name
        self._env = env
        self._actions = env.action_space
        _check_actions(live.model, env, name)
        live.check_statistics(name)
        self._inputs = LiveInputs(live, env, name)
        self._policy = library_policy(live.model)
        scores = _kind_of_scores(self._policy, self._actions)
        self.gives_scores = scores is not None
        self._keywords = _keywords(live.model)
        self.frame_stack = live.frame_stack
        self.is_recurrent = (
            is_a(self._policy, "RecurrentActorCriticPolicy") if self._policy else "state" in self._keywords
        )
        self._takes_batches: bool | None = None
        networks = [live.model, *getattr(live.model, "__dict__", {}).values()]
        networks += [getattr(one, "policy", None) for one in networks if is_a(one, "BaseAlgorithm")]
        self._modules = list({part for one in networks if isinstance(one, torch.nn.Module) for part in one.modules()})
        super().__init__(imported_spec(env, scores or "values", self._inputs.preprocessor, type(live.model).__name__))

    @property
    def portable(self) -> LiveModel:
        """The model as it is copied to a worker: only its policy where that is enough, without the buffers."""
        return replace(self.live, model=self.live.model if self._policy is None else self._policy)

    def observe(self, previous: Any, env_state: EnvState) -> Any:
        observations = self._inputs.advance(previous, env_state)
        if self._policy is not None and isinstance(observations[-1], np.ndarray):
            refuse_nan(observations[-1], self._env.name, f'the agent "{self.name}"')
        return observations

    def act(self, step: Step) -> Output:
        try:
            with self._evaluating():
                return self._score(step) if self.gives_scores else self._predict(step)
        except PlayError:
            raise
        except USER_FAILURES as error:
            raise PlayError(f'the agent "{self.name}" raised {describe_exception(error)}') from error

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """`predict` leaves a network in evaluation mode. Give the user's networks their modes back."""
        training = [module for module in self._modules if module.training]
        try:
            with torch.no_grad():
                if self._policy is not None and training:
                    self._policy.set_training_mode(False)
                yield
        finally:
            for module in training:
                module.training = True

    def _score(self, step: Step) -> Output:
        """Compute the Q-values or logits from which the policy's own `predict` would take the largest."""
        policy, state = self._policy, None
        observation, _ = policy.obs_to_tensor(step.observation[-1])
        if is_a(policy, "QRDQNPolicy"):
            scores = policy.quantile_net(observation).mean(dim=1)
        elif is_a(policy, "DQNPolicy"):
            scores = policy.q_net(observation)
        else:
            if is_a(policy, "RecurrentActorCriticPolicy"):
                zeros = torch.zeros(policy.lstm_hidden_state_shape, device=policy.device)
                starts = torch.tensor([float(step.is_first)], device=policy.device)
                distribution, state = policy.get_distribution(observation, step.state or (zeros, zeros), starts)
            else:
                distribution = policy.get_distribution(observation)
            parts = getattr(distribution, "distributions", None) or distribution.distribution
            scores = torch.cat([part.logits for part in (parts if isinstance(parts, list) else [parts])], dim=1)
        return Output(scores.numpy(force=True)[0].astype(np.float64), state)

    def _predict(self, step: Step) -> Output:
        """Pass a batch of one, as `evaluate_policy` does, unless the first call shows that the object takes none."""
        if self._takes_batches is not None:
            return self._call(step, as_batch=self._takes_batches)
        try:
            output, self._takes_batches = self._call(step, as_batch=True), True
        except USER_FAILURES as batch_error:
            try:
                output, self._takes_batches = self._call(step, as_batch=False), False
            except USER_FAILURES:
                raise batch_error from None
        return output

    def _call(self, step: Step, *, as_batch: bool) -> Output:
        mask = step.mask if step.mask is None or not as_batch else step.mask[None]
        observation, state, mask = copy.deepcopy((step.observation[-1], step.state, mask))  # it may change them
        given = {"state": state, "episode_start": np.array([step.is_first]), "deterministic": True}
        keywords = {key: value for key, value in (given | {"action_masks": mask}).items() if key in self._keywords}
        returned = self.live.model.predict(observation if as_batch else unbatched(observation), **keywords)
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise self._wrong(returned)
        action = np.asarray(returned[0])
        if action.size != len(self._actions.low) or (as_batch and action.shape[:1] != (1,)):
            raise self._wrong(returned)
        if isinstance(self._actions, MultiDiscreteActions):
            if (action != np.round(action * 1.0)).any():
                raise self._wrong(returned)
            if self._policy is None or np.any(getattr(self._policy.action_space, "start", 0)):
                action = action.ravel() - np.ravel(self._actions.start)
            action = action.astype(np.int64)
        if (preferences := as_preferences(action, self._actions)) is None:
            raise self._wrong(returned)
        return Output(preferences, copy.deepcopy(returned[1]))

    def _wrong(self, returned: object) -> PlayError:
        return PlayError(
            f'the agent "{self.name}" returned {returned!r:.80} from predict. As in Stable-Baselines3, it must return '
            f"a pair: a finite action from the action space of {self._env.name}, and its recurrent state or None."
        )


def _kind_of_scores(policy: Any, actions: ActionSpace) -> Kind | None:
    if policy is None or actions.kind == "box" or np.any(getattr(policy.action_space, "start", 0)):
        return None
    if is_a(policy, "DQNPolicy") or is_a(policy, "QRDQNPolicy"):
        network = policy.q_net if is_a(policy, "DQNPolicy") else policy.quantile_net
        return "values" if has_library_methods(network, "_predict") else None
    return "logits" if type(getattr(policy, "action_dist", None)).__name__ in _CATEGORICAL else None


def _keywords(model: Any) -> set[str]:
    """Return the keywords that `predict` takes. One with `**kwargs` takes the usual ones, and its base classes'."""
    usual = {"state", "episode_start", "deterministic"}
    try:
        parameters = inspect.signature(model.predict).parameters
    except (TypeError, ValueError):  # compiled code may have no signature
        return usual
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return set(parameters)
    is_maskable = is_a(model, "MaskablePPO") or is_a(model, "MaskableActorCriticPolicy")
    return {*parameters, *usual, *["action_masks"] * is_maskable}


def _check_actions(model: Any, env: EnvInfo, name: str) -> None:
    own, actions = getattr(model, "action_space", None), env.action_space
    if isinstance(own, spaces.Box):
        fits = actions.kind == "box" and own.low.size == actions.size
        fits = fits and np.allclose([own.low.ravel(), own.high.ravel()], [actions.low, actions.high])
    elif isinstance(own, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(own.n if isinstance(own, spaces.Discrete) else own.nvec).tolist()
        fits = isinstance(actions, MultiDiscreteActions) and counts == actions.counts
    else:
        fits = not isinstance(own, spaces.Space)
    if not fits:
        raise UserError(
            f'the agent "{name}" has the actions {own!s:.200}, which are not those of {env.name}. Use the environment '
            "that it was trained on, with the same wrappers."
        )
