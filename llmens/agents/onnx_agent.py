"""Agents that play from an ONNX graph, which a checkpoint holds together with how to feed it and read it."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import MASKED
from llmens.agents.checkpoint import Checkpoint, OnnxInput
from llmens.agents.functions import as_preferences
from llmens.agents.onnx_model import parse_model
from llmens.agents.stateful import Output, StatefulAgent, Step
from llmens.core.telemetry import switched_off
from llmens.envs.actions import BoxActions
from llmens.envs.config import EnvInfo
from llmens.envs.failures import PlayError, refuse_nan
from llmens.envs.state import EnvState

MIN_PROBABILITY = 1e-38


class OnnxAgent(StatefulAgent):
    """Its constructor raises `ValueError` for a graph that cannot be run."""

    def __init__(self, checkpoint: Checkpoint, env: EnvInfo) -> None:
        assert checkpoint.onnx
        super().__init__(checkpoint.spec)
        self.checkpoint = checkpoint
        self._interface = checkpoint.onnx
        self.is_recurrent = any(one.role == "state" for one in checkpoint.onnx.inputs)
        self._env = env
        self._actions = env.action_space
        self._session = open_session(checkpoint.weights["model"].tobytes())

    def observe(self, previous: Any, env_state: EnvState) -> Any:
        observation = self.checkpoint.spec.preprocessor.advance(previous, env_state)
        refuse_nan(observation, self._env.name, "an ONNX agent")
        return observation

    def act(self, step: Step) -> Output:
        recurrent = [one for one in self._interface.inputs if one.role == "state"]
        output, *states = self.run(step, [self._interface.output, *(one.source for one in recurrent)])
        row = output.reshape(self._interface.batch, -1)[0]
        if self._interface.meaning == "choice" and (row == np.round(row)).all():
            row = row.astype(np.int64)
        elif self._interface.meaning == "probabilities":
            row = np.log(np.maximum(row.astype(np.float64), MIN_PROBABILITY))
        elif isinstance(actions := self._actions, BoxActions):
            if self._interface.meaning == "unit_action":
                row = actions.centre + row * actions.half_range
        else:  # a graph that masks its scores may give minus infinity
            row = np.maximum(row.astype(np.float64), MASKED)
        if (preferences := as_preferences(row, self._actions)) is None:
            raise PlayError(
                f'the output "{self._interface.output}" of an ONNX agent gave {row!s:.80}, which is no action of '
                f"{self._env.name}. Check that its weights are finite, and that it was trained on this environment."
            )
        return Output(preferences, {one.name: new for one, new in zip(recurrent, states, strict=True)} or None)

    def run(self, step: Step, outputs: list[str]) -> list[NDArray[Any]]:
        """Run the graph on one step. A graph with a fixed batch gets that step in every row."""
        weights, values = self.checkpoint.weights, step.observation.ravel()
        if "mean" in weights:
            values = ((values - weights["mean"]) / weights["std"]).clip(-weights["clip"], weights["clip"])
        feeds = {one.name: self._feed(index, one, values, step) for index, one in enumerate(self._interface.inputs)}
        try:
            return [np.asarray(output) for output in self._session.run(outputs, feeds)]
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise PlayError(f"ONNX Runtime failed to run an agent: {_one_line(error)}") from error

    def _feed(self, index: int, given: OnnxInput, values: NDArray[Any], step: Step) -> NDArray[Any]:
        weights = self.checkpoint.weights
        if given.role == "state":
            state = step.state[given.name] if step.state else np.zeros(given.shape, given.dtype)
            return np.reshape(state, given.shape)
        row: NDArray[Any]
        if given.role == "mask":
            row = np.ones(self._actions.size) if step.mask is None else step.mask
        else:
            row = values[weights[f"order.{index}"]]
            if (decoder := weights.get(f"decoder.{index}")) is not None:
                row = row @ decoder
            if given.divisor != 1:
                row = row.astype(np.float32) / np.float32(given.divisor)
        return np.tile(row.astype(given.dtype), self._interface.batch).reshape(given.shape)


def open_session(content: bytes) -> Any:
    """Load a model for the CPU and one thread, with the built-in operators only."""
    parse_model(content)
    with switched_off():
        import onnxruntime

        if os.environ["ORT_DISABLE_TELEMETRY"] == "1":  # it may have started before, or its build ignore the variable
            onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # failures are raised
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise ValueError(
                f"ONNX Runtime cannot load it ({_one_line(error)}). Export it with standard operators only, and an "
                "opset that the installed onnxruntime knows"
            ) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
