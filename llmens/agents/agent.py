"""The protocol of agents, the entries of a pool that name them, and whether an agent fits an environment."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BeforeValidator, Field, JsonValue

from llmens.core.errors import UserError
from llmens.core.settings import Count, Name, Settings, listed, omitted
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.wrapping import user_references

Preferences = NDArray[np.float64]
"""An agent's outputs, of whichever `Kind`: Q-values, logits or continuous actions."""
FeaturesAndPreferences = tuple[list[NDArray[Any]], Preferences]
"""Features, as arrays of [batch, values], and the preferences that follow from them."""
Kind = Literal["values", "logits", "actions"]
"""What an agent gives: a value or a logit for each discrete choice, or a continuous action itself."""
MASKED = -1e30
"""The preference for an action that is not allowed. It is finite, so that combiners can add and subtract it."""


class AgentSpec(Settings):
    """What an agent's numbers mean, and what it was trained on. None stands for unknown."""

    kind: Kind
    preprocessor: Preprocessor = Field(
        validation_alias=AliasChoices("preprocessor", "view"), serialization_alias="view"
    )
    algorithm: str
    input_shape: list[int] | None = None
    """The shape of an observation after preprocessing."""
    actions: int | None = None
    vector_actions: dict[str, JsonValue] | None = omitted(None)
    """The `Box` or `MultiDiscrete` actions that its outputs stand for, as in `EnvInfo`."""
    sticky: float | None = None
    """On Atari, the probability that the emulator repeats the last action."""
    frame_skip: int | None = None
    fire_on_new_life: bool = False
    """It was trained behind a wrapper that pressed FIRE at the start of each life, so it never learnt to serve."""


class Agent(Protocol):
    @property
    def spec(self) -> AgentSpec: ...

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        """Return an array [batch, actions] for observations that `spec.preprocessor` has preprocessed."""


_PREPROCESSORS = {
    "vector": ("raw", "vector"),
    "image": ("raw", "image", "grey"),
    "atari": ("raw", "image", "grey", "vector"),
}
"""The kinds of preprocessor that work on each kind of environment."""


def check_compatible(name: str, spec: AgentSpec, env: EnvInfo) -> list[str]:
    """Refuse an agent that cannot play `env`. Return notices of differences that may only cost it some score."""
    cure = "Use the environment that it was trained on, with the same env_kwargs."
    if (spec.kind == "actions") != (env.action_space.kind == "box"):
        own, other = ("continuous", "discrete") if spec.kind == "actions" else ("discrete", "continuous")
        raise UserError(f"{name} takes {own} actions, but those of {env.name} are {other}. {cure}")
    if spec.actions not in (None, env.actions):
        raise UserError(f"{name} chooses among {spec.actions} actions, but {env.name} has {env.actions}. {cure}")
    if spec.vector_actions not in (None, env.vector_actions):
        raise UserError(f"{name} was trained on other actions than {env.name}'s: {spec.vector_actions!s:.200}. {cure}")
    if spec.preprocessor.wrapping and not spec.preprocessor.wrapping.fits(env):
        raise UserError(f"{name} has wrappers for other observations than {env.name}'s. {cure}")
    shape = (
        spec.preprocessor.shape(env)
        if spec.preprocessor.kind in _PREPROCESSORS[spec.preprocessor.observed(env).kind]
        else None
    )
    if shape is None or spec.input_shape not in (None, shape):
        wanted = f"observations of shape {spec.input_shape}" if spec.input_shape else f"{spec.preprocessor.kind} input"
        raise UserError(f"{name} takes {wanted}, but {env.name} gives shape {env.shape}. {cure}")
    if env.frame_skip is not None and spec.frame_skip not in (None, env.frame_skip):
        raise UserError(
            f"{name} was trained with a frame skip of {spec.frame_skip}, but this {env.name} has {env.frame_skip}. "
            f'Use "ALE/{env.name}-v5" with env_kwargs: {{frameskip: {spec.frame_skip}}}.'
        )
    if env.sticky is not None and spec.sticky not in (None, env.sticky):
        return [
            f"{name} was trained with sticky actions at {spec.sticky:g} and plays with {env.sticky:g}, so its score "
            f"may differ from a published one. To match it, set env_kwargs: "
            f"{{repeat_action_probability: {spec.sticky:.2f}}}."
        ]
    return []


class FileMember(Settings):
    """An agent's file, and the settings that say what the file leaves open. `docs/agents.md` describes each."""

    file: str
    name: Name = "_"
    """`_` means that none was given, and is replaced when the pool is expanded."""
    statistics: str | None = omitted(None)
    """The path of the agent's VecNormalize statistics, or `none`."""
    frame_stack: Count | None = omitted(None)
    padding: Literal["zeros", "repeat"] | None = omitted(None)
    observation_wrappers: Annotated[list[str], BeforeValidator(listed)] | None = omitted(None)
    """Wrappers for this agent alone, from the inside out. They take the place of those that its config.yml names."""
    shift_actions: bool = omitted(False)
    check_bounds: bool = omitted(True)
    check_config: bool = omitted(True)
    check_score: bool = omitted(True)
    output: str | None = omitted(None)
    """This and the next four say what an ONNX file leaves open. Other files ignore them."""
    kind: Literal["values", "logits", "probabilities"] | None = omitted(None)
    action_range: Literal["unit", "env"] | None = omitted(None)
    pixel_range: Literal[1, 255] | None = omitted(None)
    inputs: dict[str, str] = omitted({})
    optional: bool = omitted(False)
    """Whether it is left out with a notice, and not refused, if it cannot be used or repeats another member."""
    screen: bool = omitted(False)
    """Whether it must survive the screening of many checkpoints in order to play."""

    @property
    def is_controller(self) -> bool:
        return self.file.lower().endswith((".yaml", ".yml"))

    @property
    def references(self) -> list[str]:
        """The `module:Class` of each of its wrappers that is the user's code."""
        return user_references(self.observation_wrappers or [])


class FunctionMember(Settings):
    function: str
    kind: Kind = "values"
    name: Name = "_"
