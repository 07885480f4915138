"""A mask of cells gives each column the posterior of its own unknown nodes."""

import pytest
import torch

from depthlap_pyg import DepthLapConv, InputError
from tests.support import reference
from tests.support.problems import affordable_width, assert_near, on_every_backend, random_problem, without


def with_cells(problem):
    """The second column has no known cell, and the third no unknown one."""
    unknown = (torch.rand(problem["x"].shape) < 0.6).to(problem["x"].device)
    unknown[:, 1] = True
    unknown[:, 2] = False
    return problem | {"new_mask": unknown, "x": problem["x"].masked_fill(unknown, torch.nan)}


def column_by_column(conv, x, new_mask, prior=None, **graph):
    def column(k):
        own_prior = None if prior is None else prior[:, k : k + 1]
        eta = conv.eta.expand(x.size(1))[k]
        return reference.posterior_mean(
            x[:, k : k + 1], new_mask=new_mask[:, k], prior=own_prior, eta=eta, zeta=conv.zeta, **graph
        )

    return torch.cat([column(k) for k in range(x.size(1))], 1)


@on_every_backend
@pytest.mark.parametrize("by_column", [False, True])
def test_values_and_gradients_are_those_of_the_formula(backend, device, by_column):
    problem = with_cells(random_problem(0, width=5, device=device))
    problem = problem if by_column else without(problem, "node_weight")
    eta = torch.linspace(1, 3, 5) if by_column else 2.0
    conv = DepthLapConv(5, eta, 0.5, tol=1e-11, backend=backend).to(device, torch.float64)
    sources = [part.requires_grad_() for part in problem.values() if part.is_floating_point()]
    results = []
    for out in (conv(**problem), column_by_column(conv, **problem)):
        results.append([out, *torch.autograd.grad(out.sin().sum(), [*sources, *conv.parameters()])])
    for pair in zip(*results, strict=True):
        assert_near(*pair)


@on_every_backend
def test_float32_keeps_known_cells_and_meets_its_tolerance(backend, device):
    width = affordable_width(backend, 37)
    problem = random_problem(0, 60, 150, width, torch.float32, device)
    problem = with_cells(without(problem, "node_weight", "prior"))
    conv = DepthLapConv(width, 20.0, 1.0, tol=1e-3, backend=backend).to(device)
    out = conv(**problem)
    known = ~problem["new_mask"]
    assert torch.equal(out[known], problem["x"][known])
    assert_near(out, column_by_column(conv, **problem), 3e-3)


def test_a_normalising_layer_treats_each_column_as_it_would_alone():
    problem = with_cells(without(random_problem(0), "prior"))
    conv = DepthLapConv(-1, normalize=True, tol=1e-10).double()
    alone = problem | {"x": problem["x"][:, :1], "new_mask": problem["new_mask"][:, 0]}
    assert_near(conv(**alone), DepthLapConv(3, normalize=True, tol=1e-10).double()(**problem)[:, :1])


def test_the_variance_is_each_columns_own():
    problem = without(with_cells(random_problem(0)), "x", "prior")
    conv = DepthLapConv(3, tol=1e-10).double()
    variance = conv.variance(**problem).variance
    for k, unknown in enumerate(problem["new_mask"].T):
        expected = reference.posterior_variance(
            (24, 1), **problem | {"new_mask": unknown}, eta=1, zeta=conv.zeta
        )
        assert_near(variance[:, k], expected[:, 0])


def test_a_mask_of_another_width_is_refused():
    problem = random_problem(0)
    with pytest.raises(InputError, match="each of the 3 columns"):
        DepthLapConv(3)(**problem | {"new_mask": torch.zeros(24, 2, dtype=torch.bool)})
