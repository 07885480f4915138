"""The benchmarks' shortcuts compute what PyG's own classes do, and their tuning never sees test scores."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import FeaturePropagation

from benchmarks.pyg import missing_features, propagation, subgraph_error, tuning
from depthlap_pyg import DepthLapConv
from tests.support.growing import grown_graph
from tests.support.problems import assert_near


@pytest.fixture
def data():
    edge_index, y, part = grown_graph().edge_index, torch.arange(60) // 20, torch.arange(60) % 4
    x = (torch.rand(60, 30) < torch.where(torch.arange(30) // 10 == y[:, None], 0.5, 0.05)).float()
    return Data(x, edge_index, y=y, train_mask=part == 0, val_mask=part == 1, test_mask=part > 1)


def test_fills(data):
    missing = missing_features.missing_nodes(60, 90, seed=0)
    assert missing.sum() == 54
    expected = FeaturePropagation(missing[:, None].expand_as(data.x), num_iterations=7)(data).x
    assert_near(missing_features.fill(data, missing, "FeaturePropagation", num_iterations=7), expected, 1e-6)
    center = data.x[~missing].mean(0)
    expected = center + DepthLapConv(30, eta=10.0)(data.x - center, data.edge_index, new_mask=missing)
    assert_near(missing_features.fill(data, missing, "DepthLapConv", center=True, eta=10.0), expected, 2e-3)
    stretched = missing_features.fill(data, missing, "DepthLapConv", stretch=1e9, eta=10.0)
    assert_near(stretched[missing].norm(dim=1), data.x[~missing].norm(dim=1).mean().expand(54), 1e-5)


def test_the_pruned_gcn_is_a_gcn(data):
    model, x = missing_features.GCN(data, data.x).eval(), data.x
    for linear in (model.first, model.second):
        conv = GCNConv(linear.in_features, linear.out_features)
        conv.lin.weight, conv.bias = linear.weight, torch.nn.init.normal_(linear.bias)
        x = conv(x.relu(), data.edge_index)
    assert_near(model("test"), x[data.test_mask], 1e-5)


def test_the_sparse_layer_drops_the_same_entries_forward_and_backward(data):
    layer = propagation.SparseLinear(data.x, dropout=0.5)
    layer.weight.data = torch.eye(30)
    dropped, direction = layer(), torch.randn(60, 30)
    dropped.backward(direction)
    assert set((dropped - data.x)[data.x > 0].tolist()) == {-1, 1}
    assert_near(layer.weight.grad, dropped.t() @ direction, 1e-5)


@pytest.mark.parametrize("method", propagation.GRIDS)
def test_each_classifier_learns(data, method):
    settings = {name: values[0] for name, values in propagation.GRIDS[method].items()}
    assert propagation.run(data, method, seed=0, epochs=15, **settings)["test"] > 80


@pytest.mark.parametrize("method", missing_features.GRIDS)
def test_each_fill_takes_the_settings_of_its_grid(data, method):
    settings = {name: values[0] for name, values in missing_features.GRIDS[method].items()}
    assert missing_features.run(data, method, per_cent=50, seed=0, **settings)["test"] > 80


def test_tuning_follows_validation_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    grid = {"a": [1, 3, 2], "b": [5, 4]}
    result = tuning.tuned("case", lambda seed, a, b: {"validation": a + b, "test": seed - a - b}, grid, 4)
    assert result["settings"] == {"a": 3, "b": 5} and result["test"] == [-8, -7, -6, -5]
    assert tuning.tuned("case", None, grid, 4) == result


def test_the_error_of_fixed_hops():
    data = grown_graph()
    data.n_id = torch.arange(60)
    found = subgraph_error.measure(data, data.new_mask.nonzero()[:2, 0])
    worst = {name: max(error for _, error in cases) for name, cases in found.items()}
    assert worst["exact_subgraph"] < 1e-3 < worst["1 hops"]
