"""Time and memory."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    """A call's result and its CPU seconds, which other work on the machine changes little."""
    return _clocked(time.process_time, lambda: function(*arguments, **keywords))


def seconds(call: Callable[[], object], repeats: int = 1) -> np.ndarray:
    """The wall-clock time of each of several calls."""
    return np.array([_clocked(time.perf_counter, call)[1] for _ in range(repeats)])


def _clocked(clock: Callable[[], float], call: Callable[[], Any]) -> tuple[Any, float]:
    start = clock()
    return call(), clock() - start


def status_bytes(field: str) -> int:
    """Linux only: "VmRSS" is the process's resident memory, and "VmHWM" its peak."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def extra_peak_bytes(call: Callable[[], object]) -> int:
    """How far resident memory rises during a call. Linux with glibc only."""
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed memory that still counts as resident.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_bytes("VmRSS")
    call()
    return status_bytes("VmHWM") - before
