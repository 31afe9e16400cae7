"""ONNX files. The graph is kept as it is, beside what its inputs take and what its output means."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import AgentSpec, FileMember, Kind
from llmens.agents.checkpoint import Checkpoint, OnnxInterface, OnnxMeaning
from llmens.agents.onnx_agent import OnnxAgent, open_session, parse_model
from llmens.agents.readers.foreign_files import how_to_set
from llmens.agents.readers.onnx_graph import GraphStructure
from llmens.agents.readers.onnx_inputs import onnx_inputs
from llmens.agents.readers.sources import AgentFiles
from llmens.agents.readers.target_env import TargetEnv
from llmens.agents.stateful import Step
from llmens.core.errors import UserError, did_you_mean
from llmens.envs.actions import ActionSpace, BoxActions
from llmens.envs.config import EnvInfo

_NO_ACTION = r"(state_?)?values?(_estimates?)?|.*(log_?probs?|std|sigma|entropy).*"
_KIND_BY_NAME = {"values": r"q|.*q_?values?|action_values?", "logits": r".*logits?", "probabilities": r".*prob\w*"}
_KIND_BY_OPERATOR = {"Softmax": "probabilities", "LogSoftmax": "logits"}
_SB3_ACTION_LAYER = r"(.+\.)?action_net\.(weight|bias)"
_SB3_SQUASHED_LAYER = r"(.+\.)?(action_net|mu(\.\d+)?)\.(weight|bias)"


def read_onnx(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    path, content = files.agent, files.agent.read_bytes()
    try:
        open_session(content)  # refuses a graph that is not well formed, before its structure is relied on
        graph = GraphStructure(parse_model(content))
    except ValueError as error:
        raise UserError(f"{path} cannot be used: {error}.") from error
    inputs = onnx_inputs(files, graph, member, env)
    view = inputs.view
    traits = AgentSpec(
        kind="values",
        view=view,
        algorithm="onnx",
        input_shape=view.shape(env.info),
        actions=env.info.actions,
        vector_actions=env.info.vector_actions,
        fire_on_new_life=view.kind == "grey",
    )
    interface = OnnxInterface(inputs=inputs.inputs, batch=inputs.batch, output="", meaning="choice")
    weights = inputs.weights | {"model": np.frombuffer(content, np.uint8)}
    provisional = Checkpoint(traits, [], weights, onnx=interface)
    rows = _first_rows(path, provisional, graph.outputs, env.info)
    output = _choose_output(path, graph, rows, member, provisional, env.info)
    kind, meaning = _meaning(path, graph, output, rows[output], member, env.info.action_space)
    _check_action_start(path, member, env.info)
    interface = interface.model_copy(update={"output": output, "meaning": meaning})
    return replace(provisional, traits=traits.model_copy(update={"kind": kind}), onnx=interface)


def _first_rows(path: Path, provisional: Checkpoint, outputs: list[str], env: EnvInfo) -> dict[str, NDArray[Any]]:
    """Run the graph on a blank observation, since the outputs' declared shapes are often left open."""
    assert provisional.onnx and provisional.traits.input_shape
    agent, batch = OnnxAgent(provisional, env), provisional.onnx.batch
    try:
        results = agent.run(Step(agent, np.zeros(provisional.traits.input_shape), None, None, is_first=True), outputs)
    except UserError as error:
        raise UserError(f"{path}: {error}\nUse the environment that it was trained on.") from error
    return {
        name: result.ravel()[: result.size // batch]
        for name, result in zip(outputs, results, strict=True)
        if result.dtype.kind in "biuf" and not result.size % batch
    }


def _is_choice(row: NDArray[Any], actions: ActionSpace) -> bool:
    return actions.kind != "box" and row.size == len(actions.low) and row.dtype.kind != "f"


def _choose_output(
    path: Path,
    graph: GraphStructure,
    rows: dict[str, NDArray[Any]],
    member: FileMember,
    provisional: Checkpoint,
    env: EnvInfo,
) -> str:
    assert provisional.onnx
    actions, inputs = env.action_space, provisional.onnx.inputs
    if member.output is not None and member.output not in rows:
        raise UserError(f'{path} has no output "{member.output}". {did_you_mean(member.output, rows)}')
    named = [member.output] if member.output is not None else []
    names = named or [
        name
        for name in rows
        if name not in [one.source for one in inputs]
        and any(graph.depends_on(name, one.name) for one in inputs if one.role == "observation")
    ]
    fitting = [
        name
        for name in names
        if _is_choice(rows[name], actions)
        or (rows[name].size == actions.size and rows[name].dtype.kind == "f")
        or (rows[name].size == len(actions.low) and (named or len(rows) == 1) and _ends_in_choice(graph, name))
    ]
    if not fitting:
        widths = ", ".join(f'"{name}" has {rows[name].size}' for name in names)
        raise UserError(
            f"{path} has no output that fits {env.name}, whose actions need {actions.size} numbers ({widths}). Use the "
            "environment that it was trained on."
        )
    deterministic = [name for name in fitting if not graph.is_random(name)]
    is_from_sb3 = any(re.fullmatch(_SB3_ACTION_LAYER, weight) for name in names for weight in graph.weights_of(name))
    if len(names) > 1:  # a value or a log-probability has the width of a single continuous action
        deterministic = [
            name for name in deterministic if actions.size > 1 or not re.fullmatch(_NO_ACTION, name.lower())
        ]
        if is_from_sb3:
            deterministic = [
                name for name in deterministic if any("action_net" in one for one in graph.weights_of(name))
            ]
    if not deterministic:
        raise UserError(
            f"{path} draws its actions at random, so that no seed would repeat an episode. Export it with "
            "deterministic=True, or with the logits or the mean action as an output."
        )
    narrower = [
        [name for name in deterministic if _is_choice(rows[name], actions)],
        [name for name in deterministic if re.fullmatch(r"(deterministic_\w*)?actions?", name.lower())],
        [name for name in deterministic if actions.kind == "box" and _has_layer(graph, name, _SB3_SQUASHED_LAYER)],
        deterministic,
    ]
    if only := next((some for some in narrower if len(some) == 1), None):
        return only[0]
    raise UserError(
        f"{path} has several outputs that may be the action or its scores: {', '.join(deterministic)}. Name one, as in "
        f"{how_to_set('output', deterministic[0])}."
    )


def _ends_in_choice(graph: GraphStructure, output: str) -> bool:
    """Some exporters cast the chosen action to a float."""
    return graph.last_operator(output) == "ArgMax"


def _has_layer(graph: GraphStructure, output: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, weight) for weight in graph.last_weights(output))


def _meaning(
    path: Path, graph: GraphStructure, output: str, row: NDArray[Any], member: FileMember, actions: ActionSpace
) -> tuple[Kind, OnnxMeaning]:
    if isinstance(actions, BoxActions):
        return "actions", "unit_action" if _is_in_unit_range(path, graph, output, member, actions) else "action"
    if row.size == len(actions.low) and (row.size != actions.size or row.dtype.kind != "f"):
        return "values", "choice"
    name = output.lower().replace("log_prob", "logit").replace("logprob", "logit")
    by_name = next((kind for kind, pattern in _KIND_BY_NAME.items() if re.fullmatch(pattern, name)), None)
    match member.kind or _KIND_BY_OPERATOR.get(graph.last_operator(output)) or by_name:
        case "values":
            return "values", "scores"
        case "logits":
            return "logits", "scores"
        case "probabilities" if (row >= 0).all() and math.isclose(row.sum(), len(actions.low), rel_tol=1e-2):
            return "logits", "probabilities"
    raise UserError(
        f'{path} gives a number for each action in its output "{output}", which may be Q-values, logits or '
        f"probabilities that sum to 1. Say which, as in {how_to_set('kind', 'values')}, `kind: logits` or "
        "`kind: probabilities`."
    )


def _is_in_unit_range(path: Path, graph: GraphStructure, output: str, member: FileMember, actions: BoxActions) -> bool:
    """Say whether -1 and 1 stand for the action's bounds. The layers of known tools show it; nothing else does."""
    is_bounded = np.isfinite([actions.low, actions.high]).all()
    if member.action_range == "unit" and not is_bounded:
        raise UserError(f"{path} has `action_range: unit`, but the environment's actions have no bounds. Remove it.")
    if member.action_range is not None:
        return member.action_range == "unit"
    if not is_bounded or ((actions.low == -1).all() and (actions.high == 1).all()):
        return False
    if graph.last_operator(output) == "Tanh" and _has_layer(graph, output, _SB3_SQUASHED_LAYER):
        return True
    if _has_layer(graph, output, _SB3_ACTION_LAYER):
        return False
    if output == "deterministic_continuous_actions":  # ML-Agents
        return True
    raise UserError(
        f'{path} does not show the units of its output "{output}". If -1 and 1 stand for the bounds of the actions, as '
        f"after a final tanh, set {how_to_set('action_range', 'unit')}. If it is in the environment's own units, set "
        "`action_range: env`."
    )


def _check_action_start(path: Path, member: FileMember, env: EnvInfo) -> None:
    actions = env.action_space
    if actions.kind != "box" and np.any(actions.to_env(actions.low.astype(int))) and not member.shift_actions:
        raise UserError(
            f"{path} does not show whether it counts its actions from 0, and those of {env.name} start elsewhere. If "
            f"its 0 stands for the first action, set {how_to_set('shift_actions', True)}. Otherwise declare the "
            "action space without a start."
        )
