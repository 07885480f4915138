"""Passing over a table a few rows or columns at a time."""

from collections.abc import Callable

from torch import Tensor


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
