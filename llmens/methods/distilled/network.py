"""The network that `distilled` teaches: its layers, its loss, and its checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.agents.agent import MASKED, Agent, AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Activation, Layer, Linear, ToBounds
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.files import Arrays
from llmens.core.statistics import unit_of
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor, training_preprocessor
from llmens.methods.settings import DistilledSettings
from llmens.policies.combiners import Array
from llmens.training.learner import suited_networks
from llmens.training.model import Model, input_layers

_BATCH = 256
_IMAGE_BATCH = 64
_HUBER_WIDTH = 0.05  # in halves of an action's range. A narrow loss takes a side where the teacher's action jumps.


class DistilledNetwork:
    """Frozen layers that give features, and trained layers that turn those into the teacher's action.

    On images the frozen layers are the convolutions of the best member that has any, since in the time available
    those give far better features than new ones. Otherwise there are none, and the features are the observation.
    Its only memory is its stack of observations, so it may not match a teacher that remembers more.
    """

    def __init__(
        self, pool: Pool, members: Sequence[str], settings: DistilledSettings, rng: np.random.Generator
    ) -> None:
        """`members` are those that the network may borrow from, the best first."""
        self._env, self._space, self._rng = pool.env, pool.env.action_space, rng
        agents = [pool.agents[name] for name in members]
        donor = next(filter(None, (_convolutions(agent, pool.env) for agent in agents)), None)
        self._frozen = NetworkAgent(donor) if donor else None
        self.preprocessor = donor.spec.preprocessor if donor else _fresh_preprocessor(agents, pool.env)
        shape = self.preprocessor.shape(pool.env)
        layers: list[Layer] = []
        if self._frozen:
            width = self._frozen.preferences([np.zeros(shape, np.uint8)]).shape[1]
        else:
            layers, width = input_layers(suited_networks(shape)[0], shape)
        is_vector = len(shape) == 1
        hidden = settings.hidden or (128 if is_vector else 256)
        for _ in range(settings.layers or (2 if is_vector else 1)):
            layers += [Linear(inputs=width, outputs=hidden), Activation()]
            width = hidden
        self._model = Model([*layers, Linear(inputs=width, outputs=self._space.size)], "cpu", rng)
        self._learning_rate = settings.learning_rate or (5e-3 if is_vector else 1e-3)
        self._passes = settings.passes or (20 if is_vector else 3)
        self._scale: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None
        """The mean and the spread by which flat features are standardised. The first round sets them."""

    def features(self, observations: Sequence[Any]) -> NDArray[Any]:
        """Return what the trained layers take, for observations that `preprocessor` has preprocessed."""
        if self._frozen:
            return self._frozen.preferences(observations).astype(np.float32)
        return np.array(observations, np.float32 if self.preprocessor.kind == "vector" else np.uint8)

    def preferences(self, features: NDArray[Any]) -> Array:
        outputs = self._model.predict(self._standardised(features)).astype(np.float64)
        space = self._space
        return space.centre + space.half_range * outputs if isinstance(space, BoxActions) else outputs

    def learn(self, features: NDArray[Any], targets: Array, masks: NDArray[np.bool_]) -> None:
        """Fit the targets, which are probabilities or continuous actions, at a learning rate that falls to 0."""
        if self._scale is None and features.ndim == 2:
            self._scale = features.mean(axis=0), self._spread(features)
        if isinstance(space := self._space, BoxActions):
            targets = self._in_half_ranges(space, targets)
        wanted, allowed = torch.from_numpy(targets).float(), torch.from_numpy(masks)
        batch = _BATCH if features.ndim == 2 else _IMAGE_BATCH
        updates = max(self._passes * len(features) // batch, 100 * self._passes // 2)
        for update in range(updates):
            rows = self._rng.integers(len(features), size=batch)
            loss = self._loss(self._model(self._standardised(features[rows])), wanted[rows], allowed[rows])
            self._model.optimizer_step([loss], self._learning_rate * (1 - update / updates))

    def _spread(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each feature's standard deviation, raised so that one which seldom varies is not blown up."""
        spread = features.std(axis=0)
        spread = spread + 0.3 * spread.mean() if self._frozen else np.maximum(spread, np.ptp(features, axis=0) / 20)
        return unit_of(spread, features[0])

    def _standardised(self, features: NDArray[Any]) -> NDArray[Any]:
        return features if self._scale is None else (features - self._scale[0]) / self._scale[1]

    @staticmethod
    def _in_half_ranges(space: BoxActions, actions: Array) -> Array:
        return (actions - space.centre) / space.unit

    def _loss(self, outputs: Tensor, targets: Tensor, allowed: Tensor) -> Tensor:
        if isinstance(space := self._space, BoxActions):
            low, high = (torch.from_numpy(self._in_half_ranges(space, end)).float() for end in (space.low, space.high))
            clips_to_target = ((targets <= low) & (outputs < low)) | ((targets >= high) & (outputs > high))
            return nn.functional.smooth_l1_loss(outputs.where(~clips_to_target, targets), targets, beta=_HUBER_WIDTH)
        assert isinstance(space, MultiDiscreteActions)
        logits = outputs.masked_fill(~allowed, MASKED)
        return torch.stack([nn.functional.cross_entropy(logits[:, one], targets[:, one]) for one in space.parts]).sum()

    def checkpoint(self) -> Checkpoint:
        """Return one ordinary network. The scales of its inputs and its actions are folded into its weights."""
        env, layers, own = self._env, list(self._model.layers), self._model.weights()
        if self._scale:
            weight = own["0.weight"] / self._scale[1]
            own |= {"0.weight": weight, "0.bias": own["0.bias"] - weight @ self._scale[0].astype(np.float64)}
        if isinstance(space := self._space, BoxActions):
            last = len(layers) - 1
            own[f"{last}.weight"] = own[f"{last}.weight"] * space.half_range[:, None]
            own[f"{last}.bias"] = own[f"{last}.bias"] * space.half_range + space.centre
            own |= {f"{last + 1}.low": space.low, f"{last + 1}.high": space.high}
            layers.append(ToBounds(size=space.size, squash=False))
        frozen = self._frozen.checkpoint.layers if self._frozen else []
        weights: Arrays = dict(self._frozen.checkpoint.weights) if self._frozen else {}
        for name, array in own.items():
            place, _, key = name.partition(".")
            weights[f"{int(place) + len(frozen)}.{key}"] = array.astype(np.float32)
        spec = AgentSpec(
            kind="actions" if space.kind == "box" else "logits",
            preprocessor=self.preprocessor,
            algorithm="distilled",
            input_shape=self.preprocessor.shape(env),
            actions=env.actions,
            vector_actions=env.vector_actions,
            sticky=env.sticky,
            frame_skip=env.frame_skip,
        )
        return Checkpoint(spec, [*frozen, *layers], weights)


def _convolutions(agent: Agent, env: EnvInfo) -> Checkpoint | None:
    """Return a member's layers up to its flattened feature maps, if they can run on the observation alone."""
    preprocessor = agent.spec.preprocessor
    if not (isinstance(agent, NetworkAgent) and agent.takes_images) or preprocessor.wrapping:
        return None
    kinds = [layer.op for layer in agent.checkpoint.layers]
    if "flatten" not in kinds or "conv" not in kinds[: (end := kinds.index("flatten") + 1)]:
        return None
    if agent.spec.input_shape not in (None, preprocessor.shape(env)):
        return None
    spec = agent.spec.model_copy(update={"preprocessor": preprocessor.model_copy(update={"max_pool": False})})
    return Checkpoint(spec, *agent.checkpoint.first_layers(end))


def _fresh_preprocessor(agents: Sequence[Agent], env: EnvInfo) -> Preprocessor:
    """Return our learners' preprocessing, with as many past observations as any member sees."""
    usual = training_preprocessor(env)
    own = [getattr(agent.spec.preprocessor, "inner", agent.spec.preprocessor) for agent in agents]
    return usual.model_copy(update={"stack": max(preprocessor.stack for preprocessor in [usual, *own])})
