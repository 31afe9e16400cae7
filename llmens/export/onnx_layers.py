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
Real = type[np.float32] | type[np.float64]

_OPSET = 18
_ONNX_NAMES = {"LeakyReLU": "LeakyRelu", "ELU": "Elu", "SELU": "Selu", "Sigmoid": "Sigmoid"}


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
        """Add a node, and return its last output. An input that is no `Value` is a constant.

        The node has a name, since older releases of ONNX Runtime fail to optimise some graphs of unnamed nodes.
        """
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        results = [f"{self._prefix}{kind}{len(self.nodes)}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, results[-1], **attributes))
        return results[-1]

    def constant(self, given: Any) -> Value:
        """A Python float becomes single precision. An array keeps its type."""
        array = np.asarray(given, np.float32 if type(given) is float else None)
        if array.dtype == np.float64 and array.ndim > 1 and (array.astype(np.float32) == array).all():
            return self.cast(self.constant(array.astype(np.float32)), np.float64)  # which halves the file
        self.constants.append(numpy_helper.from_array(array, f"{self._prefix}constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.op("Cast", value, to=_element_type(dtype))

    def rounded(self, value: Value) -> Value:
        """Round to single precision, and return doubles."""
        return self.cast(self.cast(value, np.float32), np.float64)

    def order(self, value: Value, count: int, *, axis: int = -1, falling: bool = False) -> Value:
        """Return the indices that sort an axis of `count` values. Tied values keep their order."""
        return self.op("TopK", value, [count], axis=axis, largest=int(falling), outputs=2)

    def uniform(self, like: Value) -> Value:
        """Draw a number between 0 and 1, and never either, for each value. Each new session repeats the draws."""
        seed = float(np.random.default_rng(len(self.nodes)).integers(1, 2**24))
        return self.op("RandomUniformLike", like, low=1e-7, high=1 - 1e-7, seed=seed)

    def slice(self, value: Value, start: int, stop: int, axis: int = -1) -> Value:
        return self.op("Slice", value, [start], [stop], [axis])

    def join(self, values: Sequence[Value], axis: int = -1) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def stack(self, values: Sequence[Value]) -> Value:
        """Join tensors along a new axis after the batch."""
        return self.join([self.op("Unsqueeze", value, [1]) for value in values], axis=1)

    def clip(self, value: Value, low: Any, high: Any) -> Value:
        return self.op("Min", self.op("Max", value, low), high)

    def model(self, output: Value, name: str, dtype: Any, shape: Sequence[int], **metadata: str) -> bytes:
        """Return the file of a graph that has this one output."""
        nodes = [*self.nodes, helper.make_node("Identity", [output], [name])]
        result = helper.make_tensor_value_info(name, _element_type(dtype), ["batch", *shape])
        graph = helper.make_graph(nodes, "policy", self._inputs, [result], self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        oldest = helper.find_min_ir_version_for(opsets)  # so that old releases of ONNX Runtime load the file
        model = helper.make_model(graph, opset_imports=opsets, ir_version=oldest, producer_name="llmens")
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def write_layers(graph: Graph, layers: Sequence[ours.Layer], weights: Arrays, value: Value, real: Real) -> list[Value]:
    """Add a network that computes in the type `real`. Return the input of each of its layers, and last its output."""
    values = [value]
    for place, layer in enumerate(layers):
        values.append(_write_layer(graph, layer, _below(weights, place, real), values[-1], real))
    return values


def _below(weights: Arrays, place: int, real: Real) -> Arrays:
    own = {name.partition(".")[2]: one for name, one in weights.items() if name.startswith(f"{place}.")}
    return {name: one.astype(real) if one.dtype.kind == "f" else one for name, one in own.items()}


def _write_layer(graph: Graph, layer: ours.Layer, own: Arrays, value: Value, real: Real) -> Value:
    op = graph.op
    match layer:
        case ours.Linear():
            return op("Gemm", value, own["weight"], own["bias"], transB=1)
        case ours.Conv():
            return op("Conv", value, own["weight"], own["bias"], strides=[layer.stride] * 2)
        case ours.Activation(name="ReLU" | "Tanh"):
            return op(layer.name.title(), value)
        case ours.Activation():  # ONNX Runtime has few of these in double precision
            return graph.cast(_write_activation(graph, layer.name, graph.cast(value, np.float32)), real)
        case ours.Flatten():
            return op("Flatten", value)
        case ours.Divide():
            return op("Div", value, real(layer.by))
        case ours.Standardise():
            return graph.clip(op("Div", op("Sub", value, own["mean"]), own["std"]), real(-layer.clip), real(layer.clip))
        case ours.LayerNorm(image=False):
            return op("LayerNormalization", value, own["weight"], own["bias"])
        case ours.LayerNorm():
            centred = op("Sub", value, op("ReduceMean", value, [1, 2, 3]))
            spread = op("Sqrt", op("Add", op("ReduceMean", op("Mul", centred, centred), [1, 2, 3]), real(1e-5)))
            scaled = op("Mul", op("Div", centred, spread), own["weight"][:, None, None])
            return op("Add", scaled, own["bias"][:, None, None])
        case ours.Lookup():
            above = graph.cast(op("Greater", op("Gather", value, own["features"], axis=1), own["edges"]), np.int64)
            return op("Gather", own["table"], op("ReduceSum", op("Mul", above, own["strides"]), [1], keepdims=0))
        case ours.Gather():
            return op("Gather", op("Flatten", value), own["order"], axis=1)
        case ours.Clip():
            return graph.clip(value, real(-layer.limit), real(layer.limit))
        case ours.ToBounds():
            low, high = own["low"], own["high"]
            if layer.squash:
                value = op("Add", op("Mul", op("Tanh", value), (high - low) / 2), (high + low) / 2)
            return graph.clip(value, low, high)
        case ours.Branches():
            branches = [(one, _below(own, place, real)) for place, one in enumerate(layer.branches)]
            return graph.join([write_layers(graph, one, weights, value, real)[-1] for one, weights in branches])


def _write_activation(graph: Graph, name: str, value: Value) -> Value:
    op = graph.op
    match name:
        case "GELU":
            return op("Mul", op("Mul", value, 0.5), op("Add", op("Erf", op("Mul", value, 0.5**0.5)), 1.0))
        case "SiLU":
            return op("Mul", value, op("Sigmoid", value))
        case "Mish":
            return op("Mul", value, op("Tanh", op("Softplus", value)))
    return op(_ONNX_NAMES[name], value)
