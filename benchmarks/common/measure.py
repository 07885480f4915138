"""Clocks, memory and Markdown rows for the speed benchmarks."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def seconds(call: Callable[[], object], repeats: int = 1) -> np.ndarray:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.array(times)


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


def row(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))
