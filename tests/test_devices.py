"""Everything runs on the inputs' device. Without a GPU, two stand-ins catch the slips."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
import torch_geometric.typing
from click.testing import CliRunner
from torch_geometric.data import Batch

from benchmarks import devices
from benchmarks.common import hardware, output
from depthlap_pyg import (
    DepthLap,
    DepthLapConv,
    EmbedNewNodes,
    InputError,
    cli,
    embed,
    exact_subgraph,
)
from tests.support.device_work import device_work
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
from tests.support.trained_tables import Grown, factorised, rotations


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
        with pytest.raises(TypeError):
            np.asarray(x)
        with pytest.raises(RuntimeError, match="indices should be"):
            torch.ones(3)[x > 0]
        assert (x * 2).cpu().device.type == "cpu" and x.sum().item() == 3
    assert (device.waits, device.largest_download) == (2, 3)


@in_both_modes
def test_the_layer_on_a_simulated_device(mode):
    conv, problem = DepthLapConv(3, tol=1e-10, normalize=True).double(), in_mode(random_problem(0), mode)
    expected = run_layer(conv, problem)
    conv.zero_grad()
    with SimulatedDevice() as device:
        results = run_layer(conv.to("cuda"), {name: value.to("cuda") for name, value in problem.items()})
        assert results[0].device.type == "cuda" and device.largest_download <= 4
    for pair in zip(results, expected, strict=True):
        assert_near(*pair)


def test_many_relations_launch_few_operations():
    relation = torch.cat([torch.arange(237), (237 ** torch.rand(8000)).long() - 1])
    head = torch.cat([torch.arange(237), torch.randint(1000, (8000,))])
    edges = torch.stack([head, (head + relation + 1) % 20 + 20 * torch.randint(50, head.shape)])
    edges[1, :237] %= 900
    x = torch.randn(20, 16)[torch.arange(900) % 20] + 0.3 * torch.randn(900, 16)
    model = DepthLap().fit(x, edges, edge_type=relation)
    for call, most_operations, most_waits in ((model.predict, 700, 35), (DepthLap().fit, 8500, 600)):
        operations, waits = device_work(
            lambda: [part.to("cuda") for part in (x, edges, relation, model)],
            lambda x, edges, relation, _, call=call: call(x, edges, edge_type=relation),
        )
        assert 100 < len(operations) <= most_operations and 0 < len(waits) <= most_waits, waits


def test_the_count_sees_each_kind_of_wait():
    def call(x):
        return x[x > 0], x.nonzero(), x.tolist(), int(x.sum()), x.cpu(), x.repeat_interleave(x), x[1:]

    operations, waits = device_work(lambda: [torch.arange(3).to("cuda")], call)
    assert len(waits) == 6 and "slice" not in operations


@in_both_modes
def test_a_large_solve_on_a_simulated_device(mode):
    conv, problem = DepthLapConv(3, tol=1e-10).double(), in_mode(random_problem(0, 1500, 3000), mode)
    expected = conv(**problem)
    with SimulatedDevice():
        out = conv.to("cuda")(**{name: value.to("cuda") for name, value in problem.items()})
    assert_near(out, expected)


def test_mps_is_refused():
    class OnMps(torch.Tensor):
        is_mps = True

    with pytest.raises(InputError, match=r"x is on MPS.*float64.*cpu\(\)"):
        DepthLapConv(3)(torch.ones(2, 3).as_subclass(OnMps), torch.tensor([[0], [1]]))


@pytest.mark.parametrize(("cuda_version", "is_used"), [(-1, False), (12060, True)])
def test_a_cpu_build_of_torch_scatter_gets_no_cuda_tensors(cuda_version, is_used, monkeypatch):
    build = mock.Mock(cuda_version=cuda_version)
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", True)
    monkeypatch.setattr(torch_geometric.typing, "torch_scatter", build)
    with SimulatedDevice():
        DepthLapConv(1).aggregate(torch.ones(2, 1, device="cuda"), torch.arange(2, device="cuda"), 2)
    assert build.segment_coo.called == is_used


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
def test_the_benchmark_runs(device, tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(hardware, "device_name", str)
        monkeypatch.setattr(torch.cuda, "synchronize", str)
        monkeypatch.setattr(devices, "to_torch_csr_tensor", lambda edges, size: edges)  # It is not simulated.
    monkeypatch.setattr(devices, "SIZES", [devices.Size(400, 4, 3)])
    out = tmp_path / "figures.json"
    devices.main(["--device", device, "--repeats", "1", f"--out={out}"])
    [[header, *rows]] = output.load(out)
    assert [row[header.index("Rival")] for row in rows] == ["APPNP", "LightGCN", *["FeaturePropagation"] * 2]


def without_users():
    case = factorised(typed=True, biased=False)
    return replace(case, new=case.new | (case.types["node_type"] == 0))


@pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
@pytest.mark.parametrize("make", [factorised, without_users, rotations])
def test_the_fold_in_and_relations_stay_on_their_device(make):
    def run(case):
        result = case.predict(case.fit(DepthLap(tol=1e-5)))
        return result.x, result.variance

    case = make()
    expected = run(case)
    with torch.device("meta"):
        found = [run(case)]
    with SimulatedDevice():
        tensors = (part.to("cuda") for part in (case.truth, case.edges, case.new))
        found.append(run(Grown(*tensors, {name: part.to("cuda") for name, part in case.types.items()})))
        assert found[-1][0].device.type == "cuda"
    for results in found:
        for pair in zip(results, expected, strict=True):
            assert_near(*pair, 2e-3)


def test_the_command_on_a_simulated_device(tmp_path):
    """It is no CUDA test, since a machine that is borrowed for its GPU may lack the readers' packages."""
    data = grown_graph(nodes=600)
    vectors = {node: row.numpy() for node, row in enumerate(data.truth) if not data.new_mask[node]}
    np.savetxt(tmp_path / "old.txt", [[node, *row] for node, row in vectors.items()], "%.7g")
    np.savetxt(tmp_path / "edges.txt", data.edge_index.T, "%d")
    files = [f"--vectors={tmp_path}/old.txt", f"--edges={tmp_path}/edges.txt", f"--out={tmp_path}/all.csv"]
    with SimulatedDevice() as device:
        result = CliRunner().invoke(cli.main, ["embed", *files, "--device", "cuda"], catch_exceptions=False)
    assert result.exit_code == 0 and device.waits, result.output
    written, expected = (
        np.loadtxt(tmp_path / "all.csv", delimiter=",", skiprows=1),
        embed(vectors, data.edge_index),
    )
    np.testing.assert_allclose(written[:, 1:], [expected[int(node)] for node in written[:, 0]], atol=0.01)
