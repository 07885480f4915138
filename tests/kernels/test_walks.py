import numpy as np
import pytest
import scipy.sparse as sp

from depthlap_pyg import InputError
from depthlap_pyg.kernels.walks import random_walks

# A triangle 0-1-2 with leaves 3 and 4 on node 1; node 5 has no edge.
WEIGHTS = np.zeros((6, 6))
WEIGHTS[[0, 0, 1, 1, 1], [1, 2, 2, 3, 4]] = [1.0, 0.5, 2.0, 3.0, 0.25]
WEIGHTS += WEIGHTS.T


def walk(dense, starts, length, *, weighted=True, **options):
    adj = sp.csr_array(dense)
    return random_walks(adj.indptr, adj.indices, adj.data if weighted else None, starts, length, **options)


def test_walks_start_where_asked_and_follow_edges():
    walks = walk(WEIGHTS, np.arange(5), 50, p=0.5, q=2)
    assert walks.shape == (5, 50)
    assert walks[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert WEIGHTS[walks[:, :-1], walks[:, 1:]].all()


def test_a_node_without_edges_repeats_itself():
    assert walk(WEIGHTS, [5], 3).tolist() == [[5, 5, 5]]


def test_the_seed_fixes_the_walks():
    first, again, other = (walk(WEIGHTS, np.arange(5), 20, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (3, 1)])
def test_steps_have_node2vec_probabilities(p, q, weighted):
    walks = walk(WEIGHTS, np.zeros(40_000, int), 3, weighted=weighted, p=p, q=q)
    after = walks[walks[:, 1] == 1, 2]
    mass = (WEIGHTS[1] if weighted else WEIGHTS[1] > 0) * np.array([1 / p, 0, 1, 1 / q, 1 / q, 0])
    assert np.bincount(after, minlength=6) / len(after) == pytest.approx(mass / mass.sum(), abs=0.015)


def test_steps_stay_exact_where_rejection_stalls():
    # In a triangle no step leads away, so a tiny q makes every proposal fail.
    walks = walk(WEIGHTS[:3, :3], np.zeros(20_000, int), 3, p=2, q=1e-12)
    assert (walks[walks[:, 1] == 1, 2] == 0).mean() == pytest.approx(0.5 / 2.5, abs=0.015)


def test_light_rows_after_a_heavy_one_keep_their_proportions():
    dense = np.zeros((5, 5))
    dense[[0, 2, 2], [1, 3, 4]] = [1e20, 1e-6, 3e-6]
    walks = walk(dense + dense.T, np.full(20_000, 2), 2)
    assert (walks[:, 1] == 4).mean() == pytest.approx(0.75, abs=0.015)


@pytest.mark.parametrize("start", [-1, 6])
def test_a_start_outside_the_graph_is_refused(start):
    with pytest.raises(InputError, match="from 0 to 5"):
        walk(WEIGHTS, [start], 3)
