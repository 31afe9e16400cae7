"""What an ONNX graph shows about its inputs and outputs, and the small changes that known tools' graphs need."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from llmens.agents.onnx_model import messages_within

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_KEEPING_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


class Declared(NamedTuple):
    name: str
    shape: list[int | None]
    """None stands for an axis of any length."""
    dtype: str


class GraphStructure:
    def __init__(self, model: onnx.ModelProto) -> None:
        """Raise `ValueError` for an input that is no tensor of numbers."""
        self._model, graph = model, model.graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._random = _RANDOM | {one.name for one in model.functions if _RANDOM & _operators(one)}
        self.outputs = [value.name for value in graph.output if value.type.HasField("tensor_type")]
        self.is_ours = model.producer_name == "llmens"
        self.history = next((one.value for one in model.metadata_props if one.key == "history" and self.is_ours), None)
        self.is_rllib = self.outputs[:2] == ["output", "state_outs"]
        if self.is_rllib and "state_ins" not in self.sources("output"):  # a dummy state, which it hands straight back
            self._keep_only("output")
        self.inputs = [_declared(value) for value in graph.input if value.name not in self._constants]

    def content(self) -> NDArray[np.uint8]:
        return np.frombuffer(self._model.SerializeToString(), np.uint8)

    def change_output(self, output: str, operator: str, constant: NDArray[Any], **attributes: int) -> None:
        """Let an output pass through one more operator, whose second input is this constant."""
        graph, before, second = self._model.graph, f"{output}/before", f"{output}/constant"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [before if name == output else name for name in names]
        graph.node.append(helper.make_node("Constant", [], [second], value=numpy_helper.from_array(constant)))
        graph.node.append(helper.make_node(operator, [before, second], [output], **attributes))  # type: ignore[arg-type]
        next(value for value in graph.output if value.name == output).type.tensor_type.ClearField("shape")
        del graph.value_info[:]

    def sources(self, output: str) -> set[str]:
        """Name every value from which an output is computed, also through subgraphs."""
        found, waiting = set(), [output]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                if node := self._producers.get(name):
                    inner = [one for one in messages_within(node) if isinstance(one, onnx.NodeProto)]
                    waiting += [source for one in (node, *inner) for source in one.input]
        return found

    def is_random(self, output: str) -> bool:
        nodes = [self._producers[name] for name in self.sources(output) if name in self._producers]
        return any(self._random & _operators(node) for node in nodes)

    def last_operator(self, output: str) -> str:
        """Name the last operator that changes an output's values."""
        return node.op_type if (node := self._last_node(output)) else ""

    def last_inputs(self, output: str) -> list[str]:
        """Name the inputs of the layer that gives an output, or that comes before its final Tanh."""
        node = self._last_node(output)
        if node and node.op_type == "Tanh":
            node = self._last_node(node.input[0])
        return list(node.input) if node else []

    def divides_by_255(self, name: str) -> bool:
        """Say whether the first thing that is done to an input's values is to divide them by 255."""
        names = {name}
        for node in self._model.graph.node:  # the format lists them in the order in which they run
            if node.input and node.input[0] in names and node.op_type in _KEEPING_VALUES:
                names.update(node.output)
            elif node.op_type in ("Div", "Mul") and node.input[0] in names:
                tensor = self._constants.get(node.input[1])
                factor = 255 if node.op_type == "Div" else 1 / 255
                if tensor is not None and tensor.data_type and np.allclose(numpy_helper.to_array(tensor), factor):
                    return True
        return False

    def _last_node(self, name: str) -> onnx.NodeProto | None:
        while (node := self._producers.get(name)) and node.op_type in _KEEPING_VALUES:
            name = node.input[0]
        return node

    def _keep_only(self, output: str) -> None:
        graph, needed = self._model.graph, self.sources(output)
        for node in [node for node in graph.node if needed.isdisjoint(node.output)]:
            graph.node.remove(node)
        for values in (graph.input, graph.output):
            for value in [value for value in values if value.name not in needed]:
                values.remove(value)
        self.outputs = [output]


def _operators(part: onnx.NodeProto | onnx.FunctionProto) -> set[str]:
    return {one.op_type for one in (part, *messages_within(part)) if isinstance(one, onnx.NodeProto)}


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else np.dtype(object)
    if dtype.kind not in "biuf" or not tensor.HasField("shape"):
        raise ValueError(f'its input "{value.name}" is no tensor of numbers with a declared shape. Export it with one')
    return Declared(
        value.name, [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim], dtype.name
    )
