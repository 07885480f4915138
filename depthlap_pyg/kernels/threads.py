"""Running Numba kernels, which release the GIL, on several threads.

Numba's own threading layers either abort after a fork or are not thread-safe, and `DataLoader` workers and
servers meet both. torch's OpenMP threads spin for milliseconds after each operation, and would take the cores
from a second pool, so they get the work. After a fork, without OpenMP, or with DEPTHLAP_OPENMP=0, an ordinary
pool does.
"""

import ctypes
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch

Result = TypeVar("Result")

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORK_PER_THREAD = 400_000
_ENTRIES_PER_ROW = 2  # Writing a row costs about as much as reading so many of its entries.

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # What OpenMP runs on each thread: void task(void *data).


def _find_openmp() -> Callable[..., object] | None:
    """Return the function of torch's OpenMP library that runs a task on a team of threads, if it may be used.

    Its arguments are the task, the task's data, the number of threads, and flags.
    """
    if os.environ.get("DEPTHLAP_OPENMP") == "0":
        return None
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _new_pool() -> ThreadPoolExecutor:
    """Return a pool that is large enough for any call. It starts its threads only as it needs them."""
    return ThreadPoolExecutor(max(32, os.cpu_count() or 1), thread_name_prefix="depthlap")


_on_torchs_threads = _find_openmp()
_pool = _new_pool()


def _after_fork() -> None:
    """Give a forked child a plain pool of its own. It inherits both pools, but not their threads."""
    global _on_torchs_threads, _pool
    _on_torchs_threads = None
    _pool = _new_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def threads_for(work: int) -> int:
    """Return how many threads are worth waking for so many multiply-adds: from 1 to torch's own number."""
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


def over_rows(
    function: Callable[..., Result], *args: object, rows: int, work: int, rowptr: np.ndarray | None = None
) -> list[Result]:
    """Cut so many `rows` into shares, and call `function(*args, first, last)` on each, side by side.

    `work`, in multiply-adds, decides the number of shares. They have equally many rows, or about equally many
    entries if the rows' `rowptr`, [rows + 1], is given. Returns the calls' results in the shares' order.
    """
    num_shares = min(threads_for(work), rows)
    if num_shares <= 1:
        return [function(*args, 0, rows)]
    if rowptr is None:
        cuts = [rows * share // num_shares for share in range(1, num_shares)]
    else:
        cuts = [_balanced_cut(rowptr, share / num_shares) for share in range(1, num_shares)]
    jobs = [partial(function, *args, first, last) for first, last in pairwise([0, *cuts, rows])]
    return _run_on_the_pool(jobs) if _on_torchs_threads is None else _run_on_torchs_threads(jobs)


def _balanced_cut(rowptr: np.ndarray, fraction: float) -> int:
    """Return the row of a CSR matrix before which this `fraction` of a product's work lies."""
    num_rows = len(rowptr) - 1

    def work_before(row: int) -> int:
        return rowptr.item(row) + _ENTRIES_PER_ROW * row

    return bisect_left(range(num_rows), fraction * work_before(num_rows), key=work_before)


def _run_on_the_pool(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the first job on this thread and the others on the plain pool, and return their results."""
    own_job, *other_jobs = jobs
    futures = [_pool.submit(job) for job in other_jobs]
    return [own_job(), *(future.result() for future in futures)]


def _run_on_torchs_threads(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Let torch's OpenMP threads take the jobs one by one, and return their results in the jobs' order."""
    assert _on_torchs_threads is not None
    waiting = enumerate(jobs)
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def worker() -> Iterator[None]:
        try:
            yield
            for place, job in waiting:
                results[place] = job()
        except BaseException as error:  # It cannot pass through OpenMP.
            errors.append(error)

    # A worker is a generator that waits inside its `try`. A function would start outside of it, where ctypes
    # drops a Ctrl-C. The team always has torch's size, or OpenMP would destroy and create threads.
    team = [worker() for _ in range(torch.get_num_threads())]
    for member in team:
        next(member)
    # For the same reason the task runs no line of Python before it resumes the next worker. The task's data,
    # None, becomes the default of `next`, which so ends quietly when the worker does.
    resume_a_worker = partial(next, map(next, team))
    _on_torchs_threads(_TASK(resume_a_worker), None, len(team), 0)
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(jobs))]
