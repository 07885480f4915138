"""The transform behind PyG's own loaders. Most of them need pyg-lib, which `make test-oldest` installs."""

import copy

import pytest
import torch
import torch_geometric.transforms as T
import torch_geometric.typing
from torch_geometric.loader import (
    ClusterData,
    ClusterLoader,
    LinkNeighborLoader,
    NeighborLoader,
    RandomNodeLoader,
)

from depthlap_pyg import EmbedNewNodes, InputError, UnreachedWarning
from tests.support.growing import grown_graph, shop
from tests.support.problems import assert_near

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
samples = pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="needs pyg-lib")
EVERYTHING = [-1] * 40  # Hops that cover the whole graph.
TOL = 5e-3


@pytest.fixture(scope="module")
def transform():
    return EmbedNewNodes(reached_attr="reached").fit(grown_graph())


def from_its_distinct_edges(transform, data, batch):
    """What `predict` gives on the batch's pairs of nodes, each once and at its weight in the whole graph."""
    edge_index = batch.edge_index.unique(dim=1)
    weights = torch.zeros(60, 60).index_put_(tuple(data.edge_index), data.edge_weight)
    given = data.x[batch.n_id], edge_index, weights[tuple(batch.n_id[edge_index])], batch.new_mask
    return transform.model.predict(*given, n_id=batch.n_id).x


@samples
@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"time_attr": "time"}], ids=str)
def test_neighbor_loader_with_the_whole_neighbourhood(options, transform):
    data = grown_graph()
    data.time, expected = torch.zeros(60, dtype=torch.long), transform(data).x
    for batch in NeighborLoader(
        data, EVERYTHING, batch_size=16, shuffle=True, transform=transform, **options
    ):
        assert len(batch.n_id) == 60 * (batch.batch_size if options else 1)
        assert_near(batch.x, expected[batch.n_id], TOL)


@samples
@pytest.mark.parametrize("disjoint", [False, True])
def test_an_edge_that_is_drawn_twice_counts_once(disjoint, transform):
    data = grown_graph()
    for batch in NeighborLoader(data, [6, 6], batch_size=16, replace=True, disjoint=disjoint):
        assert batch.edge_index.unique(dim=1).size(1) < batch.num_edges
        assert_near(transform(batch).x, from_its_distinct_edges(transform, data, batch), TOL)


@samples
def test_an_entry_of_a_sparse_tensor_that_is_drawn_twice_counts_once(transform):
    data = grown_graph()
    for batch in NeighborLoader(T.ToSparseTensor()(data), [6, 6], batch_size=30, replace=True):
        listed = copy.copy(batch)
        listed.edge_index = torch.stack(batch.adj_t.coo()[:2])
        assert_near(transform(batch).x, from_its_distinct_edges(transform, data, listed), TOL)


def test_parallel_edges_with_their_own_ids_still_add_up(transform):
    data = grown_graph()
    halves = copy.copy(data)
    halves.edge_index, halves.edge_weight = data.edge_index.repeat(1, 4), data.edge_weight.repeat(4) / 2
    halves.e_id = torch.arange(2 * data.num_edges).repeat(2)
    assert_near(transform(halves).x, transform(data).x, TOL)


@samples
@pytest.mark.parametrize("options", [{}, {"disjoint": True}], ids=str)
def test_neighbor_loader_with_node_types(options):
    data = T.ToUndirected()(shop())
    typed = EmbedNewNodes().fit(data)
    expected, seeds = typed(data), ("user", torch.arange(144, 150))
    for batch in NeighborLoader(data, [-1] * 12, input_nodes=seeds, batch_size=3, transform=typed, **options):
        for key in ("user", "item"):
            assert_near(batch[key].x, expected[key].x[batch[key].n_id], 0.05)


@samples
def test_node_types_with_repeated_edges_and_with_an_empty_type():
    data = T.ToUndirected()(shop())
    typed, seeds = EmbedNewNodes().fit(data), ("user", torch.arange(140, 150))
    batch = next(iter(NeighborLoader(data, [8, 8], input_nodes=seeds, batch_size=10, replace=True)))
    distinct = copy.copy(batch)
    for store in distinct.edge_stores:
        store.edge_index, store.e_id = store.edge_index.unique(dim=1), None
    assert distinct.num_edges < batch.num_edges
    assert_near(typed(batch)["user"].x, typed(distinct)["user"].x, TOL)
    alone = typed(next(iter(NeighborLoader(data, [0], input_nodes=seeds, batch_size=10))))
    assert alone["user"].x.isfinite().all() and alone["item"].x.shape == (0, 8)


@samples
def test_link_neighbor_loader(transform):
    data = grown_graph()
    for batch in LinkNeighborLoader(data, [3, 3], batch_size=32, neg_sampling_ratio=1.0, transform=transform):
        assert_near(batch.x, from_its_distinct_edges(transform, data, batch), TOL)


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda data: RandomNodeLoader(data, num_parts=3, shuffle=True), id="random"),
        pytest.param(
            lambda data: ClusterLoader(ClusterData(data, 6, log=False), batch_size=2, shuffle=True),
            id="cluster",
            marks=samples,
        ),
    ],
)
def test_a_loader_that_gives_no_ids_says_what_to_set(load, transform):
    data = grown_graph()
    with pytest.raises(InputError, match=r"data.n_id = torch.arange\(data.num_nodes\)"):
        list(map(transform, load(data)))
    data.n_id = torch.arange(data.num_nodes)
    for batch in load(data):
        assert_near(transform(batch).x, from_its_distinct_edges(transform, data, batch), TOL)


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_batch_without_old_nodes_gets_the_prior(with_ids, transform):
    data = grown_graph()
    data.n_id = torch.arange(60) if with_ids else None
    batch = data.subgraph(data.new_mask)
    transform = EmbedNewNodes(transform.model, reached_attr="reached")
    with pytest.warns(UnreachedWarning):
        out = transform(batch)
    if with_ids:  # A loader's later batches do not warn again.
        transform(batch)
    assert not out.reached.any() and transform(data).reached.all()
    assert_near(out.x, transform.model.predictor.space.center(None).expand_as(out.x), 1e-6)
    with pytest.raises(InputError, match=r"EmbedNewNodes\(\).fit"):
        EmbedNewNodes()(batch)
