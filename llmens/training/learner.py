"""What the training loop asks of a learner, and the settings and schedules that learners share.

Checking parameters imports every learner's file and must not wait for PyTorch. So these files import PyTorch, and
the modules that use it, only inside functions.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from pydantic import Field

from llmens.agents.agent import Kind
from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.core.settings import Count, Positive, Share, SparseSettings
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.transitions import Actions, Observations, Transitions

if TYPE_CHECKING:
    from llmens.agents.layers import Layer


NumEnvs = Annotated[Count, Field(le=256)]
BatchSize = Annotated[Count, Field(le=65_536)]
Fraction = Annotated[float, Field(gt=0, le=1)]

_SMALLEST_IMAGE = {"small": 20, "nature": 36}  # the shortest side that each network's convolutions fit


def suited_networks(shape: Sequence[int]) -> list[str]:
    """List the networks that take observations of this shape, channels first. The smallest is the first."""
    return [network for network, side in _SMALLEST_IMAGE.items() if min(shape[1:], default=0) >= side] or ["mlp"]


class LearnerContext(NamedTuple):
    """What the training loop gives a new learner."""

    env: EnvInfo
    device: str
    rng: np.random.Generator
    random_play: Callable[[int], Observations]
    """Play the given number of random steps, which do not count as training, and return their observations."""


class Learner(Protocol):
    """A learning algorithm. `step` is the number of steps that all environments together have taken so far."""

    def act(self, observations: Observations, step: int) -> Actions: ...

    def learn(self, transitions: Transitions, step: int) -> None:
        """Learn from the result of the last `act`."""

    def start_from(self, weights: Arrays) -> None:
        """Load the weights that `policy` gave at the end of an earlier run."""

    def policy(self) -> tuple[list["Layer"], Arrays]:
        """Return the layers and weights of the trained agent."""

    def state(self) -> Arrays:
        """Return all that `restore` needs to resume exactly, apart from the random generator."""

    def restore(self, state: Arrays) -> None: ...


class TrainingSettings(SparseSettings):
    """The settings of every learner. Defaults suit vector observations, and `FOR_IMAGES` overrides them."""

    steps: Count = 100_000
    """Environment steps, summed over all `games`."""
    learning_rate: Positive = 1e-3
    anneal: bool = True
    """Lower the learning rate linearly, to zero at the last step."""
    gamma: Share = 0.99
    games: NumEnvs = 1
    """The number of environments that play side by side."""
    max_episode_steps: Count = 10_000
    """A longer episode is truncated. Learners of values bootstrap from its last observation."""
    clip_rewards: bool = False
    end_on_lost_life: bool = False

    FOR_IMAGES: ClassVar[dict[str, Any]] = {}
    OUTPUT_KIND: ClassVar[Kind] = "values"

    def build(self, context: LearnerContext) -> Learner:
        raise NotImplementedError

    def check(self, env: EnvInfo, at_once: int) -> None:
        """Raise a `UserError` unless `at_once` such learners can train on `env` at the same time on this machine."""

    def learning_rate_at(self, step: int) -> float:
        return self.learning_rate * (1 - step / self.steps if self.anneal else 1)

    def suited_to(self, env: EnvInfo) -> Self:
        """Return a copy in which every setting that was not given has its default for this kind of environment."""
        return self.model_validate({**dict(self), **self._defaults(env), **self.model_dump()})

    def _defaults(self, env: EnvInfo) -> dict[str, Any]:
        if env.kind == "atari":
            return {**self.FOR_IMAGES, "clip_rewards": True, "end_on_lost_life": True}
        return {**self.FOR_IMAGES} if env.kind == "image" else {}


class NeuralSettings(TrainingSettings):
    network: Literal["mlp", "small", "nature"] = "mlp"
    hidden: Annotated[Count, Field(le=8192)] = 64

    def check(self, env: EnvInfo, at_once: int) -> None:
        _, *sides = shape = training_preprocessor(env).shape(env)
        if self.network not in (suited := suited_networks(shape)):
            observations = f"images of {sides[0]} × {sides[1]}" if sides else "vectors"
            raise UserError(
                f'network "{self.network}" does not suit {env.name}, whose observations are {observations}. '
                f"Use {' or '.join(suited)}, or leave network out."
            )

    def _defaults(self, env: EnvInfo) -> dict[str, Any]:
        defaults = super()._defaults(env)
        if "small" in suited_networks(training_preprocessor(env).shape(env)):
            defaults |= {"network": "small", "hidden": 512 if self.network == "nature" else 128}
        return defaults


class ExploringSettings(TrainingSettings):
    """The settings of learners that act epsilon-greedily."""

    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_share: Fraction = 0.3
    """Epsilon falls linearly over this share of the steps."""
    epsilon_decay: Fraction | None = None
    """If given, epsilon falls by this factor at each step instead."""

    def epsilon_at(self, step: int) -> float:
        start, end = self.epsilon_start, self.epsilon_end
        if self.epsilon_decay is not None:
            return max(end, start * self.epsilon_decay**step)
        return start + (end - start) * min(1, step / (self.epsilon_share * self.steps))


_Settings = TypeVar("_Settings", bound=TrainingSettings)
_Neural = TypeVar("_Neural", bound=NeuralSettings)


class NeuralLearner(Generic[_Neural]):
    """The part that is common to the learners that train one network."""

    def __init__(self, settings: _Neural, context: LearnerContext, *, layer_norm: bool) -> None:
        from llmens.training.model import Model, architecture

        self._settings, self._rng = settings, context.rng
        layers = architecture(settings.network, settings.hidden, context.env, layer_norm=layer_norm)
        self._model = Model(layers, context.device, context.rng)

    def start_from(self, weights: Arrays) -> None:
        self._model.load_weights(weights)

    def policy(self) -> tuple[list["Layer"], Arrays]:
        return self._model.layers, self._model.weights()


def continued(settings: _Settings, steps: int) -> _Settings:
    """Return settings for `steps` more steps. Epsilon goes on from where it was; an annealed rate starts again."""
    changes: dict[str, float] = {"steps": steps}
    if isinstance(settings, ExploringSettings):
        changes["epsilon_start"] = settings.epsilon_at(settings.steps)
    return settings.model_validate(settings.model_dump() | changes)
