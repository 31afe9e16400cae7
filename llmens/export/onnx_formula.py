"""Formulas as nodes of an ONNX graph, in double precision, with the values that `formula.py` gives them."""

import ast
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from llmens.export.onnx_layers import Graph, Value
from llmens.situations.formula import CONSTANTS, Variable, formula_tree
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
                return self._constant(CONSTANTS[name]) if name in CONSTANTS else self._variables[name]
            case ast.Subscript(slice=ast.Constant(value=int(index))):
                return self._graph.slice(self._state, index, index + 1)
            case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
                return op("Neg" if isinstance(node.op, ast.USub) else "Identity", self._number(node.operand))
            case ast.Call(func=ast.Name(id=name)):  # abs, sqrt, min and max have these names in ONNX too
                return op(name.title(), *map(self._number, node.args))
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
                return op(_OPERATORS[type(node.op)], self._number(node.left), self._number(node.right))
            case ast.BinOp():
                return self._division(node.op, self._number(node.left), self._number(node.right))
        return self._graph.cast(self._truth(node), np.float64)

    def _constant(self, number: float) -> Value:
        return self._op("Expand", np.float64(number), self._op("Shape", self._graph.slice(self._state, 0, 1)))

    def _division(self, kind: ast.operator, left: Value, right: Value) -> Value:
        op = self._op
        value = op("Div", left, right)
        value = value if isinstance(kind, ast.Div) else op("Floor", value)
        value = op("Sub", left, op("Mul", value, right)) if isinstance(kind, ast.Mod) else value
        return op("Where", op("Equal", right, np.float64(0)), np.float64("nan"), value)
