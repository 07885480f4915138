"""One contract for all backends, against dense arithmetic."""

import threading

import pytest
import torch
import torch_geometric.typing

from depthlap_pyg import DepthLapConv, InputError
from depthlap_pyg.data.csr import CsrMatrix, pointers
from depthlap_pyg.kernels import gpu, products
from tests.support.problems import DEVICES, assert_near, expected_of, on_every_backend, random_problem

ROWS, COLS = 13, 9
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}
in_both_dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


def make(backend, device, **options):
    return DepthLapConv(1, backend=backend, **options).backend_on(torch.device(device))


def random_matrix(device, dtype=torch.float64, weighted=True, rows=ROWS, cols=COLS, density=0.6):
    """Its first and last rows and its last column are empty, and each row's entries are out of order."""
    torch.manual_seed(0)
    pattern = torch.rand(rows, cols) < density
    pattern[[0, -1]] = pattern[:, -1] = False
    row, col = pattern.nonzero().t().contiguous().to(device)
    weight = torch.rand(len(col), dtype=dtype, device=device) if weighted else None
    return CsrMatrix(pointers(row, rows), (cols - 2 - col), weight, cols)


def dense(matrix):
    row = torch.repeat_interleave(matrix.rowptr.diff())
    weight = torch.ones_like(row) if matrix.weight is None else matrix.weight
    out = torch.zeros(matrix.num_rows, matrix.num_cols, dtype=torch.float64, device=row.device)
    return out.index_put((row, matrix.col), weight.double(), accumulate=True)


def randn(*shape, device, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=device)


@on_every_backend
@in_both_dtypes
@pytest.mark.parametrize("weighted", [False, True])
def test_multiply(backend, device, dtype, weighted):
    matrix = random_matrix(device, dtype, weighted)
    for width in (1, 2, 7, 16, 37):
        v = randn(width, COLS, device=device, dtype=dtype).t()
        out = make(backend, device).multiply(matrix, v)
        assert (out.dtype, out.device) == (dtype, v.device)
        assert_near(out, dense(matrix) @ v.double(), TOLERANCE[dtype])


@on_every_backend
def test_one_matrix_serves_both_dtypes(backend, device):
    matrix, v = random_matrix(device), randn(COLS, 4, device=device)
    for dtype, tol in TOLERANCE.items():
        assert_near(make(backend, device).multiply(matrix, v.to(dtype)), dense(matrix) @ v, tol)


@on_every_backend
def test_a_matrix_without_entries_gives_zeros(backend, device):
    out = make(backend, device).multiply(random_matrix(device, density=0), randn(COLS, 3, device=device))
    assert_near(out, torch.zeros(ROWS, 3), 0)


@on_every_backend
def test_rows_that_no_entry_names_are_not_read(backend, device):
    matrix, v = random_matrix(device), randn(COLS, 3, device=device)
    expected = dense(matrix) @ v
    v[-1] = torch.nan
    assert_near(make(backend, device).multiply(matrix, v), expected)


@on_every_backend
@pytest.mark.parametrize(("factor_width", "width"), [(1, 1), (1, 4), (4, 1), (4, 4)])
def test_weighted_product(backend, device, factor_width, width):
    matrix = random_matrix(device)
    factor, v = randn(COLS, factor_width, device=device), randn(COLS, width, device=device)
    assert_near(make(backend, device).weighted_product(matrix, factor, v), dense(matrix) @ (factor * v))


@on_every_backend
def test_product_has_gradients_to_every_operand(backend, device):
    matrix, product = random_matrix(device), make(backend, device, message_budget=500).product
    operands = [matrix.weight, randn(COLS, 3, device=device)]
    assert torch.autograd.gradcheck(
        lambda weight, v: product(matrix.with_weight(weight), v),
        [operand.requires_grad_() for operand in operands],
        fast_mode=True,
        nondet_tol=1e-12,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("budget", [1, 400, 2000])
def test_scatter_keeps_its_messages_within_the_budget(device, budget):
    problem = random_problem(0, edges=150, device=device)
    conv = DepthLapConv(3, backend="scatter", tol=1e-10, message_budget=budget).to(device, torch.float64)
    messages = []
    conv.register_message_forward_hook(lambda _, inputs, output: messages.append(output))
    for out in (conv(**problem), expected_of(conv, **problem)):
        messages.append(torch.autograd.grad(out.square().sum(), conv.eta_log_gain)[0])
    *messages, gradient, expected = messages
    assert_near(gradient, expected)
    assert budget / 4 < max(message.nbytes for message in messages) <= max(budget, 3 * 8)


def test_scatter_uses_segment_kernels_where_torch_scatter_is_installed(monkeypatch):
    torch_scatter = pytest.importorskip("torch_scatter")
    assert torch_geometric.typing.WITH_TORCH_SCATTER
    calls, segment_coo = [], torch_scatter.segment_coo
    monkeypatch.setattr(torch_scatter, "segment_coo", lambda *a, **k: calls.append(1) or segment_coo(*a, **k))
    matrix, v = random_matrix("cpu"), randn(COLS, 3, device="cpu")
    assert_near(make("scatter", "cpu").multiply(matrix, v), dense(matrix) @ v)
    assert calls


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def test_fused_kernels_use_as_many_threads_as_torch(threads, monkeypatch):
    fused, seen = make("fused", "cpu"), {}

    def watched(name, kernel):
        together = threading.Barrier(threads, timeout=60)  # Breaks unless the shares run side by side.

        def call(*args):
            seen.setdefault(name, []).append(threading.get_ident())
            together.wait()
            return kernel(*args)

        return call

    names = ["product", "entry_dots"]
    for name in names:
        monkeypatch.setattr(products, name, watched(name, getattr(products, name)))
    matrix = random_matrix("cpu", rows=5000, cols=20, density=0.2)
    v, r = randn(20, 256, device="cpu"), randn(5000, 256, device="cpu")
    assert_near(fused.multiply(matrix, v), dense(matrix) @ v)
    assert_near(fused.entry_dots(matrix, r, v), (r @ v.t())[matrix.row, matrix.col])
    assert {name: len(set(ids)) for name, ids in seen.items()} == dict.fromkeys(names, threads)


@in_both_dtypes
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("density", [0, 0.6])
def test_a_cpu_without_kernels_multiplies_alike(dtype, weighted, density, monkeypatch):
    monkeypatch.setenv("DEPTHLAP_KERNELS", "never")
    matrix, v = random_matrix("cpu", dtype, weighted, density=density), torch.randn(7, COLS, dtype=dtype).t()
    expected, backend = dense(matrix) @ v.double(), make("auto", "cpu")
    v[-1] = torch.nan
    assert type(backend).__name__ == "BagBackend"
    assert_near(backend.multiply(matrix, v), expected, TOLERANCE[dtype])


def test_auto_is_fused_on_a_cpu_and_on_cuda_triton_or_else_csr(monkeypatch):
    assert type(make("auto", "cpu")).__name__ == "FusedBackend"
    with pytest.raises(InputError, match="backend='fused' runs on a CPU"):
        make("fused", "cuda")
    monkeypatch.setattr(gpu, "can_run_on", lambda device: False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert type(make("auto", "cuda")).__name__ == "CsrBackend"
    with pytest.raises(InputError, match="backend='triton' needs Triton"):
        make("triton", "cuda")


@pytest.mark.parametrize(("spare", "chunks"), [(0, 150), (2**36, 1)])
def test_messages_take_a_share_of_the_memory_that_is_spare(spare, chunks, monkeypatch):
    monkeypatch.setattr("depthlap_pyg.linalg.backend._spare_memory", lambda device: spare)
    entries = torch.zeros(1, dtype=torch.long).expand(150 * 2**16)
    matrix = CsrMatrix(torch.tensor([0, len(entries)]), entries, None, 1)
    assert len(make("scatter", "cuda").entry_chunks(matrix, torch.zeros(1, 128))) == chunks
