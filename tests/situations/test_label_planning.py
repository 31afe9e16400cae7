"""What a study does when no model is configured, and the presets."""

import re

import pytest
from ruamel.yaml import YAML

from llmens.core.errors import UserError
from llmens.core.typed_files import parse_yaml
from llmens.methods.committees import PAPER_BASELINES
from llmens.methods.registry import wants
from llmens.situations.label_sheet import export_sheet
from llmens.workspace.label_planning import check_model_configured
from llmens.workspace.params import overridden, resolve
from llmens.workspace.planning import plan_study
from llmens_flows.scaffold import preset
from tests.situations.drawn_frames import SITUATIONS, drawn

PRESETS = ["demo", "tiny", "gate", "atari13", "sweep", "article", "paper", "situations"]
PACMAN, POLE = "studies.game.env=ALE/MsPacman-v5", "studies.game.env=CartPole-v1"
OWN_SITUATIONS = "studies.game.situations=sheet/situations.yaml"


@pytest.fixture
def planned(tmp_path):
    export_sheet(tmp_path / "sheet", SITUATIONS, [drawn()], ["one"])

    def plan(*overrides):
        content = {"studies": {"game": {"pool": "one"}}, "pools": {"one": [{"learner": "dqn"}]}}
        study = resolve(overridden(content, overrides)).study("game")
        labelling = plan_study(tmp_path, study)
        check_model_configured(study, labelling.label)
        return labelling

    return plan


@pytest.mark.parametrize(
    ("overrides", "labellers", "said"),
    [
        ([PACMAN], ["student", "rules", "cluster"], "`llm_ens:student`, on the shipped model-written situations"),
        ([PACMAN, "labellers=[llm]", "llm.temperature=0.5"], ["student"], "model-labelled frames"),
        ([PACMAN, "labellers=[llm]", "studies.game.situations=rules"], ["rules"], "`llm_ens:rules`"),
        ([PACMAN, "evaluate.methods=[llm_ens, 'llm_ens:*']"], ["student", "rules", "cluster"], "`llm_ens:student`"),
        ([POLE], ["rules", "tree", "cluster"], "`llm_ens:rules`, on the shipped rules"),
        ([POLE, "labellers=[student, rules]"], ["rules"], "`student` is skipped: no model is configured"),
        (
            [POLE, OWN_SITUATIONS, "student.teacher=sheet/labels.csv"],
            ["student", "rules", "tree", "cluster"],
            "sheet/labels",
        ),
        (["studies.game.env=FrozenLake-v1", "labellers=[llm]"], ["cluster"], "no model is configured"),
    ],
)
def test_with_no_model_none_is_planned_and_the_notice_says_what_labels(planned, overrides, labellers, said):
    plan = planned(*overrides)
    label = plan.label
    assert (label.labellers, plan.situations.llm, label.llm, plan.evaluate.llm) == (labellers, None, None, None)
    assert said in label.notices[0]


@pytest.mark.parametrize(
    ("overrides", "key", "cure"),
    [
        ([POLE, "studies.game.rules=llm"], "rules", "studies.game.rules=null"),
        ([PACMAN, "labellers=[student]", "student.teacher=llm"], "student.teacher", "student.teacher=shipped"),
        ([PACMAN, OWN_SITUATIONS], "situations", "student.teacher=sheet/labels.csv"),
        ([PACMAN, "evaluate.methods=[llm_ens]"], "evaluate.methods", "evaluate.methods=['llm_ens:student']"),
        ([POLE, "evaluate.methods=['search:llm']"], "evaluate.methods", "evaluate.methods=['search:rules']"),
    ],
)
def test_what_only_a_model_can_do_is_refused_and_both_cures_work(planned, overrides, key, cure):
    with pytest.raises(UserError, match=rf"studies\.game\.{key}: .* no model is configured"):
        planned(*overrides)
    assert planned(*overrides, cure).situations.llm is None
    assert planned(*overrides, "llm={backend: openai}").situations.llm.backend == "openai"


def test_a_model_alone_means_the_local_back_end(planned):
    label = planned(POLE, "llm.model=some/model").label
    assert (label.labellers[0], label.llm.backend, label.notices) == ("llm", "local", [])


def demo_labelling(text, root):
    labelling = {}
    for name, study in resolve(parse_yaml(text, "demo")).studies.items():
        labelling[name] = plan_study(root, study)
        check_model_configured(study, labelling[name].label)
    return labelling


def test_the_demo_needs_no_model_and_plays_the_papers_table(tmp_path):
    labelling = demo_labelling(preset("demo"), tmp_path)
    assert [one.situations.llm for one in labelling.values()] == [None]
    assert "student" in labelling["pacman"].label.labellers
    evaluate = resolve(parse_yaml(preset("demo"), "demo")).study("pacman").settings.evaluate
    names = [*(method.name for method in PAPER_BASELINES), "agent:dqn_s0", "llm_ens:student", "llm_ens"]
    assert all(wants(evaluate, name) for name in names)


def test_each_commented_line_switches_the_demo_to_a_model(tmp_path):
    models = []
    for line in re.findall(r"^# llm: .*", preset("demo"), re.MULTILINE):
        labelling = demo_labelling(preset("demo").replace(line, line.removeprefix("# ")), tmp_path)
        [llm] = {one.evaluate.llm for one in labelling.values()}
        models.append((llm.backend, llm.base_url))
    assert models == [("openai", None), ("openai", "http://localhost:11434/v1"), ("local", None)]


@pytest.mark.parametrize("name", PRESETS)
def test_dvc_can_set_the_usual_keys_and_changes_nothing_else(name, tmp_path):
    from dvc.utils.hydra import apply_overrides

    assert not any(getattr(event, "anchor", None) for event in YAML().parse(preset(name)))
    keys = ["seed", "interval", "sample.episodes", "evaluate.episodes", "runtime.workers"]
    overrides = [f"{key}=17" for key in [*keys, "evaluate.validate_episodes"]]
    (path := tmp_path / "params.yaml").write_text(preset(name))
    apply_overrides(path, overrides)
    assert parse_yaml(path.read_text(), name) == overridden(parse_yaml(preset(name), name), overrides)
