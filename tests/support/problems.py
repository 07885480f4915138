"""Random inputs, and the cases that several test files run on."""

import pytest
import torch
from torch.testing import assert_close

from tests.support import reference

CUDA = [pytest.mark.cuda]  # Without a GPU, conftest.py runs these on the simulated one.
TRITON = [*CUDA, pytest.mark.triton]  # There, only these take the kernels, under the slow interpreter.
DEVICES = ["cpu", pytest.param("cuda", marks=CUDA)]
BACKENDS = ["scatter", "csr", "fused"]
_WITHOUT_TRITON = [
    *((name, "cpu") for name in BACKENDS),
    *(pytest.param(name, "cuda", marks=CUDA) for name in ("scatter", "csr")),
]
on_every_backend = pytest.mark.parametrize(
    ("backend", "device"), [*_WITHOUT_TRITON, pytest.param("triton", "cuda", marks=TRITON)]
)
# For inputs that the interpreter would take too long over. "auto" is Triton on a real GPU alone.
on_every_quick_backend = pytest.mark.parametrize(
    ("backend", "device"), [*_WITHOUT_TRITON, pytest.param("auto", "cuda", marks=CUDA)]
)


def affordable_width(backend, width):
    """Triton's interpreter solves one column after another, all by the same code, so a few are enough."""
    return 4 if backend == "triton" and not torch.cuda.is_available() else width


def random_problem(seed, nodes=24, edges=60, width=3, dtype=torch.float64, device="cpu"):
    """The layer's arguments. Edges have repeats and self-loops, and the last two nodes have none."""
    torch.manual_seed(seed)
    edge_index = torch.randint(nodes - 2, (2, edges))
    edge_index[:, 0], edge_index[:, 1] = edge_index[:, 2], edge_index[:, 2].flip(0)
    edge_index[0, 3] = edge_index[1, 3]
    new_mask = torch.rand(nodes) < 0.4
    new_mask[-2:] = torch.tensor([False, True])
    problem = {
        "x": torch.randn(nodes, width, dtype=dtype),
        "edge_index": edge_index,
        "edge_weight": 0.1 + 2 * torch.rand(edges, dtype=dtype),
        "new_mask": new_mask,
        "node_weight": 0.1 + 0.8 * torch.rand(nodes, dtype=dtype),
        "prior": torch.randn(nodes, width, dtype=dtype),
    }
    return {name: value.to(device) for name, value in problem.items()}


def without(problem, *names):
    return {name: value for name, value in problem.items() if name not in names}


def in_mode(problem, mode):
    """The arguments of the posterior, or of the smoother."""
    return without(problem, "new_mask", "prior") if mode == "smoother" else problem


in_both_modes = pytest.mark.parametrize("mode", ["posterior", "smoother"])


def expected_of(conv, **problem):
    return reference.posterior_mean(**problem, eta=conv.eta, zeta=conv.zeta)


def assert_near(actual, expected, tol=1e-7):
    assert_close(actual.detach().cpu().double(), expected.detach().cpu().double(), rtol=tol, atol=tol)


def slopes(loss, *tensors):
    """How `loss(*tensors)` changes along a random step in each tensor: by gradient, and by difference."""
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    gradients = torch.autograd.grad(loss(*leaves), leaves)
    by_gradient, by_difference = [], []
    for place, (tensor, gradient) in enumerate(zip(tensors, gradients, strict=True)):
        step = 1e-5 * torch.randn_like(tensor)
        before, after = (
            loss(*tensors[:place], moved, *tensors[place + 1 :]) for moved in (tensor - step, tensor + step)
        )
        by_gradient.append(float((gradient * step).sum()))
        by_difference.append(float((after - before).detach()) / 2)
    return by_gradient, by_difference


def path(nodes):
    return torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
