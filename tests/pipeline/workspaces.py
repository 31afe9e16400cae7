"""Small workspaces, and the commands as a user runs them."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from llmens.stages.report import report_studies
from llmens.stages.runner import run_stage
from llmens.workspace.jobs import run_job
from llmens.workspace.paths import Workspace
from llmens.workspace.project import opened
from llmens.workspace.stage_graph import STAGES
from llmens.workspace.views import workspace_views
from llmens_flows.cli import invoke
from tests.pipeline import rooms

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
SITUATIONS = [{"name": "red", "description": "The room is red."}, {"name": "blue", "description": "It is blue."}]
SWITCHING = ["llm_ens", "llm_ens:student", "llm_ens:rules", "llm_ens:cluster", "llm_ens_online:rules", "search:rules"]


def run_params(url):
    """The study of the fixture `rooms_run`."""
    params = rooms_params(url)
    params["evaluate"] |= {"methods": ["agent:*", "rank_vote", "sampled_vote", *SWITCHING], "tuned_epsilons": []}
    return params


def by_colour(frame, names):
    return "red" if frame[..., 0].mean() > frame[..., 2].mean() else "blue"


def rooms_params(url=None, **sections):
    """The two specialists; with `url`, labelled by the server there."""
    study = {"env": "rooms:Rooms-v0", "pool": "pair", "description": "Two rooms.", "rules": "data/inputs/rules.yaml"}
    return {
        "studies": {"rooms": study},
        "pools": {"pair": [{"function": "rooms:left"}, {"function": "rooms:right"}]},
        "labellers": ["llm", "student", "rules", "cluster"] if url else ["rules"],
        "interval": 10,
        "llm": {"backend": "openai", "base_url": url} if url else {},
        "sample": {"episodes": 5},
        "search": {"budget_steps": 1500, "intervals": [], "fused": {"passes": 2}},
        "evaluate": {"episodes": 20, "validate_episodes": 6, "episodes_for": {"llm_ens": 12}},
        "runtime": {"workers": 1},
        **sections,
    }


def write_inputs(root, params):
    (root / "data" / "inputs").mkdir(parents=True, exist_ok=True)
    shutil.copy(rooms.__file__, root / "data" / "inputs")
    (root / "data" / "inputs" / "rules.yaml").write_text(rooms.RULES)
    (root / "params.yaml").write_text(json.dumps(params, indent=1))
    return root


def start(root, *command, env=None):
    variables = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=root, env=variables, text=True, start_new_session=True, **pipes)


def finish(process, status=0):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status and "Traceback" not in output and "leaked" not in output, output
    return output


def run(root, *command, status=0, env=None):
    return finish(start(root, *command, env=env), status)


def command(*words):
    """Run a command that starts no flow, in this process."""
    invoke(list(map(str, words)))


def run_stages(root, *overrides, stages=STAGES, most_jobs=None):
    """Do the work of `llmens run`, or of some of its stages, in this process and without Prefect.

    Return the names of the jobs that ran. After `most_jobs` of them the run is interrupted.
    """
    ran = []

    def run_jobs(jobs):
        for job in jobs:
            if len(ran) == most_jobs:
                raise InterruptedError
            ran.append(job.name)
            run_job(job.name, job.run, "cpu", job.calls_llm)

    with opened(root, overrides) as project:
        for study in project.params.studies:
            for stage in stages:
                project.check_stage(stage, study)
                run_stage(project, study, stage, run_jobs, is_alone=stages is not STAGES)
        if stages is STAGES:
            report_studies([plan.report for plan in project.plans()], project.workspace)
    return ran


def query(root, sql):
    return workspace_views(Workspace(root)).sql(sql).fetchall()


def everything_played(root):
    return query(root, "FROM steps ORDER BY ALL"), query(root, "FROM results ORDER BY ALL")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def assert_all_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert not [one for one in alive if one.status() != psutil.STATUS_ZOMBIE]
