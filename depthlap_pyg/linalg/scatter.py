"""The product as messages along edges, on any device."""

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from .backend import Backend


class ScatterBackend(Backend):
    """Sends the edges in chunks, so that their messages fit `message_budget` bytes."""

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        chunks = self.entry_chunks(matrix, v)
        if len(chunks) == 1:
            edge_index = matrix.derived("edge_index", lambda: torch.stack([matrix.col, matrix.row]))
            weight = None if matrix.weight is None else matrix.weight.to(v.dtype)
            return self.send(edge_index, v, weight, matrix.num_rows)
        out = v.new_zeros(matrix.num_rows, v.size(1))
        plan = matrix.derived(("scatter", chunks[0].stop), lambda: _plan(matrix, chunks)) if chunks else []
        for chunk, (edge_index, first, last) in zip(chunks, plan, strict=True):
            weight = None if matrix.weight is None else matrix.weight[chunk].to(v.dtype)
            out[first : last + 1].add_(self.send(edge_index, v, weight, last + 1 - first))
        return out


def _plan(matrix: CsrMatrix, chunks: list[slice]) -> list[tuple[Tensor, int, int]]:
    """Each chunk's edges and its span of rows. Made once per matrix, since it waits for the device."""
    spans = torch.stack([matrix.row[chunk][end] for chunk in chunks for end in (0, -1)]).view(-1, 2).tolist()
    spans[0][0], spans[-1][1] = 0, matrix.num_rows - 1
    return [
        (torch.stack([matrix.col[chunk], matrix.row[chunk] - first]), first, last)
        for chunk, (first, last) in zip(chunks, spans, strict=True)
    ]
