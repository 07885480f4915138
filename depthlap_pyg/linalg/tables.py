"""Making and filling a large table on a CPU, where the passes over memory are all that counts."""

import numpy as np
import torch
from torch import Tensor

from ..kernels import products
from ..kernels.choice import uses_kernels
from ..kernels.threads import over_rows
from .backend import needs_gradient

_LARGE = 2**20  # In numbers.
NUMPY_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


def _is_large(rows: int, like: Tensor) -> bool:
    """Whether so many `rows` like those of the table `like` are many, and fit for NumPy and the kernels."""
    return like.is_cpu and like.dtype in NUMPY_DTYPES and rows * like.size(1) > _LARGE


def allocate(rows: int, like: Tensor) -> Tensor:
    """Return an empty table of so many `rows`, with the width, dtype and device of the table `like`."""
    if _is_large(rows, like):
        # NumPy asks the system for huge pages, which makes filling a large table several times faster.
        return torch.from_numpy(np.empty((rows, like.size(1)), NUMPY_DTYPES[like.dtype]))
    return like.new_empty(rows, like.size(1))


def room_for(table: Tensor, *factors: Tensor) -> Tensor | None:
    """Return an `out` for an elementwise operation on a `table` and its `factors`, which are matrices too.

    Returns None, so that torch allocates, unless the result is large, has the table's shape and needs no
    gradient.
    """
    if not _is_large(len(table), table) or needs_gradient(table, *factors):
        return None
    if any(factor.size(1) > table.size(1) for factor in factors):
        return None
    return allocate(len(table), table)


def can_copy_and_project(x: Tensor) -> bool:
    """Whether the table `x` suits `copy_and_project`, and is large enough to gain by it."""
    return _is_large(len(x), x) and uses_kernels() and x.is_contiguous() and not needs_gradient(x)


def copy_and_project(x: Tensor, direction: Tensor, out: Tensor) -> Tensor:
    """Copy `x`, [rows, d], to `out`, and return `x @ direction`, [rows], from the same pass over it."""
    table = x.detach().numpy()
    projection = np.empty(len(x), table.dtype)
    arrays = (table, direction.contiguous().numpy(), out.numpy(), projection)
    over_rows(products.copy_and_project, *arrays, rows=len(x), work=x.numel())
    return torch.from_numpy(projection)
