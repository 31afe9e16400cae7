"""Image networks, whose batches are padded and split, against the same layers as torch runs them."""

import pickle

import numpy as np
import pytest
import torch

from llmens.agents.layers import build_network
from llmens.agents.networks import NetworkAgent
from tests.training.toys import PACMAN, trained

IMAGES = np.random.default_rng(0).integers(256, size=(32, 4, 84, 84), dtype=np.uint8)


@pytest.fixture(scope="module", params=["small", "nature"])
def checkpoint(request, tmp_path_factory):
    return trained(PACMAN, tmp_path_factory.mktemp("agent"), "dqn", steps=1, games=1, network=request.param).checkpoint


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_preferences_are_those_of_the_plain_network(checkpoint):
    network = build_network(checkpoint.layers).requires_grad_(False)
    network.load_state_dict({name: torch.tensor(array) for name, array in checkpoint.weights.items()})
    expected = network(torch.tensor(IMAGES).float()).numpy()
    assert NetworkAgent(checkpoint).preferences(IMAGES) == pytest.approx(expected, abs=1e-6)


def test_preferences_do_not_depend_on_the_batch(checkpoint):
    agent = NetworkAgent(checkpoint)
    together = agent.preferences(IMAGES)
    for size in (1, 2, 5, 17):
        assert np.array_equal(agent.preferences(IMAGES[-size:]), together[-size:])


def test_an_agent_can_be_sent_to_another_process(checkpoint):
    agent = NetworkAgent(checkpoint)
    assert np.array_equal(pickle.loads(pickle.dumps(agent)).preferences(IMAGES), agent.preferences(IMAGES))
