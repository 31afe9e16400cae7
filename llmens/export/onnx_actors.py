"""A policy as one ONNX graph, which follows `Policy.act` in its steps and in its precision.

Networks on images compute in single precision, and all else in double.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import MASKED
from llmens.agents.checkpoint import Checkpoint
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.envs.pixels import GREY_WEIGHTS, area_weights
from llmens.envs.preprocessing import LARGEST_VALUE, LastAxisPreprocessor, Preprocessor
from llmens.export.onnx_embedding import embed_agent, opset_of
from llmens.export.onnx_formula import FormulaWriter
from llmens.export.onnx_layers import Graph, Real, Value, write_layers
from llmens.policies.policy import Actor, Policy, consulted
from llmens.rules.controller import Controller
from llmens.rules.rule_set import RuleSet


class NotExactError(Exception):
    """No graph plays as this policy does. The message gives the cause as a clause, such as "it calls an LLM"."""


class OnnxInputs(NamedTuple):
    """What the caller of a graph must feed it."""

    env: EnvInfo
    history: Preprocessor
    """Its `stack`, `pad`, `fill` and `max_pool` say which observations make the input `observation`."""
    takes_new_life: bool
    dtype: str

    @property
    def is_flattened(self) -> bool:
        """Whether observations are given as `gymnasium.spaces.flatten` makes them."""
        return self.env.space["type"] != "box"

    @property
    def one_shape(self) -> list[int]:
        space: dict[str, Any] = self.env.space
        return self.env.shape if self.is_flattened else list(space["shape"])

    @property
    def shape(self) -> list[int]:
        """The shape of `observation` without the batch."""
        return [self.history.stack] * (self.history.stack > 1) + self.one_shape

    @property
    def example_action(self) -> NDArray[Any]:
        """One row of the output. For discrete actions it is the lowest."""
        space = self.env.action_space
        action = space.to_env(space.likeliest(np.zeros((1, space.size)), None)[0])
        return np.asarray(action, None if isinstance(space, BoxActions) else np.int64)


class OnnxPolicy(NamedTuple):
    model: bytes
    inputs: OnnxInputs
    draws: bool
    """Whether it explores, samples and breaks ties at random. If not, it acts as `deterministic` does."""


class MemberValues(NamedTuple):
    features: list[Value]
    """As `NetworkAgent.forward` gives them."""
    preferences: Value
    """[batch, actions]."""


class PolicyWriter:
    """It adds a policy's members and combiners to one graph. Each member and each preprocessing is written once."""

    def __init__(self, policy: Policy, dtype: str, *, draws: bool) -> None:
        self.pool, self.actors = policy.pool, policy.actors
        self._draws, self._epsilon = draws, policy.epsilon * draws
        self._names = consulted(policy.actors, self.pool.agents)
        self._checkpoints = {name: self._checkpoint_of(name) for name in self._names}
        self._preprocessors = {name: self._preprocessor_of(name) for name in self._names}
        self.graph = Graph(max((opset_of(one) for one in self._checkpoints.values() if one.onnx), default=0))
        self._members: dict[str, MemberValues] = {}
        self._preprocessed: dict[Preprocessor, Value] = {}
        env, history = self.pool.env, _shared_history(list(self._preprocessors.values()))
        dtype = dtype if env.kind == "vector" else "uint8"
        self.inputs = OnnxInputs(env, history, self.pool.watches_lives(self._names), dtype)
        self._observation = self.graph.input("observation", self.inputs.dtype, self.inputs.shape)
        self.masks = self.graph.input("action_masks", bool, [env.actions]) if env.masked else None
        self._new_life = self.graph.input("new_life", bool, []) if self.inputs.takes_new_life else None

    def _checkpoint_of(self, name: str) -> Checkpoint:
        checkpoint: Checkpoint | None = getattr(self.pool.agents[name], "checkpoint", None)
        if checkpoint is None:
            raise NotExactError(f"the member {name} is code")
        if checkpoint.onnx and any(one.role == "state" for one in checkpoint.onnx.inputs):
            raise NotExactError(f"the member {name} is recurrent")
        return checkpoint

    def _preprocessor_of(self, name: str) -> Preprocessor:
        [preprocessor] = self.pool.preprocessors([name]).values()
        preprocessor = self._checkpoints[name].spec.preprocessor if self._checkpoints[name].onnx else preprocessor
        if preprocessor.wrapping:
            raise NotExactError(f"the member {name} has observation wrappers of its own")
        if preprocessor.kind == "vector" and self.pool.env.kind != "vector":
            raise NotExactError(f"the member {name} reads the game's RAM")
        return preprocessor

    @cached_property
    def state(self) -> Value:
        """The latest observation of a vector environment, as [batch, values]."""
        if self.pool.env.kind != "vector":
            raise NotExactError("it reads the game's RAM")
        return self._preprocess(Preprocessor(kind="vector"))

    def member(self, name: str) -> MemberValues:
        if name not in self._members:
            self._members[name] = self._write_member(name)
        return self._members[name]

    def _write_member(self, name: str) -> MemberValues:
        graph, op, env, checkpoint = self.graph, self.graph.op, self.pool.env, self._checkpoints[name]
        layers, observation = checkpoint.layers, self._preprocess(self._preprocessors[name])
        real: Real = np.float64 if self._preprocessors[name].kind == "vector" else np.float32
        *inputs, preferences = write_layers(graph, layers, checkpoint.weights, observation, real)
        if checkpoint.controller:
            preferences = self._controlled(checkpoint.controller)
        if checkpoint.onnx:
            observation = graph.cast(observation, np.float32)
            try:
                preferences = embed_agent(graph, checkpoint, env.action_space, observation, self.masks)
            except RuntimeError:
                raise NotExactError(f"the graph of {name} cannot be raised to opset {graph.opset}") from None
        preferences = graph.cast(preferences, np.float64)
        if self._new_life and self.pool.watches_lives([name]):
            fires = op("And", op("Unsqueeze", self._new_life, [1]), np.arange(env.actions) == env.fire_action)
            preferences = op("Where", fires, op("Add", op("ReduceMax", preferences, [1]), np.float64(100)), preferences)
        weighted = [place for place, layer in enumerate(layers) if layer.op in ("linear", "conv")]
        features = [inputs[place] for place in weighted[1:] if layers[place].op == "linear"]
        return MemberValues(features, self.masked(preferences, MASKED))

    def encoded(self, member: str, encoder: Checkpoint) -> Value:
        """Return the outputs of a network on the images that this member sees."""
        images = self._preprocess(self._preprocessors[member])
        return write_layers(self.graph, encoder.layers, encoder.weights, images, np.float32)[-1]

    def _controlled(self, rule_set: RuleSet) -> Value:
        formulas = FormulaWriter(self.graph, self.state, rule_set.with_constants)
        controller = Controller(rule_set, self.pool.env.action_space)
        return self.masked(formulas.preferences(controller, lambda name: self.member(name).preferences), MASKED)

    def masked(self, scores: Value, forbidden: float) -> Value:
        return self.graph.op("Where", self.masks, scores, np.float64(forbidden)) if self.masks else scores

    def actor(self, actor: Actor) -> Value:
        """Return [batch, actions]: a continuous action, or the actions' odds. Without draws only their order counts."""
        if actor.kind not in ("member", "committee", "controller"):
            raise NotExactError("it acts at random")
        if actor.function:
            raise NotExactError(f"the combiner {actor.name} is code")
        op, space = self.graph.op, self.pool.env.action_space
        temperatures = dict(zip(self.pool.agents, self.pool.temperatures(actor.temperature or 1.0), strict=True))
        if actor.kind == "committee":
            names = actor.members or self._names
            stacked = self.graph.stack([self.member(name).preferences for name in names])
            if isinstance(space, BoxActions):
                return self._blend(actor, stacked, len(names))
            own = np.array([[temperatures[name]] for name in names])
            return self.by_part(lambda part, size: self._combine(actor, part, size, own), stacked)
        preferences = self._controlled(actor.controller) if actor.controller else self.member(actor.name).preferences
        if not self._draws or (isinstance(space, BoxActions) and not actor.temperature):
            return preferences
        if not actor.temperature:
            return self.greedy(preferences)
        if isinstance(space, BoxActions):  # the Box-Muller transform
            radius = op("Sqrt", op("Mul", op("Log", self.graph.uniform(preferences)), np.float64(-2)))
            normal = op("Mul", radius, op("Sin", op("Mul", self.graph.uniform(preferences), np.float64(math.tau))))
            return op("Add", preferences, op("Mul", normal, actor.temperature * space.half_range))
        return self.by_part(lambda part, _: op("Softmax", op("Div", part, temperatures[actor.name])), preferences)

    def by_part(self, function: Callable[[Value, int], Value], scores: Value) -> Value:
        """Apply a function to the scores of each part of the action and to their number, and join the results."""
        space = self.pool.env.action_space
        assert isinstance(space, MultiDiscreteActions)
        parts = [self.graph.slice(scores, one.start, one.stop) for one in space.parts] if space.parts[1:] else [scores]
        return self.graph.join(list(map(function, parts, space.counts)))

    def greedy(self, scores: Value) -> Value:
        """Return 1 where a score is the highest of its part, and otherwise 0."""
        return self.by_part(lambda part, _: self._is_highest(part), scores)

    def _is_highest(self, scores: Value) -> Value:
        return self.graph.cast(self.graph.op("Equal", scores, self.graph.op("ReduceMax", scores, [-1])), np.float64)

    def _drawn(self, odds: Value) -> Value:
        """Return scores whose highest falls on each action in proportion to its odds, by the Gumbel-max trick."""
        return self.graph.op("Div", odds, self.graph.op("Neg", self.graph.op("Log", self.graph.uniform(odds))))

    def _combine(self, actor: Actor, preferences: Value, size: int, temperatures: NDArray[np.float64]) -> Value:
        """[batch, members, size] -> [batch, size], as `combiners.combine` does."""
        graph, op, name = self.graph, self.graph.op, actor.name

        def total(terms: Value) -> Value:
            return op("ReduceSum", terms, [1], keepdims=0)

        if name == "rank_vote":
            places = [graph.order(graph.order(preferences, size, falling=way), size) for way in (False, True)]
            return self._is_highest(total(graph.cast(op("Sub", *places), np.float64)))
        if name == "majority_vote" or (name == "sampled_vote" and not self._draws):
            votes = self._is_highest(preferences)
            return self._is_highest(total(op("Div", votes, op("ReduceSum", votes, [-1]))))
        logits = op("Div", preferences, temperatures)
        if name == "boltzmann_multiply":
            return op("Softmax", total(logits))
        if name == "sampled_vote":
            return self._is_highest(total(self._is_highest(self._drawn(op("Softmax", logits)))))
        added = total(op("Softmax", logits))
        if name == "boltzmann_average":
            return op("Softmax", op("Div", added, np.float64(len(temperatures) * (actor.temperature or 1))))
        return self._is_highest(added) if name == "aggregation" else added

    def _blend(self, actor: Actor, actions: Value, count: int) -> Value:
        graph, op = self.graph, self.graph.op
        if actor.name == "median_action":
            middle = graph.slice(graph.order(actions, count, axis=1), (count - 1) // 2, count // 2 + 1, axis=1)
            actions = op("GatherElements", actions, middle, axis=1)
        elif actor.weights:
            return op("ReduceSum", op("Mul", actions, np.array(actor.weights, np.float64)[:, None]), [1], keepdims=0)
        return op("ReduceMean", actions, [1], keepdims=0)

    def _preprocess(self, preprocessor: Preprocessor) -> Value:
        if preprocessor not in self._preprocessed:
            graph, value, stack = self.graph, self._observation, self.inputs.history.stack
            if preprocessor.stack < stack:
                value = graph.slice(value, stack - preprocessor.stack, stack, axis=1)
            if preprocessor.kind != "vector":
                value = self._images(
                    preprocessor, graph.op("Reshape", value, [0, preprocessor.stack, *self.inputs.one_shape])
                )
            else:
                value = graph.cast(graph.op("Flatten", value), np.float64)
            if preprocessor.finite:
                is_finite = graph.op("Less", graph.op("Abs", value), np.float64(LARGEST_VALUE))
                value = graph.op("Where", is_finite, value, np.zeros(1))
            self._preprocessed[preprocessor] = value
        return self._preprocessed[preprocessor]

    def _images(self, preprocessor: Preprocessor, images: Value) -> Value:
        """[batch, stack, *the environment's axes] -> [batch, stack * channels, height, width]."""
        graph, op, env = self.graph, self.graph.op, self.pool.env
        images, shape = graph.cast(images, np.float32), self.inputs.one_shape
        if preprocessor.kind == "image":
            if not env.channels_first or isinstance(preprocessor, LastAxisPreprocessor):
                images, shape = op("Transpose", images, perm=[0, 1, 4, 2, 3]), [shape[2], *shape[:2]]
            return op("Reshape", images, [0, preprocessor.stack * shape[0], *shape[1:]])
        if env.channels_first:
            images = op("Transpose", images, perm=[0, 1, 3, 4, 2])
        height, width, channels = env.shape

        def resized(planes: Value) -> Value:
            narrowed = op("MatMul", planes, np.ascontiguousarray(area_weights(width, preprocessor.size).T))
            return op("Round", op("MatMul", area_weights(height, preprocessor.size), narrowed))

        def grey(colours: Value, *sides: int) -> Value:
            """One product over all pixels is a hundred times as fast as one that is broadcast over the other axes."""
            weights = GREY_WEIGHTS if channels == 3 else np.eye(channels, dtype=np.float32)[-1]
            levels = op("Gemm", weights[None], op("Reshape", colours, [-1, channels]), transB=1)
            return op("Reshape", op("Floor", op("Add", levels, 0.5)), [-1, preprocessor.stack, *sides])

        if not preprocessor.resize_first:
            return resized(grey(images, height, width))
        small = resized(op("Transpose", images, perm=[0, 1, 4, 2, 3]))
        return grey(op("Transpose", small, perm=[0, 1, 3, 4, 2]), preprocessor.size, preprocessor.size)

    def model(self, outputs: Value) -> bytes:
        """Finish the graph with the action as the environment's `step` takes it."""
        graph, op, space = self.graph, self.graph.op, self.pool.env.action_space
        first = self.inputs.example_action
        outputs = self._explore(outputs) if self._epsilon else outputs
        if isinstance(space, BoxActions):
            outputs = graph.rounded(outputs) if first.dtype.kind == "f" else op("Round", outputs)
            action = graph.cast(graph.clip(outputs, space.low, space.high), first.dtype)
        else:
            outputs = self.masked(self._drawn(outputs) if self._draws else outputs, -np.inf)
            action = op("Add", self.by_part(lambda part, _: op("ArgMax", part, axis=1), outputs), first.ravel())
        action = op("Reshape", action, [0, *first.shape])
        history = self.inputs.history.model_dump_json(include={"kind", "stack", "pad", "fill"})
        return graph.model(action, "action", first.dtype, first.shape, history=history)

    def _explore(self, outputs: Value) -> Value:
        """With probability epsilon, put a uniform action in place of the actor's."""
        graph, op, space = self.graph, self.graph.op, self.pool.env.action_space
        uniform: Any = np.ones(space.size)
        if isinstance(space, BoxActions):
            reach = space.half_range + 0.5 * (self.inputs.example_action.dtype.kind != "f")
            uniform = op("Add", op("Mul", graph.uniform(outputs), 2 * reach), space.centre - reach)
        explores = op("Less", graph.uniform(graph.slice(outputs, 0, 1)), np.float64(self._epsilon))
        return op("Where", explores, uniform, outputs)


def _shared_history(preprocessors: list[Preprocessor]) -> Preprocessor:
    """Return the longest stack of observations, from which every member takes its own."""
    longest = max(preprocessors, key=lambda preprocessor: preprocessor.stack, default=Preprocessor(kind="vector"))
    if any(
        preprocessor.stack > 1 and (preprocessor.pad, preprocessor.fill) != (longest.pad, longest.fill)
        for preprocessor in preprocessors
    ):
        raise NotExactError("its members fill their stacks of frames differently when an episode starts")
    if any(preprocessor.max_pool != longest.max_pool for preprocessor in preprocessors):
        raise NotExactError("only some of its members look at the emulator's last two frames")
    return longest
