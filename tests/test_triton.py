"""The layer and the model through the Triton backend from end to end, and what they cost a device."""

import pytest
import torch
from torch_geometric.io import read_planetoid_data
from torch_geometric.utils import k_hop_subgraph, remove_self_loops, to_undirected

from depthlap_pyg import DepthLap, DepthLapConv, DepthLapEmbedding
from depthlap_pyg.data import nearby
from tests.support.device_work import device_work
from tests.support.interpreter import triton_on_the_simulated_device, with_large_tiles
from tests.support.problems import (
    TRITON,
    assert_near,
    expected_of,
    in_both_modes,
    in_mode,
    random_problem,
)
from tests.support.simulated_device import as_the_gpu

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
pytest.importorskip("triton")


def with_triton(test):
    for mark in TRITON:
        test = mark(test)
    return test


@pytest.fixture(autouse=True)
def large_tiles(monkeypatch):
    with_large_tiles(monkeypatch)


@pytest.fixture(params=["one launch", "stepwise"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr("depthlap_pyg.kernels.gpu.one_launch.suits", lambda *_: request.param == "one launch")


def values_and_gradients(layer, conv, problem):
    given = {name: part.clone().requires_grad_(part.is_floating_point()) for name, part in problem.items()}
    conv.zero_grad()
    out = layer(**given)
    (out * torch.arange(3.0).to(out)).square().sum().backward()
    sources = [*conv.parameters(), *(part for part in given.values() if part.requires_grad)]
    return [out.detach(), *(source.grad.clone() for source in sources)]


@with_triton
@in_both_modes
@pytest.mark.usefixtures("either_solver")
def test_values_and_gradients_are_the_dense_formulas_and_repeat_bit_for_bit(mode):
    problem = in_mode(random_problem(0, 60, 200, dtype=torch.float32), mode)
    conv = DepthLapConv(3, tol=1e-6)
    with torch._C.DisableTorchFunction():  # The reference runs on the host.
        expected = values_and_gradients(lambda **given: expected_of(conv, **given), conv, problem)
    problem = {name: part.to("cuda") for name, part in problem.items()}
    found = values_and_gradients(conv.to("cuda"), conv, problem)
    for ours, exact in zip(found, expected, strict=True):
        assert_near(ours.cpu() / exact.abs().max(), exact / exact.abs().max(), 1e-5)
    with torch.autocast("cuda"):
        assert all(map(torch.equal, found, values_and_gradients(conv, conv, problem)))


def communities(nodes, degree):
    """Sorted edges, given both ways, that mostly stay within one of four classes; and a table to match."""
    source, target = torch.randint(nodes, (2, nodes * degree // 2))
    target = torch.where(torch.rand(len(source)) < 0.9, target - target % 4 + source % 4, target)
    edges, _ = remove_self_loops(to_undirected(torch.stack([source, target]), num_nodes=nodes))
    return torch.eye(4).repeat(nodes // 4, 2) + 0.2 * torch.randn(nodes, 8), edges


@with_triton
def test_a_classifier_with_an_embedding_and_the_smoother_trains():
    edges = communities(200, 6)[1].to("cuda")
    classes = (torch.arange(200) % 4).to("cuda")
    embedding = DepthLapEmbedding(edges, 4, num_nodes=200, learned=0.3)
    smoother = DepthLapConv.smoother(4, cached=True).to("cuda")
    rows = embedding.table.weight
    for _ in range(3):
        out = smoother(embedding(edges), edges)
        torch.nn.functional.cross_entropy(out[:100], classes[:100]).backward()
        rows.data -= 0.1 * rows.grad.sign()
        rows.grad = None
    assert (out.argmax(1) == classes)[100:].float().mean() > 0.8


@with_triton
def test_fit_and_predict_give_the_rows_of_a_cpu():
    x, edges = communities(200, 10)
    new = torch.arange(200) >= 170

    def rows(*given):
        return DepthLap(tol=1e-5, max_steps=1).fit(*given).predict(*given)

    given = x, edges, 1 + (edges.sum(0) % 3).float(), new
    expected = rows(*given)
    found = rows(*(part.to("cuda") for part in given))
    assert_near(found.x, expected.x, 1e-4)
    assert_near(found.variance, expected.variance, 1e-3)


@pytest.fixture
def simulated():
    if torch.cuda.is_available():
        pytest.skip("launches are counted on the simulated device")
    with triton_on_the_simulated_device():
        yield


@pytest.fixture(scope="module")
def cora(data_dir):
    data = read_planetoid_data(data_dir / "planetoid" / "Cora" / "raw", "cora")
    data.edge_index = to_undirected(data.edge_index)
    return data


@pytest.mark.usefixtures("simulated")
def test_a_model_trains_and_predicts_on_a_part_of_cora(cora):
    nodes, *_ = k_hop_subgraph(list(range(12)), 2, cora.edge_index)
    part = cora.subgraph(nodes)
    is_labelled = torch.rand(part.num_nodes) < 0.5
    with as_the_gpu():
        x, edges, classes, new = (one.to("cuda") for one in (part.x, part.edge_index, part.y, ~is_labelled))
        linear = torch.nn.Linear(1433, 7, bias=False).to("cuda")
        smoother = DepthLapConv.smoother(7, alpha=0.3, cached=True).to("cuda")
        for _ in range(3):
            logits = smoother(linear(x), edges)
            torch.nn.functional.cross_entropy(logits[~new], classes[~new]).backward()
            linear.weight.data -= 0.02 * linear.weight.grad.sign()
            linear.zero_grad()
        model = DepthLap(variant="plain").fit(logits, edges, new_mask=new)
        inferred = model.predict(logits, edges, new_mask=new).x
        assert type(smoother.backend_on(x.device)).__name__ == "TritonBackend"
        guessing = classes[new].bincount().max() / new.sum()
        for rows in (logits, inferred):
            assert (rows.argmax(1) == classes)[new].float().mean() > guessing + 0.1


def smoothing_work(edges, nodes):
    """Of a forward and a backward pass, after a first."""
    conv = DepthLapConv.smoother(7, cached=True)
    gradient = torch.randn(nodes, 7)

    def prepare():
        given = torch.randn(nodes, 7).to("cuda").requires_grad_(), edges.to("cuda"), gradient.to("cuda")
        conv.to("cuda")(*given[:2])
        return given

    return device_work(prepare, lambda x, edges, gradient: (conv(x, edges) * gradient).sum().backward())


def prediction_work(x, edges, new):
    model = DepthLap().fit(x, edges, new_mask=new)
    expected = model.predict(x, edges, new_mask=new)

    def predict(model, x, edges, new):
        results.append(model.predict(x, edges, new_mask=new))

    results = []
    work = device_work(lambda: [part.to("cuda") for part in (model, x, edges, new)], predict)
    assert_near(results[0].x, expected.x, 5e-3)
    assert torch.equal(results[0].reached, expected.reached)
    return work


@pytest.mark.usefixtures("simulated")
def test_the_cached_smoother_takes_few_launches_on_cora(cora):
    operations, waits = smoothing_work(cora.edge_index, 2708)
    assert operations.count("_solve") == 2 and len(operations) <= 12 and len(waits) == 2, (operations, waits)


@pytest.mark.usefixtures("simulated")
def test_a_prediction_on_cora_takes_few_launches_and_sorts_only_the_new_nodes_edges(cora):
    x = DepthLapConv(8)(torch.randn(2708, 8), cora.edge_index).detach()
    operations, waits = prediction_work(x, cora.edge_index, torch.rand(2708) < 0.1)
    assert 80 < len(operations) <= 125 and len(waits) <= 14, (len(operations), waits)
    assert operations.count("_solve") == operations.count("sort") == 1


@pytest.mark.usefixtures("simulated")
def test_only_the_solvers_steps_add_launches_on_a_larger_graph(monkeypatch):
    monkeypatch.setattr("depthlap_pyg.kernels.gpu.one_launch.suits", lambda *_: False)
    monkeypatch.setattr("depthlap_pyg.kernels.gpu.products._MOST_UNCUT", 0)
    counts = []
    for nodes in (400, 4000):
        x, edges = communities(nodes, 14)
        for operations, waits in (
            smoothing_work(edges, nodes),
            prediction_work(x, edges, torch.rand(nodes) < 0.1),
        ):
            steps = operations.count("_update")
            assert len(waits) <= 15 + steps
            counts.append(len(operations) - 6 * steps)
    assert counts[:2] == counts[2:]


@pytest.mark.usefixtures("simulated")
def test_the_edges_near_a_few_new_nodes_are_picked_out_on_the_device(monkeypatch):
    monkeypatch.setattr(nearby, "_FEWEST_EDGES_ON_GPU", 0)
    picked = []
    pick = nearby._picked
    monkeypatch.setattr(nearby, "_picked", lambda *given: picked.append(pick(*given)) or picked[-1])
    x, edges = communities(2000, 10)
    prediction_work(x, edges, torch.arange(2000) >= 1997)
    assert 0 < len(picked[0]) < edges.size(1) / 10
