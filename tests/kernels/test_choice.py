"""When a CPU changes over from the plain path to the kernels."""

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapConv, DepthLapEmbedding, InputError, NodeStream
from depthlap_pyg.data.graph import Graph, two_sides
from depthlap_pyg.data.region import Region
from depthlap_pyg.fitting.episodes import Sampler
from depthlap_pyg.kernels import block_solver
from depthlap_pyg.kernels.choice import count_work, uses_kernels
from tests.support.problems import assert_near, path

pytestmark = pytest.mark.usefixtures("as_users_run_it")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(block_solver, "is_compiled", lambda: False)


def test_small_calls_add_up():
    calls = 0
    while not uses_kernels():
        count_work("cpu", 10_000)
        calls += 1
    assert 100 < calls < 10_000


def test_a_large_call_changes_over_before_it_runs_unless_it_is_for_another_device():
    count_work("cuda", 10**8)
    assert not uses_kernels()
    count_work("cpu", 10**8)
    assert uses_kernels() and not uses_kernels("cuda")


def test_compiled_kernels_serve_all_but_tiny_graphs(monkeypatch):
    monkeypatch.setattr(block_solver, "is_compiled", lambda: True)
    DepthLapConv(2)(torch.randn(34, 2), path(34))
    assert not uses_kernels()
    DepthLapConv(2)(torch.randn(3000, 2), path(3000))
    assert uses_kernels()


def test_a_layer_in_training_changes_over_sooner():
    conv, x, edges = DepthLapConv(2), torch.randn(40_000, 2), path(40_000)
    with torch.no_grad():
        plain = conv(x, edges)
    assert not uses_kernels()
    assert torch.allclose(conv(x, edges), plain, atol=1e-4) and uses_kernels()


def test_a_stream_changes_over():
    x, edges = torch.randn(20, 4), path(20)
    model = DepthLap().fit(x, edges)
    assert not uses_kernels()
    NodeStream(model, x, edges)
    assert uses_kernels()


@pytest.mark.parametrize("edges", [900, 60_000])  # With more, the rings overflow and later episodes are cut.
def test_both_paths_draw_the_same_episodes(edges, monkeypatch):
    graph = Graph.from_edges((3000 * torch.rand(2, edges) ** 3).long(), torch.rand(edges), 3000)
    usable = torch.rand(3000) < 0.8
    drawn = []
    for wish in ("never", "always"):
        monkeypatch.setenv("DEPTHLAP_KERNELS", wish)
        copies, ids, hidden = Sampler(graph, usable, np.random.default_rng(0)).draw(20)
        entries = zip(ids[copies.row].tolist(), ids[copies.col].tolist(), copies.weight.tolist(), strict=True)
        drawn.append([sorted(ids.tolist()), sorted(ids[hidden].tolist()), sorted(entries)])
    assert drawn[0] == drawn[1] and len(hidden) > 10


@pytest.mark.parametrize("has_odd_cycle", [False, True])
def test_both_paths_find_the_same_two_sides(has_odd_cycle, monkeypatch):
    order = torch.randperm(300)
    across = torch.stack([torch.randint(100, (200,)), torch.randint(100, 300, (200,))])
    pentagon = torch.stack([torch.arange(5), torch.arange(5).roll(1)])[:, : 5 * has_odd_cycle]
    graph = Graph.from_edges(order[torch.cat([across, pentagon], 1)], num_nodes=300)
    found = []
    for wish in ("never", "always"):
        monkeypatch.setenv("DEPTHLAP_KERNELS", wish)
        found.append(two_sides(graph))
    if has_odd_cycle:
        assert found == [None, None]
    else:
        assert all(map(torch.equal, *found))
        assert (found[0].side[graph.row] == -found[0].side[graph.col]).all()


@pytest.mark.parametrize("edges", [1000, 20_000])
@pytest.mark.parametrize("nodes", [300, 6000])
@torch.no_grad()
def test_a_loose_solve_gives_the_same_rows_whatever_ran_before(nodes, edges):
    x = torch.randn(nodes, 8)
    edge_index = torch.randint(nodes, (2, edges))

    def rows():
        torch.manual_seed(0)
        embedding = DepthLapEmbedding(edge_index, 8, num_nodes=nodes)
        return torch.cat([DepthLapConv.smoother(8)(x, edge_index), 30 * embedding(edge_index)])

    before = rows()
    assert uses_kernels() == (edges == 20_000)
    count_work("cpu", 10**8)
    assert_near(rows(), before, 1e-4)


def test_both_paths_find_the_same_nodes_unreached(monkeypatch):
    region, found = Region.of(Graph.from_edges(torch.randint(300, (2, 220))), torch.arange(250)), []
    for wish in ("never", "always"):
        monkeypatch.setenv("DEPTHLAP_KERNELS", wish)
        found.append(region.unreached(torch.arange(250) % 2 == 0))
    assert torch.equal(*found) and 10 < len(found[0]) < 100


def test_the_environment_has_the_last_word(monkeypatch):
    monkeypatch.setenv("DEPTHLAP_KERNELS", "always")
    assert uses_kernels()
    monkeypatch.setenv("DEPTHLAP_KERNELS", "never")
    count_work("cpu", 10**8)
    assert not uses_kernels()
    monkeypatch.setenv("DEPTHLAP_KERNELS", "0")
    with pytest.raises(InputError, match="auto, always or never"):
        uses_kernels()
