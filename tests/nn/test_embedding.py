"""DepthLapEmbedding: which nodes get rows, what it computes, and what torch expects of a module."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_geometric.typing
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GCNConv, Sequential
from torch_geometric.utils import k_hop_subgraph, to_torch_csr_tensor

from depthlap_pyg import DepthLapEmbedding, InputError
from tests.support import reference
from tests.support.growing import grown_graph, shop
from tests.support.problems import DEVICES, assert_near, on_every_backend, path, random_problem


def exact(*arguments, **options):
    """With a tight solve, and rows of a size that makes a tolerance mean something."""
    embedding = DepthLapEmbedding(*arguments, **options)
    embedding.conv.tol = 1e-6
    torch.nn.init.normal_(embedding.table.weight)
    return embedding


def expected_of(embedding, edge_index, edge_weight, num_nodes):
    """The docstring's formula, in dense float64."""
    weight = None if edge_weight is None else edge_weight / embedding.log_unit.exp()
    table, ids = embedding.table.weight.cpu().double(), embedding.ids.cpu()
    h = table.new_zeros(num_nodes, table.size(1)).index_copy(0, ids, table[1:])
    inferred = ~torch.isin(torch.arange(num_nodes), ids)
    h = reference.posterior_mean(
        h, edge_index, weight, inferred, eta=embedding.conv.eta, zeta=embedding.conv.zeta
    )
    looped = reference.adjacency(edge_index, weight, num_nodes) + torch.eye(num_nodes)
    degree = looped.sum(1, keepdim=True)
    return (degree / (1 + float(embedding.mean_degree))).sqrt() * (looped @ h / degree + table[0])


@pytest.fixture
def edges():
    return grown_graph().edge_index


@pytest.mark.parametrize(("learned", "rows"), [(0.1, 6), (1e-9, 1), (1.0, 60), (1, 1), (17, 17), (60, 60)])
def test_a_share_or_a_count_of_the_nodes_gets_rows(edges, learned, rows):
    embedding = exact(edges, 4, learned=learned)
    assert len(embedding.ids.unique()) == rows
    assert sum(p.numel() for p in embedding.parameters() if p.requires_grad) == 4 * (rows + 1)
    assert_near(embedding(edges), expected_of(embedding, edges, None, 60), 1e-4)


@pytest.mark.parametrize("ids", [[9, 2], (9, 2), torch.tensor([9, 2]), torch.tensor([9, 2]).int().numpy()])
def test_the_nodes_can_be_named(edges, ids):
    embedding = exact(edges, 4, learned=ids)
    assert embedding.ids.tolist() == [9, 2]
    assert_near(embedding(edges), expected_of(embedding, edges, None, 60), 1e-4)


@pytest.mark.parametrize(
    "learned", [0, 0.0, -1, 1.5, 61, True, torch.nan, "all", None, [], [1, 1], [60], [0.5]]
)
def test_a_bad_choice_of_nodes_is_refused(edges, learned):
    with pytest.raises(InputError, match="learned"):
        DepthLapEmbedding(edges, 4, learned=learned)


def test_the_choice_is_the_same_each_time_and_draws_no_random_number(edges):
    torch.manual_seed(1)
    one = DepthLapEmbedding(edges, 4)
    assert torch.equal(one.ids, DepthLapEmbedding(edges[:, torch.randperm(edges.size(1))], 4).ids)
    torch.manual_seed(1)
    assert torch.equal(DepthLapEmbedding(edges, 4, learned=one.ids).table.weight, one.table.weight)


def test_every_part_is_reached_though_one_has_all_the_hubs():
    clique, pairs = torch.combinations(torch.arange(60)).t(), torch.arange(60, 78).view(9, 2).t()
    embedding = DepthLapEmbedding(torch.cat([clique, pairs], 1), 4, learned=10)
    assert sorted(((embedding.ids - 58) // 2).clamp_min(0).tolist()) == [*range(10)]


def test_small_parts_do_not_take_all_of_too_few_rows():
    pairs = torch.arange(200, 300).view(50, 2).t()
    ids = DepthLapEmbedding(torch.cat([path(200), pairs], 1), 4, learned=20).ids
    assert 10 < (ids < 200).sum() < 20


def test_the_rows_spread_along_a_path():
    ids = DepthLapEmbedding(path(1000), 4).ids
    assert (torch.arange(1000)[:, None] - ids).abs().amin(1).max() <= 15


@on_every_backend
def test_values_and_gradients_follow_the_formula(backend, device):
    problem = random_problem(0, device=device)
    edge_index, weight = problem["edge_index"], problem["edge_weight"].requires_grad_()
    embedding = exact(edge_index, 3, weight, num_nodes=24, learned=5).double().requires_grad_()
    embedding.conv.backend, embedding.conv.tol = backend, 1e-10
    outs = embedding(edge_index, weight), expected_of(embedding, edge_index, weight, 24)
    assert outs[0].device.type == device
    assert_near(*outs)
    gradients = [torch.autograd.grad(out.sin().sum(), [weight, *embedding.parameters()]) for out in outs]
    for pair in zip(*gradients, strict=True):
        assert_near(*pair)


def test_the_default_tolerance_is_near_the_exact_vectors(edges):
    embedding = DepthLapEmbedding(edges, 8)
    expected = expected_of(embedding, edges, None, 60)
    assert (embedding(edges) - expected).norm() < 0.1 * expected.norm()


def test_a_node_that_nothing_reaches_gets_the_mean(edges):
    embedding = exact(edges, 4)
    out = embedding(torch.cat([edges, path(2) + 60], 1), num_nodes=63)[60:]
    assert_near(F.normalize(out), F.normalize(embedding.table.weight[:1]).expand(3, 4), 1e-6)


def test_graphs_without_edges_or_nodes(edges):
    none = edges[:, :0]
    embedding = exact(none, 4, num_nodes=20)
    assert_near(embedding(none), expected_of(embedding, none, None, 20), 1e-6)
    assert embedding(none, n_id=none[0]).shape == (0, 4)
    with pytest.raises(InputError, match="0 nodes"):
        DepthLapEmbedding(none, 4)


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_unit_of_the_weights_does_not_matter(unit):
    data = grown_graph()
    plain, scaled = (exact(data.edge_index, 4, data.edge_weight * size) for size in (1, unit))
    scaled.table = plain.table
    assert_near(
        scaled(data.edge_index, data.edge_weight * unit), plain(data.edge_index, data.edge_weight), 1e-4
    )
    assert_near(scaled(data.edge_index), plain(data.edge_index), 1e-4)


def test_a_sparse_matrix_gives_the_same():
    data = grown_graph()
    adj_t = to_torch_csr_tensor(data.edge_index, data.edge_weight)
    embedding = exact(adj_t, 4)
    assert_near(embedding(adj_t), embedding(data.edge_index, data.edge_weight), 1e-5)


def test_it_follows_a_graph_that_grows_or_changes_in_place(edges):
    weight = torch.rand(edges.size(1)) + 0.5
    embedding = exact(edges, 4, weight)

    def check(edge_index, edge_weight, nodes):
        out = embedding(edge_index, edge_weight, num_nodes=nodes)
        assert_near(out, expected_of(embedding, edge_index, edge_weight, nodes), 1e-4)

    check(edges, weight, 60)
    check(edges, weight, 62)
    check(torch.cat([edges, torch.tensor([[60, 61], [3, 60]])], 1), None, 62)
    check(edges, weight, 60)
    edges.numpy()[1, :9] = 30  # torch's version counter does not see this.
    check(edges, weight, 60)
    weight.data[::2] *= 5
    check(edges, weight, 60)
    embedding.conv.eta_start.fill_(0.5)
    check(edges, weight, 60)


def test_an_unchanged_graph_is_prepared_once(edges):
    embedding, conv = DepthLapEmbedding(edges, 4), "conditioned"
    with mock.patch.object(embedding.conv, conv, wraps=getattr(embedding.conv, conv)) as prepare:
        for dropped in (1, 2, 3):
            with torch.inference_mode():
                assert not embedding(edges.clone()).requires_grad
                embedding(edges[:, dropped:])
            embedding(edges).sum().backward()
    assert prepare.call_count == 1 + 3 and embedding.table.weight.grad.all()


def test_a_hook_sees_the_products_of_a_graph_that_was_prepared_before(edges):
    embedding, seen = exact(edges, 4), []
    before = embedding(edges)
    embedding.conv.register_propagate_forward_hook(lambda *call: seen.append(call))
    assert_near(embedding(edges), before, 1e-4)
    assert seen


def test_a_batch_of_all_nodes_in_another_order(edges):
    embedding, n_id = exact(edges, 4), torch.randperm(60)
    assert_near(embedding(n_id.argsort()[edges], n_id=n_id), embedding(edges)[n_id], 1e-4)
    twice = torch.cat([edges, edges + 60], 1)  # As under `disjoint=True`.
    assert_near(embedding(twice, n_id=torch.arange(120) % 60), embedding(edges).repeat(2, 1), 1e-4)
    with pytest.raises(InputError, match="below the number of nodes, 59"):
        embedding(edges, n_id=n_id[1:])


@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD])
def test_sparse_gradients_move_only_the_rows_of_a_batch(edges, optimizer):
    embedding = exact(edges, 4, learned=0.3, sparse=True)
    n_id, batch, *_ = k_hop_subgraph(0, 4, edges, relabel_nodes=True)
    before = embedding.table.weight.detach().clone()
    embedding(batch, n_id=n_id).square().sum().backward()
    optimizer(list(embedding.parameters()), 0.1).step()
    assert embedding.table.weight.grad.is_sparse
    moved = (embedding.table.weight != before).any(1)
    assert torch.equal(moved[1:], torch.isin(embedding.ids, n_id)) and 1 < moved.sum() < len(moved)


@pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="needs pyg-lib")
def test_behind_a_neighbor_loader(edges):
    embedding = exact(edges, 4)
    for batch in NeighborLoader(Data(edge_index=edges, num_nodes=60), [-1] * 40, batch_size=25):
        assert_near(embedding(batch.edge_index, n_id=batch.n_id), embedding(edges)[batch.n_id], 1e-4)


def test_it_learns_ahead_of_another_layer_and_serves_later_nodes():
    y = torch.arange(200) % 4
    edges = (torch.rand(200, 200) < torch.where(y[:, None] == y, 0.1, 0.002)).nonzero().t()
    old = edges[:, (edges < 160).all(0)]
    layers = [(DepthLapEmbedding(old, 8), "edge_index -> x"), (GCNConv(8, 4), "x, edge_index -> x")]
    model = Sequential("edge_index", layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(model(old), y[:160]).backward()
        optimizer.step()
    assert (model(edges).argmax(1) == y)[160:].float().mean() > 0.9


def test_users_and_items_each_count_from_zero():
    bought = shop()["buys"].edge_index
    embedding = exact(bought, 4, num_nodes=(150, 90), learned=([3, 140], [0, 7, 80]))
    bought = torch.cat([bought, torch.tensor([[150, 151], [7, 90]])], 1)
    joined = bought + torch.tensor([[0], [152]])
    one_side = exact(joined, 4, learned=[3, 140, 152, 159, 232])
    one_side.table, one_side.conv, one_side.mean_degree = (
        embedding.table,
        embedding.conv,
        embedding.mean_degree,
    )
    users, items = embedding(bought)
    assert (len(users), len(items)) == (152, 91)
    assert_near(torch.cat([users, items]), one_side(joined), 1e-4)
    n_id = torch.randperm(152), torch.randperm(91)
    batch = torch.stack([ids.argsort()[ends] for ids, ends in zip(n_id, bought, strict=True)])
    assert_near(torch.cat(embedding(batch, n_id=n_id)), torch.cat([users[n_id[0]], items[n_id[1]]]), 1e-4)
    users.relu_().sum().backward()
    with pytest.raises(InputError, match="must be a pair"):
        embedding(bought, num_nodes=243)


def test_state_dict_pickle_and_deepcopy():
    data = grown_graph()
    graph = data.edge_index, data.edge_weight
    embedding, other = DepthLapEmbedding(graph[0], 4, graph[1]), DepthLapEmbedding(path(9), 4, learned=2)
    size, out = len(pickle.dumps(embedding)), embedding(*graph)
    other(*graph).sum().backward()
    other.load_state_dict(embedding.state_dict())
    assert len(pickle.dumps(embedding)) == size  # It holds no graph.
    for one in (other, pickle.loads(pickle.dumps(embedding)), copy.deepcopy(embedding)):
        assert torch.equal(one(*graph), out) and repr(one) == "DepthLapEmbedding(4, learned=6)"
        one(*graph).sum().backward()


def test_a_checkpoint_of_another_width_is_refused_and_the_rows_stay(edges):
    embedding = DepthLapEmbedding(edges, 4)
    before = embedding.table.weight.detach().clone()
    with pytest.raises(RuntimeError, match="size mismatch"):
        embedding.load_state_dict(DepthLapEmbedding(edges, 5, learned=9).state_dict())
    assert torch.equal(embedding.table.weight, before)


def test_reset_parameters_draws_new_rows_for_the_same_nodes(edges):
    embedding = exact(edges, 4)
    ids, before = embedding.ids.clone(), embedding(edges)
    embedding.reset_parameters()
    assert torch.equal(embedding.ids, ids) and embedding(edges).norm() < 0.2 * before.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_to_another_dtype_or_device(device, dtype):
    data = grown_graph()
    graph = data.edge_index, 1e6 * data.edge_weight
    embedding = exact(graph[0], 4, graph[1])
    expected = embedding(*graph)
    (expected_gradient,) = torch.autograd.grad(expected.sum(), embedding.table.weight)
    out = embedding.to(device, dtype)(*(part.to(device) for part in graph))
    out.sum().backward()
    assert (out.dtype, out.device.type) == (dtype, device)
    tolerance = max(1e-4, 8 * torch.finfo(dtype).eps)
    assert_near(out, expected, tolerance)
    assert_near(embedding.table.weight.grad, expected_gradient, tolerance)


def test_it_makes_no_tensor_on_the_default_device(edges):
    x = torch.randn(60, 4)
    with torch.device("meta"):
        out = DepthLapEmbedding.from_pretrained(x, edges, learned=[3, 9])(edges)
        assert DepthLapEmbedding(edges, 4)(edges).device.type == "cpu"
    assert_near(out, DepthLapEmbedding.from_pretrained(x, edges, learned=[3, 9])(edges))


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_leaves_it_in_float32_as_it_does_an_embedding(edges, device):
    edges = edges.to(device)
    embedding = DepthLapEmbedding(edges, 4)
    with torch.autocast(device, torch.bfloat16):
        out = embedding(edges)
        out.sum().backward()
    assert_near(out, embedding(edges.flip(1)), 1e-6)


def test_compiled_equals_eager(edges):
    embedding = DepthLapEmbedding(edges, 4)
    torch.compiler.reset()
    assert_near(torch.compile(lambda: embedding(edges).sin(), backend="aot_eager")(), embedding(edges).sin())


@pytest.mark.parametrize("options", [{}, {"sparse": True}])
@pytest.mark.parametrize("learns_eta", [False, True])
def test_ddp_steps_on_through_a_batch_without_rows(edges, tmp_path, monkeypatch, options, learns_eta):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        plain = exact(edges, 4, learned=[30, 50], **options)
        plain.conv.requires_grad_(learns_eta)
        parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(plain))
        for model in (plain, parallel):
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for batch, nodes in [(edges, 60), (path(5), 5), (edges, 60)]:
                optimizer.zero_grad()
                model(batch, n_id=torch.arange(nodes)).square().sum().backward()
                optimizer.step()
        assert_near(parallel(edges), plain(edges), 1e-5)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("size", [1e-6, 1e4])
@pytest.mark.parametrize("options", [{}, {"sparse": True}])
def test_from_a_trained_table_it_finds_the_nearest_vectors(size, options):
    data = grown_graph()
    x, graph = size * data.truth, (data.edge_index, data.edge_weight)
    with torch.inference_mode():
        embedding = DepthLapEmbedding.from_pretrained(x, *graph, learned=0.2, **options)
    basis = copy.deepcopy(embedding)
    basis.table.weight.data = torch.eye(13)
    basis = expected_of(basis, *graph, 60).detach()
    least = (basis @ torch.linalg.lstsq(basis, x.double()).solution - x).norm()
    assert (embedding(*graph) - x).norm() < 1.05 * least < 0.3 * x.norm()
    embedding(*graph).sum().backward()


def test_from_the_tables_of_users_and_items():
    bought = shop()["buys"].edge_index
    source = exact(bought, 4, num_nodes=(150, 90))
    tables = tuple(part.double() for part in source(bought))
    found = DepthLapEmbedding.from_pretrained(tables, bought)(bought)
    for part, table in zip(found, tables, strict=True):
        assert part.dtype == torch.float64 and (part - table).norm() < 0.05 * table.norm()


def test_a_bad_trained_table_is_refused(edges):
    with pytest.raises(InputError, match="NaN"):
        DepthLapEmbedding.from_pretrained(grown_graph().x, edges)
    with pytest.raises(InputError, match="below the number of nodes, 50"):
        DepthLapEmbedding.from_pretrained(torch.randn(50, 4), edges)
