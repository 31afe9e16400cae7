"""The graph of an ONNX agent as a part of another graph. It is fed and read as `OnnxAgent` does."""

import numpy as np
import onnx
from onnx import compose, helper, inliner, version_converter

from llmens.agents.agent import MASKED
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.functions import UNCHOSEN
from llmens.agents.onnx_agent import MIN_PROBABILITY
from llmens.agents.onnx_model import parse_model
from llmens.envs.actions import ActionSpace, BoxActions, MultiDiscreteActions
from llmens.export.onnx_layers import Graph, Value


def opset_of(checkpoint: Checkpoint) -> int:
    imports = parse_model(checkpoint.weights["model"].tobytes()).opset_import
    return max((one.version for one in imports if one.domain in ("", "ai.onnx")), default=0)


def embed_agent(
    graph: Graph, checkpoint: Checkpoint, space: ActionSpace, observation: Value, masks: Value | None
) -> Value:
    """Return the preferences of an agent without recurrent state. Raise `RuntimeError` if its opset cannot be raised.

    Its graph may have a fixed batch or none, so a `Scan` runs it on one row at a time.
    """
    assert checkpoint.onnx
    op, weights = graph.op, checkpoint.weights
    values = op("Flatten", observation)
    if "mean" in weights:
        mean, std, clip = (weights[name].astype(np.float32) for name in ("mean", "std", "clip"))
        values = graph.clip(op("Div", op("Sub", values, mean), std), -clip, clip)
    rows = [values, masks] if masks else [values]
    body = _row_graph(checkpoint, space, f"agent{len(graph.nodes)}/", graph.opset, has_mask=bool(masks))
    outputs = op("Scan", *rows, body=body, num_scan_inputs=len(rows))
    meaning = checkpoint.onnx.meaning
    if isinstance(space, BoxActions):
        centre, half_range, low, high = np.array([space.centre, space.half_range, space.low, space.high], np.float32)
        outputs = op("Add", op("Mul", outputs, half_range), centre) if meaning == "unit_action" else outputs
        return graph.clip(outputs, low, high)
    assert isinstance(space, MultiDiscreteActions)
    if meaning == "choice":
        choices = np.concatenate([np.arange(count, dtype=np.float32) for count in space.counts])
        by_choice = op("Gather", outputs, np.repeat(np.arange(len(space.counts)), space.counts), axis=1)
        return op("Where", op("Equal", by_choice, choices), 0.0, UNCHOSEN)
    return op("Log", op("Max", outputs, MIN_PROBABILITY)) if meaning == "probabilities" else op("Max", outputs, MASKED)


def _row_graph(
    checkpoint: Checkpoint, space: ActionSpace, prefix: str, opset: int, *, has_mask: bool
) -> onnx.GraphProto:
    interface, weights, body = checkpoint.onnx, checkpoint.weights, Graph(prefix=prefix)
    assert interface
    model = inliner.inline_local_functions(parse_model(weights["model"].tobytes()))
    model = model if opset_of(checkpoint) == opset else version_converter.convert_version(model, opset)
    theirs, op = compose.add_prefix_graph(model.graph, f"{prefix}own/"), body.op
    inputs = [helper.make_tensor_value_info(f"{prefix}values", onnx.TensorProto.FLOAT, None)]
    inputs += [helper.make_tensor_value_info(f"{prefix}mask", onnx.TensorProto.BOOL, None)] * has_mask
    for index, given in enumerate(interface.inputs):
        if given.role == "mask":
            row = inputs[1].name if has_mask else body.constant(np.ones(space.size, bool))
        else:
            row = op("Gather", inputs[0].name, weights[f"order.{index}"].astype(np.int64).ravel())
            if (decoder := weights.get(f"decoder.{index}")) is not None:
                row = op("MatMul", row, decoder.astype(np.float32))
            row = op("Div", row, float(given.divisor))
        feed = op(
            "Reshape", op("Tile", body.cast(row, given.dtype), [interface.batch]), np.array(given.shape, np.int64)
        )
        body.nodes.append(helper.make_node("Identity", [feed], [f"{prefix}own/{given.name}"]))
    body.nodes += theirs.node
    output = op("Reshape", body.cast(f"{prefix}own/{interface.output}", np.float32), [interface.batch, -1])
    first_row = helper.make_tensor_value_info(op("Gather", output, 0), onnx.TensorProto.FLOAT, None)
    return helper.make_graph(body.nodes, prefix, inputs, [first_row], [*body.constants, *theirs.initializer])
