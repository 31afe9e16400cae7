import subprocess
import sys

import pytest

# DuckDB looks for these modules once, when it is imported, to tell that it runs in Jupyter.
NOTEBOOK = """
import sys, types
kernel = types.SimpleNamespace(config={{"IPKernelApp": {{}}}})
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: kernel)
sys.modules["ipywidgets"] = {widgets}
from llmens.experience.views import connect
print(connect().execute("SELECT current_setting('enable_progress_bar')").fetchall())
"""


@pytest.mark.parametrize("widgets", ["None", "types.SimpleNamespace(FloatProgress=None)"])
def test_the_views_open_in_a_notebook_without_a_progress_bar(widgets):
    done = subprocess.run([sys.executable, "-c", NOTEBOOK.format(widgets=widgets)], capture_output=True, text=True)
    assert done.stdout.strip() == "[(False,)]", done.stderr
