"""Small workspaces, and the commands as a user runs them."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from llmens.workspace.paths import Workspace
from llmens.workspace.views import workspace_views
from llmens_flows.cli import invoke
from tests.pipeline import rooms

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
SITUATIONS = [{"name": "red", "description": "The room is red."}, {"name": "blue", "description": "It is blue."}]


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
        "search": {"budget_steps": 6000, "intervals": []},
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
