"""The package outside the checkout. Its dependencies are those that run the tests, or the lowest that it admits."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.pipeline.workspaces import BIN, CHECKOUT, query, run

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
BRIEF = [
    "evaluate={episodes: 6, validate_episodes: 2, methods: [llm_ens:rules]}",
    "pools.weak.0.steps=100",
    "studies.cartpole.repeats=2",
]
USERS_STACK = ["stable-baselines3==2.7.0", "sb3-contrib==2.7.0", "opencv-python-headless==4.11.0.86"]
SHARED_WITH_USERS = {"gymnasium", "numpy", "onnx", "onnxruntime", "pandas", "torch"}
REPRESENTATIVE = [
    "tests/importers/test_readers.py",
    "tests/envs/test_observations.py",
    "tests/importers/test_onnx.py",
    "tests/methods/test_distilled.py",
    "tests/export/test_onnx_export.py",
    "tests/release",
    "tests/training/test_updates.py",
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("llmens", "flows", "tasks"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, copy)
    for command in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        run(copy, *GIT, *command)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    [built] = folder.glob("*.whl")
    return built


def installed(target, what):
    run(target.parent, sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, what)
    env = {"PYTHONPATH": str(target)}
    where = "import llmens, llmens_flows, llmens_tasks; print(llmens, llmens_flows, llmens_tasks)"
    assert run(target.parent, sys.executable, "-c", where, env=env).count(str(target)) == 3
    return env


def test_a_wheel_holds_every_file(source, wheel):
    tracked = run(source, "git", "ls-files", "llmens", "flows", "tasks").splitlines()
    wanted = {name if name.startswith("llmens/") else f"llmens_{name}" for name in tracked}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == wanted


@pytest.mark.slow
def test_a_wheel_runs_the_pipeline(wheel, tmp_path, prefect):
    env = installed(tmp_path / "site", wheel) | prefect
    run(tmp_path, "llmens", "init", "work", "--preset", "tiny", *(f"--set={one}" for one in BRIEF), env=env)
    assert "llmens export cartpole" in run(tmp_path / "work", "llmens", "run", env=env)
    assert query(tmp_path / "work", "SELECT DISTINCT n FROM results") == [(2 * 6,)]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the lowest versions have no wheels for Python 3.13")
def test_the_lowest_versions_work_beside_an_older_stable_baselines3(source, tmp_path):
    """On Linux this downloads about 3 GB, mostly PyTorch. Our other dependencies are as low as `floors` allow."""
    ours = map(Requirement, tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"])
    floors = [
        f"{one.name}=={bound.version}"
        for one in ours
        for bound in one.specifier
        if one.name in SHARED_WITH_USERS and bound.operator == ">="
    ]
    assert len(floors) == len(SHARED_WITH_USERS)
    python = tmp_path / "venv/bin/python"
    install = [BIN / "uv", "pip", "install", "--python", python]
    for words in (
        [BIN / "uv", "venv", "--python", sys.executable, tmp_path / "venv"],
        [*install, "--resolution", "lowest-direct", "-r", source / "pyproject.toml", *floors, *USERS_STACK],
        [*install, source, "hypothesis", "pytest", "pytest-xdist", *floors],
        [python, "-m", "pytest", "-q", "-m", "not slow", "-p", "no:cacheprovider", *REPRESENTATIVE],
    ):
        subprocess.run(words, cwd=CHECKOUT, check=True)


@pytest.mark.slow
def test_a_git_url_installs_and_makes_an_ensemble_of_public_agents(source, tmp_path, prefect, shared_agents):
    env = installed(tmp_path / "site", f"git+{source.as_uri()}") | prefect
    files = sorted(shared_agents.glob("*/Acrobot-v1_1/*.zip"))
    settings = "evaluate={episodes: 6, validate_episodes: 2, methods: ['agent:*', majority_vote]}"
    run(
        tmp_path,
        "llmens",
        "ensemble",
        "--env",
        "Acrobot-v1",
        "--out",
        "out",
        "--set",
        settings,
        "--set",
        "runtime.workers=1",
        *files,
        env=env,
    )
    means = query(tmp_path / "out", "SELECT method, mean > -120 FROM results WHERE method LIKE 'agent:%' ORDER BY 1")
    assert means == [("agent:a2c", True), ("agent:dqn", True), ("agent:ppo", True)]
    assert json.loads((tmp_path / "out/ensemble/ensemble.json").read_text())["method"] in ("selected", "best_single")


def test_mypy_reads_flows_and_tasks_under_their_real_names(source, tmp_path):
    shutil.copy(CHECKOUT / "Makefile", tmp_path)
    for name in ("flows", "tasks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("planted: int = 'text'\n")
    run(tmp_path, "make", "build/names")
    output = run(
        tmp_path, "mypy", "-p", "llmens_tasks", "-p", "llmens_flows", status=1, env={"MYPYPATH": "build/names"}
    )
    assert "Found 2 errors in 2 files" in output
