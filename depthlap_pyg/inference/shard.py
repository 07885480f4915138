"""Working on part of a table: the columns that this process holds, or some rows at a time."""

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
