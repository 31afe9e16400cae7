import pytest

from llmens.envs.config import EnvInfo
from llmens.report.write import write_report
from tests.report.synthetic import MARKUP, SITUATIONS, bare_study, full_study


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """The folder of a report on a full study with markup in its names, one with repeats, and one with nothing."""
    boxing = EnvInfo(name="Boxing", kind="atari", shape=[210, 160, 3], actions=18, space={}, renders=True)
    studies = [
        full_study(agents=["_first", "$x^$", "<b>third</b>"], situations=(MARKUP, "bell\a", *SITUATIONS[2:])),
        full_study("boxing", agents=14, repeats=2, episodes=8, env=boxing, audits=[]),
        bare_study({"random": [9], "best_single": [9], "selected": [9]}),
    ]
    folder = tmp_path_factory.mktemp("report")
    write_report(folder, studies, seed=0)
    return folder
