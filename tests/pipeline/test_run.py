"""What one run on the two specialists leaves behind, and the commands that read it."""

import json

import gymnasium
import imageio_ffmpeg
import pytest

import llmens
from llmens.core.typed_files import read_yaml
from llmens.stages.label import LabelSummary
from llmens.stages.watch import record_video
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.planning import plan_study
from llmens.workspace.plans import AggregatePlan
from llmens.workspace.project import Project
from llmens.workspace.provenance import begin_stage
from tests.pipeline import rooms
from tests.pipeline.workspaces import SWITCHING, command, query, run, run_stages

pytestmark = pytest.mark.usefixtures("own_imports")


def test_llm_ens_picks_each_specialist_where_it_is_right_and_beats_both(rooms_run):
    acted = """
        SELECT DISTINCT name, agent FROM situation_steps JOIN situations USING (study, labeller, situation)
        WHERE method = 'llm_ens' ORDER BY ALL
    """
    assert query(rooms_run.root, acted) == [("blue", "right"), ("red", "left")]
    results = {method: rest for method, *rest in query(rooms_run.root, "SELECT method, mean, verdict FROM results")}
    assert {method: results[method][0] for method in SWITCHING} == dict.fromkeys(SWITCHING, 60)
    assert results["selected"] == [60, "better"]
    assert results["agent:left"][0] + results["agent:right"][0] == 60


def test_only_the_sample_and_validation_share_seeds_and_tested_methods_always_do(rooms_run):
    phases = "SELECT seed FROM episodes GROUP BY ALL HAVING count(DISTINCT replace(phase, 'sample', 'validate')) > 1"
    assert query(rooms_run.root, phases) == []
    assert query(rooms_run.root, "SELECT count(DISTINCT (episode, seed)) FROM episodes WHERE phase = 'test'") == [(20,)]
    assert query(rooms_run.root, "SELECT n FROM results WHERE method = 'llm_ens'") == [(12,)]


def test_every_request_is_accounted_for_and_none_is_repeated(rooms_run):
    [(paid, tokens)] = query(rooms_run.root, "SELECT count(*), sum(prompt_tokens) FROM llm_calls WHERE NOT cached")
    assert paid == len(rooms_run.requests) == len({json.dumps(request) for request in rooms_run.requests})
    calls, prompt_tokens = (int(cell.replace(",", "")) for cell in rooms_run.estimate.splitlines()[1].split()[2:4])
    assert calls == pytest.approx(paid, rel=0.2)
    assert prompt_tokens == pytest.approx(tokens, rel=0.3)  # the length of the situations' text is still a guess


def test_the_key_reaches_no_file(rooms_run):
    files = [path for path in rooms_run.root.rglob("*") if path.is_file()]
    assert len(files) > 100 and not [path for path in files if b"sk-never-stored" in path.read_bytes()]
    assert "sk-never-stored" not in rooms_run.output


def test_the_audit_holds_labels_against_the_rules(rooms_run, printed):
    llm, student, *_ = printed("audit", "rooms", "-w", rooms_run.root).split("\n\n")
    assert "100% of frames keep their label" in llm and "Verdict: trusted" in llm and "Verdict: trusted" in student


def test_sql_answers_from_any_folder_in_each_format(rooms_run, printed, monkeypatch):
    sql = "SELECT '=' || method AS method, mean FROM results WHERE method = 'selected'"
    as_json = printed("sql", sql, "-w", rooms_run.root, "--format", "json")
    assert json.loads(as_json) == [{"method": "=selected", "mean": 60}]
    monkeypatch.chdir(rooms_run.root / "data")
    assert printed("sql", sql, "--format", "csv") == "method,mean\n'=selected,60.0\n"
    assert "scor" in run(rooms_run.root, "llmens", "sql", "SELECT scor FROM episodes", status=2)


@pytest.mark.parametrize("method", ["selected", "llm_ens:student", "llm_ens_online:rules", "sampled_vote"])
def test_an_export_repeats_the_pipelines_scores_in_a_plain_loop(rooms_run, tmp_path, method):
    command("export", "rooms", tmp_path, "--method", method, "-w", rooms_run.root)
    ensemble = llmens.load(tmp_path, functions={"left": rooms.left, "right": rooms.right})
    env = gymnasium.make("Rooms-v0", render_mode="rgb_array")
    episodes = query(rooms_run.root, f"SELECT seed, score FROM episodes WHERE phase = 'test' AND method = '{method}'")
    assert len(episodes) == 20
    for seed, score in episodes:
        ensemble.reset(seed)
        (observation, _), rewards = env.reset(seed=seed), [None]
        while len(rewards) <= 60:
            observation, reward, *_ = env.step(ensemble.predict(observation, env=env, reward=rewards[-1])[0])
            rewards.append(reward)
        assert sum(rewards[1:]) == score
    with pytest.raises(llmens.UserError, match="never imports code"):
        llmens.load(tmp_path)


def test_watch_films_a_whole_episode(rooms_run, tmp_path):
    command("watch", "rooms", "--out", tmp_path / "film.mp4", "-w", rooms_run.root)
    assert imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "film.mp4"))[0] >= 60


def test_a_sheet_that_the_user_fills_in_teaches_the_student(copy):
    command("frames", "rooms", copy / "data/inputs/sheet", "-w", copy)
    sheet = copy / "data/inputs/sheet/labels.csv"
    header, *rows = sheet.read_text(encoding="utf-8-sig").splitlines()
    sheet.write_text("\r\n".join([header, *(row.replace(".png,", ".png,Blue") for row in rows)]).replace(",", ";"))
    settings = ["labellers=[student]", "student.teacher=data/inputs/sheet/labels.csv"]
    run_stages(copy, *settings, stages=["label"])
    assert '100% of its labels are "blue"' in LabelSummary.load(copy / "data/studies/rooms/label").audits[0].summary
    Project(copy, settings).check_stage("aggregate", "rooms")  # the sheet is not taken for an edited one


def test_a_student_is_not_trusted_for_copying_an_llm(copy, printed):
    run_stages(copy, "labellers=[student]", stages=["label"])
    assert "Verdict: unverified. It copies its teacher well" in printed("audit", "rooms", "-w", copy)
    with pytest.raises(llmens.UserError, match="`label` of rooms has changed since"):
        command("export", "rooms", copy / "out", "-w", copy)


def test_a_stage_refuses_logs_of_another_interval(rooms_run):
    plan = AggregatePlan(study="rooms", interval=2, aggregate={})
    with pytest.raises(llmens.UserError, match="`sample` of rooms was run with another setting of interval"):
        begin_stage(Workspace(rooms_run.root), "aggregate", plan)


@pytest.fixture
def planned(rooms_run):
    content = read_yaml(rooms_run.root / "params.yaml")
    return lambda override: plan_study(rooms_run.root, resolve(overridden(content, [override])).study("rooms"))


def test_evaluate_refuses_labellers_other_than_those_that_labelled(rooms_run, planned):
    with pytest.raises(llmens.UserError, match="`label` of rooms was run with another setting of labellers"):
        begin_stage(Workspace(rooms_run.root), "evaluate", planned("labellers=[rules]").evaluate)


@pytest.mark.parametrize(
    ("override", "episode", "message"),
    [("seed=0", 12, "test episodes of llm_ens are 0 to 11"), ("llm.model=other", 0, "other settings of llm")],
)
def test_watch_refuses_to_film_what_was_not_tested(rooms_run, planned, tmp_path, override, episode, message):
    plan = planned(override).evaluate
    with pytest.raises(llmens.UserError, match=message):
        record_video(plan, Workspace(rooms_run.root), "llm_ens", episode, tmp_path / "film.mp4")


def test_export_leaves_another_programs_folder_alone(rooms_run, tmp_path):
    (tmp_path / "ensemble.json").write_text("{}")
    with pytest.raises(llmens.UserError, match="not an llmens ensemble"):
        command("export", "rooms", tmp_path, "-w", rooms_run.root)
    assert (tmp_path / "ensemble.json").read_text() == "{}"
