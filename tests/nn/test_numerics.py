"""Where floating point could go wrong in silence, the layer is right or it says so."""

import warnings

import pytest
import torch

from depthlap_pyg import ConvergenceWarning, DepthLapConv
from depthlap_pyg.errors import ConvergenceError
from tests.support.problems import (
    assert_near,
    expected_of,
    on_every_backend,
    on_every_quick_backend,
    path,
    random_problem,
    without,
)

LEAVES = 100_000


def star(hub, leaves):
    return torch.stack([torch.full_like(leaves, hub), leaves])


@on_every_quick_backend
def test_a_star_of_new_leaves(backend, device):
    torch.manual_seed(0)
    x, prior, new = torch.randn(1 + LEAVES, 2), torch.randn(1 + LEAVES, 2), torch.arange(1 + LEAVES) > 0
    inputs = (x, star(0, torch.arange(1, 1 + LEAVES)), new, prior)
    x_there, edge_index, new_there, prior_there = (value.to(device) for value in inputs)
    conv = DepthLapConv(2, eta=1.0, zeta=1.0, backend=backend).to(device)
    out = conv(x_there, edge_index, new_mask=new_there, prior=prior_there)
    # Here M_UU = (2 + n) I - 1 1', whose inverse is (I + 1 1' / 2) / (2 + n).
    rhs = x[0].double() + prior[1:].double()
    assert_near(out[1:], (rhs + rhs.sum(0) / 2) / (2 + LEAVES), 2e-5)


@on_every_quick_backend
@pytest.mark.parametrize("hub_is_new", [False, True])
def test_a_hub_does_not_hide_ordinary_nodes(backend, device, hub_is_new):
    torch.manual_seed(0)
    small = without(random_problem(0, 200, 300, 2, torch.float32), "edge_weight", "node_weight", "prior")
    leaves = torch.arange(201, 201 + LEAVES)
    x = torch.cat([small["x"], 1 + torch.randn(1 + LEAVES, 2)])
    new = torch.cat([small["new_mask"], torch.tensor([hub_is_new]), leaves < 210])
    edge_index = torch.cat([small["edge_index"], star(200, leaves)], 1)
    conv = DepthLapConv(2, eta=10.0, zeta=1.0, tol=1e-3, backend=backend).to(device)
    out = conv(x.to(device), edge_index.to(device), new_mask=new.to(device))
    assert_near(out[:200], expected_of(conv, **small), 3e-3)


@torch.no_grad()
def test_float32_meets_a_tolerance_below_its_rounding_with_one_check_in_float64():
    problem = {"x": 3 + torch.rand(151, 5), "edge_index": star(0, torch.arange(1, 151))}
    conv, dtypes = DepthLapConv(5, tol=2e-6, backend="scatter"), []
    conv.register_propagate_forward_hook(lambda _, inputs, out: dtypes.append((out.dtype, out.size(1))))
    assert (conv(**problem) - expected_of(conv, **problem)).abs().max() <= 4 * conv.tol
    assert dtypes.count((torch.float64, 5)) == 2 and dtypes[-1][0] == torch.float32


def error_without_a_warning(conv, problem):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        return (conv(**problem).cpu() - expected_of(conv, **problem)).abs().max()


@on_every_backend
@pytest.mark.parametrize("decades", [2, 4, 6])
def test_extreme_weights_give_right_rows(backend, device, decades):
    for seed in range(3):
        problem = without(random_problem(seed, 60, 120, dtype=torch.float32, device=device), "prior")
        problem["edge_weight"] = 10 ** torch.empty(120, device=device).uniform_(-decades, decades)
        assert error_without_a_warning(DepthLapConv(3, 1.0, 1.0, backend=backend).to(device), problem) < 1e-4


@on_every_backend
@pytest.mark.parametrize("heavy", range(4))
def test_one_heavy_edge(backend, device, heavy):
    problem = {
        "x": torch.arange(5.0)[:, None],
        "edge_index": path(5),
        "edge_weight": torch.ones(4).index_fill_(0, torch.tensor(heavy), 1e6),
        "new_mask": torch.tensor([False, True, True, False, False]),
    }
    problem = {name: value.to(device) for name, value in problem.items()}
    assert error_without_a_warning(DepthLapConv(1, 1.0, 1.0, backend=backend).to(device), problem) < 1e-4


@on_every_backend
def test_columns_of_any_size_are_equally_accurate(backend, device):
    problem = without(random_problem(0, width=4, dtype=torch.float32, device=device), "prior")
    size = torch.tensor([1e-30, 1.0, 1e30, 0.0], device=device)
    conv = DepthLapConv(4, backend=backend).to(device)
    out = conv(**problem | {"x": problem["x"] * size})
    assert_near(out[:, :3] / size[:3], expected_of(conv, **problem)[:, :3], 5e-5)
    assert not out[:, 3].any()


@on_every_backend
def test_running_out_of_steps_is_an_error_forward_and_backward(backend, device):
    problem = random_problem(0, 100, 400, dtype=torch.float32, device=device)
    conv = DepthLapConv(3, eta=50.0, zeta=5.0, tol=1e-2, max_iter=2, backend=backend).to(device)
    with pytest.raises(ConvergenceError, match=r"The solve .* max_iter=2 .* residual is \d"):
        conv(**problem)
    # Zeros take no step, so only their gradient's solve is unfinished.
    out = conv(**without(problem, "prior") | {"x": torch.zeros_like(problem["x"])})
    with pytest.raises(ConvergenceError, match=r"The backward solve .* residual is \d"):
        (out * problem["x"]).sum().backward()


@on_every_backend
@pytest.mark.parametrize("overflow", [torch.inf, torch.nan])
def test_an_overflowed_gradient_stays_visible_to_a_loss_scaler(backend, device, overflow):
    problem, conv = random_problem(0, device=device), DepthLapConv(3, backend=backend).to(device)
    x = problem["x"].requires_grad_()
    (conv(x, problem["edge_index"])[0, 0] * overflow).backward()
    assert not x.grad.isfinite().all()


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-6])
def test_tol_bounds_every_row(tol):
    problem = without(random_problem(0, 300, 600), "prior")
    conv = DepthLapConv(3, eta=30.0, zeta=3.0, tol=tol).double()
    error = (conv(**problem) - expected_of(conv, **problem)).abs().amax(0)
    assert (error <= tol * problem["x"].abs().amax(0)).all()


def test_memory_for_gradients_does_not_grow_with_the_steps():
    def saved_bytes(tol):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            DepthLapConv(3, eta=30.0, tol=tol).double()(**random_problem(0, 300, 600))
        return sum(sizes)

    assert 0 < saved_bytes(1e-10) == saved_bytes(1e-1)
