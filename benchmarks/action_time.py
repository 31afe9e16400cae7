"""The time for one action from an exported ONNX file, beside that of Stable-Baselines3's `predict` for one member.

Time does not depend on the weights, so the members are untrained PPO agents of the usual size, and the distilled
network is taught only briefly. The spaces are LunarLander's. Each call gets one observation, as in a Gymnasium loop.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.agents.onnx_agent import open_session
from llmens.methods.distilled.network import DistilledNetwork
from llmens.methods.settings import DistilledSettings

MEMBERS = 4
ROUNDS = 15
CALLS = 1_000
TARGET = 10


class LanderSpaces(gymnasium.Env[Any, Any]):
    """Random observations in LunarLander's spaces, so that the benchmark needs no Box2D."""

    observation_space = gymnasium.spaces.Box(-1, 1, (8,))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.np_random.uniform(-1, 1, 8).astype(np.float32), 0.0, self.np_random.random() < 0.01, False, {}


def from_file(ensemble: llmens.Ensemble, folder: Path) -> Callable[[Any], Any]:
    ensemble.save(folder, format="onnx", env=LanderSpaces)
    session = open_session((folder / "policy.onnx").read_bytes())
    return lambda observation: session.run(["action"], {"observation": observation[None]})[0][0]


def microseconds(act: Callable[[Any], Any], observations: Any) -> float:
    start = time.process_time()
    for observation in observations:
        act(observation)
    return 1e6 * (time.process_time() - start) / len(observations)


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (CALLS, 8)).astype(np.float32)
    models = [PPO("MlpPolicy", LanderSpaces(), seed=seed, device="cpu") for seed in range(MEMBERS)]
    vote = llmens.build_ensemble(models, LanderSpaces, "rank_vote")
    network = DistilledNetwork(vote._resources.pool, [], DistilledSettings(passes=1), rng)
    network.learn(observations, np.eye(4)[vote.predict(observations)[0]], np.ones((CALLS, 4), bool))
    distilled = llmens.build_ensemble([NetworkAgent(network.checkpoint())], LanderSpaces, "agent0")
    with tempfile.TemporaryDirectory() as scratch:
        players = {
            "Stable-Baselines3's `predict`, one member": lambda one: models[0].predict(one, deterministic=True),
            "`policy.onnx`, distilled": from_file(distilled, Path(scratch, "distilled")),
            f"`policy.onnx`, an exact ranked vote of {MEMBERS}": from_file(vote, Path(scratch, "vote")),
        }
    rounds = [[microseconds(act, observations) for act in players.values()] for _ in range(ROUNDS)]
    times = [statistics.median(own) for own in zip(*rounds, strict=True)]
    print(f"\nCPU time for one action on one thread, the median of {ROUNDS} alternating rounds:\n")
    print("| Policy | Microseconds | Times as fast |\n|---|--:|--:|")
    for name, own in zip(players, times, strict=True):
        print(f"| {name} | {own:.1f} | {times[0] / own:.1f} |")
    print(f"\nThe target for the distilled file is {TARGET} or more.")


if __name__ == "__main__":
    main()
