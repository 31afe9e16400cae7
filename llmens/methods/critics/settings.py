"""The sections `search.gate` and `search.fused` of `params.yaml`. docs/parameters.md explains each setting."""

from typing import Annotated

from pydantic import Field

from llmens.core.settings import Count, Positive, Share, SparseSettings
from llmens.envs.config import EnvInfo
from llmens.training.learner import BatchSize, Fraction, NumEnvs

Weight = Annotated[float, Field(ge=0, le=100)]


class CriticSettings(SparseSettings):
    """The defaults are the gate's. `fused_settings` replaces some of them."""

    members: Annotated[Count, Field(ge=2)] = 6
    num_envs: NumEnvs = 16
    warm_up_steps: Annotated[Count, Field(le=20_000)] | None = None
    components: Annotated[Count, Field(le=2048)] = 192
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.1
    epsilon_share: Fraction = 0.1
    replay_size: Annotated[Count, Field(ge=100)] = 1_000_000
    """In steps. Each takes two bytes for each component, in memory and on disk."""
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
    value_size: Weight = 0.0


_FUSED = {"epsilon_start": 0.1, "epsilon_end": 0.03, "epsilon_share": 0.5, "pull_start": 0.1, "pull_end": 0.03}
_FUSED_ON_VECTORS = {
    "components": 32,
    "epsilon_start": 0.3,
    "epsilon_end": 0.05,
    "layers": 2,
    "hidden": 128,
    "gamma": 0.99,
    "weight_decay": 0.01,
    "shrinkage": 0.01,
    "averaging": 0.02,
    "value_size": 5.0,
    "pull_end": 0.01,
}
_FUSED_ON_BOXES = {"members": 3, "heads": 2, "passes": 10, "epsilon_start": 0.1, "averaging": 0.05, "value_size": 15.0}


def fused_settings(given: CriticSettings, env: EnvInfo) -> CriticSettings:
    """Return a copy in which every setting that was not given has the default of `fused` for this environment."""
    for_vectors = _FUSED_ON_VECTORS if env.kind == "vector" else {}
    for_boxes = _FUSED_ON_BOXES if env.action_space.kind == "box" else {}
    return CriticSettings.model_validate({**_FUSED, **for_vectors, **for_boxes, **given.model_dump()})
