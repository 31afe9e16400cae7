"""The progress line: the steps that it counts, and how it is shown."""

import io
import logging
import re
import sys
import threading
from types import SimpleNamespace

import pytest

from llmens.stages import progress, progress_line
from llmens.stages.progress import RunProgress, showing_progress
from llmens.stages.progress_line import Status
from llmens.workspace.jobs import Progress, writing_to
from llmens_tasks.console import _ConsoleHandler
from tests.pipeline.workspaces import query, rooms_params, run_stages, write_inputs


def test_the_steps_of_running_jobs_count_and_give_the_time_left(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    run = RunProgress()
    run.begin("evaluate a", 1000, 5000)
    with run.watching(folder := tmp_path / "progress"):
        for job, steps in {"one": 300, "other": 700}.items():
            writing_to(folder / job, lambda _: None)(Progress(steps, 2000))
        clock.now = 10
        assert run.status() == Status("evaluate a", 2000, 5000, 30)
    assert not folder.exists()


def test_every_stage_counts_the_runs_steps_out_of_its_budget(tmp_path, own_imports):
    params = rooms_params(budget=8000, evaluate={"methods": ["llm_ens:rules"]})
    params["pools"]["pair"].append({"learner": "q_learning", "steps": 40})
    root = write_inputs(tmp_path, params)
    with showing_progress(shown=False) as run:
        for stage in ("train", "sample", "situations", "label", "aggregate", "evaluate"):
            run_stages(root, stages=[stage])
            [(played,)] = query(root, "SELECT sum(steps) FROM spending")
            if stage == "train":
                assert run.status()[:3] == ("train rooms", 40, 40)
            elif stage != "situations":
                assert run.status().stage.startswith(f"{stage} rooms") and run.status()[1:3] == (played, 8000)


@pytest.mark.parametrize(
    ("status", "width", "line"),
    [
        (Status("train a", 2500, 10_000, 200), None, "train a: 2,500 of 10,000 steps, about 3 min left"),
        (Status("train a", 25, 100, 9000), 80, "[###         ] train a: 25 of 100 steps, about 2.5 h left"),
        (Status("evaluate a long name", 99, 100, 18), 44, "evaluate : 99 of 100 steps, about 20 s left"),
        (Status("sample a", 1200, 0, None), None, "sample a: 1,200 steps"),
        (Status("starting", 0, 0, None), 80, "starting"),
    ],
)
def test_the_line_fits_its_terminal(status, width, line):
    assert status.in_words(width) == line


def shown(monkeypatch, status, is_terminal):
    """Give what is written while the status is asked for three times."""
    stream, asked = io.StringIO(), threading.Semaphore(0)
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress_line, "PIPED_SECONDS", 0)
    monkeypatch.setattr(progress_line, "_REDRAW_SECONDS", 0.001)
    with progress_line.progress_line(lambda: asked.release() or status):
        assert all(asked.acquire(timeout=60) for _ in range(3))
    return stream.getvalue()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_line_goes_on_while_nothing_reports(monkeypatch, is_terminal):
    text = shown(monkeypatch, Status("train a", 5, 10, 60), is_terminal)
    assert text.count("train a: 5 of 10 steps, about 1 min left") >= 3
    assert re.fullmatch(r"(\r\[[^\n\r]+\r)+\r +\r" if is_terminal else r"(train[^\r]+\n)+", text)


def test_a_log_gets_no_line_while_there_are_no_steps_to_tell_of(monkeypatch):
    assert shown(monkeypatch, RunProgress().status(), is_terminal=False) == ""


def test_a_notice_is_shown_once_and_without_markup(capsys):
    handler = _ConsoleHandler()
    for _ in range(2):
        handler.emit(logging.makeLogRecord({"msg": "`gate` is skipped. Run `llmens run`.\x1b", "levelno": 30}))
    assert capsys.readouterr().err == 'notice: gate is skipped. Run "llmens run".\ufffd\n'


def test_a_piped_run_shows_plain_progress_and_ends_with_the_answer(rooms_run, printed, monkeypatch):
    assert re.search(r"^evaluate rooms: [\d,]+ of [\d,]+ steps", rooms_run.output, re.M)
    assert not any(mark in rooms_run.output for mark in ("\r", "\x1b", "**", "##", "| ", "`"))
    monkeypatch.chdir(rooms_run.root)
    ending = printed("answer")
    assert rooms_run.output.endswith(ending) and "\n  llmens export rooms rooms_policy\n" in ending
    assert re.match(r"\n[\d.]+ -> 60.0 \(\+[\d.]+, 95% interval .*\): .* your 2 agents.* beats the best one", ending)
