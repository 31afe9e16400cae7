"""The answer on where a learnt method's gain came from, on scores that are made up and so known."""

from dataclasses import replace

import numpy as np
import pytest

from tests.report.synthetic import bare_study
from tests.report.test_conclusion import conclusion_of

NOISE = np.random.default_rng(0).normal(0, 5, (5, 30))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def source(selected, learnt_steps=9000, **controls):
    means = {"random": 0, "best_single": 100, "selected": selected, **controls}
    scores = {name: mean + noise for (name, mean), noise in zip(means.items(), NOISE, strict=False)}
    [choices] = bare_study(scores).choices
    recipes = dict.fromkeys(means, choices.recipes["selected"])
    changes = {"recipes": recipes, "learnt_steps": learnt_steps, "longer_steps": 9000}
    return " ".join(conclusion_of(bare_study(scores, choices=[choices.model_copy(update=changes)])).answer.remarks)


@pytest.mark.parametrize(
    ("selected", "single", "longer", "answer", "export"),
    [
        (200, 150, 120, "The pool helped", None),
        (200, 199, 120, "The extra steps may explain the gain", None),
        (200, 201, 120, "The extra steps may explain the gain", "fused_single has a higher mean"),
        (200, 150, 260, "The pool did not help, only the extra steps did", "trained_longer is clearly better"),
        (100, 50, 50, "The test shows no clear gain", None),
    ],
)
def test_the_pool_gets_the_credit_only_if_it_beats_every_control(selected, single, longer, answer, export):
    said = source(selected, fused_single=single, trained_longer=longer)
    assert answer in said and ("llmens export" in said) == bool(export)
    assert export is None or (export in said and f"--method {export.split()[0]}`" in said)


def test_the_answer_says_so_where_no_control_tested_the_learning():
    data = bare_study({"random": [0] * 8, "best_single": [5] * 8, "selected": [9] * 8})
    learnt = replace(data, choices=[data.choices[0].model_copy(update={"learnt_steps": 9000})])
    assert "9,000 further steps" in conclusion_of(learnt).answer.remarks[-1]


def test_nothing_is_claimed_of_learning_where_no_learnt_method_was_selected():
    assert source(200, learnt_steps=0) == source(200, learnt_steps=0, trained_longer=150) == ""
