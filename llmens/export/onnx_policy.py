"""A whole policy as an ONNX graph, with a selector that is a pure function of the observation: a critic or a table."""

import numpy as np
from torch import nn

from llmens.agents.agent import MASKED
from llmens.envs.actions import BoxActions
from llmens.export.onnx_actors import NotExactError, OnnxPolicy, PolicyWriter
from llmens.export.onnx_formula import FormulaWriter
from llmens.export.onnx_layers import Graph, Value, write_layers
from llmens.methods.critics.continuous import ACTION_SCALE, ContinuousCritic
from llmens.methods.critics.critic import mlp_layers
from llmens.methods.critics.discrete import OTHERS_PULL, DiscreteCritic, GateCritic
from llmens.methods.critics.policy import CriticSelector
from llmens.methods.tables import TableSelector
from llmens.policies.policy import Policy
from llmens.situations.features import CLIP
from llmens.situations.labellers.cluster import ClusterLabeller
from llmens.situations.labellers.rules import RulesLabeller


def write_policy(policy: Policy, dtype: str = "float32", *, draws: bool = False) -> OnnxPolicy:
    """Write the graph, or raise `NotExactError`. It takes images as uint8, and other observations as `dtype`."""
    writer = PolicyWriter(policy, dtype, draws=draws)
    match policy.selector:
        case None:
            outputs = writer.actor(policy.actors[0])
        case TableSelector() as table:
            outputs = _write_table(table, writer)
        case CriticSelector() as critic:
            outputs = _write_critic(critic, writer)
        case _:
            raise NotExactError("who acts depends on more than the observation")
    return OnnxPolicy(writer.model(outputs), writer.inputs, draws)


def _write_table(selector: TableSelector, writer: PolicyWriter) -> Value:
    """Every actor is computed, and the label picks one. Where no rule holds, the first acts."""
    labeller, table, graph, op = selector.labeller, selector.table, writer.graph, writer.graph.op
    if table.interval > 1:
        raise NotExactError(f"it keeps an actor for {table.interval} steps")
    if isinstance(labeller, RulesLabeller):
        formulas = FormulaWriter(graph, writer.state, labeller.rule_set.with_constants)
        conditions = [formulas.condition(rule.when) for rule in labeller.rule_set.rules]
    elif isinstance(labeller, ClusterLabeller) and labeller.features is None:
        point = op("Div", op("Sub", writer.state, labeller.mean), labeller.deviation)
        point = op("Unsqueeze", graph.clip(point, np.float64(-CLIP), np.float64(CLIP)), [1])
        nearest = op("ArgMin", op("ReduceSumSquare", op("Sub", point, labeller.centres), [2], keepdims=0), axis=1)
        conditions = [op("Equal", nearest, situation) for situation in range(len(labeller.centres))]
    else:
        raise NotExactError("its labeller is code, or looks at frames")
    actors = {place: writer.actor(writer.actors[place]) for place in sorted({0, *table.actors})}
    outputs = actors[0]
    for condition, place in reversed(list(zip(conditions, table.actors, strict=True))):
        outputs = op("Where", condition, actors[place], outputs)
    return outputs


def _write_critic(selector: CriticSelector, writer: PolicyWriter) -> Value:
    """Follow `CriticSelector.inputs`, and then the critic's `choose`."""
    graph, op, critic, space = writer.graph, writer.graph.op, selector.critic, selector.pool.env.action_space
    members = [writer.member(name) for name in selector.members]
    features = [writer.state] if selector.pool.env.kind == "vector" else []
    features += [layer for one in members for layer in one.features[-1:]]
    features += [layer for one in members for layer in one.features[:-1]]
    if selector.variables:
        formulas = FormulaWriter(graph, writer.state, selector.variables.variables)
        features.append(formulas.network_inputs(selector.variables))
    features = [graph.rounded(one) for one in features]
    proposals = graph.stack([one.preferences for one in members])
    if isinstance(space, BoxActions):
        low, high = ((end - space.centre) / space.unit for end in (space.low, space.high))
        proposals = graph.rounded(graph.clip(op("Div", op("Sub", proposals, space.centre), space.unit), low, high))
    else:
        proposals = writer.greedy(proposals)
    if selector.reads_proposals or not features:
        marked = op("Where", op("Unsqueeze", writer.masks, [1]), proposals, -np.ones(1)) if writer.masks else proposals
        features.append(op("Flatten", marked))
    if selector.encoder:
        member, network = selector.encoder
        features.append(graph.rounded(writer.encoded(member, network.checkpoint)))
    inputs = graph.join(features)
    if isinstance(critic, DiscreteCritic):
        return _discrete_choice(critic, writer, inputs, proposals)
    assert isinstance(critic, ContinuousCritic) and isinstance(space, BoxActions)
    correction = op("Mul", op("Tanh", _network(graph, critic.networks["correction"], inputs)), np.float64(critic.bound))
    candidates = [op("Gather", proposals, place, axis=1) for place in range(len(members))]
    candidates.append(graph.clip(op("Add", candidates[0], correction), low, high))
    return op("Add", op("Mul", _continuous_choice(critic, graph, inputs, candidates), space.unit), space.centre)


def _discrete_choice(critic: DiscreteCritic, writer: PolicyWriter, features: Value, proposed: Value) -> Value:
    graph, op, env = writer.graph, writer.graph.op, writer.pool.env
    outputs = op("ReduceMean", graph.stack([_network(graph, head, features) for head in critic.heads]), [1], keepdims=0)
    advantages = graph.slice(outputs, 1, 1 + env.actions)
    advantages = writer.by_part(lambda part, _: op("Sub", part, op("ReduceMean", part, [1])), advantages)
    by_others = op("Mul", op("ReduceMax", proposed, [1], keepdims=0), np.float64(OTHERS_PULL))
    pulls = op("Mul", op("Max", op("Gather", proposed, 0, axis=1), by_others), np.float64(critic.pull))
    merits = op("Add", advantages, pulls)  # the state's value is left out, since it adds the same to every action
    if not isinstance(critic, GateCritic):
        return writer.greedy(writer.masked(merits, MASKED))
    totals = op("ReduceSum", op("Mul", proposed, op("Unsqueeze", merits, [1])), [2], keepdims=0)
    return _take_best(graph, proposed, op("Div", totals, op("ReduceSum", proposed, [2], keepdims=0)))


def _continuous_choice(critic: ContinuousCritic, graph: Graph, features: Value, candidates: list[Value]) -> Value:
    """Each head values all candidates in one pass, as rows of [batch * candidates, inputs]."""
    op, count = graph.op, len(candidates)
    stacked, best = graph.stack(candidates), op("Unsqueeze", candidates[0], [1])
    repeated = op("Tile", op("Unsqueeze", features, [1]), [1, count, 1])
    rows = op("Flatten", graph.join([repeated, op("Mul", op("Sub", stacked, best), np.float64(ACTION_SCALE))]), axis=2)
    values = [op("Reshape", _network(graph, head, rows), [-1, count]) for head in critic.heads]
    leads = op("Min", *(op("Sub", own, graph.slice(own, 0, 1)) for own in values))
    return _take_best(graph, stacked, op("Sub", leads, np.array([0, *[critic.pull] * (count - 2), 0], np.float64)))


def _take_best(graph: Graph, candidates: Value, merits: Value) -> Value:
    """[batch, candidates, outputs] and [batch, candidates] -> [batch, outputs]. A tie goes to the first."""
    return graph.op("GatherND", candidates, graph.op("ArgMax", merits, axis=1), batch_dims=1)


def _network(graph: Graph, network: nn.Sequential, inputs: Value) -> Value:
    linear = [module for module in network if isinstance(module, nn.Linear)]
    layers = mlp_layers([linear[0].in_features, *(module.out_features for module in linear)])
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return write_layers(graph, layers, weights, inputs, np.float64)[-1]
