"""Run Numba kernels, which release the GIL, on several threads.

Numba's own threading layers either abort after a fork or are not thread-safe, and `DataLoader` workers and
servers meet both. torch's OpenMP threads spin for milliseconds after each operation, and would take the cores
from a second pool, so they get the work. After a fork, without OpenMP, or with DEPTHLAP_OPENMP=0, an ordinary
pool does.
"""

import ctypes
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORK_PER_THREAD = 400_000

_WANTS_OPENMP = os.environ.get("DEPTHLAP_OPENMP") != "0"
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_on_torchs_threads = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None) if _WANTS_OPENMP else None
_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(32, os.cpu_count() or 1), thread_name_prefix="depthlap")


def _after_fork() -> None:
    """A child inherits both pools, but not their threads."""
    global _on_torchs_threads
    _on_torchs_threads = None
    _start_pool()


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def threads_for(work: int) -> int:
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def over_rows(
    function: Callable[..., Any], *args: Any, rows: int, work: int, rowptr: np.ndarray | None = None
) -> list[Any]:
    """Call `function(*args, first, last)` on shares of the rows, equal in entries if `rowptr` is given."""
    parts = min(threads_for(work), rows)
    if parts <= 1:
        return [function(*args, 0, rows)]
    cuts = [rows * part // parts for part in range(parts + 1)]
    if rowptr is not None:
        cuts[1:-1] = [_balanced_cut(rowptr, part / parts) for part in range(1, parts)]
    return _side_by_side([partial(function, *args, *share) for share in pairwise(cuts)])


def _side_by_side(jobs: list[Callable[[], Any]]) -> list[Any]:
    if _on_torchs_threads is None:
        futures = [_pool.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(future.result() for future in futures)]
    waiting, results, errors = enumerate(jobs), {}, []

    def work() -> Iterator[None]:
        try:
            yield
            for place, job in waiting:
                results[place] = job()
        except BaseException as error:  # It cannot pass through OpenMP.
            errors.append(error)

    # Always torch's whole team: OpenMP destroys and creates threads when the size changes.
    team = [work() for _ in range(torch.get_num_threads())]
    for member in team:
        next(member)
    # Each thread resumes inside its `try`. A function would start outside, where ctypes drops a Ctrl-C.
    _on_torchs_threads(_TASK(partial(next, map(next, team))), None, len(team), 0)
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(jobs))]


def _balanced_cut(rowptr: np.ndarray, share: float) -> int:
    """The row before which `share` of the work lies. Writing a row costs about as much as two entries."""

    def work_before(row: int) -> int:
        return rowptr.item(row) + 2 * row

    return bisect_left(range(len(rowptr) - 1), share * work_before(len(rowptr) - 1), key=work_before)
