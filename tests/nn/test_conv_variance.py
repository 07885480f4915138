"""The layer's posterior variance against the dense inverse."""

import pytest
import torch

from depthlap_pyg import DepthLapConv, InputError
from tests.support import reference
from tests.support.problems import (
    assert_near,
    in_both_modes,
    in_mode,
    on_every_backend,
    path,
    random_problem,
    without,
)


def variances(conv, problem, **options):
    graph = without(problem, "x", "prior")
    expected = reference.posterior_variance(problem["x"].shape, **graph, eta=conv.eta, zeta=conv.zeta)
    return *conv.variance(**graph, num_nodes=len(problem["x"]), **options), expected.detach()


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("per_column", [False, True])
def test_small_groups_are_exact(backend, device, mode, per_column):
    problem, eta = in_mode(random_problem(0, 50, 90, device=device), mode), 2.0
    if per_column:
        problem["node_weight"], eta = torch.rand_like(problem["x"]), torch.tensor([0.0, 1.0, 9.0])
    conv = DepthLapConv(3, eta, 0.5, tol=1e-10, backend=backend).to(device, torch.float64)
    variance, error, expected = variances(conv, problem)
    assert_near(variance, expected)
    assert not error.any()


def test_many_small_groups_share_few_probes():
    edge_index = torch.cat([path(5) + 5 * copy for copy in range(60)], 1)
    problem = {"x": torch.zeros(300, 1), "edge_index": edge_index, "new_mask": torch.arange(300) % 5 > 0}
    variance, error, expected = variances(DepthLapConv(1), problem, probes=4)
    assert_near(variance, expected, 1e-5)
    assert not error.any()


@in_both_modes
@pytest.mark.parametrize(("eta", "probes"), [(1.0, 128), (30.0, 128), (30.0, 32)])
def test_the_standard_error_of_a_large_group_is_honest(mode, eta, probes):
    problem = in_mode(without(random_problem(0, 1000, 2000, 1), "node_weight"), mode)
    variance, error, expected = variances(DepthLapConv(1, eta, tol=1e-9).double(), problem, probes=probes)
    estimated = error > 0
    assert estimated.sum() > 2 * probes
    assert_near(variance[~estimated], expected[~estimated])
    actual, stated = (variance - expected)[estimated], error[estimated]
    assert 0.4 < actual.norm() / stated.norm() < 1.5
    assert (actual.abs() <= 2 * stated).double().mean() > 0.93
    assert abs(actual.mean()) < 0.3 * stated.mean()


def test_no_new_nodes_and_no_edges():
    conv, none = DepthLapConv(2), torch.zeros(3, dtype=torch.bool)
    assert_near(conv.variance(path(3), new_mask=none).variance, torch.zeros(3, 2))
    assert_near(conv.variance(path(1), new_mask=~none).variance, torch.ones(3, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": 1}, "probes must be"),
        ({"num_nodes": 2}, "edge_index must be below"),
        ({"num_nodes": 4, "new_mask": torch.ones(3, dtype=torch.bool)}, "new_mask must cover 4 nodes"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        DepthLapConv(1).variance(path(3), **options)
