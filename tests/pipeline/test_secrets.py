"""A password or a token among an environment's arguments reaches the environment, and no file."""

import os
import sys
import traceback

import gymnasium
import pytest

import llmens
from llmens.core.user_code import object_scope
from llmens.envs.secrets import as_python, concealed, revealed
from llmens.workspace.params import resolve
from llmens.workspace.project import Project
from tests.pipeline import rooms

SECRET = "hunter2xyz"
URL = f"postgres://ann:{SECRET}@db/prices"


def make(password=SECRET, url=URL, level=0):
    if (password, url) != (SECRET, URL):
        raise ConnectionError(f"no entry to {url} with {password}") from OSError(1, password)
    return rooms.Rooms()


class Signed(gymnasium.Wrapper):
    def __init__(self, env, token):
        assert token == SECRET
        super().__init__(env)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"password": SECRET},
        {"dbPassword": 12345678},
        {"api_key": SECRET},
        {"auth": ("ann", SECRET)},
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"credentials": {"login": SECRET}},
        {"source": URL},
        {"sources": [f"https://example.invalid/prices?format=csv&apikey={SECRET}"]},
        {"dsn": f"host=db user=ann password={SECRET}"},
        {"key": f"{SECRET}{SECRET}"},
        {"model": f"sk-{SECRET}{SECRET}"},
    ],
)
def test_a_secret_is_kept_in_memory_from_a_call_and_refused_in_params(kwargs):
    with object_scope():
        stored = concealed({"env_kwargs": kwargs})["env_kwargs"]
        assert SECRET not in str(stored) and "12345678" not in str(stored) and revealed(stored) == kwargs
    assert not [name for name in os.environ if name.startswith("LLMENS_") and SECRET in os.environ[name]]
    for study in ({"env_kwargs": kwargs}, {"conditions": [kwargs]}, {"conditions": {"a": kwargs}}):
        with pytest.raises(llmens.UserError, match=r'write "env:LLMENS_\w+" in its place') as refusal:
            resolve({"studies": {"a": study}})
        assert SECRET not in str(refusal.value)


def test_ordinary_arguments_are_stored_as_they_are():
    kwargs = {
        "token": "X",
        "max_tokens": 5,
        "obs_key": "observation",
        "url": "http://db:5432/a",
        "passengers": "several",
    }
    settings = {"env_kwargs": kwargs, "conditions": {"secret": {"map": "labyrinth"}}, "wrappers": ["a:B( 'max' )"]}
    assert concealed(settings) == settings


def test_fit_stores_no_secret_and_a_later_command_takes_it_from_the_variable(tmp_path, monkeypatch):
    result = llmens.fit(
        [rooms.left],
        make,
        env_kwargs={"password": SECRET},
        conditions=[{"url": URL}, {"url": URL, "level": 1}],
        wrappers=[f"{__name__}:Signed({SECRET!r})"],
        out=tmp_path,
        labellers=[],
        sample={"episodes": 2},
        evaluate={"episodes": 4, "validate_episodes": 2, "methods": ["best_single"]},
        runtime={"workers": 1},
        progress=False,
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert SECRET not in repr(result)
    monkeypatch.setattr("sys.path", list(sys.path))
    with pytest.raises(llmens.UserError, match="variable LLMENS_PASSWORD, which is not set"):
        Project(tmp_path).plans()
    for name, value in {"PASSWORD": SECRET, "URL": URL, "TOKEN": SECRET}.items():
        monkeypatch.setenv(f"LLMENS_{name}", value)
    assert Project(tmp_path).plan("rooms").train.env.kwargs == {"password": "env:LLMENS_PASSWORD"}


def test_the_lines_of_a_readme_read_the_variable():
    assert as_python("make(key='env:MY_KEY', name='env:mine')") == "make(key=os.environ['MY_KEY'], name='env:mine')"


@pytest.mark.parametrize("level", [0, (1, 2)], ids=["plain arguments", "objects"])
def test_an_error_of_the_environment_shows_no_secret(level):
    password, url = f"mistyped{level}", f"postgres://ann:outdated{id(level)}@db"
    with pytest.raises(llmens.UserError, match=r"no entry to \*\*\* with \*\*\*") as refusal:
        llmens.make_env(make, password=password, url=url, level=level)
    shown = "".join(traceback.format_exception(refusal.value))
    assert "mistyped" not in shown and "outdated" not in shown
