import numpy as np
import pytest
import torch

from benchmarks.common.averages import harmonic, neighbour_mean
from depthlap_pyg import InputError
from depthlap_pyg.evaluation import baselines

both = pytest.mark.parametrize("method", [neighbour_mean, harmonic])


def path(n):
    return torch.stack([torch.arange(n - 1), torch.arange(1, n)])


def random_case(seed, n=60):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.uniform(0.1, 3, (n, n)) * (rng.random((n, n)) < 0.05), 1) + np.eye(n, k=1)
    known = rng.random(n) < 0.4
    x = np.where(known[:, None], rng.normal(5, 1, (n, 4)), np.nan)
    arguments = x, np.stack(upper.nonzero()), upper[upper > 0], known
    return [torch.tensor(part) for part in arguments], upper + upper.T, x, known


@pytest.mark.parametrize("seed", range(3))
def test_neighbour_mean_matches_a_loop(seed):
    arguments, adj, x, known = random_case(seed)
    result = neighbour_mean(*arguments).numpy()
    for i in np.flatnonzero(~known):
        weights = adj[i, known] if adj[i, known].any() else None
        np.testing.assert_allclose(result[i], np.average(x[known], 0, weights))


@pytest.mark.parametrize("seed", range(3))
def test_harmonic_matches_a_dense_solve(seed):
    arguments, adj, x, known = random_case(seed)
    laplacian = np.diag(adj.sum(1)) - adj
    expected = np.linalg.solve(laplacian[~known][:, ~known], adj[~known][:, known] @ x[known])
    np.testing.assert_allclose(harmonic(*arguments)[~known], expected, atol=1e-3)


@both
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_known_rows_and_the_input_stay(method, dtype):
    (x, edge_index, weight, known), *_ = random_case(0)
    x = x.to(dtype)
    result = method(x, edge_index, weight, known)
    assert result.dtype == dtype and result.isfinite().all()
    assert torch.equal(result[known], x[known]) and x[~known].isnan().all()


@both
def test_unreached_rows_get_the_mean_known_row(method):
    x = torch.tensor([[2.0], [4.0], [9.0], [9.0], [9.0], [9.0]])
    result = method(x, torch.tensor([[0, 3], [2, 4]]), None, torch.arange(6) < 2)
    assert result.view(-1).tolist() == [2, 4, 2, 3, 3, 3]


@both
def test_no_unknown_rows_and_no_edges(method):
    x = torch.tensor([[2.0], [4.0]])
    assert torch.equal(method(x, path(2), None, torch.tensor([True, True])), x)
    assert method(x, path(1), None, torch.tensor([True, False])).tolist() == [[2], [2]]


def test_harmonic_interpolates_along_a_long_chain():
    line = torch.linspace(0, 1, 1001)[:, None]
    result = harmonic(line, path(1001), None, torch.arange(1001) % 1000 == 0)
    torch.testing.assert_close(result, line, atol=1e-3, rtol=0)


def test_harmonic_reaches_a_huge_star_through_one_light_edge():
    n = 20_000
    star = torch.stack([torch.full((n - 5,), 4), torch.arange(5, n)])
    edge_index = torch.cat([torch.tensor([[0, 2, 3, 0], [2, 3, 1, 4]]), star], 1)
    weight = torch.ones(edge_index.size(1)).index_fill_(0, torch.tensor([3]), 1e-3)
    x = torch.zeros(n, 1).index_fill_(0, torch.tensor([0]), 1)
    result = harmonic(x, edge_index, weight, torch.arange(n) < 2)
    assert (result[4:] - 1).abs().max() < 1e-3


def test_harmonic_is_exact_when_it_runs_out_of_steps(monkeypatch):
    monkeypatch.setattr(baselines, "_MAX_STEPS", 3)
    x = torch.arange(50.0)[:, None]
    ends = (x[:, 0] == 0) | (x[:, 0] == 49)
    assert (harmonic(x * ends[:, None], path(50), None, ends) - x).abs().max() < 1e-3


@both
@pytest.mark.parametrize(
    ("known", "message"),
    [([False] * 3, "marks no row"), ([True] * 3, "NaN"), ([True] * 2, "3 nodes"), ([1, 0, 1], "bool")],
)
def test_bad_input(method, known, message):
    with pytest.raises(InputError, match=message):
        method(torch.tensor([[1.0], [torch.nan], [2.0]]), path(3), None, torch.tensor(known))
