"""A policy as one ONNX graph, whose action is that of `Policy.act` with `deterministic`."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.onnx_embedding import embed_agent, opset_of
from llmens.agents.onnx_layers import Graph, Value, write_layers
from llmens.agents.pool import MASKED
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import LastAxisPreprocessor, Preprocessor
from llmens.policies.policy import Actor, Policy, consulted

_GREY_WEIGHTS = np.array([9798, 19235, 3735], np.float32) / 2**15  # those of OpenCV


class NotExactError(Exception):
    """No graph plays as this policy does. The message gives the cause as a clause, such as "it calls an LLM"."""


class OnnxInputs(NamedTuple):
    """What the caller of a graph must feed it."""

    env: EnvInfo
    history: Preprocessor
    """Its `stack`, `pad`, `fill` and `max_pool` say which observations make the input `observation`."""
    takes_new_life: bool

    @property
    def is_flattened(self) -> bool:
        """Whether observations are given as `gymnasium.spaces.flatten` makes them."""
        return self.env.space["type"] != "box"

    @property
    def dtype(self) -> str:
        return "float32" if self.env.kind == "vector" else "uint8"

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


class MemberValues(NamedTuple):
    features: list[Value]
    """As `NetworkAgent.forward` gives them."""
    preferences: Value
    """[batch, actions], in single precision."""


def write_policy(policy: Policy) -> OnnxPolicy:
    """Write the graph, or raise `NotExactError`. A selector takes part through its method `write_onnx`."""
    write_selector = getattr(policy.selector, "write_onnx", None)
    if policy.selector is not None and write_selector is None:
        raise NotExactError("who acts depends on more than the observation")
    writer = PolicyWriter(policy)
    outputs = write_selector(writer) if write_selector else writer.actor(policy.actors[0])
    return OnnxPolicy(writer.model(outputs), writer.inputs)


class PolicyWriter:
    """It adds a policy's members and combiners to one graph. Each member and each preprocessing is written once."""

    def __init__(self, policy: Policy) -> None:
        self.pool, self.actors = policy.pool, policy.actors
        self._names = consulted(policy.actors, self.pool.agents)
        self._checkpoints = {name: self._checkpoint_of(name) for name in self._names}
        self._views = {name: self._view_of(name) for name in self._names}
        self.graph = Graph(max((opset_of(one) for one in self._checkpoints.values() if one.onnx), default=0))
        self._members: dict[str, MemberValues] = {}
        self._preprocessed: dict[Preprocessor, Value] = {}
        env = self.pool.env
        self.inputs = OnnxInputs(env, _shared_history(list(self._views.values())), self.pool.watches_lives(self._names))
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

    def _view_of(self, name: str) -> Preprocessor:
        [view] = self.pool.preprocessors([name]).values()
        view = self._checkpoints[name].traits.view if self._checkpoints[name].onnx else view
        if view.wrapping:
            raise NotExactError(f"the member {name} has observation wrappers of its own")
        if view.kind == "vector" and self.pool.env.kind != "vector":
            raise NotExactError(f"the member {name} reads the game's RAM")
        return view

    @cached_property
    def state(self) -> Value:
        """The latest observation of a vector environment, as [batch, values]."""
        if self.pool.env.kind != "vector":
            raise NotExactError("it reads the game's RAM")
        return self._preprocess(Preprocessor(kind="vector"))

    def member(self, name: str) -> MemberValues:
        if name not in self._members:
            checkpoint, op, observation = self._checkpoints[name], self.graph.op, self._preprocess(self._views[name])
            layers = checkpoint.layers
            *inputs, preferences = write_layers(self.graph, layers, checkpoint.weights, observation)
            if checkpoint.onnx:
                try:
                    preferences = embed_agent(
                        self.graph, checkpoint, self.pool.env.action_space, observation, self.masks
                    )
                except RuntimeError:
                    raise NotExactError(f"the graph of {name} cannot be raised to opset {self.graph.opset}") from None
            weighted = [place for place, layer in enumerate(layers) if layer.op in ("linear", "conv")]
            if self._new_life and self.pool.watches_lives([name]):
                is_fire = np.arange(self.pool.env.actions) == self.pool.env.fire_action
                fires = op("And", op("Unsqueeze", self._new_life, [1]), is_fire)
                preferences = op("Where", fires, op("Add", op("ReduceMax", preferences, [1]), 100.0), preferences)
            if self.masks:
                preferences = op("Where", self.masks, preferences, MASKED)
            features = [inputs[place] for place in weighted[1:] if layers[place].op == "linear"]
            self._members[name] = MemberValues(features, preferences)
        return self._members[name]

    def actor(self, actor: Actor) -> Value:
        """Return [batch, actions]: scores, of which the first highest is taken, or the continuous action itself."""
        if actor.kind == "member":
            return self.member(actor.name).preferences
        if actor.kind != "committee":
            raise NotExactError("it acts at random")
        if actor.function:
            raise NotExactError(f"the combiner {actor.name} is code")
        names = actor.members or self._names
        preferences = self.graph.stack([self.member(name).preferences for name in names])
        if isinstance(self.pool.env.action_space, BoxActions):
            return self._blend(actor, preferences, len(names))
        temperatures = dict(zip(self.pool.agents, self.pool.temperatures(actor.temperature or 1.0), strict=True))
        own = np.array([[temperatures[name]] for name in names])
        return self.by_part(lambda part: self._combine(actor.name, part, own), preferences)

    def by_part(self, function: Callable[[Value], Value], scores: Value) -> Value:
        space = self.pool.env.action_space
        assert isinstance(space, MultiDiscreteActions)
        if len(space.parts) == 1:
            return function(scores)
        return self.graph.join([function(self.graph.slice(scores, one.start, one.stop)) for one in space.parts])

    def is_highest(self, scores: Value) -> Value:
        """Return 1 where a score is the highest of the last axis, and otherwise 0, in single precision."""
        return self.graph.cast(self.graph.op("Equal", scores, self.graph.op("ReduceMax", scores, [-1])), np.float32)

    def _combine(self, name: str, preferences: Value, temperatures: NDArray[np.float64]) -> Value:
        """[batch, members, actions] -> [batch, actions], whose highest is the likeliest action of the combiner."""
        graph, op = self.graph, self.graph.op
        if name == "rank_vote":  # a sum of ranks rises with the number of comparisons won, less those lost
            leads = op("Sub", op("Unsqueeze", preferences, [3]), op("Unsqueeze", preferences, [2]))
            return op("ReduceSum", op("Sign", leads), [1, 3], keepdims=0)
        if name in ("majority_vote", "sampled_vote"):
            votes = graph.cast(self.is_highest(preferences), np.float64)
            terms = op("Div", votes, op("ReduceSum", votes, [-1]))
        else:  # in single precision, members that are sure of different actions would tie
            terms = op("Div", graph.cast(preferences, np.float64), temperatures)
            terms = terms if name == "boltzmann_multiply" else op("Softmax", terms)
        return self.is_highest(op("ReduceSum", terms, [1], keepdims=0))

    def _blend(self, actor: Actor, actions: Value, count: int) -> Value:
        op = self.graph.op
        if actor.name == "median_action":
            ordered = op("TopK", actions, [count], axis=1, outputs=2)
            actions = self.graph.slice(ordered, (count - 1) // 2, count // 2 + 1, axis=1)
        elif actor.weights:
            return op("ReduceSum", op("Mul", actions, np.array(actor.weights, np.float32)[:, None]), [1], keepdims=0)
        return op("ReduceMean", actions, [1], keepdims=0)

    def _preprocess(self, view: Preprocessor) -> Value:
        if view not in self._preprocessed:
            graph, value, stack = self.graph, self._observation, self.inputs.history.stack
            if view.stack < stack:
                value = graph.slice(value, stack - view.stack, stack, axis=1)
            if view.kind != "vector":
                value = self._images(view, graph.op("Reshape", value, [0, view.stack, *self.inputs.one_shape]))
            elif len(self.inputs.shape) != 1:
                value = graph.op("Reshape", value, [0, view.stack * math.prod(self.inputs.one_shape)])
            self._preprocessed[view] = value
        return self._preprocessed[view]

    def _images(self, view: Preprocessor, images: Value) -> Value:
        """[batch, stack, *the environment's axes] -> [batch, stack * channels, height, width]."""
        graph, op, env = self.graph, self.graph.op, self.pool.env
        images, shape = graph.cast(images, np.float32), self.inputs.one_shape
        if view.kind == "image":
            if not env.channels_first or isinstance(view, LastAxisPreprocessor):
                images, shape = op("Transpose", images, perm=[0, 1, 4, 2, 3]), [shape[2], *shape[:2]]
            return op("Reshape", images, [0, view.stack * shape[0], *shape[1:]])
        if env.channels_first:
            images = op("Transpose", images, perm=[0, 1, 3, 4, 2])
        height, width, channels = env.shape

        def resized(planes: Value) -> Value:
            narrowed = op("MatMul", planes, np.ascontiguousarray(_area_weights(width, view.size).T))
            return op("Round", op("MatMul", _area_weights(height, view.size), narrowed))

        def grey(colours: Value, *sides: int) -> Value:
            """One product over all pixels is a hundred times as fast as one that is broadcast over the other axes."""
            weights = _GREY_WEIGHTS if channels == 3 else np.eye(channels, dtype=np.float32)[-1]
            levels = op("Gemm", weights[None], op("Reshape", colours, [-1, channels]), transB=1)
            return op("Reshape", op("Floor", op("Add", levels, 0.5)), [-1, view.stack, *sides])

        if not view.resize_first:
            return resized(grey(images, height, width))
        small = resized(op("Transpose", images, perm=[0, 1, 4, 2, 3]))
        return grey(op("Transpose", small, perm=[0, 1, 3, 4, 2]), view.size, view.size)

    def model(self, outputs: Value) -> bytes:
        """Finish the graph with the action as the environment's `step` takes it."""
        graph, op, space = self.graph, self.graph.op, self.pool.env.action_space
        first = self.inputs.example_action
        if isinstance(space, BoxActions):
            outputs = outputs if first.dtype.kind == "f" else op("Round", outputs)
            action = graph.clip(outputs, space.low.astype(np.float32), space.high.astype(np.float32))
            action = graph.cast(op("Reshape", action, [0, *first.shape]), first.dtype)
            return graph.model(action, "action", first.dtype, first.shape)
        action = self.by_part(lambda part: op("ArgMax", part, axis=1, keepdims=int(first.ndim > 0)), outputs)
        action = op("Reshape", action, [0, *first.shape]) if first.ndim > 1 else action
        action = op("Add", action, first) if first.any() else action
        return graph.model(action, "action", np.int64, first.shape)


def _shared_history(views: list[Preprocessor]) -> Preprocessor:
    """Return the longest stack of observations, from which every member takes its own."""
    longest = max(views, key=lambda view: view.stack, default=Preprocessor(kind="vector"))
    if any(view.stack > 1 and (view.pad, view.fill) != (longest.pad, longest.fill) for view in views):
        raise NotExactError("its members fill their stacks of frames differently when an episode starts")
    if any(view.max_pool != longest.max_pool for view in views):
        raise NotExactError("only some of its members look at the emulator's last two frames")
    return longest


def _area_weights(before: int, after: int) -> NDArray[np.float32]:
    """Return [after, before], the matrix by which OpenCV's area interpolation resizes one axis."""
    import cv2

    return np.asarray(cv2.resize(np.eye(before, dtype=np.float32), (before, after), interpolation=cv2.INTER_AREA))
