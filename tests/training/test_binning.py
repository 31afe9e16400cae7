import itertools

import numpy as np
from gymnasium import spaces

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.envs.config import describe
from llmens.training.q_learning import QLearning, QLearningSettings, fit_binning, most_rows
from tests.training.toys import CARTPOLE, trained

UNBOUNDED = describe(spaces.Box(-np.inf, np.inf, (3,)))
SAMPLES = np.column_stack([np.arange(101.0), np.arange(101) == 0, np.zeros(101)])


def test_numbers_are_cut_where_play_goes_and_flags_get_one_cut():
    binning = fit_binning(UNBOUNDED, SAMPLES, bins=4)
    assert binning.edges.tolist() == [25.5, 50, 74.5, 0.5, 0]
    assert binning.rows == 16
    assert binning.rows_of(np.array([[-1e9, 0, 0], [30, 1, 0], [1e9, 1, 1]])).tolist() == [0, 5, 15]


def test_every_discrete_state_has_a_row_of_its_own():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3, start=1)]), b=spaces.MultiDiscrete([2, 4]))
    states = [{"a": (a,), "b": np.array(b)} for a, *b in itertools.product([1, 2, 3], range(2), range(4))]
    flat = np.array([spaces.flatten(space, state) for state in states])
    assert sorted(fit_binning(describe(space), flat[:1], bins=2).rows_of(flat)) == list(range(24))
    assert most_rows(describe(space), bins=2) == 24


def test_the_checkpoint_looks_up_the_rows_that_training_used(tmp_path):
    spec = trained(CARTPOLE, tmp_path, "q_learning", steps=1).checkpoint.spec
    binning, rng = fit_binning(UNBOUNDED, SAMPLES / 3, bins=4), np.random.default_rng(0)
    learner = QLearning(QLearningSettings(), binning, 1, rng)
    learner.restore({"table": np.arange(16, dtype=np.float32)[:, None]})
    observations = rng.choice([*binning.edges, *np.nextafter(binning.edges, 100)], (200, 3))
    looked_up = NetworkAgent(Checkpoint(spec, *learner.policy())).preferences(observations)
    assert looked_up.ravel().tolist() == binning.rows_of(observations).tolist()
