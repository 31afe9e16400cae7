"""The sections `search.gate` and `search.fused` of `params.yaml`. docs/parameters.md explains each setting."""

from typing import Annotated, Literal

from pydantic import Field

from llmens.core.settings import Count, Positive, Share, SparseSettings, Whole
from llmens.envs.config import EnvInfo
from llmens.training.learner import BatchSize, Fraction, NumEnvs

Weight = Annotated[float, Field(ge=0, le=100)]


class CriticSettings(SparseSettings):
    """The defaults are the gate's. `fused_settings` replaces some of them."""

    members: Count = 6
    num_envs: NumEnvs = 16
    warm_up_steps: Annotated[Count, Field(le=20_000)] | None = None
    components: Annotated[Count, Field(le=2048)] = 192
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.1
    epsilon_share: Fraction = 0.1
    replay_size: Annotated[Count, Field(ge=100)] = 1_000_000
    """In steps."""
    update_interval: Count | None = None
    passes: Annotated[Count, Field(le=1000)] = 20
    """More passes, like more heads, need fewer steps of play and more CPU time."""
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
    encoder_rate: Weight = 0.0
    """The encoder's learning rate, as a share of `learning_rate`. With 0 there is no encoder."""
    shift: Annotated[Whole, Field(le=32)] = 1
    value_size: Weight = 0.0
    n_step: Annotated[Count, Field(le=100)] = 3
    history: Annotated[Count, Field(le=256)] | None = None


_FOR_FEATURES = {"components", "trace_decay", "reward_power", "life_cost", "correction"}
_FOR_ENCODERS = {"encoder_rate", "shift"}
_FOR_NETWORKS = {"n_step", "history"}
_UNUSED = {"network": _FOR_FEATURES | _FOR_ENCODERS, "critic": _FOR_NETWORKS, "gate": _FOR_NETWORKS | _FOR_ENCODERS}
_ON_IMAGES = {"epsilon_start": 0.1, "epsilon_end": 0.03, "epsilon_share": 0.5, "pull_start": 0.1, "pull_end": 0.03}
_WITH_ENCODER = {"encoder_rate": 0.3, "passes": 10, "batch_size": 128}
_ON_IMAGES_WITH_BOXES = {"members": 3, "heads": 2, "passes": 10, "averaging": 0.05, "value_size": 15.0}
_ON_VECTORS = {
    "num_envs": 8,
    "epsilon_start": 0.15,
    "epsilon_end": 0.05,
    "epsilon_share": 0.5,
    "passes": 96,
    "batch_size": 128,
    "heads": 2,
    "layers": 2,
    "hidden": 128,
    "gamma": 0.99,
    "weight_decay": 0.2,
    "averaging": 0.02,
    "shrinkage": 0.01,
    "pull_start": 0.03,
    "value_size": 10.0,
}
_ON_VECTORS_WITH_BOXES = {
    "num_envs": 4,
    "passes": 64,
    "epsilon_start": 0.2,
    "epsilon_end": 0.1,
    "epsilon_share": 1.0,
    "weight_decay": 0.1,
    "pull_start": 0.1,
}


def fused_settings(given: CriticSettings, env: EnvInfo) -> CriticSettings:
    """Return a copy in which every setting that was not given has the default of `fused` for this environment."""
    usual, boxes = (_ON_VECTORS, _ON_VECTORS_WITH_BOXES) if env.is_small_vector else (_ON_IMAGES, _ON_IMAGES_WITH_BOXES)
    if env.action_space.kind == "box":
        usual = usual | boxes
    elif env.kind != "vector" and given.model_dump().get("encoder_rate") != 0:
        usual = usual | _WITH_ENCODER
    return CriticSettings.model_validate(usual | given.model_dump())


def unused_settings(given: CriticSettings, learner: Literal["network", "critic", "gate"]) -> list[str]:
    """List the given keys that only the other kinds of learning read."""
    return sorted(given.model_fields_set & _UNUSED[learner])
