"""The steps of `Region` that look up a node for each edge, on a CPU. Their plain twins are in `region`."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..kernels.compiler import kernel
from .csr import CsrMatrix


def numbered(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    col = rows.col.contiguous().numpy()
    # NumPy asks the system for huge pages, and Numba does not.
    links, places = np.zeros(rows.num_cols, np.int32), np.empty_like(col)
    nodes = np.empty(min(len(unknown) + len(col), rows.num_cols), np.int64)
    nodes[: len(unknown)] = unknown.numpy()
    relays, size = _number(col, len(unknown), links, nodes, places)
    rows = rows.with_columns(torch.from_numpy(places), size)
    kept = rows.take(keep=torch.from_numpy(np.arange(size) < relays))
    return torch.from_numpy(nodes[:size]), rows, kept.with_columns(kept.col, relays)


@kernel
def _number(
    col: ndarray, num_unknown: int, links: ndarray, nodes: ndarray, places: ndarray
) -> tuple[int, int]:
    """Returns the numbers of relays and of all nodes."""
    for j in col:
        links[np.uint64(j)] += 1
    for j in nodes[:num_unknown]:
        links[j] = 0
    relays = num_unknown
    for count in links:
        relays += count > 1
    shared, size = num_unknown, relays
    for j, count in enumerate(links):
        if count:
            links[j] = place = shared if count > 1 else size
            nodes[place], shared, size = j, shared + (count > 1), size + (count == 1)
    for place in range(num_unknown):
        links[nodes[place]] = place
    for entry, j in enumerate(col):
        places[entry] = links[np.uint64(j)]
    return relays, size


def reached(rows: CsrMatrix) -> Tensor:
    return torch.from_numpy(_reached(rows.rowptr.numpy(), rows.col.numpy()))


@kernel
def _reached(rowptr: ndarray, col: ndarray) -> ndarray:
    """Most nodes touch a known one, so the search goes through the edges of the others alone."""
    size = len(rowptr) - 1
    found, stack = np.zeros(size, np.bool_), np.empty(size, np.int64)
    for floods in (False, True):
        for i in range(size):
            depth = 0
            for entry in range(rowptr[i], rowptr[i] if found[i] else rowptr[i + 1]):
                if col[entry] >= size or (floods and found[col[entry]]):
                    found[i], stack[0], depth = True, i, int(floods)
                    break
            while depth:
                depth -= 1
                for j in col[rowptr[stack[depth]] : rowptr[stack[depth] + 1]]:
                    if not found[j]:
                        found[j], stack[depth] = True, j
                        depth += 1
    return found
