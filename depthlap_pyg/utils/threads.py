"""Run Numba kernels on plain threads.

Numba's own threading layers either abort after a fork or are not thread-safe, and `DataLoader` workers and
servers meet both. Kernels that release the GIL, on an ordinary pool, have neither fault.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from .compiler import kernel

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORK_PER_THREAD = 400_000

_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(32, os.cpu_count() or 1), thread_name_prefix="depthlap")


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)  # A child inherits the pool but not its threads.


def over_rows(
    function: Callable[..., Any], *args: Any, rows: int, work: int, rowptr: np.ndarray | None = None
) -> list[Any]:
    """Call `function(*args, first, last)` on shares of the rows, equal in entries if `rowptr` is given."""
    parts = min(torch.get_num_threads(), rows, work // _WORK_PER_THREAD)
    if parts <= 1:
        return [function(*args, 0, rows)]
    cuts = [rows * part // parts for part in range(parts + 1)]
    if rowptr is not None:
        cuts[1:-1] = [_balanced_cut(rowptr, part / parts) for part in range(1, parts)]
    mine, *others = pairwise(cuts)
    futures = [_pool.submit(function, *args, *share) for share in others]
    return [function(*args, *mine), *(future.result() for future in futures)]


@kernel
def _balanced_cut(rowptr: np.ndarray, share: float) -> int:
    """The row before which `share` of the work lies. Writing a row costs about as much as two entries."""
    low, high = 0, len(rowptr) - 1
    wanted = share * (rowptr[high] + 2 * high)
    while low < high:
        middle = (low + high) // 2
        if rowptr[middle] + 2 * middle < wanted:
            low = middle + 1
        else:
            high = middle
    return low
