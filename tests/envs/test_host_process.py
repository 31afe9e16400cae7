"""llmens leaves the settings of the program that imports it alone."""

import subprocess
import sys

HOST = """
import cv2, ale_py, gymnasium, torch
cv2.setNumThreads(3)
torch.set_num_threads(3)
import llmens
agents = {name: llmens.as_agent(lambda observation: 0, "CartPole-v1") for name in ("one", "two")}
ensemble = llmens.build_ensemble(agents, "CartPole-v1", "majority_vote")
ensemble.predict(llmens.make_env("CartPole-v1").reset(seed=0)[0])
assert (cv2.getNumThreads(), torch.get_num_threads()) == (3, 3)
ale_py.ALEInterface()
"""


def test_playing_an_ensemble_keeps_the_hosts_threads_and_ale_logging():
    host = subprocess.run([sys.executable, "-c", HOST], capture_output=True, text=True)
    assert host.returncode == 0, host.stderr
    assert "Arcade Learning Environment" in host.stderr  # the banner, which ALE prints at its default level
