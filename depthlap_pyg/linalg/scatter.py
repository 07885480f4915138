"""The product as PyG message passing, on any device."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from .backend import Backend

# (edge_index sorted by target, source rows, edge weights, number of targets) -> summed messages
Propagate = Callable[[Tensor, Tensor, Tensor | None, int], Tensor]


class ScatterBackend(Backend):
    """Sends the edges in chunks, so that their messages fit `message_budget` bytes."""

    def __init__(self, propagate: Propagate, message_budget: int) -> None:
        self.propagate, self.message_budget = propagate, message_budget

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        out = v.new_zeros(matrix.num_rows, v.size(1))
        chunks = self.entry_chunks(matrix, v)
        plan = matrix.derived(("scatter", chunks[0].stop), lambda: _plan(matrix, chunks)) if chunks else []
        for chunk, (edge_index, first, last) in zip(chunks, plan, strict=True):
            weight = None if matrix.weight is None else matrix.weight[chunk].to(v.dtype)
            out[first : last + 1] += self.propagate(edge_index, v, weight, last + 1 - first)
        return out


def _plan(matrix: CsrMatrix, chunks: list[slice]) -> list[tuple[Tensor, int, int]]:
    """Each chunk's edges and its span of rows. Made once per matrix, since it waits for the device."""
    spans = torch.stack([matrix.row[chunk][end] for chunk in chunks for end in (0, -1)]).view(-1, 2).tolist()
    return [
        (torch.stack([matrix.col[chunk], matrix.row[chunk] - first]), first, last)
        for chunk, (first, last) in zip(chunks, spans, strict=True)
    ]
