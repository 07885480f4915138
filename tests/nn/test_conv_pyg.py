"""The layer among PyG's and torch's own tools."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, Sequential, to_hetero
from torch_geometric.utils import stochastic_blockmodel_graph

from depthlap_pyg import DepthLapConv, InputError
from tests.support.problems import (
    BACKENDS,
    assert_near,
    expected_of,
    in_both_modes,
    in_mode,
    on_every_backend,
    path,
    random_problem,
    without,
)


def coo(index, weight):
    return torch.sparse_coo_tensor(index, weight, (24, 24), check_invariants=True)


def sparse_tensor(index, weight):
    return pytest.importorskip("torch_sparse").SparseTensor.from_edge_index(index, weight, (24, 24))


def int32_csr(index, weight):
    csr = coo(index, weight.detach()).to_sparse_csr()
    return torch.sparse_csr_tensor(csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape)


FORMATS = {
    "EdgeIndex": lambda index, weight: (EdgeIndex(index, sparse_size=(24, 24)), weight),
    "uncoalesced COO": lambda *edges: (coo(*edges), None),
    "COO": lambda *edges: (coo(*edges).coalesce(), None),
    "transposed COO": lambda *edges: (coo(*edges).t(), None),
    "CSR": lambda *edges: (coo(*edges).coalesce().to_sparse_csr(), None),
    "CSC": lambda *edges: (coo(*edges).coalesce().to_sparse_csc(), None),
    "int32 CSR": lambda *edges: (int32_csr(*edges), None),
    "SparseTensor": lambda *edges: (sparse_tensor(*edges), None),
}


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("name", [name for name in FORMATS if name != "SparseTensor"])
def test_every_adjacency_format_gives_the_same(backend, device, mode, name):
    problem = in_mode(random_problem(0, device=device), mode)
    conv = DepthLapConv(3, tol=1e-10, normalize=True, backend=backend).to(device, torch.float64)
    edge_index, edge_weight = FORMATS[name](problem["edge_index"], problem["edge_weight"])
    assert_near(conv(**problem | {"edge_index": edge_index, "edge_weight": edge_weight}), conv(**problem))


@in_both_modes
def test_a_sparse_tensor_of_torch_sparse_gives_the_same(mode):
    test_every_adjacency_format_gives_the_same("auto", "cpu", mode, "SparseTensor")


@pytest.mark.parametrize("name", ["EdgeIndex", "uncoalesced COO", "COO", "CSR", "SparseTensor"])
def test_gradients_reach_the_weights_in_a_matrix(name):
    problem, conv = random_problem(0), DepthLapConv(3, tol=1e-10).double()
    weight = problem["edge_weight"].requires_grad_()
    edge_index, edge_weight = FORMATS[name](problem["edge_index"], weight)
    outs = conv(**problem | {"edge_index": edge_index, "edge_weight": edge_weight}), conv(**problem)
    assert_near(*(torch.autograd.grad(out.square().sum(), weight)[0] for out in outs))


def test_trains_in_sequential_beside_other_layers():
    torch.manual_seed(0)
    y = torch.arange(90) // 30
    edge_index = stochastic_blockmodel_graph([30] * 3, 0.01 + 0.2 * torch.eye(3))
    x, new, train = F.one_hot(y) + torch.randn(90, 3), torch.rand(90) < 0.3, torch.rand(90) < 0.5
    filler, smoother = DepthLapConv(3), DepthLapConv(3, normalize=True)
    model = Sequential(
        "x, edge_index, edge_weight, new_mask",
        [
            (filler, "x, edge_index, edge_weight, new_mask -> x"),
            (GCNConv(3, 8), "x, edge_index -> x"),
            torch.nn.ELU(),
            (SAGEConv(8, 8), "x, edge_index -> x"),
            (GATConv(8, 3), "x, edge_index -> x"),
            (smoother, "x, edge_index -> x"),
        ],
    )
    x[new] = torch.nan
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(25):
        optimizer.zero_grad()
        logits = model(x, edge_index, None, new)
        F.cross_entropy(logits[train], y[train]).backward()
        optimizer.step()
    assert (logits.argmax(1) == y)[~train].float().mean() > 0.85
    assert all(p.abs() > 1e-3 for conv in (filler, smoother) for p in conv.parameters())
    model.reset_parameters()
    assert repr(smoother) == "DepthLapConv(3, eta=1, zeta=0.1, normalize=True)"


def test_repr_of_per_column_parameters():
    assert (
        repr(DepthLapConv(4, torch.ones(4), 0, cached=True))
        == "DepthLapConv(4, eta=[4], zeta=0, cached=True)"
    )


def test_cached_keeps_the_first_graph_until_reset():
    conv, plain = DepthLapConv(3, cached=True), DepthLapConv(3)
    first, second = random_problem(0), random_problem(1)
    first_edges = {name: first[name].clone() for name in ("edge_index", "edge_weight")}
    conv(**first)
    first["edge_weight"].mul_(3)
    assert_near(conv(**second), plain(**second | first_edges))
    with pytest.raises(InputError, match="cached graph has 24 nodes"):
        conv(**random_problem(0, nodes=30))
    conv.reset_parameters()
    assert_near(conv(**second), plain(**second))
    with pytest.raises(InputError, match="cached=False"):
        conv(**second | {"edge_weight": second["edge_weight"].requires_grad_()})


@on_every_backend
@in_both_modes
def test_a_graph_cached_in_inference_mode_serves_training(backend, device, mode):
    conv = DepthLapConv(3, normalize=True, cached=True, backend=backend).to(device)
    problem = in_mode(random_problem(0, device=device), mode)
    problem["node_weight"].requires_grad_()
    with torch.inference_mode():
        conv(**problem)
    gradients = [
        torch.autograd.grad(conv(**problem).square().sum(), problem["node_weight"])[0] for _ in range(2)
    ]
    conv.cached = False
    assert_near(gradients[1], torch.autograd.grad(conv(**problem).square().sum(), problem["node_weight"])[0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_pickle_deepcopy_and_state_dict(backend):
    problem = in_mode(random_problem(0), "smoother")
    conv = DepthLapConv(3, torch.tensor([0.0, 2.0, 3.0]), 0.7, backend=backend, cached=True)
    conv(**problem).square().sum().backward()
    torch.optim.Adam(conv.parameters(), lr=0.5).step()
    loaded = DepthLapConv(3, torch.ones(3), backend=backend)
    loaded.load_state_dict(conv.state_dict())
    for twin in (pickle.loads(pickle.dumps(conv)), copy.deepcopy(conv), loaded):
        assert torch.equal(twin(**problem), conv(**problem))


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("last_graph_has_edges", [False, True])
def test_a_batch_equals_its_graphs(backend, device, mode, last_graph_has_edges):
    problems = [in_mode(random_problem(seed, 10 + seed, 20, device=device), mode) for seed in range(3)]
    if not last_graph_has_edges:
        problems[-1] |= {name: problems[-1][name][..., :0] for name in ("edge_index", "edge_weight")}
    batch = Batch.from_data_list([Data(**problem) for problem in problems])
    conv = DepthLapConv(3, tol=1e-10, normalize=True, backend=backend).to(device, torch.float64)
    assert_near(conv(**{name: batch[name] for name in problems[0]}), torch.cat([conv(**p) for p in problems]))


class Wrapped(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.conv = DepthLapConv(3, **options)

    def forward(self, x, edge_index, new_mask):
        return self.conv(x, edge_index, new_mask=new_mask)


def test_to_hetero_on_same_type_relations():
    paper, author, other = (random_problem(seed, nodes) for seed, nodes in enumerate([24, 15, 24]))
    edges = {
        ("paper", "cites", "paper"): paper["edge_index"],
        ("paper", "resembles", "paper"): other["edge_index"],
        ("author", "knows", "author"): author["edge_index"],
    }
    x, new = ({"paper": paper[name], "author": author[name]} for name in ("x", "new_mask"))
    plain = Wrapped(eta=3.0)
    model = to_hetero(plain, (list(x), list(edges)), aggr="mean")
    out = model(x, edges, new)
    for kind in x:
        each = [plain(x[kind], index, new[kind]) for relation, index in edges.items() if relation[0] == kind]
        assert_near(out[kind], torch.stack(each).mean(0))
    sum(value.square().sum() for value in out.values()).backward()
    assert len({float(p.grad) for p in model.parameters()}) == 6


def test_to_hetero_on_a_relation_between_types_says_what_to_do():
    relations = [("a", "to", "b"), ("b", "to", "a")]
    model = to_hetero(Wrapped(), (["a", "b"], relations))
    x, new = dict.fromkeys("ab", torch.ones(2, 3)), dict.fromkeys("ab", torch.tensor([False, True]))
    with pytest.raises(InputError, match="same-type relations"):
        model(x, dict.fromkeys(relations, path(2)), new)


@pytest.mark.parametrize("options", [{"backend": "scatter"}, {"backend": "csr"}, {"cached": True}])
def test_gnn_explainer_finds_the_edges_that_shaped_a_new_node(options):
    # New node 0 takes its vector from node 1. Node 2 is blank, and the edge 3 - 4 is elsewhere.
    torch.manual_seed(0)
    edge_index = torch.tensor([[0, 1, 0, 2, 3, 4], [1, 0, 2, 0, 4, 3]])
    x, new = torch.tensor([0.0, 9.0, 0.0, 5.0, 5.0])[:, None].repeat(1, 3), torch.arange(5) == 0
    model = Wrapped(**options)
    before = model(x, edge_index, new)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=25, lr=0.2), "model", config, edge_mask_type="object")
    shaping, blank, elsewhere = explainer(x, edge_index, index=0, new_mask=new).edge_mask.view(3, 2).mean(1)
    assert shaping > 0.5 > blank and elsewhere == 0
    assert torch.equal(model(x, edge_index, new), before)


def test_an_explainers_mask_acts_as_edge_weights():
    problem, conv, mask = random_problem(0), DepthLapConv(3, tol=1e-10), torch.rand(60).double()
    conv.explain, conv._edge_mask, conv._apply_sigmoid = True, mask, False
    assert_near(
        conv(**problem), expected_of(conv, **problem | {"edge_weight": problem["edge_weight"] * mask})
    )
    with pytest.raises(InputError, match="edge mask"):
        conv(**random_problem(0, edges=50))


@on_every_backend
@in_both_modes
def test_compiled_equals_eager(backend, device, mode):
    problem = in_mode(random_problem(0, dtype=torch.float32, device=device), mode)
    conv, x = DepthLapConv(3, backend=backend).to(device), problem.pop("x").requires_grad_()

    def model(x):
        return conv(x.tanh(), **problem).sin()

    torch.compiler.reset()
    # aot_eager traces forward and backward as the default does, and needs no C++ compiler.
    outs = torch.compile(model, backend="aot_eager")(x), model(x)
    assert_near(*outs, 1e-6)
    for pair in zip(*(torch.autograd.grad(out.sum(), [x, *conv.parameters()]) for out in outs), strict=True):
        assert_near(*pair, 1e-5)


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, device, mode, dtype):
    problem = in_mode(random_problem(0, dtype=dtype, device=device), mode)
    conv = DepthLapConv(3, backend=backend).to(device, dtype)
    leaves = [*conv.parameters(), *(t.requires_grad_() for t in problem.values() if t.is_floating_point())]
    out, expected = conv(**problem), expected_of(conv, **problem)
    assert out.dtype == dtype
    assert_near(out, expected, torch.finfo(dtype).eps)
    direction = torch.randn_like(out)
    gradients = torch.autograd.grad(out, leaves, direction)
    for pair in zip(gradients, torch.autograd.grad(expected, leaves, direction.cpu().double()), strict=True):
        assert_near(*pair, 4 * torch.finfo(dtype).eps)


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(backend, device, mode, dtype):
    problem = in_mode(random_problem(0, dtype=torch.float32, device=device), mode)
    conv, linear = DepthLapConv(3, backend=backend).to(device), torch.nn.Linear(3, 3).to(device)
    results = []
    for enabled in (True, False):
        with torch.autocast(device, dtype, enabled):
            out = conv(x=linear(problem["x"]), **without(problem, "x"))
            assert out.dtype == (dtype if enabled else torch.float32)
            loss = out.float().square().mean()
            results.append([out, *torch.autograd.grad(loss, [*linear.parameters(), *conv.parameters()])])
    for pair in zip(*results, strict=True):
        assert_near(*pair, 4 * torch.finfo(dtype).eps)


def test_a_lazy_layer_takes_the_width_of_its_first_input():
    problem, lazy = random_problem(0), DepthLapConv(-1)
    with pytest.raises(InputError, match="no width yet"):
        lazy.variance(problem["edge_index"])
    assert torch.equal(lazy(**problem), DepthLapConv(3)(**problem)) and lazy.channels == 3
    with pytest.raises(InputError, match="must have 3 columns"):
        lazy(**random_problem(0, width=4))
    assert DepthLapConv(-1, eta=torch.ones(5)).channels == 5


def test_an_absurd_number_of_nodes_is_refused():
    edge_index, size = torch.tensor([[0], [1]]), 2 * 10**9
    matrix = torch.sparse_coo_tensor(edge_index, torch.ones(1), (size, size), check_invariants=True)
    for edges, num_nodes in ((edge_index, size), (edge_index * size, None), (matrix, None)):
        with pytest.raises(InputError, match="2,000,000,00"):
            DepthLapConv(3).variance(edges, num_nodes=num_nodes)
