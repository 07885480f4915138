"""Whether a CPU takes the kernels or their plain twins, so that nobody waits for a compiler in vain.

A process starts on the plain path. It changes over, once and for good, when its work would repay compiling,
or when an earlier process has compiled already. Work is counted and not timed, so a script always changes
over at the same call. Both paths give the same result: `nn/operator.py` sees to that for a loose solve.
"""

import os
from functools import cached_property

from ..errors import InputError
from . import block_solver

# Work is in edges of a prediction, each of which the kernels make about a microsecond quicker.
_REPAYS_COMPILING = 10_000_000
_PER_PASS = 2_000  # What they save on a graph of any size.
_TINY = 2_048  # So few edges do not even repay starting Numba to load its cache.


class _Account:
    """The work that this process has done on the plain path, and whether it has left that path."""

    work = 0
    changed_over = False

    @cached_property
    def finds_kernels(self) -> bool:
        """Whether an earlier process has left compiled kernels on the disk."""
        return block_solver.is_compiled()


_account = _Account()


def uses_kernels(device_type: str = "cpu") -> bool:
    """Whether work on this type of device takes the CPU's kernels now. DEPTHLAP_KERNELS has the last word."""
    wish = os.environ.get("DEPTHLAP_KERNELS") or "auto"
    if wish not in ("auto", "always", "never"):
        raise InputError(f"DEPTHLAP_KERNELS must be auto, always or never, but is {wish!r}.")
    if device_type != "cpu":
        return False
    return _account.changed_over if wish == "auto" else wish == "always"


def count_work(device_type: str, edges: int, passes: int = 1, calls: int = 1) -> None:
    """Count a call that is about to run, and change over to the kernels if they are now worth having.

    The call costs as much as `passes` predictions on so many `edges`, and is likely to be one of `calls`.
    """
    if device_type != "cpu" or _account.changed_over:
        return
    work = (edges + _PER_PASS) * passes
    _account.work += work
    repays_compiling = max(_account.work, work * calls) >= _REPAYS_COMPILING
    if repays_compiling or (edges > _TINY and _account.finds_kernels):
        change_over()


def change_over() -> None:
    """Take the kernels from now on, unless DEPTHLAP_KERNELS forbids them."""
    _account.changed_over = True
