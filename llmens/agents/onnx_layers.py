"""Writing ONNX graphs, and our layers as their nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from llmens.agents import layers as ours
from llmens.core.files import Arrays

Value = str
"""The name of a tensor in a graph."""

_OPSET = 18
_PLAIN_ACTIVATIONS = {
    "ReLU": "Relu",
    "Tanh": "Tanh",
    "LeakyReLU": "LeakyRelu",
    "ELU": "Elu",
    "SELU": "Selu",
    "Sigmoid": "Sigmoid",
}


class Graph:
    """A graph under construction."""

    def __init__(self, opset: int = 0, prefix: str = "") -> None:
        """`opset` is the lowest version that it may have, and `prefix` starts the names of its tensors."""
        self.opset, self._prefix = max(opset, _OPSET), prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> Value:
        """Add an input whose first axis is the batch."""
        self._inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape]))
        return name

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Value:
        """Add a node, and return its first output. An input that is no `Value` is a constant."""
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        results = [f"{self._prefix}{kind}{len(self.nodes)}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def constant(self, given: Any) -> Value:
        """A Python float becomes single precision. An array keeps its type."""
        array = np.asarray(given, np.float32 if type(given) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"{self._prefix}constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.op("Cast", value, to=_element_type(dtype))

    def slice(self, value: Value, start: int, stop: int, axis: int = -1) -> Value:
        return self.op("Slice", value, [start], [stop], [axis])

    def join(self, values: Sequence[Value], axis: int = -1) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def stack(self, values: Sequence[Value]) -> Value:
        """Join tensors along a new axis after the batch."""
        return self.join([self.op("Unsqueeze", value, [1]) for value in values], axis=1)

    def clip(self, value: Value, low: Any, high: Any) -> Value:
        return self.op("Min", self.op("Max", value, low), high)

    def model(self, output: Value, name: str, dtype: Any, shape: Sequence[int]) -> bytes:
        """Return the file of a graph that has this one output."""
        nodes = [*self.nodes, helper.make_node("Identity", [output], [name])]
        result = helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape])
        graph = helper.make_graph(nodes, "policy", self._inputs, [result], self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        oldest = helper.find_min_ir_version_for(opsets)  # so that old releases of ONNX Runtime load the file
        model = helper.make_model(graph, opset_imports=opsets, ir_version=oldest, producer_name="llmens")
        return bytes(model.SerializeToString())


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def write_layers(graph: Graph, layers: Sequence[ours.Layer], weights: Arrays, value: Value) -> list[Value]:
    """Add a network in single precision. Return the input of each of its layers, and last its output."""
    values = [value]
    for place, layer in enumerate(layers):
        values.append(_write_layer(graph, layer, _below(weights, place), values[-1]))
    return values


def _below(weights: Arrays, place: int) -> Arrays:
    own = {name.partition(".")[2]: one for name, one in weights.items() if name.startswith(f"{place}.")}
    return {name: one.astype(np.float32) if one.dtype.kind == "f" else one for name, one in own.items()}


def _write_layer(graph: Graph, layer: ours.Layer, own: Arrays, value: Value) -> Value:
    op = graph.op
    match layer:
        case ours.Linear():
            return op("Gemm", value, own["weight"], own["bias"], transB=1)
        case ours.Conv():
            return op("Conv", value, own["weight"], own["bias"], strides=[layer.stride] * 2)
        case ours.Activation():
            return _write_activation(graph, layer.name, value)
        case ours.Flatten():
            return op("Flatten", value)
        case ours.Divide():
            return op("Div", value, float(layer.by))
        case ours.Standardise():
            return op("Clip", op("Div", op("Sub", value, own["mean"]), own["std"]), -layer.clip, layer.clip)
        case ours.LayerNorm(image=False):
            return op("LayerNormalization", value, own["weight"], own["bias"])
        case ours.LayerNorm():
            centred = op("Sub", value, op("ReduceMean", value, [1, 2, 3]))
            spread = op("Sqrt", op("Add", op("ReduceMean", op("Mul", centred, centred), [1, 2, 3]), 1e-5))
            scaled = op("Mul", op("Div", centred, spread), own["weight"][:, None, None])
            return op("Add", scaled, own["bias"][:, None, None])
        case ours.Lookup():
            above = graph.cast(op("Greater", op("Gather", value, own["features"], axis=1), own["edges"]), np.int64)
            return op("Gather", own["table"], op("ReduceSum", op("Mul", above, own["strides"]), [1], keepdims=0))
        case ours.Gather():
            return op("Gather", op("Flatten", value), own["order"], axis=1)
        case ours.Clip():
            return op("Clip", value, -layer.limit, layer.limit)
        case ours.ToBounds():
            low, high = own["low"], own["high"]
            if layer.squash:
                value = op("Add", op("Mul", op("Tanh", value), (high - low) / 2), (high + low) / 2)
            return graph.clip(value, low, high)
        case ours.Branches():
            branches = enumerate(layer.branches)
            return graph.join([write_layers(graph, one, _below(own, place), value)[-1] for place, one in branches])


def _write_activation(graph: Graph, name: str, value: Value) -> Value:
    op = graph.op
    match name:
        case "GELU":
            return op("Mul", op("Mul", value, 0.5), op("Add", op("Erf", op("Mul", value, 0.5**0.5)), 1.0))
        case "SiLU":
            return op("Mul", value, op("Sigmoid", value))
        case "Mish":
            return op("Mul", value, op("Tanh", op("Softplus", value)))
    return op(_PLAIN_ACTIVATIONS[name], value)
