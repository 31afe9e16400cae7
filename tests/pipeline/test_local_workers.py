"""The worker processes of `llmens.fit`."""

import os
import sys
import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from llmens.core.user_code import object_scope
from llmens.stages.local_workers import LocalWorkers
from llmens.workspace.params import RuntimeSettings, Study, StudySettings


@pytest.mark.slow
def test_a_worker_that_grows_is_replaced_without_a_warning(tmp_path, recwarn):
    def growing(number):
        def run(device, on_progress):
            sys.kept = [getattr(sys, "kept", None), b"x" * 350_000_000]
            time.sleep(1.1)  # loky looks at a worker's memory once a second
            (tmp_path / str(number)).write_text(str(os.getpid()))

        return SimpleNamespace(name=str(number), run=run, calls_llm=False)

    study = Study("cart", StudySettings(env="CartPole-v1", pool="none"), [])
    with object_scope(), closing(LocalWorkers(RuntimeSettings(workers=2, device="cpu"), study)) as workers:
        workers.run_jobs([growing(number) for number in range(6)], Counter())
    assert len({(tmp_path / str(number)).read_text() for number in range(6)}) > 2
    assert not [warning for warning in recwarn if "worker" in str(warning.message)]
