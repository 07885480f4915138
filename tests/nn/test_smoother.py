"""DepthLapConv.smoother stands where APPNP does."""

import pytest
import torch
from torch_geometric.nn import APPNP

from depthlap_pyg import DepthLapConv, InputError
from tests.support import reference
from tests.support.growing import grown_graph
from tests.support.problems import assert_near


def test_it_is_the_normalised_smoother_and_learns_nothing():
    data, conv = grown_graph(weighted=False), DepthLapConv.smoother(6, tol=1e-6)
    a = (1 + data.edge_index[0].bincount()).rsqrt()
    expected = reference.posterior_mean(data.truth, data.edge_index, node_weight=a, eta=15, zeta=1)
    assert_near(conv(data.truth, data.edge_index), expected, 1e-4)
    assert not any(p.requires_grad for p in conv.parameters())
    assert repr(DepthLapConv(6)) == "DepthLapConv(6, eta=1, zeta=0.1)"


def test_each_alpha_smooths_most_like_appnp_with_that_alpha():
    edges, x, alphas = grown_graph().edge_index, torch.randn(60, 32), [0.1, 0.4, 0.8, 1.0]
    ours = torch.stack([DepthLapConv.smoother(-1, alpha)(x, edges).flatten() for alpha in alphas])
    theirs = torch.stack([APPNP(10, alpha)(x, edges).flatten() for alpha in alphas])
    assert torch.cdist(ours, theirs).argmin(1).tolist() == [0, 1, 2, 3]
    assert_near(ours[-1], x.flatten(), 1e-6)


@pytest.mark.parametrize("alpha", [0, -0.1, 1.1, torch.nan, None])
def test_alpha_is_a_probability(alpha):
    with pytest.raises(InputError, match="alpha"):
        DepthLapConv.smoother(3, alpha)
