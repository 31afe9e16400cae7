"""Following docs/architecture.md adds a method to a copy of the package, by touching two files."""

import re
import shutil
import sys

import pytest

from tests.pipeline.workspaces import CHECKOUT, query, rooms_params, run, write_inputs

PLAY = """
import llmens
ensemble = llmens.load("exported", functions={"left": lambda _: 0, "right": lambda _: 1})
print("".join(str(ensemble.predict([0.0])[0]) for _ in range(30)))
"""


@pytest.mark.slow
def test_the_example_is_in_the_table_the_report_sql_and_an_export(tmp_path, prefect):
    for folder, name in {"llmens": "llmens", "flows": "llmens_flows", "tasks": "llmens_tasks"}.items():
        shutil.copytree(CHECKOUT / folder, tmp_path / "site" / name)
    [(path, code)] = re.findall(r"```py\n# (\S+)\n(.*?)```", (CHECKOUT / "docs/architecture.md").read_text(), re.S)
    (tmp_path / "site" / path).write_text(code)
    registry = tmp_path / "site/llmens/methods/registry.py"
    listed = registry.read_text().replace("    Selected(),\n", "    TakeTurns(),\n    Selected(),\n")
    registry.write_text(f"from llmens.methods.take_turns import TakeTurns\n{listed}")

    env = prefect | {"PYTHONPATH": str(tmp_path / "site")}
    root = write_inputs(tmp_path / "work", rooms_params(evaluate={"episodes": 6, "methods": ["take_*"]}))
    run(root, "llmens", "run", env=env)
    assert re.search(r"\*Ensembles\*.*\n\| take_turns ", (root / "data/report/table.md").read_text())
    assert "take_turns" in (root / "data/report/index.html").read_text()
    turns = "SELECT count(DISTINCT agent) FROM steps WHERE phase = 'test' AND method = 'take_turns'"
    assert query(root, turns) == [(2,)]
    run(root, "llmens", "export", "rooms", "exported", "--method", "take_turns", env=env)
    played = run(root, sys.executable, "-c", PLAY, env=env).strip()
    assert played in ("0" * 10 + "1" * 10 + "0" * 10, "1" * 10 + "0" * 10 + "1" * 10)
