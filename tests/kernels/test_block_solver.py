"""The solve as one kernel, against the dense formula and its plain twin."""

import pytest
import torch

from depthlap_pyg import DepthLapConv
from depthlap_pyg.errors import ConvergenceError
from depthlap_pyg.kernels import block_matrix, block_solver, threads
from tests.support.problems import assert_near, expected_of, in_both_modes, in_mode, random_problem, without

WIDTH = 37  # A whole block, and a padded one.


@pytest.fixture
def steps(monkeypatch):
    """The dtype and the steps of each run of the kernel."""
    runs, iterate = [], block_solver.BlockSolver._iterate

    def counted(*arguments):
        runs.append((arguments[1].left.dtype.name, iterate(*arguments)))
        return runs[-1][1]

    monkeypatch.setattr(block_solver.BlockSolver, "_iterate", counted)
    return runs


def problem_of(mode="smoother", dtype=torch.float32):
    return in_mode(random_problem(0, 120, 400, WIDTH, dtype), mode)


@in_both_modes
@pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
def test_values_and_gradients_are_those_of_the_formula(mode, dtype, tol, steps):
    problem, conv = problem_of(mode, dtype), DepthLapConv(WIDTH, 2.0, 0.5, tol=tol).to(dtype)
    inputs = [problem[name].requires_grad_() for name in ("x", "edge_weight", "node_weight")]
    results = []
    for out in (conv(**problem), expected_of(conv, **problem)):
        results.append([out, *torch.autograd.grad(out.square().mean(), [*inputs, *conv.parameters()])])
    for ours, expected in zip(*results, strict=True):
        assert_near(ours, expected, 10 * tol * float(expected.detach().abs().max()))
    assert {name for name, _ in steps} == {str(dtype).removeprefix("torch.")}


@in_both_modes
@torch.no_grad()
def test_it_equals_its_plain_twin_in_fewer_steps(mode, steps):
    problem, conv = problem_of(mode, torch.float64), DepthLapConv(WIDTH, 20.0, 0.1, tol=1e-10).double()
    ours, taken = conv(**problem), max(count for _, count in steps)
    conv.register_propagate_forward_hook(lambda *_: None)  # A hook must see each product.
    assert_near(ours, conv(**problem), 1e-8)
    conv.max_iter = taken
    with pytest.raises(ConvergenceError):
        conv(**problem)


@pytest.fixture
def on_threads(monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(block_solver, "_FEWEST_FOR_THREADS", 0)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@in_both_modes
@torch.no_grad()
def test_neither_threads_nor_a_blocks_width_change_a_bit(mode, on_threads, monkeypatch):
    problem = in_mode(random_problem(0, 2000, 6000, 20, torch.float32), mode)
    conv = DepthLapConv(20, cached=True)  # Threads may list a row's edges in another order.
    shares, image, results = set(), block_matrix.second_step, []
    monkeypatch.setattr(
        block_matrix, "second_step", lambda *a: shares.add((a[2].itemsize // 4, a[-2])) or image(*a)
    )
    for count in (1, 2, 3):  # A wide block, the same shared by rows, and three narrow ones.
        on_threads(count)
        results.append(conv(**problem))
    assert {(lanes, first > 0) for lanes, first in shares} == {(32, False), (32, True), (8, False)}
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


@torch.no_grad()
def test_second_order_within_cliques_costs_few_steps(steps):
    clique = torch.combinations(torch.arange(20)).t()
    edges = torch.cat([*(clique + 19 * k for k in range(30)), torch.randint(571, (2, 60))], 1)
    DepthLapConv(8)(torch.randn(571, 8), edges)
    assert sum(count for _, count in steps) <= 12


def test_running_out_of_steps_is_an_error():
    with pytest.raises(ConvergenceError, match="max_iter=2"):
        DepthLapConv(WIDTH, 20.0, 2.0, max_iter=2)(**problem_of())


@torch.no_grad()
def test_float32_meets_a_tolerance_that_its_rounding_alone_would_miss(steps):
    hub = torch.stack([torch.zeros(150, dtype=torch.long), torch.arange(1, 151)])
    problem, conv = {"x": 3 + torch.rand(151, WIDTH), "edge_index": hub}, DepthLapConv(WIDTH, tol=2e-6)
    assert (conv(**problem) - expected_of(conv, **problem)).abs().max() <= 4 * conv.tol
    assert {name for name, _ in steps} == {"float32"} and steps[1][1] > 0


@torch.no_grad()
def test_columns_of_any_size_are_equally_accurate(steps):
    problem, conv, size = without(problem_of(), "edge_weight"), DepthLapConv(WIDTH), torch.ones(WIDTH)
    size[[0, 1, -1]] = torch.tensor([1e-30, 1e30, 0])
    out = conv(**problem | {"x": problem["x"] * size})
    assert_near(out[:, :-1] / size[:-1], expected_of(conv, **problem)[:, :-1], 5e-5)
    assert steps and not out[:, -1].any()


@pytest.mark.parametrize("overflow", [torch.inf, torch.nan])
def test_an_overflowed_gradient_stays_visible_and_in_its_column(overflow):
    problem = problem_of()
    x, grad = problem["x"].requires_grad_(), torch.ones(120, WIDTH)
    grad[0, 0] = overflow
    DepthLapConv(WIDTH)(**problem).backward(grad)
    assert not x.grad[:, 0].isfinite().any()
    assert_near(x.grad[:, 1:], grad[:, 1:], 1e-4)


def test_a_graph_without_edges_changes_nothing():
    x = torch.randn(5, WIDTH)
    assert_near(DepthLapConv(WIDTH)(x, torch.zeros(2, 0, dtype=torch.long)), x, 1e-6)


@pytest.mark.parametrize(("weighted", "relays"), [(False, 2), (True, 3)])
@torch.no_grad()
def test_known_nodes_relay_as_one_only_if_their_edges_are_equal(weighted, relays, monkeypatch):
    # Nodes 4 to 6 join the new nodes 1 and 2. Node 7 joins 0 and 3, whose ids have the same sum.
    edge_index = torch.tensor([[4, 4, 5, 5, 6, 6, 7, 7], [1, 2, 1, 2, 1, 2, 0, 3]])
    problem = {"x": torch.randn(8, WIDTH), "edge_index": edge_index, "new_mask": torch.arange(8) < 4}
    problem["node_weight"] = torch.rand(8)
    if weighted:
        problem["edge_weight"] = torch.tensor([2.0, 3, 2, 3, 2, 4, 2, 3])
    found, merge = [], block_matrix._merged_twins
    monkeypatch.setattr(block_matrix, "_merged_twins", lambda *given: found.append(merge(*given)) or found[0])
    conv = DepthLapConv(WIDTH, 2.0, 3.0, tol=1e-5)
    assert_near(conv(**problem), expected_of(conv, **problem), 1e-4)
    assert (found[0][4:] > 0).sum() == relays
