"""Environments that ignore their seed or share state are played rightly, or refused."""

import contextlib
import itertools
import random

import gymnasium
import numpy as np
import pytest
import torch

from llmens.core.errors import UserError
from llmens.envs.checking import MOST_STEPS, checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.generators import Seeding
from llmens.envs.make import create_env
from llmens.training import loop
from llmens.training.settings import LEARNERS
from tests.envs import toys
from tests.envs.toys import registered, scores

SEEDS = list(range(20, 28))


def plain_loop(spec, seeds):
    env, totals = gymnasium.make(spec.id), []
    for seed in seeds:
        env.reset(seed=seed)
        totals.append(sum(env.step(1)[1] for _ in range(env.unwrapped.length)))
    env.close()
    return totals


def global_draws():
    return np.random.random(), random.random(), torch.rand(()).item()


def seed_globals():
    np.random.seed(5), random.seed(5), torch.manual_seed(5)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "Acrobot-v1", "ALE/Pong-v5"]
)
def test_an_ordinary_environment_is_left_alone(name):
    assert checked_env(EnvConfig(id=name))[1:4] == (Seeding(), True, True)


@pytest.mark.parametrize("library", ["numpy", "random", "torch"])
@pytest.mark.parametrize("seeds", [True, False])
def test_a_global_generator_is_seeded_for_each_episode_and_the_host_keeps_its_stream(library, seeds):
    expected = plain_loop(registered(toys.GlobalBets, library=library, seeds=True), SEEDS)
    seed_globals()
    undisturbed = global_draws()
    seed_globals()
    spec = registered(toys.GlobalBets, library=library, seeds=seeds)
    assert scores(spec, SEEDS) == expected
    assert global_draws() == undisturbed
    assert scores(spec, SEEDS, lambda seen: global_draws() and 1) == expected  # an agent that draws too


@pytest.mark.parametrize(
    ("kind", "kwargs"),
    [
        (toys.ConstructorSeed, {"make_generator": np.random.default_rng}),
        (toys.ConstructorSeed, {"make_generator": np.random.RandomState}),
        (toys.ConstructorSeed, {"make_generator": random.Random}),
        (toys.ConstructorSeed, {"make_generator": lambda seed: np.random.default_rng()}),
        (toys.LateConstructorSeed, {"make_generator": np.random.default_rng}),
        (toys.ModuleGenerator, {}),
        (toys.SamplesItsSpace, {}),
    ],
)
def test_a_generator_that_reset_leaves_alone_comes_to_follow_the_episodes_seed(kind, kwargs):
    spec = registered(kind, **kwargs)
    together = scores(spec, SEEDS)
    assert len(set(together)) == len(SEEDS)
    assert scores(spec, SEEDS[::-1], num_envs=1) == together[::-1]


@pytest.mark.parametrize("kind", [toys.SharedSimulator, toys.OneInstance])
def test_a_shared_simulator_scores_as_in_a_plain_loop(kind):
    spec = registered(kind)
    assert scores(spec, SEEDS) == scores(spec, SEEDS) == plain_loop(spec, SEEDS)
    assert checked_env(spec)[2:4] == (True, False)


def test_randomness_that_cannot_be_seeded_gives_independent_episodes():
    spec = registered(toys.Entropy)
    assert len(set(scores(spec, [1] * 8))) == 8
    assert checked_env(spec)[2:4] == (False, False)


def test_running_statistics_carry_on_through_a_run_as_in_a_plain_loop():
    spec = registered(lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")))
    env, expected = gymnasium.make(spec.id), []
    for seed in SEEDS:
        (seen, _), total, done = env.reset(seed=seed), 0, False
        while not done:
            seen, reward, *ends, _ = env.step(int(seen[2] > 0))
            total, done = total + reward, any(ends)
        expected.append(total)
    for _ in range(2):
        assert scores(spec, SEEDS, lambda seen: int(seen[2] > 0)) == expected


def test_a_series_that_every_instance_replays_is_refused_and_the_cure_works():
    class Cured(toys.Cursor):
        def begin(self, seed):
            self.row = int(self.np_random.integers(10_000))

    with pytest.raises(UserError, match="every new instance plays the same series"):
        scores(registered(toys.Cursor), SEEDS)
    assert scores(spec := registered(Cured), SEEDS) == plain_loop(spec, SEEDS)


@pytest.mark.parametrize("levels", [2, 19, 20])
def test_a_cycle_of_levels_is_found_whatever_its_length(levels):
    class Cycle(toys.Bets):
        level = 0

        def begin(self, seed):
            self.level = (self.level + 1) % levels

        def draw(self):
            return self.level

    with pytest.raises(UserError, match="the same series"):
        checked_env(registered(Cycle))


@pytest.mark.parametrize("every", [7, 10, 100])
def test_data_that_change_every_so_many_episodes_are_refused(every):
    class Markets(toys.Bets):
        episodes = -1

        def begin(self, seed):
            self.episodes += 1

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.episodes // every % 2, *rest

    with pytest.raises(UserError, match="counts its episodes"):
        checked_env(registered(Markets))


def test_a_global_generator_that_is_used_later_than_the_check_plays_is_seeded():
    class Late(toys.Bets):
        length = 50

        def draw(self):
            return np.random.random() if self.time == self.length else 0.0

    assert scores(registered(Late), [3, 4]) == [np.random.RandomState(seed).random() for seed in (3, 4)]


@pytest.mark.parametrize("conditions", [0, 3])
@pytest.mark.parametrize("kind", [toys.Bets, toys.ModuleGenerator, toys.Entropy, toys.Cursor, toys.RandomLayout])
def test_the_check_takes_no_more_than_its_steps(kind, conditions):
    actions = []

    class Counted(kind):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    with contextlib.suppress(UserError):
        checked_env(registered(Counted).with_conditions({str(number): {} for number in range(conditions)}))
    assert 0 < len(actions) <= MOST_STEPS == 342


def test_a_layout_drawn_in_the_constructor_is_refused_and_the_cure_works():
    with pytest.raises(UserError, match="is a different environment"):
        checked_env(registered(toys.RandomLayout))

    class Cured(toys.RandomLayout):
        def begin(self, seed):
            self.pay = self.np_random.random()

    assert scores(spec := registered(Cured), SEEDS) == plain_loop(spec, SEEDS)


def weights(spec, folder, learner="dqn", progress=None, **settings):
    trained = loop.train(spec, LEARNERS[learner](steps=200, **settings), 0, folder, progress=progress)
    return {name: array.tolist() for name, array in trained.checkpoint.weights.items()}, trained.curve


@pytest.mark.parametrize(("kind", "learner"), [(toys.SharedSimulator, "pqn"), (toys.OneInstance, "dqn")])
def test_training_on_a_shared_simulator_plays_one_instance(tmp_path, kind, learner):
    assert weights(registered(kind), tmp_path, learner) == weights(registered(toys.Bets), tmp_path, learner, games=1)


def interrupted(spec, folder, monkeypatch):
    def stop(progress):
        if progress.step >= 155:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "monotonic", itertools.count(step=7).__next__)
        weights(spec, folder, progress=stop)
    assert (folder / loop.SAVE_NAME).exists()
    return weights(spec, folder)


def test_training_on_a_global_generator_resumes_to_the_same_weights(tmp_path, monkeypatch):
    spec = registered(toys.GlobalBets, library="numpy", seeds=False)
    assert interrupted(spec, tmp_path, monkeypatch) == weights(spec, tmp_path)


def test_training_repeats_where_a_reset_without_a_seed_draws_a_new_one(tmp_path, monkeypatch):
    class Reseeding(toys.Bets):
        def begin(self, seed):
            self.np_random = np.random.default_rng(seed)

    spec = registered(Reseeding)
    assert interrupted(spec, tmp_path, monkeypatch) == weights(spec, tmp_path)


def test_training_that_cannot_be_replayed_resumes_between_episodes(tmp_path, monkeypatch):
    _, curve = interrupted(registered(toys.Entropy), tmp_path, monkeypatch)
    assert [step for step, _ in curve] == list(range(10, 201, 10))


def test_bipedal_walker_repeats_an_episode_whatever_it_played_before():
    pytest.importorskip("Box2D")
    env, falls = create_env(EnvConfig(id="BipedalWalker-v3")), []
    for seed in (0, 1, 0):
        env.reset(seed)
        falls.append([env.step(action).reward for action in np.random.default_rng(seed).uniform(-1, 1, (200, 4))])
    assert falls[0] == falls[2]
