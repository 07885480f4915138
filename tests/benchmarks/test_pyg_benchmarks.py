"""The benchmarks' shortcuts compute what PyG's own classes do, and their tuning never sees test scores."""

import sys

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GCNConv

from benchmarks.pyg import embedding, link_models, missing_features, propagation, subgraph_error, tuning
from tests.support.growing import grown_graph
from tests.support.problems import assert_near


@pytest.fixture
def data():
    edge_index, y, part = grown_graph().edge_index, torch.arange(60) // 20, torch.arange(60) % 4
    x = (torch.rand(60, 30) < torch.where(torch.arange(30) // 10 == y[:, None], 0.5, 0.05)).float()
    return Data(x, edge_index, y=y, train_mask=part == 0, val_mask=part == 1, test_mask=part > 1)


@pytest.mark.parametrize("kind", ["rows", "cells"])
@pytest.mark.parametrize("method", missing_features.GRIDS)
def test_no_fill_sees_a_missing_cell(data, method, kind):
    missing = missing_features.missing_cells(data.x, kind, 50, seed=0)
    other = Data(data.x + missing, data.edge_index)
    assert torch.equal(*(missing_features.fill(one, missing, method) for one in (data, other)))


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
    assert missing_features.run(data, "rows", 50, method, seed=0, **settings)["test"] > 80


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


def test_no_model_sees_a_held_out_edge_or_trains_on_a_later_node():
    data = grown_graph(nodes=400)
    links = link_models.Links.of(data, seed=0)
    first, grown = ({*map(tuple, edges.t().tolist())} for edges in (links.first, links.grown))
    true, false = (
        {tuple(pair) for pairs in links.pairs.values() for pair in pairs.chunk(2, 1)[half].t().tolist()}
        for half in (0, 1)
    )
    assert first < grown and len(grown) + 2 * len(true) == data.num_edges
    assert not true & grown and not false & (grown | true)
    assert max(part.max() for part in (links.first, links.pairs["val"], links.pairs["old"])) < links.old
    assert (links.pairs["later"][0] >= links.old).all()


def test_the_smoothed_table_is_appnp_on_rows_and_means_of_neighbours():
    table, edges = link_models.Table(3, 3, smooths=True), torch.tensor([[0, 1, 3, 3], [3, 3, 0, 1]])
    x = torch.cat([table.rows, table.rows[:2].mean(0)[None], table.rows.mean(0)[None]])
    outs = table(edges, 5), APPNP(10, 0.1)(x, edges)
    assert_near(*outs, 1e-6)
    assert_near(*(torch.autograd.grad(out.square().sum(), table.rows)[0] for out in outs), 1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_a_hashed_table_is_as_large_as_ours():
    costs = embedding.costs(grown_graph(), {"DepthLapEmbedding": 10, "Hashed table": 10}, steps=1)
    assert [one["parameters"] for one in costs.values()] == [6 * 32] * 2


@pytest.mark.parametrize("method", ["DepthLapEmbedding", "Table", "Table, APPNP", "Hashed table, APPNP"])
def test_each_embedding_learns(method):
    y = torch.arange(300) % 6
    pairs = ((torch.rand(300, 300) < 0.2) & (y[:, None] == y)).triu(1).nonzero().t()
    data = Data(edge_index=torch.cat([pairs, pairs.flip(0)], 1), num_nodes=300)
    found = embedding.run(data, method, embedding.METHODS[method][-1], seed=0, rate=0.05, steps=20)
    assert min(found.values()) > 65
