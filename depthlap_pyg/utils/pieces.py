"""Passing over a table a few rows at a time, so that temporaries stay small."""

from collections.abc import Callable

import torch
from torch import Tensor

_NUMBERS_ON_CPU = 2**22
_NUMBERS_ON_GPU = 2**26  # More, since each piece costs it launches.


def rows_per_piece(width: int, device: torch.device | None = None) -> int:
    """Return how many rows of `width` numbers to take at a time on `device`, which by default is a CPU."""
    on_gpu = device is not None and device.type != "cpu"
    numbers = _NUMBERS_ON_GPU if on_gpu else _NUMBERS_ON_CPU
    return max(1, numbers // width)


def in_pieces(
    piece: Callable[[slice], Tensor], size: int, step: int | None, out: Tensor | None = None
) -> Tensor:
    """Return a tensor of `size` rows, of which `piece` computes the rows of any slice.

    It is asked for `step` rows at a time, or for all at once if `step` is None. Where that takes several
    calls, their results are written to `out`, if it is given.
    """
    if step is None or step >= size:
        return piece(slice(0, size))
    for start in range(0, size, step):
        rows = slice(start, min(start + step, size))
        part = piece(rows)
        if out is None:
            out = part.new_empty(size, *part.shape[1:])
        out[rows] = part
    assert out is not None
    return out


def sliced(table: Tensor, rows: slice) -> Tensor:
    """Return `table[rows]`. If that is every row, it is the table itself, since a view costs host time."""
    size = table.size(0)
    return table if rows.indices(size) == (0, size, 1) else table[rows]


def joined(pieces: list[Tensor]) -> Tensor:
    """Return `torch.cat(pieces)`, but a single piece without a copy."""
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


def run_lengths(labels: Tensor) -> list[int]:
    """Return the length of each run of equal values in `labels`, [n]."""
    _, lengths = labels.unique_consecutive(return_counts=True)
    return lengths.tolist()
