"""The registry of learners. To add one, write its file and add its settings class to `AnyLearnerSettings`."""

from typing import Annotated, get_args

from pydantic import Field

from llmens.core.settings import Settings, omitted
from llmens.envs.config import EnvConfig, Kwargs
from llmens.training.dqn import DqnSettings
from llmens.training.learner import TrainingSettings
from llmens.training.pqn import PqnSettings
from llmens.training.q_learning import QLearningSettings
from llmens.training.reinforce import ReinforceSettings
from llmens.training.sarsa import SarsaSettings

AnyLearnerSettings = DqnSettings | PqnSettings | ReinforceSettings | SarsaSettings | QLearningSettings
LearnerSettings = Annotated[AnyLearnerSettings, Field(discriminator="learner")]
LEARNERS: dict[str, type[TrainingSettings]] = {
    settings().learner: settings for settings in get_args(AnyLearnerSettings)
}


class TrainedMember(Settings):
    name: str
    settings: LearnerSettings
    seed: int
    env_kwargs: Kwargs | None = omitted(None)
    """The arguments under which it trains, besides the study's. Without them it trains under all of the conditions."""

    def training_env(self, study_env: EnvConfig) -> EnvConfig:
        return study_env if self.env_kwargs is None else study_env.under(self.env_kwargs)
