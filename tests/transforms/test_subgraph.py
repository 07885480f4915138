"""Subgraphs that carry `n_id`, and the one that is exact."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data
from torch_geometric.utils import k_hop_subgraph

from depthlap_pyg import DepthLap, DepthLapConv, EmbedNewNodes, InputError, UnreachedWarning, exact_subgraph
from tests.support.growing import grown_graph, shop
from tests.support.problems import assert_near, path


@pytest.fixture(scope="module")
def data():
    """Some of its old rows are zero, and so unknown to the model."""
    data = grown_graph(nodes=200, share_new=0.2)
    data.x[::11] = 0
    return data


@pytest.fixture(scope="module")
def transform(data):
    transform = EmbedNewNodes(DepthLap(zeta=1.0, tol=1e-6), variance_attr="variance").fit(data)
    return transform


@pytest.mark.parametrize("seed", range(3))
def test_exact_for_the_layer(seed):
    data, conv = grown_graph(seed, 150, 0.3), DepthLapConv(6, 5.0, 5.0, tol=1e-11).double()
    data.x, data.a = data.x.double(), torch.rand(150)
    whole = conv(data.x, data.edge_index, data.edge_weight, data.new_mask, data.a)
    for targets in torch.randperm(150)[:30].split(3):
        part, rows = exact_subgraph(data, targets, None)
        assert torch.equal(part.n_id[rows], targets) and part.num_nodes < 150
        assert_near(
            conv(part.x, part.edge_index, part.edge_weight, part.new_mask, part.a)[rows], whole[targets], 1e-9
        )


def test_it_holds_the_chain_and_two_hops_and_no_more():
    new = torch.isin(torch.arange(20), torch.tensor([5, 7, 8, 11]))
    data = Data(torch.ones(20, 1), path(20), new_mask=new)
    part, rows = exact_subgraph(data, torch.tensor([5]), None)
    assert part.n_id.tolist() == list(range(3, 11)) and rows.tolist() == [2] and "n_id" not in data


def test_exact_for_the_model_whose_untrusted_rows_are_unknown_too(data, transform):
    whole, naive_errors = transform(data), []
    for target in data.new_mask.nonzero()[:20]:
        part, row = exact_subgraph(data, target, transform.model)
        assert part.num_nodes < 100
        assert_near(transform(part).x[row], whole.x[target], 2e-5)
        assert_near(transform(part).variance[row], whole.variance[target], 2e-5)
        part, row = exact_subgraph(data, target, None)
        naive_errors.append((transform(part).x[row] - whole.x[target]).abs().max())
    assert max(naive_errors) > 1e-3


def test_fixed_hops_come_closer_as_they_grow(data, transform):
    whole, errors = transform(data).x, {2: [], 5: []}
    for target in data.new_mask.nonzero()[:15]:
        for hops, found in errors.items():
            n_id, _, row, _ = k_hop_subgraph(target, hops, data.edge_index)
            part = data.subgraph(n_id)
            part.n_id = n_id
            found.append((transform(part).x[row] - whole[target]).abs().max())
    assert max(errors[2]) > 5 * max(errors[5]) and 1e-3 < max(errors[2]) < 0.5


def test_per_node_parameters_follow_n_id(data):
    transform = EmbedNewNodes(DepthLap.published(max_steps=10, patience=None)).fit(data)
    order = torch.randperm(200)
    shuffled = data.subgraph(order)
    with pytest.raises(InputError, match="Refit the model on x, or pass n_id"):
        transform(shuffled)
    shuffled.n_id = order
    assert_near(transform(shuffled).x, transform(data).x[order], 1e-4)


def test_a_subgraph_of_a_subgraph_and_a_batch_of_subgraphs(data, transform):
    targets, whole = data.new_mask.nonzero()[[0, 1, 20], 0], transform(data).x
    outer, rows = exact_subgraph(data, targets, transform.model)
    parts = [exact_subgraph(outer, row, transform.model) for row in rows.split(1)]
    batch = transform(Batch.from_data_list([part for part, _ in parts]))
    rows = batch.ptr[:-1] + torch.cat([row for _, row in parts])
    assert torch.equal(batch.n_id[rows], targets)
    assert_near(batch.x[rows], whole[targets], 2e-5)


def test_a_sparse_matrix_and_a_short_table():
    data = T.ToSparseTensor()(grown_graph(share_new=0))
    data.x, data.num_nodes, data.new_mask = data.x[:57], 60, None
    transform, target = EmbedNewNodes(mask_attr=None).fit(data), torch.tensor([58])
    part, row = exact_subgraph(data, target, transform.model, mask_attr=None)
    assert part.num_nodes < 30 and "adj_t" not in part and "adj_t" in data
    assert_near(transform(part).x[row], transform(data).x[target], 5e-3)


def test_a_target_without_edges(data, transform):
    data = Data(data.x, data.edge_index, new_mask=data.new_mask, num_nodes=201)
    part, row = exact_subgraph(data, torch.tensor([200]), transform.model)
    with pytest.warns(UnreachedWarning):
        assert_near(transform(part).x[row], transform(data).x[200:], 1e-5)


@pytest.mark.parametrize("steps", [[], [T.ToUndirected(), T.ToSparseTensor()]])
def test_exact_with_node_types(steps):
    data = T.Compose(steps)(shop())
    transform = EmbedNewNodes(DepthLap(tol=1e-6)).fit(data)
    for key, target in [("user", torch.tensor([149])), ("item", torch.tensor([87]))]:
        part, row = exact_subgraph(data, (key, target), transform.model)
        assert part.num_nodes <= 80
        assert_near(transform(part)[key].x[row], transform(data)[key].x[target], 1e-4)


def test_bad_targets(data):
    with pytest.raises(InputError, match="targets must be from 0 to 199"):
        exact_subgraph(data, torch.tensor([200]), None)
    with pytest.raises(InputError, match=r"targets must be a pair of a type in \['item', 'user'\]"):
        exact_subgraph(shop(), torch.tensor([0]), None)
    with pytest.raises(InputError, match="model must be a DepthLap or None"):
        exact_subgraph(data, torch.tensor([0]), EmbedNewNodes())
