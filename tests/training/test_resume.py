"""A run that is stopped and started again ends with the very weights of an unbroken one."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from llmens.training import loop
from llmens.training.dqn import DqnSettings
from llmens.training.pqn import PqnSettings
from llmens.training.q_learning import QLearningSettings
from llmens.training.reinforce import ReinforceSettings
from llmens.training.sarsa import SarsaSettings
from tests.training.toys import CARTPOLE, LAMP, PACMAN

DQN = DqnSettings(steps=1200, replay_size=200, learning_starts=100, target_every=70, n_step=3, double=True)

# The clock gains a second at each step of the games, and the process dies while it writes its third save.
KILLED_WHILE_SAVING = """
import itertools, os, pathlib, signal, sys
from llmens.training import loop
from tests.training.test_resume import CARTPOLE, DQN
loop.monotonic, saves, sync = itertools.count().__next__, itertools.count(1), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(saves) == 3 else sync(file)
loop.train(CARTPOLE, DQN, 0, pathlib.Path(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def a_second_a_step(monkeypatch):
    monkeypatch.setattr(loop, "monotonic", itertools.count().__next__)


def interrupt(env, settings, folder, share, device="cpu"):
    def stop(progress):
        if progress.step >= share * progress.total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.train(env, settings, 0, folder, device=device, progress=stop)


def finish(env, settings, folder, seed=0, device="cpu"):
    """The steps that were reported, and the result bit for bit."""
    reports = []
    checkpoint, curve = loop.train(env, settings, seed, folder, device=device, progress=reports.append)
    weights = {name: array.tobytes() for name, array in checkpoint.weights.items()}
    return [report.step for report in reports], (weights, curve)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (CARTPOLE, DQN),
        (CARTPOLE, PqnSettings(steps=1200, games=2)),
        (CARTPOLE, SarsaSettings(steps=600, games=2)),
        (CARTPOLE, ReinforceSettings(steps=600, batch_size=50)),
        (CARTPOLE, QLearningSettings(steps=600, games=1)),
        (LAMP, ReinforceSettings(steps=200, batch_size=9)),  # saves fall just after updates, with nothing waiting
        (PACMAN, DqnSettings(steps=300, games=1, learning_starts=60, batch_size=4, max_episode_steps=110)),
    ],
    ids=lambda value: getattr(value, "learner", None) or value.id,
)
def test_resuming_twice_changes_nothing(tmp_path, env, settings):
    _, unbroken = finish(env, settings, tmp_path)
    interrupt(env, settings, tmp_path, 0.4)
    interrupt(env, settings, tmp_path, 0.8)
    steps, resumed = finish(env, settings, tmp_path)
    assert resumed == unbroken
    assert 0.8 * settings.steps - 60 * settings.games < steps[0]  # less than a minute was lost
    assert list(tmp_path.iterdir()) == []


def test_a_kill_during_a_save_falls_back_on_the_save_before(tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2
    steps, resumed = finish(CARTPOLE, DQN, tmp_path)
    assert steps[0] > 80 * DQN.games
    assert list(tmp_path.iterdir()) == []
    assert resumed == finish(CARTPOLE, DQN, tmp_path)[1]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda save: save[:-100], lambda save: save[:-1] + bytes([save[-1] ^ 1])],
    ids=["empty", "cut off", "one bit"],
)
def test_a_damaged_save_is_logged_and_training_starts_again(tmp_path, caplog, damage):
    settings, save = SarsaSettings(steps=200, games=2), tmp_path / loop.SAVE_NAME
    interrupt(CARTPOLE, settings, tmp_path, 0.8)
    save.write_bytes(damage(save.read_bytes()))
    assert finish(CARTPOLE, settings, tmp_path) == finish(CARTPOLE, settings, tmp_path / "fresh")
    assert "is damaged" in caplog.text


def test_the_save_of_another_seed_is_not_used(tmp_path, caplog):
    settings = SarsaSettings(steps=200, games=2)
    interrupt(CARTPOLE, settings, tmp_path, 0.8)
    other = finish(CARTPOLE, settings, tmp_path, seed=1)
    assert other == finish(CARTPOLE, settings, tmp_path, seed=1) != finish(CARTPOLE, settings, tmp_path)
    assert "other settings" in caplog.text
