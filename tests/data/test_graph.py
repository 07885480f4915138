"""The canonical graph and the pieces cut from it, by the CPU's kernels and by the code for other devices."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components

from depthlap_pyg import InputError
from depthlap_pyg.data.csr import CsrMatrix
from depthlap_pyg.data.edges import Edges
from depthlap_pyg.data.graph import Graph, components
from depthlap_pyg.data.nearby import near
from depthlap_pyg.data.region import Region
from depthlap_pyg.data.sorting import by_sorting
from tests.support import reference
from tests.support.problems import DEVICES, assert_near, path, random_problem


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def dense(matrix):
    return torch.from_numpy(matrix.to_scipy().toarray()).double()


def random_graph(seed, device, weighted=True, **sizes):
    problem = random_problem(seed, **sizes, device=device)
    edges = problem["edge_index"], problem["edge_weight"] if weighted else None, len(problem["x"])
    return Graph.from_edges(*edges), reference.adjacency(*edges), problem["new_mask"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_any_edge_list_becomes_symmetric_and_sorted(device, seed, weighted):
    graph, expected, _ = random_graph(seed, device, weighted)
    assert_near(dense(graph), expected)
    assert torch.equal(torch.stack([graph.row, graph.col]).cpu(), expected.nonzero().t())
    assert_near(graph.row_sums(torch.float64), expected.sum(1))


def test_repeats_add_up_and_directions_are_averaged(device):
    edge_index = torch.tensor([[0, 0, 1, 1, 2], [1, 1, 0, 2, 2]], device=device)
    graph = Graph.from_edges(edge_index, torch.tensor([1.0, 2.0, 7.0, 4.0, 9.0], device=device))
    assert dense(graph).tolist() == [[0, 5, 0], [5, 0, 4], [0, 4, 0]]


def test_the_last_entry_is_kept_when_no_loop_follows_it(device):
    assert_near(dense(Graph.from_edges(path(4).to(device))), reference.adjacency(path(4), None, 4))


def test_canonical_input_is_not_copied():
    edge_index = reference.adjacency(path(9), None, 9).nonzero().t().contiguous()
    assert Graph.from_edges(edge_index).col.data_ptr() == edge_index[1].data_ptr()


@pytest.mark.parametrize(
    ("edge_index", "weight"),
    [
        ([[0, 1], [1, 2]], None),
        ([[0, 2], [1, 1]], None),
        ([[0, 1], [1, 0]], [1.0, 3.0]),
        ([[0, 1], [0, 1]], None),
        ([[0, 0, 1, 1], [1, 1, 0, 0]], None),
        ([[0, 1, 1, 2], [1, 0, 2, 1]], [1.0, 2.0, 2.0, 1.0]),
        ([[0, 1, 1, 2], [1, 0, 2, 1]], [0.0, 0.0, 2.0, 2.0]),
    ],
)
def test_sorted_input_that_only_looks_canonical(edge_index, weight):
    edges = torch.tensor(edge_index), None if weight is None else torch.tensor(weight), 3
    graph, expected = Graph.from_edges(*edges), reference.adjacency(*edges)
    assert_near(dense(graph), expected)
    assert len(graph.col) == expected.count_nonzero()


@pytest.mark.parametrize("edge_index", [[[], []], [[1], [1]]])
def test_no_edges(device, edge_index):
    graph = Graph.from_edges(torch.tensor(edge_index, dtype=torch.long, device=device), num_nodes=3)
    assert graph.rowptr.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
def test_narrow_ids(dtype):
    assert_near(dense(Graph.from_edges(path(200).to(dtype))), reference.adjacency(path(200), None, 200))


def test_numpy_and_scipy_inputs():
    _, expected, _ = random_graph(0, "cpu")
    matrix = sp.coo_array(expected.numpy())
    for edges in [(matrix,), (sp.csr_matrix(matrix),), (np.stack(matrix.coords), matrix.data, 24)]:
        assert_near(dense(Graph.from_edges(*edges)), expected)


@pytest.mark.parametrize(
    ("num_nodes", "message"), [(None, "pass num_nodes"), (100, "below the number of nodes")]
)
def test_an_absurd_id_is_refused(num_nodes, message):
    with pytest.raises(InputError, match=message):
        Graph.from_edges(torch.tensor([[0], [10**12]]), num_nodes=num_nodes)


@pytest.mark.parametrize("weighted", [False, True])
def test_taking_and_transposing(device, weighted):
    graph, expected, mask = random_graph(0, device, weighted)
    rows, kept = torch.tensor([5, 23, 0, 5, 11]), mask.cpu()
    part = graph.take(rows.to(device), keep=mask)
    assert_near(dense(part), expected[rows] * kept)
    assert_near(dense(part.transposed()), (expected[rows] * kept).t())
    assert_near(dense(graph.among(mask)), expected * kept * kept[:, None])
    compact, ids = part.compacted()
    assert_near(dense(compact), (expected[rows] * kept)[:, ids.cpu()])
    assert dense(compact).any(0).all()
    assert dense(graph.take(rows[:0].to(device))).shape == (0, 24)


def smallest_in_component(adjacency):
    label = connected_components(adjacency.numpy())[1]
    return np.unique(label, return_index=True)[1][label].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_components(device, seed):
    graph, expected, _ = random_graph(seed, device, nodes=200, edges=110)
    assert components(graph.row, graph.col, 200).tolist() == smallest_in_component(expected)


def test_components_of_a_long_shuffled_path():
    row, col = torch.randperm(5000, generator=torch.Generator().manual_seed(0))[path(5000)]
    assert not components(row, col, 5000).any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cut_out", [Region.of, Region.in_few_launches])
def test_region(device, seed, cut_out):
    graph, adjacency, mask = random_graph(seed, device, nodes=80, edges=55)
    unknown, new = mask.nonzero().view(-1), mask.cpu()
    region = cut_out(graph, unknown)
    assert sorted(region.nodes.tolist()) == (new | adjacency[new].any(0)).nonzero().view(-1).tolist()
    assert_near(dense(region.rows), adjacency[new][:, region.nodes.cpu()])
    assert region.groups().tolist() == smallest_in_component((adjacency + adjacency @ adjacency)[new][:, new])
    component = torch.tensor(smallest_in_component(adjacency))
    assert torch.equal(region.reached().cpu(), torch.isin(component[new], component[~new]))


def test_the_far_end_of_a_long_chain_is_reached(device):
    graph = Graph.from_edges(path(30).to(device), num_nodes=32)
    unknown = torch.arange(1, 32, device=device)
    assert Region.of(graph, unknown).reached().tolist() == [True] * 29 + [False] * 2


@pytest.mark.parametrize("weighted", [False, True])
def test_the_edges_near_a_few_nodes_give_their_rows_and_their_neighbours(weighted):
    index, nodes = torch.randint(30_000, (2, 60_000)), torch.rand(30_000) < 0.002
    edges = Edges.read(index, torch.rand(60_000) if weighted else None)
    picked, whole = near(edges, nodes), Graph.of(edges, 30_000)
    assert 100 < picked.index.size(1) < 3000
    around = Region.of(whole, nodes.nonzero().view(-1)).nodes
    assert (Graph.of(picked, 30_000).take(around).to_scipy() != whole.take(around).to_scipy()).nnz == 0


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("listing", ["once", "both ways", "mixed", "repeats", "loop", "unequal"])
def test_the_threaded_counting_sort_equals_its_twin(listing, weighted, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    pairs = torch.randint(9000, (2, 170_000)).sort(0).values
    pairs = pairs[:, np.unique(pairs[0] * 9000 + pairs[1], return_index=True)[1]]
    pairs = pairs[:, pairs[0] != pairs[1]]
    extra = {"once": pairs[:, :0], "mixed": pairs[:, :9].flip(0), "loop": torch.tensor([[3], [3]])}
    index = torch.cat([pairs, extra.get(listing, pairs.flip(0))], 1).repeat(1, 1 + (listing == "repeats"))
    index = index[:, torch.randperm(index.size(1))].contiguous()
    weight = 1.0 + index.sum(0) % 7 + (listing == "unequal") * index[0] if weighted else None
    twin = CsrMatrix(*by_sorting(*index, weight, 9000), 9000).to_scipy()
    assert (Graph.from_edges(index, weight, 9000).to_scipy() != twin).nnz == 0


@pytest.mark.parametrize("place", [1023, 1024, 1025, 149_999, 150_000])
@pytest.mark.parametrize("fault", ["swap", "repeat"])
def test_a_fault_between_two_stretches_of_a_sorted_list_is_found(fault, place, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    index = Graph.from_edges(path(150_001))
    index = torch.stack([index.row, index.col])
    if fault == "swap":
        index[:, [place - 1, place]] = index[:, [place, place - 1]]
    else:
        index = torch.cat([index, index[:, [place]], index[:, [place]].flip(0)], 1)
        index = index[:, (index[0] << 32 | index[1]).argsort()]
    expected = sp.csr_array((np.ones(index.size(1)), index.numpy()))
    found = Graph.from_edges(index).to_scipy()
    assert found.has_canonical_format and (found != expected).nnz == 0
