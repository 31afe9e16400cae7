"""ONNX files. The graph is kept, beside what its inputs take and what its output means."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import FileMember, Kind
from llmens.agents.checkpoint import Checkpoint, OnnxInterface, OnnxMeaning
from llmens.agents.onnx_agent import OnnxAgent, open_session
from llmens.agents.onnx_model import load_model
from llmens.agents.stateful import Step
from llmens.core.errors import UserError, did_you_mean
from llmens.envs.actions import ActionSpace, BoxActions, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.importers.foreign_files import how_to_set
from llmens.importers.onnx_graph import GraphStructure
from llmens.importers.onnx_inputs import provisional_checkpoint
from llmens.importers.sources import AgentFiles
from llmens.importers.target_env import TargetEnv

_KIND_BY_NAME = {"values": r"q|.*q_?values?", "logits": r".*(logit|log_?prob)s?", "probabilities": r".*prob\w*"}
_KIND_BY_OPERATOR = {"Softmax": "probabilities", "LogSoftmax": "logits"}
_SB3_LAST_LAYER = r"(.+\.)?(action_net|mu(\.\d+)?)\.(weight|bias)"


def read_onnx(files: AgentFiles, member: FileMember, env: TargetEnv) -> Checkpoint:
    path, actions = files.agent, env.info.action_space
    try:
        model = load_model(path)
        open_session(model.SerializeToString())  # refuses a graph that is not well formed, before we rely on it
        graph = GraphStructure(model)
    except ValueError as error:
        raise UserError(f"{path} cannot be used: {error}.") from error
    provisional = provisional_checkpoint(files, graph, member, env)
    assert provisional.onnx
    rows = _first_rows(path, provisional, graph.outputs, env.info)
    if graph.is_rllib and actions.kind == "box" and rows["output"].size == 2 * actions.size:
        rows = {"output": rows["output"][: actions.size]}
        graph.change_output("output", "Gather", np.arange(actions.size), axis=-1)  # the mean, without the log std
    output = _choose_output(path, graph, rows, member, provisional.onnx, env.info)
    kind, meaning = _meaning(path, graph, output, rows[output], member, actions)
    if isinstance(actions, MultiDiscreteActions) and np.any(start := np.atleast_1d(actions.start).astype(np.int64)):
        if graph.is_ours:
            graph.change_output(output, "Sub", start)
        elif not member.shift_actions:
            raise UserError(
                f"{path} does not show whether it counts its actions from 0, and those of {env.info.name} start "
                f"elsewhere. If its 0 stands for the first action, set {how_to_set('shift_actions', True)}. Otherwise "
                "declare the action space without a start."
            )
    interface = provisional.onnx.model_copy(update={"output": output, "meaning": meaning})
    spec, weights = provisional.spec.model_copy(update={"kind": kind}), provisional.weights | {"model": graph.content()}
    return Checkpoint(spec, [], weights, onnx=interface, statistics=files.statistics)


def _first_rows(path: Path, provisional: Checkpoint, outputs: list[str], env: EnvInfo) -> dict[str, NDArray[Any]]:
    """Run the graph on a blank observation, since the outputs' declared shapes are often left open."""
    assert provisional.onnx and provisional.spec.input_shape
    agent, batch = OnnxAgent(provisional, env), provisional.onnx.batch
    try:
        results = agent.run(Step(agent, np.zeros(provisional.spec.input_shape), None, None, is_first=True), outputs)
    except UserError as error:
        raise UserError(f"{path}: {error}\nUse the environment that it was trained on.") from error
    return {
        name: result.ravel()[: result.size // batch]
        for name, result in zip(outputs, results, strict=True)
        if result.dtype.kind in "biuf" and not result.size % batch
    }


def _choose_output(
    path: Path,
    graph: GraphStructure,
    rows: dict[str, NDArray[Any]],
    member: FileMember,
    interface: OnnxInterface,
    env: EnvInfo,
) -> str:
    """Take the output that the setting names, or else the only one that can be the action or its scores."""
    actions, states = env.action_space, [one.source for one in interface.inputs]
    if member.output is not None and member.output not in rows:
        raise UserError(f'{path} has no output "{member.output}". {did_you_mean(member.output, rows)}')
    observed = {one.name for one in interface.inputs if one.role == "observation"}
    names = (
        [member.output]
        if member.output
        else [one for one in rows if one not in states and graph.sources(one) & observed]
    )
    if not member.output and any(
        re.fullmatch(_SB3_LAST_LAYER, one) for name in names[:1] for one in graph.sources(name)
    ):
        names = names[:1]  # Stable-Baselines3 gives the action first, and then a value and a log-probability
    choices = [
        name
        for name in names
        if actions.kind != "box"
        and rows[name].size == len(actions.low)
        and (rows[name].dtype.kind != "f" or graph.last_operator(name) == "ArgMax")
    ]
    fitting = [name for name in names if name in choices or rows[name].size == actions.size]
    if not fitting:
        widths = ", ".join(f'"{name}" has {rows[name].size}' for name in names)
        raise UserError(
            f"{path} has no output that fits {env.name}, whose actions need {actions.size} numbers ({widths}). Use the "
            "environment that it was trained on."
        )
    if not (deterministic := [name for name in fitting if not graph.is_random(name)]):
        raise UserError(
            f"{path} draws its actions at random, so that no seed would repeat an episode. Export it with "
            "deterministic=True, or with the logits or the mean action as an output."
        )
    likely = [name for name in deterministic if name in choices or re.fullmatch(r"(deterministic_\w*)?actions?", name)]
    if len(likely) == 1 or len(fitting) == 1 or (len(deterministic) == 1 and actions.size > 1):
        return (likely or deterministic)[0]
    raise UserError(
        f"{path} has several outputs that may be the action or its scores: {', '.join(fitting)}. Name one, as in "
        f"{how_to_set('output', deterministic[0])}."
    )


def _meaning(
    path: Path, graph: GraphStructure, output: str, row: NDArray[Any], member: FileMember, actions: ActionSpace
) -> tuple[Kind, OnnxMeaning]:
    if isinstance(actions, BoxActions):
        return "actions", "unit_action" if _is_in_unit_range(path, graph, output, member, actions) else "action"
    if row.size == len(actions.low) and (row.size != actions.size or row.dtype.kind != "f"):
        return "values", "choice"
    by_name = next((kind for kind, pattern in _KIND_BY_NAME.items() if re.fullmatch(pattern, output.lower())), None)
    match (
        member.kind or _KIND_BY_OPERATOR.get(graph.last_operator(output)) or ("logits" if graph.is_rllib else by_name)
    ):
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
    """Say whether -1 and 1 stand for the action's bounds. The graphs of known tools show it; nothing else does."""
    is_bounded = np.isfinite([actions.low, actions.high]).all()
    if member.action_range == "unit" and not is_bounded:
        raise UserError(f"{path} has `action_range: unit`, but the environment's actions have no bounds. Remove it.")
    if member.action_range is not None:
        return member.action_range == "unit"
    if graph.is_ours or not is_bounded or ((actions.low == -1).all() and (actions.high == 1).all()):
        return False
    if graph.is_rllib or output == "deterministic_continuous_actions":  # the second is of ML-Agents
        return True
    layer = next(filter(None, (re.fullmatch(_SB3_LAST_LAYER, one) for one in graph.last_inputs(output))), None)
    if layer and (graph.last_operator(output) == "Tanh" or layer[2] == "action_net"):
        return graph.last_operator(output) == "Tanh"
    raise UserError(
        f'{path} does not show the units of its output "{output}". If -1 and 1 stand for the bounds of the actions, as '
        f"after a final tanh, set {how_to_set('action_range', 'unit')}. If it is in the environment's own units, set "
        "`action_range: env`."
    )
