"""The flows as users of Prefect meet them: served, started through the API, and seen in the UI."""

import json
import re
import shutil
import sys
import urllib.request

import pytest
from playwright.sync_api import sync_playwright

from tests.pipeline.workspaces import CHECKOUT, query, rooms_params, start, wait_until, write_inputs


def post(prefect, path, **body):
    url, headers = prefect["PREFECT_API_URL"] + path, {"Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def run_of(prefect, root):
    """The flow run of `llmens run` in a workspace, then its subflows."""
    [run] = post(prefect, "/flow_runs/filter", flow_runs={"name": {"any_": [f"run {root.name}"]}})
    return [run, *post(prefect, "/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run["id"]]}})]


def test_tasks_are_named_for_their_work_and_logs_say_what_happened(rooms_run, prefect):
    ids = {"any_": [run["id"] for run in run_of(prefect, rooms_run.root)]}
    assert len(ids["any_"]) == 7
    kinds = {one["task_key"].partition("-")[0] for one in post(prefect, "/task_runs/filter", flow_runs={"id": ids})}
    assert {"rollout", "fit_method", "build_output", "validate_logs"} <= kinds
    logs = "\n".join(one["message"] for one in post(prefect, "/logs/filter", logs={"flow_run_id": ids}))
    assert "Finished in state" not in logs
    assert all(line in logs for line in ("Situation of `llm`: red", "The logs met 8 expectations", "Published"))


def test_the_ui_shows_the_answer_as_the_runs_artifact(rooms_run, prefect):
    run = run_of(prefect, rooms_run.root)[0]["id"]
    [answer] = post(prefect, "/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}})
    assert answer["data"] == (rooms_run.root / "data/report/table.md").read_text()
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH to open the UI in")
    address = prefect["PREFECT_API_URL"].removesuffix("/api")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 6000})  # its lists draw only what is in view
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(f"{address}/v2/runs")
        page.get_by_text(re.compile(r"(sample|label|evaluate) rooms")).first.wait_for()
        page.goto(f"{address}/v2/artifacts")
        for key in ("answer", "results-rooms", "rewards-rooms"):
            assert key in page.get_by_text(key).first.inner_text()


@pytest.mark.slow
def test_the_documented_script_serves_a_flow_that_the_api_starts(tmp_path, prefect):
    [script] = re.findall(r"```py\n(from pathlib.*?)```", (CHECKOUT / "docs/pipeline.md").read_text(), re.S)
    root = write_inputs(tmp_path / "served", rooms_params(runtime={"workers": 2}))
    process = start(root, sys.executable, "-c", script, env=prefect | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"})
    try:
        wait_until(lambda: post(prefect, "/deployments/filter"), process)
        [deployment] = post(prefect, "/deployments/filter")
        parameters = {"overrides": ["evaluate.episodes=7", "evaluate.methods=[llm_ens:rules]"]}
        post(prefect, f"/deployments/{deployment['id']}/create_flow_run", parameters=parameters)
        ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        ended |= {"deployment_id": {"any_": [deployment["id"]]}}
        wait_until(lambda: post(prefect, "/flow_runs/filter", flow_runs=ended), process)
        states = [run["state_type"] for run in run_of(prefect, root)]
    finally:
        process.terminate()
        output = process.communicate()[0]
    assert states == ["COMPLETED"] * 7, output
    assert query(root, "SELECT n, mean FROM results WHERE method = 'selected'") == [(7, 60)]
