"""The settings of each learner. Defaults suit vector observations until `suited_to` is told otherwise."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from llmens.core.settings import Count, Positive, Settings, Share, Whole
from llmens.envs.config import EnvInfo

SMALLEST_IMAGE = {"small": 20, "nature": 36}
"""The shortest side that each network's convolutions fit."""

NumEnvs = Annotated[Count, Field(le=256)]
Hidden = Annotated[Count, Field(le=8192)]
BatchSize = Annotated[Count, Field(le=65_536)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class TrainingSettings(Settings):
    """What every learner has."""

    steps: Count = 100_000
    learning_rate: Positive = 1e-3
    anneal: bool = True
    """Lower the learning rate in a straight line, to zero at the last step."""
    gamma: Share = 0.99
    games: NumEnvs = 1
    """Played side by side, so that one pass of the network chooses all their actions."""
    max_episode_steps: Count = 10_000
    clip_rewards: bool = False
    end_on_lost_life: bool = False

    FOR_IMAGES: ClassVar[dict[str, Any]] = {}

    def suited_to(self, env: EnvInfo) -> Self:
        """Every setting that was not given takes its default for this kind of environment."""
        return self.model_validate({**dict(self), **self._defaults(env), **self.model_dump()})

    def _defaults(self, env: EnvInfo) -> dict[str, Any]:
        if env.kind == "atari":
            return {**self.FOR_IMAGES, "clip_rewards": True, "end_on_lost_life": True}
        return {**self.FOR_IMAGES} if env.kind == "image" else {}

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Written out and read back, a default would pass for the user's choice."""
        return {key: value for key, value in serialise(self).items() if key in {"learner", *self.model_fields_set}}


class NeuralSettings(TrainingSettings):
    network: Literal["mlp", "small", "nature"] = "mlp"
    hidden: Hidden = 64

    def _defaults(self, env: EnvInfo) -> dict[str, Any]:
        defaults = super()._defaults(env)
        if env.kind != "vector" and min(env.shape[:2]) >= SMALLEST_IMAGE["small"]:
            defaults |= {"network": "small", "hidden": 512 if self.network == "nature" else 128}
        return defaults


class ExploringSettings(TrainingSettings):
    """Of learners that act epsilon-greedily."""

    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_share: Fraction = 0.3
    """Epsilon falls in a straight line over this share of the steps."""
    epsilon_decay: Fraction | None = None
    """If given, epsilon falls by this factor at each step instead."""


class DqnSettings(NeuralSettings, ExploringSettings):
    learner: Literal["dqn"] = "dqn"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 4
    batch_size: BatchSize = 64
    replay_size: Annotated[Count, Field(ge=100)] = 50_000
    learning_starts: Whole = 500
    update_every: Count = 4
    target_every: Count = 200
    double: bool = False
    n_step: Annotated[Count, Field(le=100)] = 1

    FOR_IMAGES = {
        "learning_rate": 2.5e-4,
        "anneal": False,
        "batch_size": 32,
        "learning_starts": 1000,
        "target_every": 1000,
    }


class PqnSettings(NeuralSettings, ExploringSettings):
    learner: Literal["pqn"] = "pqn"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 8
    rollout_steps: Annotated[Count, Field(le=4096)] = 16
    batch_size: BatchSize = 32
    epochs: Count = 2
    epsilon_end: Share = 0.2
    trace_decay: Share = 0.9
    """The lambda of Q(lambda)."""

    FOR_IMAGES = {"learning_rate": 5e-4, "epsilon_end": 0.05, "trace_decay": 0.65}


class ReinforceSettings(NeuralSettings):
    learner: Literal["reinforce"] = "reinforce"
    learning_rate: Positive = 5e-3
    games: Literal[1] = 1
    batch_size: BatchSize = 200
    """An update waits for whole episodes of at least this many steps together."""

    FOR_IMAGES = {"learning_rate": 2.5e-4}


class SarsaSettings(NeuralSettings, ExploringSettings):
    learner: Literal["sarsa"] = "sarsa"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 8

    FOR_IMAGES = {"learning_rate": 2.5e-4}


class QLearningSettings(ExploringSettings):
    learner: Literal["q_learning"] = "q_learning"
    learning_rate: Fraction = 0.3
    games: NumEnvs = 4
    epsilon_end: Share = 0.2
    epsilon_share: Fraction = 0.6
    bins: Annotated[Count, Field(ge=2, le=1000)] = 6


AnyLearnerSettings = DqnSettings | PqnSettings | ReinforceSettings | SarsaSettings | QLearningSettings
LearnerSettings = Annotated[AnyLearnerSettings, Field(discriminator="learner")]

LEARNERS: dict[str, type[AnyLearnerSettings]] = {
    "dqn": DqnSettings,
    "pqn": PqnSettings,
    "reinforce": ReinforceSettings,
    "sarsa": SarsaSettings,
    "q_learning": QLearningSettings,
}


class TrainedMember(Settings):
    name: str
    settings: LearnerSettings
    seed: int
