"""Making and filling a large table on a CPU, where the passes over memory are all that counts."""

import numpy as np
import torch
from torch import Tensor

from ..kernels import products
from ..kernels.choice import uses_kernels
from ..kernels.threads import over_rows
from .backend import needs_gradient

_LARGE = 2**20  # In numbers.


def _is_large(rows: int, like: Tensor) -> bool:
    on_cpu = like.device.type == "cpu" and like.dtype in (torch.float32, torch.float64)
    return on_cpu and rows * like.size(1) > _LARGE


def allocate(rows: int, like: Tensor) -> Tensor:
    if _is_large(rows, like):
        # NumPy asks the system for huge pages, which makes filling a large table several times faster.
        return torch.from_numpy(np.empty((rows, like.size(1)), f"f{like.element_size()}"))
    return like.new_empty(rows, like.size(1))


def room_for(table: Tensor, *factors: Tensor) -> Tensor | None:
    """The `out` for an operation on a table and its factors, or None where torch's own will do."""
    fits = _is_large(len(table), table) and all(factor.size(1) <= table.size(1) for factor in factors)
    return allocate(len(table), table) if fits and not needs_gradient(table, *factors) else None


def can_copy_and_project(x: Tensor) -> bool:
    return _is_large(len(x), x) and uses_kernels() and x.is_contiguous() and not needs_gradient(x)


def copy_and_project(x: Tensor, direction: Tensor, out: Tensor) -> Tensor:
    """`out.copy_(x) @ direction`."""
    arrays = x.detach().numpy(), direction.contiguous().numpy(), out.numpy()
    projection = np.empty(len(x), arrays[0].dtype)
    over_rows(products.copy_and_project, *arrays, projection, rows=len(x), work=x.numel())
    return torch.from_numpy(projection)
