import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmens.training.replay import Replay
from llmens.training.transitions import Transitions
from tests.training.toys import PACMAN, started_vec_env


def test_n_step_returns_stop_at_ends_time_limits_and_the_newest_step():
    replay = Replay(100, envs=1, shape=[1], stack=1)
    steps = [  # observation, reward, next observation, terminal, over
        (0, 1, 1, False, False),
        (1, 2, 2, False, False),
        (2, 4, 3, False, False),
        (3, 8, 4, False, True),  # a time limit
        (10, 16, 11, True, False),  # a lost life
        (11, 32, 12, False, False),
        (12, 64, 13, True, True),
        (20, 128, 21, False, False),
    ]
    for observed, reward, following, terminal, done in steps:
        replay.add(
            Transitions(*(np.array([part]) for part in ([observed], observed, reward, [following], terminal, done)))
        )
    batch = replay.sample(200, n_step=3, gamma=0.5, rng=np.random.default_rng(0))
    assert set(map(tuple, np.column_stack(batch).tolist())) == {
        (0, 0, 3, 0.125, 3),
        (1, 1, 6, 0.125, 4),
        (2, 2, 8, 0.25, 4),
        (3, 3, 8, 0.5, 4),
        (10, 10, 16, 0, 11),
        (11, 11, 64, 0, 13),
        (12, 12, 64, 0, 13),
        (20, 20, 128, 0.5, 21),
    }


@given(
    ends=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40),
    size=st.integers(1, 50),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 8),
)
def test_a_ring_of_any_size_gives_only_what_happened(ends, size, stack, n_step):
    """Frames are numbered in the order of their game, so a stack or a return from the wrong slots shows."""
    replay, stacks, last_of_episode = Replay(size, 2, [stack], stack), {}, set()
    observed = np.array([[0] * stack, [1000] * stack])
    for done in map(np.array, ends):
        following = np.column_stack([observed[:, 1:], observed[:, -1] + 1])
        replay.add(Transitions(observed, observed[:, -1], np.ones(2), following, np.zeros(2, bool), done))
        stacks |= {row[-1]: row for row in observed.tolist() + following.tolist()}
        last_of_episode |= set(following[done, -1])
        observed = np.where(done[:, None], following[:, -1:] + 1, following)
    batch = replay.sample(30, n_step, 1.0, np.random.default_rng(0))
    for observation, frame, reward, _, later in zip(*batch, strict=True):
        stop = min(frame + n_step, *(end for end in {*last_of_episode, *following[:, -1]} if end > frame))
        assert frame not in last_of_episode
        assert (observation.tolist(), reward, later.tolist()) == (stacks[frame], stop - frame, stacks[stop])


def test_atari_stacks_equal_the_views_and_each_frame_is_stored_once():
    vec_env, replay = started_vec_env(PACMAN, max_episode_steps=90), Replay(100, 1, [4, 84, 84], 4)
    played = []
    for step in range(150):
        played.append(vec_env.step(np.array([step % 9])))
        replay.add(played[-1]._replace(actions=np.array([step])))
    batch = replay.sample(1000, 1, 0.99, np.random.default_rng(0))
    assert set(batch.actions) == set(range(55, 150))  # 100 slots, less 3 broken stacks and 2 last frames
    assert np.array_equal(batch.observations, [played[step].observations[0] for step in batch.actions])
    assert np.array_equal(batch.later_observations, [played[step].next_observations[0] for step in batch.actions])
    assert sum(array.nbytes for array in replay.state().values()) == pytest.approx(100 * 84 * 84, rel=0.01)
