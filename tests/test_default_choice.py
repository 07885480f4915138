"""The main paths as a new process runs them, before any kernel is compiled, beside the kernels' results.

All other tests force the kernels on.
"""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Data

from depthlap_pyg import DepthLap, grow
from depthlap_pyg.kernels import block_solver
from depthlap_pyg.kernels.choice import uses_kernels
from depthlap_pyg.nn import DepthLapConv, DepthLapEmbedding
from depthlap_pyg.transforms import FillMissingFeatures
from tests.support.model_cases import allow_unreached, communities, two_towers
from tests.support.trained_tables import factorised, rotations

pytestmark = allow_unreached

# Small systems are solved directly, and those of more than 512 unknown nodes by iteration.
on_both_sizes = pytest.mark.parametrize("nodes", [240, 2400])


@pytest.fixture
def both_ways(as_users_run_it, monkeypatch):
    """Runs a function by default and then with the kernels, and compares the tensors that it returns.

    Each may differ by `tol` of its largest number. A loose solve on many edges `changes_over` by itself.
    """
    monkeypatch.setattr(block_solver, "is_compiled", lambda: False)

    def compare(function, tol, changes_over=False):
        torch.manual_seed(0)
        by_default = function()
        assert uses_kernels() == changes_over
        monkeypatch.setenv("DEPTHLAP_KERNELS", "always")
        torch.manual_seed(0)
        for found, expected in zip(by_default, function(), strict=True):
            size = float(expected.detach().abs().max())
            assert size > 0
            assert_close(found, expected, atol=tol * size, rtol=0)

    return compare


def values_and_gradients(out, *sources):
    return [out, *torch.autograd.grad(out.square().sum(), sources)]


@on_both_sizes
@pytest.mark.parametrize("has_mask", [False, True])
def test_the_layer(both_ways, nodes, has_mask):
    case = communities(nodes=nodes)

    def run():
        conv = DepthLapConv(11)
        x = case.truth.clone().requires_grad_()
        out = conv(x, case.edges, new_mask=case.new if has_mask else None)
        return values_and_gradients(out, x, *conv.parameters())

    both_ways(run, tol=5e-4)  # The gradients of eta and zeta add up the errors of all cells.


@on_both_sizes
def test_the_smoother(both_ways, nodes):
    case = communities(nodes=nodes)

    def run():
        x = case.truth.clone().requires_grad_()
        return values_and_gradients(DepthLapConv.smoother(11)(x, case.edges), x)

    both_ways(run, tol=1e-4, changes_over=nodes > 1000)


@on_both_sizes
def test_the_embedding(both_ways, nodes):
    edges = communities(nodes=nodes).edges

    def run():
        embedding = DepthLapEmbedding(edges, 8)
        return values_and_gradients(embedding(edges), embedding.table.weight)

    both_ways(run, tol=1e-4, changes_over=nodes > 1000)


GRAPHS = {
    "plain": communities,
    "plain, with many new nodes": lambda: communities(nodes=2400),
    "two sides": two_towers,
    "node types": lambda: factorised(typed=True),
    "relations": rotations,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_fit_and_predict(both_ways, name):
    case = GRAPHS[name]()
    choices = []

    def run():
        model = case.fit(DepthLap())
        choices.append(model.choices)
        result = case.predict(model)
        return [result.x[case.new], result.variance]

    both_ways(run, tol=3e-3)
    by_default, with_kernels = choices
    for keyword, value in with_kernels.items():
        assert by_default[keyword] == (pytest.approx(value, rel=1e-3) if isinstance(value, float) else value)


@pytest.mark.parametrize("shape", [(240,), (240, 11)], ids=["rows", "cells"])
def test_filling_missing_features(both_ways, shape):
    case = communities()
    missing = torch.rand(shape) < 0.5
    x = case.truth.clone()
    x[missing] = torch.nan
    both_ways(lambda: [FillMissingFeatures(missing)(Data(x, case.edges)).x], tol=3e-3)


def test_grow(both_ways):
    case = communities()

    def run():
        table = nn.Embedding.from_pretrained(case.truth[~case.new].clone(), freeze=False)
        growth = grow(table, case.edges, new_mask=case.new)
        return [table.weight[case.new], growth.variance]

    both_ways(run, tol=3e-3)
