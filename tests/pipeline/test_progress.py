"""The progress line: its estimate on jobs of known size, and how it is shown."""

import io
import logging
import re
import sys
import threading
from types import SimpleNamespace

import pytest

from llmens.core.progress import Progress
from llmens.stages import progress_line, run_progress
from llmens.stages.progress import RunProgress
from llmens.stages.progress_line import Status
from llmens.study.expected_work import ExpectedWork
from llmens.workspace.params import resolve
from llmens.workspace.project import Project
from llmens.workspace.stage_graph import STAGES
from llmens_tasks.console import _ConsoleHandler
from tests.pipeline.workspaces import command, rooms_params, write_inputs

pytestmark = pytest.mark.usefixtures("own_imports")


@pytest.fixture
def project(tmp_path):
    return Project(write_inputs(tmp_path, rooms_params()))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(run_progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def play(run, stage, names, episodes, clock):
    """Run jobs whose episodes take ten seconds each, and return the status after each episode."""
    seen = []

    def work(_device, on_progress):
        for done in range(1, episodes + 1):
            clock.now += 10
            on_progress(Progress(done, episodes, "episodes"))
            seen.append(run.status())

    tested = episodes * names[0].startswith("test")
    jobs = [
        SimpleNamespace(name=name, task="rollout", calls_llm=False, test_episodes=tested, run=work) for name in names
    ]
    stage.watching(lambda watched: [job.run("cpu", lambda _: None) for job in watched])(jobs)
    return seen


def test_the_share_only_grows_and_the_time_left_comes_near_the_truth(project, clock):
    run, seen = RunProgress(), []
    run.expect(project)
    for name in STAGES:
        with run.stage("rooms", name) as stage:
            if name == "evaluate":
                seen += play(run, stage, ["validate rooms a"] * 2, 900, clock)  # far more than was expected
                seen += play(run, stage, ["test rooms a"] * 100, 20, clock)
    shares = [status.share for status in seen]
    assert shares == sorted(shares) and shares[0] < 0.3 and 0.9 < shares[-1] < 1
    assert {status.stage for status in seen} == {"evaluate rooms (choosing)", "evaluate rooms (testing)"}
    assert seen[-1000].seconds_left == pytest.approx(10 * 1000, rel=0.2)
    assert not list(project.workspace.work.glob("progress/*"))


def expected(total_steps=10_000, **evaluate):
    study = {"env": "CartPole-v1", "pool": "one", "search": {"total_steps": total_steps}, "evaluate": evaluate}
    params = resolve({"studies": {"a": study}, "pools": {"one": [{"learner": "dqn", "seeds": [0, 1], "steps": 9}]}})
    return ExpectedWork(params.study("a"))


def test_the_test_is_expected_to_take_each_methods_own_episodes():
    work = expected(methods=["rank_vote"], episodes=10, episodes_for={"selected": 100})
    assert work.of_stage("evaluate")[1] == 310 * work.of_unit("test", "episodes")


@pytest.mark.parametrize(
    ("pattern", "names"), [("agent:*", ["rank_vote", "majority_vote"]), ("search*", ["search:cluster"])]
)
def test_a_pattern_is_expected_to_take_as_much_as_the_methods_that_it_matches(pattern, names):
    by_pattern, by_name = (
        expected(total_steps=None, methods=methods).of_stage("evaluate") for methods in ([pattern], names)
    )
    assert by_pattern == by_name


@pytest.mark.parametrize(
    ("control", "job"), [("fused_single", "learn"), ("trained_longer", "train"), ("distilled", "learn")]
)
def test_a_control_is_expected_on_top_of_the_budget(control, job):
    without, work = (expected(methods=["fused", *more], learning_controls=False) for more in ([], [control]))
    added = work.of_stage("evaluate")[0] - without.of_stage("evaluate")[0]
    assert 5_000 <= added / work.of_unit(job, "steps") <= 10_000


def test_under_dvc_a_stage_counts_what_other_processes_have_done_and_have_still_to_do(project):
    def share(planned):
        project.planned, run = planned, RunProgress()
        run.expect(project, only=("rooms", "evaluate"))
        return run.status().share

    assert share(planned=True) == 0
    for stage in STAGES:
        project.workspace.output("rooms", stage).mkdir(parents=True)
    assert share(planned=False) == 0 < share(planned=True) < 0.5


@pytest.mark.parametrize(
    ("status", "width", "line"),
    [
        (Status("train a", 0.25, 200), None, "train a: 25% done, about 3 min left"),
        (Status("train a", 0.25, 9000), 80, "[###         ] train a: 25% done, about 2.5 h left"),
        (Status("evaluate a long name", 0.999, 18), 37, "evaluate : 99% done, about 20 s left"),
        (Status("starting", 0, None), None, "starting: 0% done"),
    ],
)
def test_the_line_fits_its_terminal(status, width, line):
    assert status.in_words(width) == line


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_line_goes_on_while_nothing_reports(monkeypatch, is_terminal):
    stream, asked = io.StringIO(), threading.Semaphore(0)
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress_line, "PIPED_SECONDS", 0)
    monkeypatch.setattr(progress_line, "_REDRAW_SECONDS", 0.001)
    with progress_line.progress_line(lambda: asked.release() or Status("train a", 0.5, 60)):
        assert all(asked.acquire(timeout=60) for _ in range(3))
    shown = stream.getvalue()
    assert shown.count("train a: 50% done, about 1 min left") >= 3
    assert re.fullmatch(r"(\r\[[^\n\r]+\r)+\r +\r" if is_terminal else r"(train[^\r]+\n)+", shown)


def test_a_notice_is_shown_once_and_without_markup(capsys):
    handler = _ConsoleHandler()
    for _ in range(2):
        handler.emit(logging.makeLogRecord({"msg": "`gate` is skipped. Run `llmens run`.\x1b", "levelno": 30}))
    assert capsys.readouterr().err == 'notice: gate is skipped. Run "llmens run".\ufffd\n'


def test_a_piped_run_shows_plain_progress_and_ends_with_the_answer(rooms_run, capsys, monkeypatch):
    assert re.search(r"^evaluate rooms \(\w.*\): \d+% done, about .* left$", rooms_run.output, re.M)
    assert not any(mark in rooms_run.output for mark in ("\r", "\x1b", "**", "##", "| ", "`"))
    monkeypatch.chdir(rooms_run.root)
    command("answer")
    ending = capsys.readouterr().out
    assert rooms_run.output.endswith(ending) and "\n  llmens export rooms rooms_policy\n" in ending
    assert re.match(r"\n[\d.]+ -> 60.0 \(\+[\d.]+, 95% interval .*\): .* your 2 agents.* beats the best one", ending)
