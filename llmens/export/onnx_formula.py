"""Formulas as nodes of an ONNX graph, in double precision, with the values that `formula.py` gives them."""

import ast
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from llmens.envs.actions import MultiDiscreteActions
from llmens.envs.preprocessing import LARGEST_VALUE
from llmens.export.onnx_layers import Graph, Value
from llmens.rules.controller import STEP, Controller, choice_places
from llmens.rules.formula import LITERALS, Variable, formula_tree
from llmens.rules.rule_set import Rule
from llmens.situations.variables import NetworkInputs

_OPERATORS: dict[type, str] = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Lt: "Less",
    ast.LtE: "LessOrEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterOrEqual",
    ast.Eq: "Equal",
    ast.NotEq: "Equal",
    ast.And: "And",
    ast.Or: "Or",
}


class FormulaWriter:
    """A writer of formulas that `parse_formula` has accepted. Every value is [batch, 1]."""

    def __init__(self, graph: Graph, state: Value, variables: Sequence[Variable]) -> None:
        self._graph, self._op = graph, graph.op
        self._state = graph.cast(state, np.float64)
        self._variables: dict[str, Value] = {}
        for variable in variables:
            self._variables[variable.name] = self._number(formula_tree(variable.value))

    def condition(self, text: str) -> Value:
        return self._truth(formula_tree(text))

    def preferences(self, controller: Controller, member: Callable[[str], Value]) -> Value:
        """Return [batch, actions], as `Controller.decide` does. `member` gives a member's preferences."""
        rules = controller.rule_set.rules
        each = [member(rule.member) if rule.member else self._action(controller, rule) for rule in rules]
        preferences = each.pop()
        for rule, own in reversed(list(zip(rules[:-1], each, strict=True))):
            preferences = self._op("Where", self.condition(rule.when), own, preferences)
        return preferences

    def _action(self, controller: Controller, rule: Rule) -> Value:
        graph, op, space = self._graph, self._op, controller.actions
        outputs = self._or_zero(graph.join([self._number(formula_tree(text)) for text in rule.action]))
        outputs = graph.clip(outputs, np.float64(-LARGEST_VALUE), np.float64(LARGEST_VALUE))
        if not isinstance(space, MultiDiscreteActions):
            return graph.clip(outputs, space.low, space.high)
        if controller.gives_scores(rule):
            return outputs
        chosen = op("Sub", op("Floor", op("Add", outputs, np.float64(0.5))), space.start.ravel().astype(np.float64))
        parts = np.repeat(np.arange(len(space.counts)), space.counts)
        chosen = op("Gather", graph.clip(chosen, space.low, space.high), parts, axis=1)
        return op("Mul", op("Abs", op("Sub", chosen, choice_places(space))), np.float64(-STEP))

    def network_inputs(self, inputs: NetworkInputs) -> Value:
        """Return [batch, names], as `NetworkInputs.function` does."""
        graph, op, columns = self._graph, self._op, []
        ranges = {one.name: one.range for one in inputs.variables}
        for name in inputs.names:
            value, (low, high) = graph.cast(self._variables[name], np.float32), ranges[name] or (0.0, 0.0)
            if low < high:
                value = op("Div", op("Sub", value, (high + low) / 2), (high - low) / 2)
            scaled = op("Clip", value, -1.0, 1.0) if low < high else op("Asinh", value)
            columns.append(op("Where", op("IsNaN", value), 0.0, scaled))
        return graph.join(columns)

    def _truth(self, node: ast.expr) -> Value:
        op = self._op
        match node:
            case ast.BoolOp():
                return reduce(partial(op, _OPERATORS[type(node.op)]), map(self._truth, node.values))
            case ast.UnaryOp(op=ast.Not()):
                return op("Not", self._truth(node.operand))
            case ast.Compare():
                terms, holds = [self._number(term) for term in (node.left, *node.comparators)], []
                for sign, left, right in zip(node.ops, terms, terms[1:], strict=False):
                    compared = op(_OPERATORS[type(sign)], left, right)
                    holds.append(op("Not", compared) if isinstance(sign, ast.NotEq) else compared)
                return reduce(partial(op, "And"), holds)
        return op("Not", op("Equal", self._number(node), np.float64(0)))

    def _number(self, node: ast.expr) -> Value:
        op = self._op
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._constant(number)
            case ast.Name(id=name):
                return self._variables[name] if name in self._variables else self._constant(LITERALS[name])
            case ast.Subscript(slice=ast.Constant(value=int(index))):
                return self._graph.slice(self._state, index, index + 1)
            case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
                return op("Neg" if isinstance(node.op, ast.USub) else "Identity", self._number(node.operand))
            case ast.Call(func=ast.Name(id=name)):
                return self._function(name, *map(self._number, node.args))
            case ast.IfExp():
                return op("Where", self._truth(node.test), self._number(node.body), self._number(node.orelse))
            case ast.BinOp(op=ast.Pow()):
                return self._finite_or_nan(op("Pow", self._number(node.left), self._number(node.right)))
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
                return op(_OPERATORS[type(node.op)], self._number(node.left), self._number(node.right))
            case ast.BinOp():
                return self._division(node.op, self._number(node.left), self._number(node.right))
        return self._graph.cast(self._truth(node), np.float64)

    def _function(self, name: str, first: Value, *others: Value) -> Value:
        """ONNX Runtime leaves open what some operators make of NaN, and lacks others in double precision."""
        op = self._op
        match name:
            case "min" | "max":
                return self._passing_nan(op(name.title(), first, *others), first, *others)
            case "clip":
                return self._passing_nan(self._graph.clip(first, *others), first, *others)
            case "sign":
                return self._passing_nan(op("Sign", first), first)
            case "exp":
                return self._finite_or_nan(op("Exp", first))
            case "cos":
                return op("Sin", op("Add", first, np.float64(np.pi / 2)))
            case "atan2":
                return self._atan2(first, *others)
        return op(name.title(), first)

    def _atan2(self, y: Value, x: Value) -> Value:
        """Find the angle in single precision, and correct it by the tangent of its error."""
        graph, op, zero = self._graph, self._op, np.float64(0)
        slope = op("Where", op("Equal", y, zero), zero, op("Div", y, op("Abs", x)))
        angle = graph.cast(op("Atan", graph.cast(slope, np.float32)), np.float64)
        half_turn = op("Where", op("Less", y, zero), np.float64(-np.pi), np.float64(np.pi))
        angle = op("Where", op("Less", x, zero), op("Sub", half_turn, angle), angle)
        sin, cos = op("Sin", angle), self._function("cos", angle)
        across, along = op("Sub", op("Mul", y, cos), op("Mul", x, sin)), op("Add", op("Mul", x, cos), op("Mul", y, sin))
        error = op("Where", op("Equal", y, zero), zero, op("Div", across, along))
        return self._passing_nan(op("Add", angle, self._or_zero(error)), y, x)

    def _or_zero(self, value: Value) -> Value:
        return self._op("Where", self._op("Equal", value, value), value, np.float64(0))

    def _passing_nan(self, value: Value, *arguments: Value) -> Value:
        for argument in arguments:
            value = self._op("Where", self._op("Equal", argument, argument), value, argument)
        return value

    def _finite_or_nan(self, value: Value) -> Value:
        op = self._op
        return op("Where", op("Less", op("Abs", value), np.float64("inf")), value, np.float64("nan"))

    def _constant(self, number: float) -> Value:
        return self._op("Expand", np.float64(number), self._op("Shape", self._graph.slice(self._state, 0, 1)))

    def _division(self, kind: ast.operator, left: Value, right: Value) -> Value:
        op = self._op
        value = op("Div", left, right)
        value = value if isinstance(kind, ast.Div) else op("Floor", value)
        value = op("Sub", left, op("Mul", value, right)) if isinstance(kind, ast.Mod) else value
        return op("Where", op("Equal", right, np.float64(0)), np.float64("nan"), value)
