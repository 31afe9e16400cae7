"""A user's own class as a labeller: the example of the docs, and each mistake that a user can make in one."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.envs.state import StoredSnapshot
from llmens.situations.labeller import Label
from llmens.situations.labellers.registry import has_named_situations, labeller_class, load_labeller, needs_llm
from llmens.situations.labellers.user import check_user_labeller
from tests.pipeline.workspaces import CHECKOUT
from tests.situations.drawn_frames import RED, drawn

NAME = "mine:Own"
ENV = EnvInfo(name="Toy", kind="vector", shape=[4], actions=2, space={}, renders=False)
STATES = [StoredSnapshot(None, np.array([0.0, 0.0, 0.0, speed])) for speed in (-5, 1, 2, -3, 4)]


def own(**attributes):
    return type("Own", (), {"situations": ["a", "b"], "label": lambda self, state: "a", **attributes})


@pytest.fixture
def fit(monkeypatch):
    def fitted(code, snapshots=STATES, env=ENV):
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(Own=code, __spec__=None))
        check_user_labeller(NAME, env)
        context = SimpleNamespace(sample=SimpleNamespace(snapshots=snapshots), inputs={}, rng=lambda name: None)
        return labeller_class(NAME).fit(NAME, context).labeller

    return fitted


def test_the_example_of_the_docs_is_fitted_saved_and_loaded_without_an_import(fit, tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / "situations.md").read_text(), re.S)
    exec(example, module := {})
    fit(module["Speed"]).save(tmp_path / "saved")
    monkeypatch.delitem(sys.modules, "mine")
    loaded = load_labeller(NAME, tmp_path / "saved", {NAME: module["Speed"]}.get)
    assert [label.situation for label in loaded.label(STATES)] == [1, 0, 0, 0, 1]
    assert (loaded.situations[1].name, loaded.situations[1].description) == ("swinging", "The pole turns quickly.")
    assert (needs_llm(NAME), has_named_situations(NAME)) == (False, True)


def test_names_indices_and_none_are_answers_and_the_state_cannot_be_changed(fit):
    answers = iter(["b", 0, np.int64(1), np.str_("a"), None])

    def label(self, state):
        state[:] = 0
        return next(answers)

    assert fit(own(label=label)).label(STATES) == [*map(Label, [1, 0, 1, 0]), Label(None, status="no_match")]
    assert STATES[0].state[3] == -5


def test_a_labeller_of_frames_is_fitted_to_a_bounded_stack_of_them(fit):
    def init(self, shape):
        self.situations = ["blank", "x".join(map(str, shape))]

    methods = {
        "fit": lambda frames, rng: {"shape": frames.shape},
        "label": lambda self, frame: int(frame[5, 5, 0] > 99),
    }
    frames = [drawn(), drawn((5, 5, RED))] * 500
    labeller = fit(own(looks_at="frame", __init__=init, **methods), frames, ENV.model_copy(update={"renders": True}))
    assert labeller.situations[1].name == "500x40x50x3"
    assert labeller.label(frames[:2]) == [Label(0), Label(1)]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda state: 0, "is not a labeller"),
        (own(label=None), "is not a labeller"),
        (own(looks_at="ram"), "looks_at is 'ram'"),
        (own(looks_at="frame"), "Toy renders none"),
        (own(situations="ab"), "Make it a list of names"),
        (own(situations=["a"]), "from 2 to 26 situations"),
        (own(situations=["a", "A"]), "the same name"),
        (own(__init__=lambda self, limit: None), "raised TypeError.*limit"),
        (own(fit=lambda states, rng: 1 / 0), r"raised ZeroDivisionError.*\n  at .*test_user_labeller.py, line \d+"),
        (own(fit=lambda states, rng: None), "fit returned None"),
        (own(fit=lambda states, rng: {"model": object()}), "dict of numbers"),
        (own(label=lambda self, state: state[9]), "raised IndexError"),
        (own(label=lambda self, state: sys.exit(3)), "raised SystemExit"),
        *[
            (own(label=lambda self, state, answer=answer: answer), r"must return a situation's name \(a, b\)")
            for answer in ("c", 2, -1, 0.0, True, np.True_, np.zeros(2))
        ],
    ],
)
def test_a_mistake_is_told_in_a_few_lines(fit, code, message):
    with pytest.raises(UserError, match=message) as raised:
        fit(code).label(STATES)
    assert NAME in str(raised.value) and str(raised.value).count("\n") <= 1


def test_a_labeller_of_states_is_refused_where_there_are_only_images(fit):
    with pytest.raises(UserError, match='looks_at = "frame"'):
        fit(own(), env=ENV.model_copy(update={"kind": "image"}))


def test_a_class_whose_situations_have_moved_since_it_was_fitted_is_refused(fit, tmp_path):
    fit(own()).save(tmp_path / "saved")
    with pytest.raises(UserError, match=r"situations is \['b', 'a'\], but .* was fitted with \['a', 'b'\]"):
        load_labeller(NAME, tmp_path / "saved", lambda name: own(situations=["b", "a"]))


@pytest.mark.parametrize("name", ["studnet", "mine:", "a:b:c", "../mine:Own", "mine:Own*", "mine:" + "O" * 100])
def test_an_unknown_labeller_is_an_error(name, tmp_path):
    for function in (needs_llm, has_named_situations, lambda name: load_labeller(name, tmp_path)):
        with pytest.raises(UserError, match="no labeller"):
            function(name)
