"""The product as messages along edges, on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from .backend import Backend


class _Chunk(NamedTuple):
    """Consecutive entries of a matrix, as the edges that one call of `propagate` takes."""

    entries: slice
    rows: slice  # The rows that they lie in.
    edge_index: Tensor  # [2, entries]: each one's column, and its row counted from the first of `rows`.


class ScatterBackend(Backend):
    """Sends the edges in chunks, so that their messages fit `message_budget` bytes."""

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        entry_chunks = self.entry_chunks(matrix, v)
        if len(entry_chunks) == 1:
            edge_index = matrix.derived("edge_index", lambda: torch.stack([matrix.col, matrix.row]))
            weight = None if matrix.weight is None else matrix.weight.to(v.dtype)
            return self.send(edge_index, v, weight, matrix.num_rows)
        out = v.new_zeros(matrix.num_rows, v.size(1))
        if not entry_chunks:
            return out
        # The chunks are made once for each matrix and size, since that waits for the device.
        chunk_size = entry_chunks[0].stop
        for chunk in matrix.derived(("scatter", chunk_size), lambda: _chunks(matrix, entry_chunks)):
            weight = None if matrix.weight is None else matrix.weight[chunk.entries].to(v.dtype)
            out_rows = out[chunk.rows]
            out_rows.add_(self.send(chunk.edge_index, v, weight, len(out_rows)))
        return out


def _chunks(matrix: CsrMatrix, entry_chunks: list[slice]) -> list[_Chunk]:
    """Return the edges and the rows of each of the `entry_chunks`, which cover the entries of `matrix`."""
    rows_at_ends = [matrix.row[entries][end] for entries in entry_chunks for end in (0, -1)]
    first_rows, last_rows = torch.stack(rows_at_ends).view(-1, 2).T.tolist()
    # The outermost chunks also take the empty rows at the matrix's two ends.
    first_rows[0] = 0
    last_rows[-1] = matrix.num_rows - 1
    chunks = []
    for entries, first_row, last_row in zip(entry_chunks, first_rows, last_rows, strict=True):
        edge_index = torch.stack([matrix.col[entries], matrix.row[entries] - first_row])
        chunks.append(_Chunk(entries, slice(first_row, last_row + 1), edge_index))
    return chunks
