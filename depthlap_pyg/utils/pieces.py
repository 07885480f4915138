"""Passing over a table a few rows at a time."""

from collections.abc import Callable

from torch import Tensor


def rows_per_piece(width: int) -> int:
    """How many rows to take at a time in a pass over a table, so that its temporaries stay small."""
    return max(1, 2**22 // width)


def in_pieces(
    piece: Callable[[slice], Tensor], size: int, step: int | None, out: Tensor | None = None
) -> Tensor:
    """`piece(slice(0, size))`, made of slices of `step` to bound temporaries, in `out` if given."""
    if step is None or step >= size:
        return piece(slice(0, size))
    for start in range(0, size, step):
        part = piece(slice(start, min(start + step, size)))
        out = part.new_empty(size, *part.shape[1:]) if out is None else out
        out[start : start + step] = part
    assert out is not None
    return out


def run_lengths(labels: Tensor) -> list[int]:
    return labels.unique_consecutive(return_counts=True)[1].tolist()
