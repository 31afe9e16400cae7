import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.envs.state import StoredSnapshot
from llmens.situations.labellers.cluster import ClusterLabeller, fit_cluster
from tests.situations.drawn_frames import GREEN, RED, drawn

VECTORS = EnvInfo(name="Toy", kind="vector", shape=[2], actions=2, space={}, renders=False)
IMAGES = EnvInfo(name="Toy", kind="image", shape=[40, 50, 3], actions=2, space={}, renders=True)


def states(rows):
    return [StoredSnapshot(None, np.array(row, np.float64)) for row in rows]


def clustered(snapshots, env, count, folder):
    fit_cluster(snapshots, env, count, np.random.default_rng(0)).save(folder / "cluster")
    labeller = ClusterLabeller.load(folder / "cluster")
    return labeller, [label.situation for label in labeller.label(snapshots)]


def test_states_are_grouped_whatever_their_units_and_the_commonest_group_is_first(tmp_path):
    rng = np.random.default_rng(0)
    groups = [1] * 20 + [0] * 40
    snapshots = states([(group * 1e-3, group * -1e-4, rng.uniform(-1000, 1000), 7) for group in groups])
    labeller, labels = clustered(snapshots, VECTORS, 2, tmp_path)
    assert (labeller.looks_at, labels) == ("state", groups)
    assert [situation.name for situation in labeller.situations] == ["cluster 1", "cluster 2"]


def test_frames_are_grouped_by_what_they_show(tmp_path):
    snapshots = [drawn((5, column, RED)) for column in range(0, 24, 2)] + [drawn((30, 2 * n, GREEN)) for n in range(8)]
    labeller, labels = clustered(snapshots, IMAGES, 2, tmp_path)
    assert (labeller.looks_at, labels) == ("frame", [0] * 12 + [1] * 8)


def test_a_frozen_screen_is_one_situation(tmp_path):
    labeller, labels = clustered([drawn()] * 5, IMAGES, 4, tmp_path)
    assert (len(labeller.situations), labels) == (1, [0] * 5)


def test_values_that_are_not_finite_do_not_stop_it(tmp_path):
    _, labels = clustered(states([(np.inf, 0), (0, np.nan), (0, 0)]), VECTORS, 2, tmp_path)
    assert labels == [1, 0, 0]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=9), st.integers(1, 6))
def test_there_are_never_more_situations_than_distinct_points_and_each_is_used(rows, count):
    labeller = fit_cluster(states(rows), VECTORS, count, np.random.default_rng(0))
    expected = min(count, len(set(rows)))
    assert len(labeller.situations) == expected
    assert {label.situation for label in labeller.label(states(rows))} == set(range(expected))


def test_the_same_seed_gives_the_same_clusters():
    snapshots = states(np.random.default_rng(0).normal(size=(300, 2)))
    first, second = (fit_cluster(snapshots, VECTORS, 5, np.random.default_rng(1)) for _ in range(2))
    assert first.centres.tolist() == second.centres.tolist()


def test_no_snapshots_are_refused():
    with pytest.raises(UserError, match="no sampled steps"):
        fit_cluster([], VECTORS, 4, np.random.default_rng(0))
