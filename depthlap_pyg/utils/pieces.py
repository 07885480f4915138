"""Passing over a table a few rows at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

_NUMBERS_ON_CPU = 2**22
_NUMBERS_ON_GPU = 2**26  # Each piece costs it launches.


def rows_per_piece(width: int, device: torch.device | None = None) -> int:
    """How many rows to take at a time in a pass over a table, so that its temporaries stay small."""
    on_gpu = device is not None and device.type != "cpu"
    return max(1, (_NUMBERS_ON_GPU if on_gpu else _NUMBERS_ON_CPU) // width)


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
    """The length of each run of equal labels."""
    _, lengths = labels.unique_consecutive(return_counts=True)
    return lengths.tolist()
