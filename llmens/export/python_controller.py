"""A controller as a plain Python function. Its source is generated from the parsed formulas, and never run here."""

import ast
import builtins
import inspect
import keyword
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.export import python_helpers
from llmens.export.folder import Manifest, Writers, write_folder
from llmens.export.readme import python_readme
from llmens.rules.controller import Controller
from llmens.rules.formula import LITERALS, formula_tree, words_of
from llmens.rules.rule_set import Rule, RuleSet
from llmens.situations.rules_file import write_rules_file

_PYTHON_FILE = "controller.py"
_HELPERS = {name: inspect.getsource(one) for name, one in inspect.getmembers(python_helpers, inspect.isfunction)}
_FUNCTIONS = {"abs": "abs", "tanh": "math.tanh", "min": "minimum", "max": "maximum"}
_OPERATORS = {ast.Div: "divide", ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power"}
_OWN_NAMES = {*_HELPERS, *dir(builtins), *keyword.kwlist, "math", "observation", "action_masks", "members", "act"}

_OPENING = '"""A controller that llmens exported."""\n\nfrom __future__ import annotations\n\nimport math'
_DOCSTRING = '''\
    """Return the action for one observation, which is a flat sequence of {size} numbers.

    `action_masks` has True for each discrete action that is allowed.{members}
    """'''


def export_python(folder: Path, manifest: Manifest, controllers: Mapping[str, RuleSet]) -> str:
    """Write a policy that is a controller as a function, and as a file to edit. Return what to tell the user.

    `controllers` holds the members that are one.
    """
    [actor, *others] = manifest.recipe.actors
    rule_set = controllers.get(actor.name) if actor.kind == "member" and not actor.temperature else actor.controller
    if others or not rule_set:
        raise UserError(
            f"only a controller can be written as Python, and {manifest.method} is none. Export the method "
            "`controller`, or `agent:NAME` for one of the pool. Or use the format `llmens` or `onnx`."
        )
    source = python_source(Controller(rule_set, manifest.env_info.action_space))
    files: Writers = {
        _PYTHON_FILE: lambda path: write_text(path, source),
        "controller.yaml": lambda path: write_rules_file(path, rule_set),
    }
    write_folder(folder, _PYTHON_FILE, files, python_readme(manifest, rule_set.members))
    return f"Wrote {folder / _PYTHON_FILE}. Its function `act` needs only Python."


def python_source(controller: Controller) -> str:
    rule_set, writer = controller.rule_set.model_copy(update={"fused_inputs": []}).without_unread(), _Writer()
    constants = [f"{writer.define(one.name)} = {one.value!r}{_comment(one.description)}" for one in rule_set.constants]
    members = " `members` maps a name to a function of the observation." * bool(rule_set.members)
    body = ["state = [float(value) for value in observation]"]
    for one in rule_set.variables:
        value = writer.source(one.value)
        body.append(f"{writer.define(one.name)} = {value}{_comment(one.description)}")
    for rule in rule_set.rules:
        body += ["", _comment(": ".join(filter(None, [rule.name, rule.description]))).strip()]
        action = f"return {_action(rule, controller, writer)}"
        body += [action] if rule is rule_set.rules[-1] else [f"if {writer.source(rule.when)}:", f"    {action}"]
    act = [
        f"def act(observation, action_masks=None{', members=None' * bool(members)}):",
        _DOCSTRING.format(size=rule_set.size, members=members),
        *(f"    {line}".rstrip() for line in body),
    ]
    opening = "\n\n".join(filter(None, [_OPENING, "\n".join(constants)]))
    return "\n\n\n".join([opening, "\n".join(act), *(_HELPERS[name].rstrip() for name in _called(act))]) + "\n"


def _action(rule: Rule, controller: Controller, writer: "_Writer") -> str:
    if rule.member:
        return f"members[{rule.member!r}](observation)"
    space, values = controller.actions, [writer.source(text) for text in rule.action]
    if isinstance(space, BoxActions):
        ends = zip(values, space.low.tolist(), space.high.tolist(), strict=True)
        return _nested([f"bounded({one}, {_number(low)}, {_number(high)})" for one, low, high in ends], space.shape)
    assert isinstance(space, MultiDiscreteActions)
    parts = []
    for place, (part, start) in enumerate(zip(space.parts, space.start.ravel().tolist(), strict=True)):
        mask = f"allowed(action_masks, {part.start}, {part.stop}, {start})"
        is_scored = controller.gives_scores(rule)
        parts.append(f"best([{', '.join(values[part])}], {mask})" if is_scored else f"nearest({values[place]}, {mask})")
    return _nested(parts, space.start.shape)


def _nested(values: list[str], shape: tuple[int, ...]) -> str:
    if not shape:
        return values[0]
    size = len(values) // shape[0]
    return f"[{', '.join(_nested(values[start : start + size], shape[1:]) for start in range(0, len(values), size))}]"


def _called(lines: Iterable[str]) -> list[str]:
    """List the helpers that these lines use, directly or through one another."""
    names = words_of(lines) & _HELPERS.keys()
    while more := words_of(_HELPERS[name] for name in names) & _HELPERS.keys() - names:
        names |= more
    return sorted(names)


def _comment(text: str) -> str:
    """No character of a name or a description can end the comment."""
    return "  # " + "".join(one if one.isprintable() else " " for one in text) if text else ""


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f"{'-' * (value < 0)}math.inf"


class _Writer(ast.NodeTransformer):
    """It rewrites formulas that `parse_formula` has accepted, so it meets no other kind of node."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._taken = set(_OWN_NAMES)

    def define(self, name: str) -> str:
        own = name if name.isascii() else "variable"  # Python folds some other letters into one
        while own in self._taken:
            own += "_"
        self._names[name] = own
        self._taken.add(own)
        return own

    def source(self, text: str) -> str:
        return ast.unparse(self.visit(formula_tree(text)))

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        assert isinstance(node.value, int | float)
        return ast.Name(_number(float(node.value)))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._names.get(node.id) or repr(LITERALS[node.id]))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        assert isinstance(node.func, ast.Name)
        return self._call(_FUNCTIONS.get(node.func.id, node.func.id), *node.args)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_safe = isinstance(node.right, ast.Constant) and node.right.value and isinstance(node.op, ast.Div)
        helper = None if is_safe else _OPERATORS.get(type(node.op))
        return self._call(helper, node.left, node.right) if helper else self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """Python's `and` gives one of its operands, and a formula's gives 1 or 0."""
        is_plain = all(isinstance(one, ast.Compare | ast.BoolOp) for one in node.values)
        self.generic_visit(node)
        return node if is_plain else ast.Call(ast.Name("bool"), [node], [])

    def _call(self, name: str, *arguments: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(name), list(map(self.visit, arguments)), [])
