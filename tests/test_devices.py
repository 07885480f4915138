"""Everything runs on the inputs' device. Without a GPU, two stand-ins catch the slips."""

import pytest
import torch
from torch_geometric.data import Batch

from benchmarks import devices
from depthlap_pyg import ConvergenceWarning, DepthLap, DepthLapConv, EmbedNewNodes, exact_subgraph
from tests.support.growing import grown_graph, shop
from tests.support.problems import (
    BACKENDS,
    DEVICES,
    assert_near,
    in_both_modes,
    in_mode,
    random_problem,
    without,
)
from tests.support.simulated_device import SimulatedDevice


def run_layer(conv, problem):
    weight = problem["edge_weight"].clone().requires_grad_()
    out = conv(**problem | {"edge_weight": weight})
    out.square().sum().backward()
    return out, weight.grad, conv.variance(**without(problem, "x", "prior"), num_nodes=24).variance


def run_transform(data):
    transform = EmbedNewNodes(features_attr="truth", variance_attr="variance")
    if not isinstance(data, Batch):
        transform.model = DepthLap(variant="full", max_steps=2, patience=None)
        data = transform.fit(data)(data)
        targets = torch.zeros_like(data.edge_stores[0].edge_index[0, :1])
        exact_subgraph(data, ("user", targets) if "user" in data.to_dict() else targets, transform.model)
    return transform(data)


on_every_kind_of_data = pytest.mark.parametrize(
    "make",
    [lambda: grown_graph(nodes=400), shop, lambda: Batch.from_data_list([grown_graph(nodes=20)] * 2)],
    ids=["Data", "HeteroData", "Batch"],
)


@in_both_modes
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_layer_makes_no_tensor_on_the_default_device(backend, mode):
    conv, problem = DepthLapConv(3, normalize=True, backend=backend), in_mode(random_problem(0), mode)
    with torch.device("meta"):
        results = run_layer(conv, problem)
    for pair in zip(results, run_layer(conv, problem), strict=True):
        assert_near(*pair)


@on_every_kind_of_data
def test_model_and_transform_make_no_tensor_on_the_default_device(make):
    data = make()
    with torch.device("meta"):
        out = run_transform(data)
    for store, expected in zip(out.node_stores, run_transform(data).node_stores, strict=True):
        assert_near(store.x, expected.x, 1e-5)


def test_the_simulated_device_notices_slips():
    with SimulatedDevice() as device:
        x = torch.ones(3).to("cuda")
        with pytest.raises(RuntimeError, match="on cuda and on cpu"):
            x + torch.ones(3)
        with pytest.raises(TypeError):
            x[1:].numpy()
        assert (x * 2).cpu().device.type == "cpu" and x.sum().item() == 3
    assert (device.waits, device.largest_download) == (2, 3)


@in_both_modes
def test_the_layer_on_a_simulated_device(mode):
    conv, problem = DepthLapConv(3, tol=1e-10, normalize=True).double(), in_mode(random_problem(0), mode)
    expected = run_layer(conv, problem)
    conv.zero_grad()
    with SimulatedDevice() as device:
        results = run_layer(conv.to("cuda"), {name: value.to("cuda") for name, value in problem.items()})
        assert results[0].device.type == "cuda" and device.largest_download <= 2
    for pair in zip(results, expected, strict=True):
        assert_near(*pair)


@in_both_modes
def test_a_solver_step_waits_for_the_device_once(mode):
    def waits(steps):
        with SimulatedDevice() as device, pytest.warns(ConvergenceWarning):
            conv = DepthLapConv(3, eta=100.0, tol=1e-12, max_iter=steps, message_budget=4000).to("cuda")
            conv(**in_mode(random_problem(0, 100, 200, device="cuda"), mode))
        return device.waits

    assert waits(6) - waits(2) == 4


@on_every_kind_of_data
def test_model_and_transform_on_a_simulated_device(make):
    data = make()
    with SimulatedDevice() as device:
        out = run_transform(data.to("cuda"))
        assert all(store.x.device.type == store.variance.device.type == "cuda" for store in out.node_stores)
    assert device.largest_download < sum(store.x.numel() for store in data.node_stores)
    for store, expected in zip(out.node_stores, run_transform(make()).node_stores, strict=True):
        assert_near(store.x, expected.x, 0.02)


@pytest.mark.parametrize("device", DEVICES)
def test_the_benchmark_runs(device, capsys):
    devices.main(["--device", device, "--nodes", "300", "--columns", "4", "--repeats", "1"])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[0].strip() for row in rows[:2]] == ["scatter", "csr"]
    assert all(float(row[-1]) < 1e-2 for row in rows)
