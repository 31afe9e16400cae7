import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.core.typed_files import parse_yaml
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.envs.state import StoredSnapshot
from llmens.rules.formula import Variable
from llmens.situations.labellers.shuffled import ShuffledLabeller
from llmens.situations.variables import NetworkInputs, parse_study_variables, with_other_fields


def named(text, keyed=False):
    env = env_info(EnvConfig(id="tests.situations.fields:Field", kwargs={"keyed": keyed}))
    variables = with_other_fields(parse_study_variables(parse_yaml(text, "test"), env), env)
    return " ".join(f"{one.name}={one.value}" + f"({one.description})" * bool(one.description) for one in variables)


@pytest.mark.parametrize(
    ("text", "keyed", "expected"),
    [
        ("[x, Y, wind]", False, "x=state[0] y=state[1] wind=state[2]"),
        ("{x: East, y: x, wind: m/s}", False, "x=state[0](East) y=state[1](x) wind=state[2](m/s)"),
        ("[{name: x, description: East}, y, z]", False, "x=state[0](East) y=state[1] z=state[2]"),
        ("{wind: 'state[2]', gust: wind * 2}", False, "wind=state[2] gust=wind * 2 state_0=state[0] state_1=state[1]"),
        ("{y: {value: 'state[1]', description: Up}}", False, "y=state[1](Up) state_0=state[0] state_2=state[2]"),
        ("{wind speed: Knots}", True, "wind_speed=state[2](Knots) place_0=state[0] place_1=state[1]"),
        ("{place: Metres}", True, "place_0=state[0](Metres) place_1=state[1](Metres) wind_speed=state[2]"),
    ],
)
def test_each_way_of_naming_fields(text, keyed, expected):
    assert named(text, keyed) == expected


@pytest.mark.parametrize(
    ("text", "keyed", "cause"),
    [
        ("[x, y]", False, "names 2 fields, and the state of .* has 3"),
        ("[x, y, X]", False, '"x" stands twice'),
        ("[x, y, max]", False, '"max" cannot name a variable'),
        ("{x: 'state[3]'}", False, r"there is no state\[3\]"),
        ("[x, y, wind]", True, "keys are place, wind speed"),
    ],
)
def test_names_that_could_be_misread_are_refused(text, keyed, cause):
    with pytest.raises(UserError, match=cause):
        named(text, keyed)


def test_inputs_of_a_network_are_scaled_bounded_and_finite():
    variables = [
        Variable(name="ratio", value="state[0] / state[1]", range=[0, 4]),
        Variable(name="own", value="state[0]"),
    ]
    inputs = NetworkInputs(variables=variables, names=["ratio", "own"]).function(2)
    assert inputs(np.array([[1.0, 1], [1, 1e-9], [0, 0]])) == pytest.approx(
        np.array([[-0.5, 0.8814], [1, 0.8814], [0, 0]]), abs=1e-4
    )


def test_shuffled_labels_have_their_shares_and_say_nothing_of_the_state():
    states = np.linspace(0, 1, 4000)[:, None]
    labels = ShuffledLabeller(np.array([0.7, 0, 0.3])).label([StoredSnapshot(None, state) for state in states])
    for half in np.split(np.array([label.situation for label in labels]), 2):
        assert np.bincount(half) / len(half) == pytest.approx([0.7, 0, 0.3], abs=0.03)
