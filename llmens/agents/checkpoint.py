"""The one checkpoint format, for our learners and for agents read from other tools."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import AgentSpec, Kind
from llmens.agents.layers import Layer
from llmens.core.files import Arrays, read_arrays, write_arrays
from llmens.core.settings import Count, Positive, Settings, omitted, parse
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.wrapping import FindCode, Wrapping
from llmens.rules.rule_set import RuleSet

OnnxMeaning = Literal["choice", "scores", "probabilities", "action", "unit_action"]
"""A discrete action from 0, a number for each, or a continuous action in the environment's units or from -1 to 1."""


class OnnxInput(Settings):
    """One input of an ONNX graph. The weight `order.INDEX` says which of the observation's values it takes."""

    name: str
    dtype: str
    shape: list[Count]
    role: Literal["observation", "mask", "state"] = "observation"
    divisor: Positive = 1.0
    source: str = ""
    """For a recurrent state, the output that gives it for the next step."""


class OnnxInterface(Settings):
    """How to feed and read the ONNX graph whose bytes are the weight `model`."""

    inputs: list[OnnxInput]
    batch: Count
    output: str
    meaning: OnnxMeaning


def imported_spec(env: EnvInfo, kind: Kind, preprocessor: Preprocessor, algorithm: str) -> AgentSpec:
    """Describe another tool's agent for `env`. One that sees grey screens is taken to have had FIRE pressed for it."""
    return AgentSpec(
        kind="actions" if env.action_space.kind == "box" else kind,
        preprocessor=preprocessor,
        algorithm=algorithm,
        input_shape=preprocessor.shape(env),
        actions=env.actions,
        vector_actions=env.vector_actions,
        fire_on_new_life=preprocessor.kind == "grey",
    )


class _Description(Settings):
    """The header of a checkpoint's file, with the keys of the first release."""

    traits: AgentSpec
    layers: list[Layer]
    onnx: OnnxInterface | None = omitted(None)
    controller: RuleSet | None = omitted(None)


class TrainingRecord(NamedTuple):
    """What another tool's file says about the agent's training."""

    returns: NDArray[np.float64]
    """The returns of its last training episodes, oldest first. There may be none."""
    lengths: NDArray[np.float64]
    steps: int
    epsilon: float
    run: str
    """An identifier of the training run, which is empty where unknown."""


@dataclass(frozen=True)
class Checkpoint:
    spec: AgentSpec
    layers: list[Layer]
    weights: Arrays
    """The state dict of `build_network(layers)`."""
    record: TrainingRecord | None = None
    """Only an imported agent whose score is to be checked has a record. It is not saved."""
    onnx: OnnxInterface | None = None
    """An agent that has this plays from an ONNX graph, and has no layers."""
    statistics: Path | None = None
    """The file of VecNormalize statistics that an imported agent was read with. It is not saved."""
    controller: RuleSet | None = None
    """An agent that has this acts by its formulas, and has no layers."""

    def first_layers(self, count: int) -> tuple[list[Layer], Arrays]:
        """Return so many of its layers, and their weights."""
        weights = {name: one for name, one in self.weights.items() if int(name.partition(".")[0]) < count}
        return self.layers[:count], weights

    def with_wrapping(self, wrapping: Wrapping) -> "Checkpoint":
        preprocessor = self.spec.preprocessor.model_copy(update={"wrapping": wrapping})
        return replace(self, spec=self.spec.model_copy(update={"preprocessor": preprocessor}))

    def with_code(self, find_code: FindCode) -> "Checkpoint":
        """Supply the classes of the user's own wrappers, which a loaded checkpoint only names."""
        wrapping = self.spec.preprocessor.wrapping
        return self.with_wrapping(wrapping.with_code(find_code)) if wrapping else self

    def save(self, path: Path) -> None:
        description = _Description(traits=self.spec, layers=self.layers, onnx=self.onnx, controller=self.controller)
        write_arrays(path, "agent", description.model_dump(mode="json", by_alias=True), self.weights)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        stored, weights = read_arrays(path, "agent")
        description = parse(_Description, stored, str(path))
        return cls(
            description.traits, description.layers, weights, onnx=description.onnx, controller=description.controller
        )
