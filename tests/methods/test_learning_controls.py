"""When the controls of a learnt method play, and that `trained_longer` never ends far below where it began."""

import itertools

import numpy as np
import pytest

from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.jobs import JobContext, weights_path
from llmens.experience.parquet import read_table
from llmens.methods.method import Profile
from llmens.methods.settings import EvaluateSettings, Evaluation, SearchSettings
from llmens.methods.trained_longer import longer_settings
from llmens.policies.spec import Resources
from llmens.stages.evaluator import Evaluator
from llmens.training.dqn import DqnSettings
from llmens.training.loop import train
from llmens.training.q_learning import QLearningSettings
from llmens.training.settings import TrainedMember
from tests.policies.test_play import ROOMS, SPECIALISTS

ENV = EnvConfig(id=ROOMS)


def evaluate(folder, agents, learner, search, **keys):
    """Return the choices and the mean test scores. The members count as trained here by `learner`."""
    envs, jobs = EnvPool(ENV), itertools.count()
    resources = Resources(Pool(agents, envs.info), weights=lambda name: weights_path(folder, name), envs=envs)

    def run_jobs(some):
        scratches = [folder / f"scratch{next(jobs)}" for _ in some]
        contexts = [JobContext(resources, envs, 0, 60, output=folder, scratch=one) for one in scratches]
        return [one.scratch.mkdir() or job.run(one) for job, one in zip(some, contexts, strict=True)]

    settings = Evaluation(
        env=ENV,
        members=[TrainedMember(name=name, seed=0, settings=learner) for name in agents],
        search=search,
        evaluate=EvaluateSettings(episodes=10, validate_episodes=4, tuned_epsilons=[], **keys),
    )
    evaluator = Evaluator(settings, run_jobs, Profile())
    choices = evaluator.choose()
    return choices, {name: np.mean(stats.scores) for name, stats in evaluator.test(choices.recipes).items()}


def specialists(folder):
    """Return two tables of action values, each of which always takes its own action."""
    checkpoint, _ = train(ENV, QLearningSettings(steps=1, games=1), 0, folder)
    name = next(name for name, array in reversed(checkpoint.weights.items()) if array.shape[-1] == 2)
    tables = [np.zeros_like(checkpoint.weights[name]) + row for row in np.eye(2, dtype=np.float32)]
    return {
        side: NetworkAgent(type(checkpoint)(checkpoint.spec, checkpoint.layers, checkpoint.weights | {name: table}))
        for side, table in zip(SPECIALISTS, tables, strict=True)
    }


@pytest.mark.parametrize("controls", [True, False])
def test_a_selected_learnt_method_brings_its_control_with_the_same_steps(tmp_path, controls):
    learner, search = QLearningSettings(games=1, epsilon_end=1.0, gamma=0.0), SearchSettings(total_steps=6000)
    choices, means = evaluate(
        tmp_path, specialists(tmp_path), learner, search, methods=["gate"], learning_controls=controls
    )
    assert choices.selected == "gate" and 3000 < choices.learnt_steps == (choices.longer_steps or choices.learnt_steps)
    assert means.get("trained_longer") == (60 if controls else None)
    episodes = read_table(tmp_path, "episodes").to_pandas().query("phase != 'test'")
    assert episodes[~episodes["method"].str.startswith(("trained_longer", "fused_single"))]["steps"].sum() <= 6000


def test_no_control_plays_unasked_when_another_method_is_selected(tmp_path):
    _, means = evaluate(tmp_path, specialists(tmp_path), QLearningSettings(), SearchSettings(), methods=["rank_vote"])
    assert set(means) == {"random", "best_single", "selected", "rank_vote"}


def test_training_that_ruins_the_member_leaves_it_as_it_began(tmp_path):
    good, _ = train(
        ENV, DqnSettings(steps=600, learning_starts=50, gamma=0.0, hidden=8, learning_rate=0.02), 0, tmp_path
    )
    ruinous, search = DqnSettings(hidden=8, learning_starts=0, learning_rate=5.0), SearchSettings(gate_steps=200)
    _, means = evaluate(tmp_path, {"good": NetworkAgent(good)}, ruinous, search, methods=["trained_longer"])
    raced = read_table(tmp_path, "episodes").to_pandas().groupby("method")["score"].mean()
    assert raced["trained_longer@200"] < 45 and means["trained_longer"] == means["best_single"] == 60


def test_a_dqn_fills_its_replay_before_it_updates_and_ends_at_a_learning_rate_of_zero():
    longer = longer_settings(DqnSettings(anneal=False, learning_starts=1000), 200_000)
    assert (longer.learning_starts, longer.learning_rate_at(200_000)) == (20_000, 0)
