"""The sections `search.gate` and `search.fused` of `params.yaml`. docs/learnt.md explains each setting."""

from typing import Annotated, ClassVar

from pydantic import Field

from llmens.core.settings import Count, Positive, Settings, Share
from llmens.training.learner import BatchSize, Fraction, NumEnvs

Weight = Annotated[float, Field(ge=0, le=100)]


class CriticSettings(Settings):
    """The defaults are those of the gate."""

    SECTION: ClassVar[str] = "gate"

    members: Annotated[Count, Field(ge=2)] = 6
    num_envs: NumEnvs = 16
    warm_up_steps: Annotated[Count, Field(le=20_000)] | None = None
    components: Annotated[Count, Field(le=2048)] = 192
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.1
    epsilon_share: Fraction = 0.1
    replay_size: Annotated[Count, Field(ge=100)] = 1_000_000
    update_interval: Count | None = None
    passes: Annotated[Count, Field(le=1000)] = 20
    heads: Annotated[Count, Field(le=10)] = 1
    layers: Annotated[Count, Field(le=4)] = 1
    hidden: Annotated[Count, Field(le=8192)] = 256
    gamma: Share = 0.98
    trace_decay: Share = 0.8
    learning_rate: Fraction = 1e-3
    batch_size: BatchSize = 256
    weight_decay: Share = 0.3
    shrinkage: Weight = 0.05
    averaging: Fraction = 0.01
    reward_power: Share | None = None
    life_cost: Weight = 0.2
    pull_start: Weight = 0.0
    pull_end: Weight = 0.0
    correction: Positive = 0.5
    value_size: float = 0.0
