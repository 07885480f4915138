"""The steps of `Region` that look up a node for each edge, on a CPU. Their plain twins are in `region`."""

import numpy as np
import torch
from torch import Tensor

from ..kernels import searches
from .csr import CsrMatrix


def numbered(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    col = rows.col.contiguous().numpy()
    # NumPy asks the system for huge pages, and Numba does not.
    links, places = np.zeros(rows.num_cols, np.int32), np.empty_like(col)
    nodes = np.empty(min(len(unknown) + len(col), rows.num_cols), np.int64)
    nodes[: len(unknown)] = unknown.numpy()
    relays, size = searches.number(col, len(unknown), links, nodes, places)
    rows = rows.with_columns(torch.from_numpy(places), size)
    kept = rows.take(keep=torch.from_numpy(np.arange(size) < relays))
    return torch.from_numpy(nodes[:size]), rows, kept.with_columns(kept.col, relays)


def reached(rows: CsrMatrix) -> Tensor:
    return torch.from_numpy(searches.reached(rows.rowptr.numpy(), rows.col.numpy()))
