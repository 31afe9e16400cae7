import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.state import StoredSnapshot
from llmens.rules.formula import parse_formula
from llmens.situations.labeller import Label
from llmens.situations.labellers.rules import RulesLabeller, read_rules, shipped_rules

CARTPOLE = env_info(EnvConfig(id="CartPole-v1"))
PLACES = {"a": 0, "b": 1}


def read(tmp_path, text, env=CARTPOLE):
    path = tmp_path / "rules.yaml"
    path.write_bytes(text.encode())
    return read_rules(path, env)


def labels(rules, *states):
    return rules.label([StoredSnapshot(None, np.array(state, float)) for state in states])


def names(rules, *states):
    known = {index: situation.name for index, situation in enumerate(rules.situations)}
    return [known.get(label.situation) for label in labels(rules, *states)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2 * b", -1),
        ("-a / b", 1.5),
        ("37 // 16 * 10 + 37 % 16", 25),
        ("sqrt(a * a + 16) + abs(b)", 7),
        ("min(a, b, 0) + max(a, +b)", 1),
        ("b < 0 < a <= 3", 1),
        ("b < 0 < a < 3", 0),
        ("a < 0 and b < 0 or not a = 4", 1),
        ("A ≥ 3 && B != −2", 0),
        ("state[1] == b", 1),
        ("a / 0 > 0 or a % 0 <= 0 or sqrt(b) >= 0", 0),
    ],
)
def test_formulas_match_worked_answers(text, expected):
    assert parse_formula(text, PLACES, 2)([3.0, -2.0]) == expected


FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "0", "-1", "1e308", "(a < b)"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} / {})", "({} // {})", "({} % {})", "({} * {})", "sqrt({} - {})", "min({}, not {})"]),
        inner,
        inner,
    ),
    max_leaves=10,
)


@given(FORMULAS, st.lists(st.floats(), min_size=2, max_size=2))
def test_a_formula_gives_a_number_whatever_the_state(text, values):
    assert np.asarray(parse_formula(text, PLACES, 2)(values)).dtype == float


def test_the_first_match_wins_and_no_match_is_unlabelled(tmp_path):
    rules = read(tmp_path, "tipping: angle > 0.1\nright: angle > 0\n")
    assert names(rules, [0, 0, 0.2, 0], [0, 0, 0.05, 0]) == ["tipping", "right"]
    assert labels(rules, [0, 0, -1, 0], [0, 0, np.nan, 0]) == [Label(None, status="no_match")] * 2


@pytest.mark.parametrize(
    "text",
    [
        "out: angle > 0 and spin > 0\nin: otherwise",
        "\ufeffSituations:\r\n  out: Angle > 0 AND Spin > 0\r\n\r\n  in: true\r\n",
        "- {name: out, when: [angle > 0, spin > 0]}\n- {Name: in, When: Otherwise, description: The rest.}",
        "out:\n  when: |\n    angle > 0\n    and spin > 0\nin: otherwise",
        "variables:\n  Lean: state[2]\n  low: {value: 'min(lean, spin)'}\nsituations: {out: low > 0, in: otherwise}",
        "variables: {sign: angle, pi: spin}\nsituations: {out: sign(sign) > 0 and pi > 0, in: otherwise}",
        "variables:\n  angle: -angle\nsituations:\n  out: angle < 0 < spin\n  in: otherwise",
    ],
)
def test_every_way_of_typing_labels_the_same(tmp_path, text):
    assert names(read(tmp_path, text), [0, 0, 1, 1], [0, 0, 1, -1], [0, 0, -1, 1]) == ["out", "in", "in"]


def test_an_environment_without_shipped_variables_uses_the_users(tmp_path):
    lake = env_info(EnvConfig(id="FrozenLake-v1"))
    rules = read(tmp_path, "variables: {home: 'state[0]'}\nsituations: {start: home, away: not home}", lake)
    assert names(rules, np.eye(16)[0], np.eye(16)[5]) == ["start", "away"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("one: angel > 0\ntwo: otherwise", 'situation "one": no variable "angel". Did you mean "angle"'),
        ("one: angle > 0,5\ntwo: otherwise", "decimals with a point"),
        ("one: angle >\ntwo: otherwise", "cannot read"),
        ("one: state[4] > 0\ntwo: otherwise", "state has 4 values"),
        ("one: otherwise\ntwo: angle > 0", '"two" can never occur'),
        ("one: angle > 0\ntwo: Angle>0", '"two" can never occur'),
        ("one: angle > 0", "from 2 to 26"),
        ("one:\ntwo: otherwise", "when: missing"),
        ("variables: {lean: 2}\nsituations: {one: lean, two: otherwise}", r"Write state\[2\]"),
        ("variables: {pole angle: angle}\nsituations: {one: spin, two: otherwise}", "cannot name a variable"),
        ("variables: {x: y, y: spin}\nsituations: {one: x, two: otherwise}", 'variable "x": no variable "y"'),
        ("variable: {x: spin}\nsituations: {one: x, two: otherwise}", 'Did you mean "variables"'),
        ("one: 9 << 9\ntwo: otherwise", "not allowed"),
        ("one: clip(angle, 1)\ntwo: otherwise", "not allowed"),
        ("one: angle.real\ntwo: otherwise", "not allowed"),
        (f"one: {'-' * 40}angle\ntwo: otherwise", "limit of 30"),
        (f"one: {'(' * 400}angle{')' * 400}\ntwo: otherwise", "cannot read"),
        (f"one: {'angle or ' * 200}spin\ntwo: otherwise", "limit of 1000"),
        (f"variables: { ({f'v{n}': 'spin' for n in range(201)}) }\nsituations: {{a: v0, b: true}}", "limit of 200"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"rules.yaml.*{cause}"):
        read(tmp_path, text)


def test_code_in_a_condition_is_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="not allowed"):
        read(tmp_path, "one: open('marker', 'w')\ntwo: otherwise")
    assert not (tmp_path / "marker").exists()


def test_saved_and_copied_rules_label_as_before(tmp_path):
    rules = read(tmp_path, "variables: {ahead: angle + spin / 2}\nsituations: {right: ahead > 0, left: ahead < 0}")
    rules.save(tmp_path / "rules.safetensors")
    for twin in (RulesLabeller.load(tmp_path / "rules.safetensors"), copy.deepcopy(rules)):
        assert twin.situations == rules.situations
        assert names(twin, [0, 0, -1, 3], [0, 0, -1, 1], [0, 0, -1, 2]) == ["right", "left", None]


def test_a_state_of_another_size_is_refused():
    with pytest.raises(UserError, match="state of 4 values, but were given 0"):
        shipped_rules(CARTPOLE).label([StoredSnapshot(None)])


def test_nothing_is_shipped_for_other_environments_or_observations():
    assert shipped_rules(CARTPOLE.model_copy(update={"name": "Mine"})) is None
    assert shipped_rules(CARTPOLE.model_copy(update={"shape": [16]})) is None


def test_rules_need_a_state(tmp_path):
    pictures = CARTPOLE.model_copy(update={"kind": "image", "shape": [64, 64, 3]})
    with pytest.raises(UserError, match="only images"):
        read(tmp_path, "one: angle > 0\ntwo: otherwise", pictures)


@pytest.mark.parametrize(
    ("env_id", "state", "expected"),
    [
        ("CartPole-v1", [1, 1, -0.1, -1], "falling left"),
        ("CartPole-v1", [1, -1, -0.1, 1], "recovering from the left"),
        ("CartPole-v1", [-1, 1, 0.1, -1], "recovering from the right"),
        ("CartPole-v1", [-1, -1, 0.1, 1], "falling right"),
        ("Acrobot-v1", [1, 0, 1, 0, 0, 0], "hanging"),
        ("Acrobot-v1", [0, 1, 0, -1, 0, 0], "swinging"),  # out to the right, then straight down
        ("Acrobot-v1", [0, 1, 0, 1, 0, 0], "near the goal"),  # out to the right, then straight up
        ("MountainCar-v0", [-1, -0.01], "climbing the left slope"),
        ("MountainCar-v0", [-1, 0.01], "descending the left slope"),
        ("MountainCar-v0", [-0.3, 0.01], "climbing the right slope"),
        ("MountainCar-v0", [-0.3, -0.01], "descending the right slope"),
        ("LunarLander-v3", [0, 0.4, 0, 0, 0, 0, 0, 1], "on the ground"),
        ("LunarLander-v3", [0, 0.1, 0, 0, 0, 0, 0, 0], "low"),
        ("LunarLander-v3", [0, 0.6, 0, 0, 0, 0, 0, 0], "descending"),
        ("LunarLander-v3", [0, 1.4, 0, 0, 0, 0, 0, 0], "high"),
    ],
)
def test_shipped_rules_name_known_states(env_id, state, expected):
    assert names(shipped_rules(env_info(EnvConfig(id=env_id))), state) == [expected]
