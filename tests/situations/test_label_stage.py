"""The exam in the `label` stage, and `frames`, on an environment whose situations are the colours of two rooms."""

import shutil
import sys
import zlib
from importlib import import_module

import pytest

from llmens.core.errors import UserError
from llmens.experience.parquet import read_table
from llmens.situations.label_sheet import read_sheet
from llmens.stages.estimate import exam_calls
from llmens.stages.label import LabelSummary
from llmens.stages.sheet import export_frames
from llmens.stages.stage_run import StageRun
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace, labeller_path
from llmens.workspace.planning import plan_study
from llmens.workspace.provenance import begin_stage
from tests.llm.scripted_server import ScriptedServer
from tests.pipeline import rooms
from tests.pipeline.workspaces import SITUATIONS, by_colour, rooms_params, write_inputs

pytestmark = pytest.mark.usefixtures("small_forest")
SAMPLE = "sample.episodes=12"


def planned(workspace, url, *overrides):
    study = resolve(overridden(rooms_params(url), [SAMPLE, *overrides])).study("rooms")
    return plan_study(workspace.root, study)


def run_jobs(jobs):
    return [job.run("cpu", lambda tick: None) for job in jobs]


def run_stage(workspace, plan, stage):
    """Build a stage, without the slow checks of its logs."""
    run = StageRun(workspace, plan.label.study, stage, begin_stage(workspace, stage, getattr(plan, stage)), run_jobs)
    import_module(f"llmens.stages.{stage}").build(getattr(plan, stage), run)
    run.finish()
    return workspace.publish(run.staging_dir)


def label(workspace, server, *overrides):
    plan = planned(workspace, server.url, *overrides)
    run_stage(workspace, plan, "situations")
    return LabelSummary.load(run_stage(workspace, plan, "label"))


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "rooms", rooms)
        workspace = Workspace(write_inputs(tmp_path_factory.mktemp("rooms"), rooms_params()))
        plan = planned(workspace, None)
        run_stage(workspace, plan, "train")
        run_stage(workspace, plan, "sample")
        yield workspace


@pytest.fixture
def workspace(sampled, tmp_path):
    return Workspace(shutil.copytree(sampled.root, tmp_path / "copy"))


@pytest.fixture
def server():
    with ScriptedServer(choose=by_colour, situations=SITUATIONS) as running:
        yield running


def by_chance(frame, names):
    return sorted(names)[zlib.crc32(frame.tobytes()) % 2]


def first_option(frame, names):
    return names[0]


def test_a_capable_model_passes_on_replies_that_labels_and_audit_need_anyway(workspace, server):
    unexamined = label(workspace, server, "audit.exam=false")
    assert "without an exam" in unexamined.notices[0]
    asked = len(server.requests)
    examined = label(workspace, server)
    assert (examined.audits, examined.notices) == (unexamined.audits, [])
    assert len(server.requests) - asked == exam_calls(planned(workspace, server.url).label) == 0


@pytest.mark.parametrize(
    ("choose", "overrides", "cause"),
    [
        (by_chance, [], "known frames"),
        (first_option, ["audit.frames=0"], "known frames"),
        (first_option, ["studies.rooms.rules=null"], "0 of 8 frames kept their label"),
    ],
)
def test_a_model_that_fails_labels_nothing_and_costs_nothing_more(workspace, server, choose, overrides, cause):
    server.choose = choose
    summary = label(workspace, server, *overrides)
    labelled = set(read_table(workspace.output("rooms", "label"), "labels")["labeller"].to_pylist())
    assert labelled == {audit.labeller for audit in summary.audits} <= {"rules", "cluster"}
    assert cause in summary.notices[-1] and "went on without `llm` and `student`" in summary.notices[-1]
    asked = len(server.requests)
    assert asked <= 2 + 48
    assert label(workspace, server, *overrides) == summary
    assert len(server.requests) == asked


@pytest.mark.parametrize("labeller", ["llm", "student"])
def test_a_study_that_has_only_the_failed_model_stops_with_a_cure_that_works(workspace, server, labeller):
    server.choose = first_option
    with pytest.raises(UserError, match=r"failed the exam.*set `labellers: \[rules, cluster\]`"):
        label(workspace, server, f"labellers=[{labeller}]")
    assert len(server.requests) == 2 + 16
    assert len(label(workspace, server, "labellers=[rules, cluster]").audits) == 2


def test_frames_are_never_written_over_files_or_where_a_stage_would_delete_them(workspace):
    plan = planned(workspace, None)
    run_stage(workspace, plan, "situations")
    for folder in (workspace.output("rooms", "sample") / "sheet", workspace.report / "sheet"):
        with pytest.raises(UserError, match="your labels would be lost"):
            export_frames(plan.label, workspace, None, folder)
        assert not folder.exists()
    sheet = export_frames(plan.label, workspace, None, workspace.inputs / "sheet")
    sheet.write_text(filled := sheet.read_text().replace(".png,", ".png,red"))
    with pytest.raises(UserError, match="not an empty folder"):
        export_frames(plan.label, workspace, None, sheet.parent)
    assert sheet.read_text() == filled


def test_frames_take_the_situations_that_the_study_names_now_and_refuse_an_old_sample(workspace, server):
    server.situations = [{"name": "warm", "description": "Red."}, {"name": "cold", "description": "Blue."}]
    plan = planned(workspace, server.url)
    run_stage(workspace, plan, "situations")
    sheets = [export_frames(plan.label, workspace, one, workspace.inputs / one) for one in ("llm", "rules")]
    assert [read_sheet(sheet).situations[0].name for sheet in sheets] == ["warm", "red"]
    with pytest.raises(UserError, match="`sample` of rooms"):
        export_frames(planned(workspace, None, "seed=1").label, workspace, None, workspace.inputs / "new")


OWN = """
class Colour:
    situations = ["red", "blue"]
    looks_at = "frame"

    def label(self, frame):
        return "red" if frame[9, 9, 0] else "blue"

colour = Colour
"""


def test_a_users_labeller_is_hashed_audited_against_the_rules_and_saved_under_a_portable_name(
    workspace, server, monkeypatch
):
    (source := workspace.inputs / "own_colour.py").write_text(OWN)
    monkeypatch.syspath_prepend(workspace.inputs)
    setting, folder = "labellers=[rules, own_colour:Colour]", workspace.output("rooms", "label")
    own = label(workspace, server, setting).audits[1]
    assert (own.labeller, own.verdict, own.agreement.kappa) == ("own_colour:Colour", "trusted", 1)
    assert read_table(folder, "situations")["name"].to_pylist() == ["red", "blue"]
    assert not [path for path in folder.rglob("*") if ":" in path.name]

    saved = labeller_path(folder, own.labeller).read_bytes()
    source.write_text(f"{OWN}\nLIMIT = 1\n")
    label(workspace, server, setting)
    assert labeller_path(folder, own.labeller).read_bytes() != saved
    with pytest.raises(UserError, match=r"studies\.rooms\.labellers: .*letter case"):
        planned(workspace, None, "labellers=[own_colour:Colour, own_colour:colour]")
