"""Training and play on a CUDA GPU, against the CPU and against themselves. Without one, these tests are skipped."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.training import loop
from llmens.training.settings import LEARNERS
from llmens.workspace.jobs import run_job
from tests.agents.test_network_agent import IMAGES
from tests.importers.models import CUSTOM, IMAGE, LSTM, NOISE, model_of, our_actions, own_actions, vec_env
from tests.methods import test_encoder
from tests.methods.test_critics import Learning
from tests.policies.test_play import mean_score
from tests.training.test_resume import finish, interrupt
from tests.training.toys import LAMP, PACMAN, Lamp, greedy_mean

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

BIG_LAMP = partial(Lamp, side=40)
BRIEF = {
    "dqn": {"learning_starts": 60, "games": 1},
    "pqn": {"games": 2},
    "sarsa": {"games": 1},
    "reinforce": {"batch_size": 50},
}


@pytest.fixture(params=["defaults", "fast"])
def host_settings(request, monkeypatch):
    """A program that trains its own agents has often traded precision for speed before it calls llmens."""
    if request.param == "fast":
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)


def train(env, learner, folder, **settings):
    return loop.train(env, LEARNERS[learner](**settings), 0, folder, device="cuda").checkpoint


@pytest.mark.parametrize("learner", BRIEF)
def test_every_learner_learns_from_pixels(tmp_path, learner):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    checkpoint = train(LAMP, learner, tmp_path, steps=1500, learning_rate=1e-3, **BRIEF[learner])
    assert torch.cuda.max_memory_allocated() > before
    assert greedy_mean(checkpoint, LAMP, 20) == 1


@pytest.mark.parametrize("learner", BRIEF)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch, host_settings, learner):
    monkeypatch.setattr(loop, "monotonic", itertools.count().__next__)
    settings = LEARNERS[learner](steps=320, max_episode_steps=110, network="nature", **BRIEF[learner])
    _, unbroken = finish(PACMAN, settings, tmp_path, device="cuda")
    interrupt(PACMAN, settings, tmp_path, 0.625, device="cuda")
    assert (tmp_path / loop.SAVE_NAME).exists()
    _, resumed = finish(PACMAN, settings, tmp_path, device="cuda")
    assert resumed == unbroken


@pytest.mark.parametrize("network", ["small", "nature"])
@pytest.mark.parametrize("learner", ["dqn", "pqn"])
def test_an_agent_answers_as_on_the_cpu_whatever_else_is_in_the_batch(tmp_path, host_settings, learner, network):
    checkpoint = train(PACMAN, learner, tmp_path, steps=1, games=1, network=network)
    agent = NetworkAgent(checkpoint, "cuda")
    (features, together), (cpu_features, on_cpu) = agent.forward(IMAGES), NetworkAgent(checkpoint).forward(IMAGES)
    assert together == pytest.approx(on_cpu, abs=1e-5 * np.abs(on_cpu).max())
    for ours, expected in zip(features, cpu_features, strict=True):
        assert ours.dtype == expected.dtype and np.allclose(ours, expected, atol=1e-5 * np.abs(expected).max())
    for size in (1, 2, 5, 17):
        assert agent.preferences(IMAGES[-size:]) == pytest.approx(together[-size:], abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_a_live_image_model_on_the_gpu_is_converted(host_settings, algorithm, seed):
    model = model_of(algorithm, vec_env(IMAGE), "CnnPolicy", seed, device="cuda")
    assert isinstance(llmens.as_agent(model, IMAGE), NetworkAgent)
    assert model.policy.device.type == "cuda"
    model.learn(8)


@pytest.mark.parametrize(("algorithm", "options"), [(PPO, CUSTOM), (DQN, CUSTOM), (RecurrentPPO, LSTM)])
def test_a_model_that_stays_live_plays_on_the_gpu_as_in_its_own_loop(algorithm, options):
    model = model_of(algorithm, vec_env(NOISE), device="cuda", **options)
    expected = own_actions(model)
    ensemble = llmens.build_ensemble([model], NOISE, "agent0")
    assert np.array_equal(our_actions(ensemble, NOISE), expected)


def test_live_models_on_the_gpu_reach_the_workers(caplog):
    models = [model_of(RecurrentPPO, vec_env(NOISE), seed=seed, device="cuda", **LSTM) for seed in (0, 1)]
    small = {"episodes": 4, "validate_episodes": 3, "methods": ["majority_vote"]}
    one, two = (
        llmens.fit(models, NOISE, sample={"episodes": 2}, evaluate=small, runtime={"workers": workers}).results
        for workers in (1, 2)
    )
    assert one.equals(two) and "One process does all the work" not in caplog.text


def test_a_whole_run_learns_from_pixels_and_its_export_plays_on_the_cpu(tmp_path):
    members = [DQN("CnnPolicy", BIG_LAMP(), buffer_size=10, seed=seed, device="cuda") for seed in (0, 1)]
    evaluate = {"methods": ["fused", "distilled", "weight_average"], "episodes": 50}
    result = llmens.fit(members, BIG_LAMP, budget=8000, evaluate=evaluate, runtime={"device": "cuda", "workers": 2})
    means = result.results.set_index("method")["mean"]
    assert means["best_single"] < 0.8 and min(means["fused"], means["distilled"], means["selected"]) > 0.9
    result.policy.save(tmp_path / "best")
    policies, env, right = [llmens.load(tmp_path / "best", device=one) for one in ("cpu", "cuda")], BIG_LAMP(), 0
    for seed in range(30):
        picture, _ = env.reset(seed=seed)
        for policy in policies:
            policy.reset(seed=seed)
        on_cpu, on_gpu = (policy.predict(picture)[0] for policy in policies)
        assert on_cpu == on_gpu
        right += on_cpu == env.lit
    assert right >= 25


def test_a_job_that_fills_the_gpu_names_the_cure():
    with pytest.raises(llmens.UserError, match=r"out of memory.*runtime\.workers"):
        run_job("train", lambda device, _: torch.empty(2**45, device=device), "auto", calls_llm=False)


def test_the_encoder_of_fused_learns_and_plays(tmp_path, host_settings):
    member = test_encoder.blind(train(LAMP, "dqn", tmp_path, steps=4, hidden=16))
    learning = Learning(tmp_path / "job", LAMP, 600, {"blind": member}, fused=True, **test_encoder.SETTINGS)
    learning.context = replace(learning.context, resources=replace(learning.context.resources, device="cuda"))
    learning.run()
    assert mean_score(learning.play()) == 1
