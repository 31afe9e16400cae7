"""Does the encoder help? `fused` with and without it on Atari's development games, beside the best member trained on.

    python benchmarks/encoder.py [--games MsPacman Breakout] [--arms best frozen ...] [--steps 200000]

Each game has three DQNs. The critics learn in two halves, as they do in a run. The final weights are scored, with no
race against a snapshot, on validation episodes that none has learnt from. A game takes about an hour and a half of one
core. Members and rivals are kept in `--folder`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from time import process_time

import numpy as np
import torch

from llmens.agents.pool import load_pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.collector import Collector
from llmens.experience.jobs import RolloutJob, run_here
from llmens.methods.critics.policy import FusedSpec
from llmens.methods.critics.settings import CriticSettings, fused_settings
from llmens.methods.fused import CriticJob
from llmens.methods.trained_longer import TrainedLongerSpec, longer_settings
from llmens.policies.policy import Actor
from llmens.policies.spec import PolicySpec, Resources, member_alone
from llmens.training.dqn import DqnSettings
from llmens.training.loop import train

CRITICS = {"frozen": {"encoder_rate": 0}, "encoder": {}, "no_pull": {"pull_start": 0, "pull_end": 0}}
RIVALS = {  # in place of the member's own settings
    "trained_longer": {},
    "longer_slower": {"learning_rate": 2.5e-4, "replay_size": 100_000, "target_every": 1000},
    "longer_10_step": {"learning_rate": 2.5e-4, "replay_size": 400_000, "target_every": 2000, "n_step": 10},
}
ARMS = ["best", *CRITICS, *RIVALS]
EPSILON, MAX_STEPS = 0.1, 1000
RANKING_EPISODES = 20
SCORING_SEED, LONGER_SEED = 99, 7


class Game:
    def __init__(self, name: str, member_steps: int, folder: Path) -> None:
        self._name, self._folder, self._envs = name, folder / name, EnvPool(EnvConfig(id=f"ALE/{name}-v5"))
        self._member = DqnSettings(steps=member_steps, n_step=3, learning_rate=5e-4, target_every=500)
        files = {f"s{seed}": self._trained(f"s{seed}", self._member, seed) for seed in range(3)}
        self._pool = load_pool(files, self._envs.info, {}, "cpu")
        alone = [member_alone(one, EPSILON) for one in files]
        self._ranking = sorted(alone, key=lambda spec: -np.mean(self._scores("members", spec, RANKING_EPISODES)))

    def _collector(self, arm: str) -> Collector:
        output, scratch = self._folder / arm / "output", self._folder / arm / "scratch"
        scratch.mkdir(parents=True, exist_ok=True)
        resources = Resources(self._pool, weights=lambda name: collector.weights_path(name))
        collector = Collector(resources, self._envs, 0, MAX_STEPS, output=output, scratch=scratch)
        return collector

    def _trained(self, name: str, settings: DqnSettings, seed: int, start: str | None = None) -> Path:
        file = self._folder / name / "output" / "learnt" / "weights.safetensors"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            checkpoint = self._pool.agents[start].checkpoint if start else None
            train(self._envs.config, settings, seed, file.parent, start=checkpoint).checkpoint.save(file)
        return file

    def _scores(self, arm: str, spec: PolicySpec, episodes: int) -> list[float]:
        job = RolloutJob(method=arm, spec=spec, allowance=None, phase="validate", episodes=episodes)
        return run_here(replace(self._collector(arm), output=None, seed=SCORING_SEED), [job])[0].result.scores

    def _learn(self, arm: str, steps: int) -> PolicySpec:
        members = [spec.actors[0] for spec in self._ranking]
        if arm in CRITICS:
            settings = fused_settings(CriticSettings(**CRITICS[arm]), self._envs.info)
            actors = [*members, Actor(kind="critic", name="fused")]
            spec = FusedSpec(actors=actors, epsilon=EPSILON, weights="weights", correction=settings.correction)
            totals = (steps // 2, steps)
            jobs = [CriticJob(method="fused", spec=spec, settings=settings, allowance=total) for total in totals]
            run_here(self._collector(arm), jobs)
            return spec
        own = self._member.model_copy(update=RIVALS[arm]).suited_to(self._envs.info)
        self._trained(arm, longer_settings(own, steps), LONGER_SEED, members[0].name)
        return TrainedLongerSpec(actors=members[:1], epsilon=EPSILON, weights="weights")

    def report(self, arm: str, steps: int, episodes: int) -> None:
        began = process_time()
        spec, steps = (self._ranking[0], 0) if arm == "best" else (self._learn(arm, steps), steps)
        cost, scores = f"{steps:,} steps, {process_time() - began:.0f} CPU s", self._scores(arm, spec, episodes)
        print(f"{self._name} {arm}: {np.mean(scores):.1f} ± {np.std(scores) / episodes**0.5:.1f}, {cost}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", nargs="+", default=["MsPacman", "Breakout"])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--member-steps", type=int, default=100_000)
    parser.add_argument("--episodes", type=int, default=96)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "build" / "encoder")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.games:
        game = Game(name, options.member_steps, options.folder)
        for arm in options.arms:
            game.report(arm, options.steps, options.episodes)


if __name__ == "__main__":
    main()
