"""Working on part of a table: the columns that this process holds, or some rows at a time."""

from collections.abc import Callable

import torch
from torch import Tensor


class Shard:
    """All of the columns. `distributed` overrides the three primitives for a share of them."""

    def own(self, width: int) -> slice:
        return slice(0, width)

    def total(self, partial: Tensor) -> Tensor:
        """The sum over all processes."""
        return partial

    def whole(self, rows: Tensor, width: int) -> Tensor:
        """`rows` with every process's columns."""
        return rows

    def lengths(self, rows: Tensor) -> Tensor:
        """The length of each whole row, as a column."""
        return torch.linalg.vector_norm(rows, dim=1, keepdim=True)


ALL_COLUMNS = Shard()


def rows_per_piece(width: int) -> int:
    """How many rows to take at a time in a pass over a table, so that its temporaries stay small."""
    return max(1, 2**22 // width)


def in_pieces(piece: Callable[[slice], Tensor], size: int, step: int | None, dim: int = 0) -> Tensor:
    """`piece(slice(0, size))`, put together along `dim` from slices of `step`, to bound temporaries."""
    if step is None or step >= size:
        return piece(slice(0, size))
    out = None
    for start in range(0, size, step):
        part = piece(slice(start, min(start + step, size)))
        if out is None:
            out = part.new_empty(*part.shape[:dim], size, *part.shape[dim + 1 :])
        out.narrow(dim, start, part.size(dim)).copy_(part)
    assert out is not None
    return out
