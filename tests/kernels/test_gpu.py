"""Each Triton kernel against its plain twin: on a GPU, or else under the interpreter."""

from unittest import mock

import pytest
import torch
from torch_geometric.utils import remove_self_loops, to_undirected

from depthlap_pyg import DepthLapConv
from depthlap_pyg.data import sorting
from depthlap_pyg.data.csr import CsrMatrix, pointers
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.data.region import Region
from depthlap_pyg.kernels import gpu
from depthlap_pyg.linalg.solver import conjugate_gradients, most_steps
from tests.support.interpreter import with_large_tiles
from tests.support.problems import TRITON, assert_near, in_both_modes

pytestmark = TRITON
one_launch = pytest.importorskip("depthlap_pyg.kernels.gpu.one_launch")

COLUMNS = 50
# Empty rows, and rows that end just before, at and after the end of a piece, up to a hub of many pieces.
LENGTHS = [0, 0, 31, 1, 32, 33, 0, 63, 64, 3, 700, 65, 2, 0, 95, 5, 0]


def backend(name):
    return DepthLapConv(1, backend=name).backend_on(torch.device("cuda"))


def uneven_matrix(weighted):
    row = torch.repeat_interleave(torch.tensor(LENGTHS)).to("cuda")
    col = torch.randint(COLUMNS, (len(row), 2)).to("cuda")[:, 0]
    weight = torch.rand(len(row), 2).to("cuda")[:, 0] if weighted else None
    return CsrMatrix(pointers(row, len(LENGTHS)), col, weight, COLUMNS)


def strided(rows, columns):
    return torch.randn(columns, 2 * rows).to("cuda").T[1::2]


def test_auto_takes_triton_on_cuda():
    assert type(backend("auto")).__name__ == "TritonBackend"


@pytest.fixture(autouse=True)
def cut_into_pieces(monkeypatch):
    monkeypatch.setattr("depthlap_pyg.kernels.gpu.products._MOST_UNCUT", 0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [1, 7, 47, 131])
def test_products(width, weighted):
    matrix = uneven_matrix(weighted)
    v = strided(COLUMNS, width)
    factor = strided(COLUMNS, 1)
    left = strided(len(LENGTHS), width)
    for call in (
        lambda backend: backend.multiply(matrix, v),
        lambda backend: backend.weighted_product(matrix, factor, v),
        lambda backend: backend.entry_dots(matrix, left, v),
    ):
        assert_near(call(backend("triton")), call(backend("scatter")), 1e-4)


@pytest.mark.parametrize(("limit", "entries"), [("_MOST_FOR_SHORT_PIECES", 0), ("_MOST_UNCUT", 2000)])
def test_a_matrix_with_long_pieces_or_with_none(limit, entries, monkeypatch):
    monkeypatch.setattr(f"depthlap_pyg.kernels.gpu.products.{limit}", entries)
    matrix = uneven_matrix(weighted=True)
    v = strided(COLUMNS, 5)
    assert_near(backend("triton").multiply(matrix, v), backend("scatter").multiply(matrix, v), 1e-4)


@pytest.mark.parametrize("has_factor", [False, True])
def test_sums_over_known_neighbours_read_no_other_row(has_factor):
    matrix = uneven_matrix(weighted=True)
    keep = (torch.rand(COLUMNS) < 0.7).to("cuda")
    keep[40:] = False
    v = strided(40, 6).masked_fill(~keep[:40, None], torch.nan)
    factor = strided(40, 1) if has_factor else None
    nodes = torch.tensor([10, 0, 7, 16, 4, 11]).to("cuda")
    found, expected = (
        backend(name).sums_over(matrix, nodes, keep, factor, v) for name in ("triton", "scatter")
    )
    for pair in zip(found, expected, strict=True):
        assert_near(*pair, 1e-4)


@pytest.fixture(params=["one launch", "stepwise"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr(one_launch, "suits", lambda *_: request.param == "one launch")
    if not torch.cuda.is_available():  # So that a small graph takes several turns of each loop.
        monkeypatch.setattr(one_launch, "CHUNK", 64)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.TILE_NUMBERS", 512)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.MOST_TILE_ROWS", 64)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.stepwise.TILE_NUMBERS", 128)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.stepwise.MOST_BLOCKS", 3)


def precision_with_a_hub(mode, weighted):
    hub = torch.stack([torch.zeros(100, dtype=torch.long), torch.arange(1, 101)])
    edges = torch.cat([hub, torch.randint(140, (2, 150))], 1).to("cuda")
    graph = Graph.from_edges(edges, torch.rand(250).to("cuda") if weighted else None, 150)
    new = None if mode == "smoother" else (torch.arange(150) % 3 == 0).to("cuda")
    a = torch.rand(150, 1).to("cuda") if weighted else None
    conv = DepthLapConv(1, eta=2.0, zeta=0.05).to("cuda").requires_grad_(False)
    return conv.conditioned(graph, new, a, torch.float32)[0]


@in_both_modes
@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("weighted", [False, True])
def test_a_solver_takes_the_steps_of_its_twin_and_repeats_bit_for_bit(mode, weighted):
    precision = precision_with_a_hub(mode, weighted)
    # The columns stop at different steps, and the last takes none.
    rhs = (
        strided(len(precision.anchor), 5) * precision.anchor * torch.tensor([1, 1e-30, 1e30, 1, 0]).to("cuda")
    )
    rhs[1:, 3] = 0
    found, again = (precision._fused_iteration(rhs.contiguous(), 0.05, 30) for _ in range(2))
    expected = conjugate_gradients(precision, rhs.clone(), 0.05, 30)
    assert found.steps == expected.steps > 2 and found.residual <= 0.05
    size = expected.solution[:, :4].abs().amax(0)
    assert_near(found.solution[:, :4] / size, expected.solution[:, :4] / size, 1e-3)
    assert torch.equal(found.solution, again.solution) and not found.solution[:, 4].any()


@pytest.mark.usefixtures("either_solver")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter's, from NumPy.
def test_a_column_that_is_not_finite_spoils_no_other_and_ends_as_nan():
    precision = precision_with_a_hub("posterior", weighted=True)
    rhs = strided(len(precision.anchor), 3)
    expected = precision.solve(rhs[:, :1])
    rhs[4, 1:] = torch.tensor([torch.inf, torch.nan]).to("cuda")
    found = precision.solve(rhs)
    assert_near(found[:, :1], expected, 1e-5)
    assert found[:, 1:].isnan().all()


def test_a_table_wider_than_a_tile_is_solved_stepwise(monkeypatch):
    monkeypatch.setattr(one_launch, "suits", lambda *_: False)
    with_large_tiles(monkeypatch)
    precision = precision_with_a_hub("posterior", weighted=False)
    rhs = strided(len(precision.anchor), 133) * precision.anchor
    found = precision._fused_iteration(rhs.contiguous(), 0.1, 100)
    assert_near(found.solution, conjugate_gradients(precision, rhs.clone(), 0.1, 100).solution, 1e-3)


def test_a_solve_that_cannot_run_out_of_steps_is_not_waited_for_and_reaches_the_tolerance():
    precision = precision_with_a_hub("smoother", weighted=True)
    rhs = strided(len(precision.anchor), 3).contiguous()
    waited = precision._fused_iteration(rhs, 1e-4, 60)
    found = precision._fused_iteration(rhs, 1e-4, 1000)
    assert waited.steps < 60 < found.steps == int(most_steps(precision._stiffness, len(rhs), 1e-4))
    assert waited.residual <= 1e-4 and torch.equal(found.solution, waited.solution)


def test_a_solve_after_a_longer_one_gives_the_same_bits_and_learns_to_stop_sooner(monkeypatch):
    monkeypatch.setattr(one_launch, "suits", lambda *_: False)
    with_large_tiles(monkeypatch)
    precision = precision_with_a_hub("posterior", weighted=False)
    rhs = strided(len(precision.anchor), 2).contiguous()
    first = precision._fused_iteration(rhs, 0.1, 100)
    longer = precision._fused_iteration(rhs, 0.005, 100)
    later = [precision._fused_iteration(rhs, 0.1, 100) for _ in range(longer.steps - first.steps + 1)]
    assert longer.steps > first.steps == later[-1].steps
    assert all(torch.equal(one.solution, first.solution) for one in later)


@pytest.mark.parametrize("chunk", [16, 4096])
def test_the_unreached_nodes(chunk, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.reach.CHUNK", chunk)
    # Only the first of two chains ends in the one known node, 99. The nodes from 60 on have no edges.
    chains = [torch.tensor([*range(30), 99]), torch.arange(30, 60)]
    edges = torch.cat([torch.stack([chain[:-1], chain[1:]]) for chain in chains], 1)
    region = Region.of(Graph.from_edges(edges.to("cuda"), None, 100), torch.arange(70).to("cuda"))
    asked = (torch.arange(140) % 4 == 0).to("cuda")[::2]
    assert region.unreached(asked).tolist() == list(range(30, 70, 2))
    with mock.patch.object(gpu, "can_run_on", lambda device: False):
        assert region.unreached(asked).tolist() == list(range(30, 70, 2))


SPOILED = {
    "as it is": lambda edges: edges,
    "a mirror is missing": lambda edges: edges[:, 1:],
    "one way": lambda edges: edges[:, edges[0] < edges[1]],
    "two are swapped": lambda edges: edges[:, [*range(2047), 2048, 2047, *range(2049, edges.size(1))]],
    "each twice": lambda edges: edges.repeat_interleave(2, 1),
    "a loop": lambda edges: torch.cat([edges, edges.new_full((2, 1), 500)], 1),
    "a directed cycle": lambda edges: torch.cat([edges, torch.tensor([[500, 501, 502], [501, 502, 500]])], 1),
}


@pytest.mark.parametrize("name", SPOILED)
def test_the_order_of_edges(name):
    edges, _ = remove_self_loops(to_undirected(torch.randint(500, (2, 2500))))
    row, col = SPOILED[name](edges).contiguous().to("cuda")
    assert sorting.is_sorted_both_ways(row, col) == (name == "as it is")
    with mock.patch.object(gpu, "can_run_on", lambda device: False):
        assert sorting.is_sorted_both_ways(row, col) == (name == "as it is")
