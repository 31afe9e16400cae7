"""What a controller does in a state: worked answers, and the same from the interpreter, ONNX and Python."""

import ast
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

import llmens
from llmens.agents.onnx_agent import open_session
from llmens.agents.pool import Pool
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.export.ensemble import Ensemble
from llmens.export.onnx_policy import write_policy
from llmens.export.python_controller import python_source
from llmens.methods.controller import controller_spec
from llmens.policies.spec import Resources
from llmens.rules.controller import Controller
from llmens.rules.formula import Variable, parse_formula
from llmens.rules.rule_set import Constant, Rule, RuleSet
from llmens.situations.rules_file import read_controller, write_rules_file

SPACES = {
    "box": Box(np.float32([-1, 0.5]), np.float32([1, np.inf])),
    "free": Box(-np.inf, np.inf, (1,)),
    "square": Box(0, 9, (2, 2)),
    "discrete": Discrete(4, start=-1),
    "parts": MultiDiscrete([2, 3], start=[0, 5]),
}
NAN, INF = math.nan, math.inf


class Plane(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, actions):
        self.action_space = SPACES[actions]

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}


gymnasium.register("Plane-v0", Plane)
XY = [Variable(name="x", value="state[0]"), Variable(name="y", value="state[1]")]


def info(actions):
    own = env_info(EnvConfig(id="Plane-v0", kwargs={"actions": actions}))
    return own.model_copy(update={"masked": own.action_space.kind != "box"})


def always(*action):
    return RuleSet(variables=XY, rules=[Rule(name="all", when="otherwise", action=list(action))], size=2)


def three_ways(rule_set, env, states, masks=None):
    """Return the actions of the policy, of its ONNX file and of its Python function."""
    states, feeds = np.array(states, float), {}
    if env.masked:
        masks = feeds["action_masks"] = np.broadcast_to(masks or True, (len(states), env.actions)).astype(bool)
    ensemble = Ensemble(controller_spec(rule_set), Resources(Pool({}, env)))
    ours, _ = ensemble.predict(states, deterministic=True, action_masks=masks)
    [onnx] = open_session(write_policy(ensemble._policy, "float64").model).run(None, feeds | {"observation": states})
    exec(python_source(Controller(rule_set, env.action_space)), module := {})
    python = [module["act"](state, None if masks is None else masks[0]) for state in states]
    return ours, onnx, np.array(python, ours.dtype)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("clip(x, -1, 1) + sign(y) + 2 ** x", 8),
        ("10 if x > y else 20", 10),
        ("sin(pi / 6) + cos(0) + tanh(0) + exp(0)", 2.5),
        ("atan2(y, y) * 4 / pi", -3),
        ("atan2(-0, y)", math.pi),
        ("(x and y) + (0 or y)", 2),
        ("min(x, 0 / 0)", NAN),
        ("y ** 0.5", NAN),
        ("9 ** 9 ** 9", NAN),
    ],
)
def test_the_functions_of_control_match_worked_answers(text, expected):
    assert parse_formula(text, {"x": 0, "y": 1}, 2)([3.0, -2.0]) == pytest.approx(expected, nan_ok=True)
    for found in three_ways(always(text), info("free"), [[3, -2]]):
        assert found.item() == pytest.approx(np.nan_to_num(expected))


@pytest.mark.parametrize(
    ("actions", "formulas", "masks", "cases"),
    [
        (
            "box",
            ["x", "y"],
            None,
            {(0.25, 2): [0.25, 2], (-7, -7): [-1, 0.5], (NAN, NAN): [0, 0.5], (INF, INF): [1, 1e15]},
        ),
        ("square", ["x", "y", "3", "4"], None, {(1, 2): [[1, 2], [3, 4]]}),
        ("discrete", ["x"], None, {(0.5, 0): 1, (-0.5, 0): 0, (-9, 0): -1, (INF, 0): 2, (NAN, 0): 0}),
        ("discrete", ["x"], [1, 0, 1, 0], {(0, 0): -1, (1, 0): 1, (2, 0): 1, (NAN, 0): -1}),
        ("discrete", ["x", "y", "1", "0"], [1, 1, 0, 1], {(2, 3): 0, (-1, -1): 2, (INF, 0): -1, (-1, NAN): 0}),
        ("parts", ["x", "y"], [1, 1, 1, 0, 1], {(1, 6): [1, 5], (0, 9): [0, 7]}),
        ("parts", ["x", "0", "y", "0", "1"], None, {(1, 2): [0, 5], (-1, 0.5): [1, 7]}),
    ],
)
def test_actions_keep_their_bounds_and_masks_and_are_never_nan(actions, formulas, masks, cases):
    for found in three_ways(always(*formulas), info(actions), list(cases), masks):
        np.testing.assert_allclose(found, list(cases.values()), rtol=1e-6)


SHAPES = ["({} + {})", "({} * {})", "({} / {})", "({} ** {})", "({} < {})", "({} and {})", "(not {} or {})"]
SHAPES += ["min({}, {})", "max({}, {})", "clip({}, -1, {})", "atan2({}, {})", "(x if {} else {})", "abs({} - {})"]
SHAPES += [f"{name}({{}} - {{}})" for name in ("sign", "sqrt", "exp", "tanh")]
FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "0", "-1", "2", "pi", "sin(x)", "cos(y + 0.1)", "(x // 2)", "(y % 2)"]),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(FORMULAS)
def test_any_formula_acts_alike_in_every_format_and_in_any_batch(text):
    states = [(x, y) for x in (-1.5, 0, 0.3, NAN) for y in (-1, 0, 2.2)]
    ours, onnx, python = three_ways(always(text), info("free"), states)
    assert np.isfinite(ours).all()
    np.testing.assert_allclose([onnx, python], [ours, ours], rtol=1e-6, atol=1e-12)


def test_names_and_descriptions_stay_text_in_the_python_function():
    text = 'end"""\n\r\x0cimport os \u2028 \\'
    names = ["math", "float", "divide", "divide_", "pi", "größe"]
    rule_set = RuleSet(
        constants=[Constant(name=name, value=-2, description=text) for name in names[:3]],
        variables=[*XY, *(Variable(name=name, value="x", description=text) for name in names[3:])],
        rules=[Rule(name=text, description=text, when="true", action=[f"({' + '.join(names)}) / y + math ** 2"])],
        size=2,
    )
    assert [one.item() for one in three_ways(rule_set, info("free"), [[4, 2]])] == [7, 7, 7]
    tree = ast.parse(python_source(Controller(rule_set, info("free").action_space)))
    assert [node.names[0].name for node in ast.walk(tree) if isinstance(node, ast.Import)] == ["math"]


CLEAN = """\
constants:
  gain: {value: 2, range: [0, 5]}
situations:
  left: {when: "state[0] < 0", action: ["gain * state[0]", 1]}
  right: {when: otherwise, action: [0, 2]}
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n\r\n"),
        "constants: {gain: 2}\nsituations:\n- name: left\n  when:\n  - state[0] < 0\n"
        "  action:\n  - gain × state[0]\n  - '1'\n"
        "- {name: right, when: true, action: [0.0, 2]}",
    ],
)
def test_every_way_of_typing_a_controller_acts_alike_and_survives_being_written(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_bytes(text.encode())
    write_rules_file(tmp_path / "again.yaml", rule_set := read_controller(path, info("box")))
    assert read_controller(tmp_path / "again.yaml", info("box")) == rule_set
    assert three_ways(rule_set, info("box"), [[-0.25, 0], [1, 0]])[0].tolist() == [[-0.5, 1], [0, 2]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0, 2]}", "[0]}", "needs 2 formulas, from -1 to 1, from 0.5 to inf. It has 1"),
        (", action: [0, 2]", "", "either an `action` of formulas, or the `member`"),
        ("action: [0, 2]", "action: [0, 2], member: ppo", "either an `action`"),
        ("action: [0, 2]", "action: ppo", "write `member:` in place of `action:`"),
        ("action: [0, 2]", "member: ppo", "lets ppo act, so it is no agent on its own"),
        ("[0, 2]}", "[min(1, 2), 2]}", "put each formula in quotes"),
        ("[0, 5]", "[-1e308, 1e308]", "too wide"),
        ("otherwise", '"state[1] > 0"', "must always act"),
        ("[0, 5]", "[3, 5]", "2 is outside"),
        ("[0, 5]", "[5, 0]", "lowest, highest"),
        ("value: 2", "value: .nan", "finite"),
        ("situations:", "variables: {gain: '1 + 1'}\nsituations:", "another constant has this name"),
        ("gain *", "gian *", 'Did you mean "gain"'),
        ("gain * state[0]", "__import__('os')", "is not allowed"),
        ("constants:", "constants:" + "".join(f"\n  c{n}: 1" for n in range(100)), "limit of 100"),
        (CLEAN, "a: state[0] > 0\nb: otherwise", "needs an `action` or a `member`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_file(tmp_path, old, new, cause):
    (path := tmp_path / "mine.yaml").write_text(CLEAN.replace(old, new))
    with pytest.raises(llmens.UserError, match=f"mine.yaml.*{cause}"):
        llmens.load_agent(path, "Plane-v0", env_kwargs={"actions": "box"})


def test_a_constant_may_have_the_name_of_a_shipped_variable(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("constants: {spin: 1}\nsituations: {all: {when: true, action: spin}}")
    assert llmens.load_agent(path, "CartPole-v1").preferences([np.zeros(4)]).argmax() == 1


def test_a_variable_that_hides_a_shipped_one_survives_being_written(tmp_path):
    text = "variables: {lean: angle + spin, angle: angle * 57}\nsituations: {all: {when: true, action: lean > angle}}"
    (path := tmp_path / "mine.yaml").write_text(text)
    env = env_info(EnvConfig(id="CartPole-v1"))
    write_rules_file(tmp_path / "again.yaml", rule_set := read_controller(path, env))
    assert read_controller(tmp_path / "again.yaml", env) == rule_set


def test_a_controller_reads_the_ram_of_an_atari_game(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("all: {when: otherwise, action: 'state[127]'}")
    assert llmens.load_agent(path, "ALE/Breakout-v5").preferences([np.arange(128) % 5]).argmax() == 2
