"""Loading a generated file, in a process of its own."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.common.measure import extra_peak_bytes, timed

from .formats import Format


def load(read: Callable[[Path], object], small: Path, path: Path) -> tuple[float, int]:
    """The fewer CPU seconds of two loads, and the rise of peak memory. `small` takes imports out of both."""
    read(small)
    seconds: list[float] = []
    memory = extra_peak_bytes(lambda: seconds.append(timed(read, path)[1]))
    return min(seconds[0], timed(read, path)[1]), memory


def measure(kind: Format, size: int, read: Callable[[Path], object]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        small, path = Path(folder, f"small{kind.suffix}"), Path(folder, f"file{kind.suffix}")
        kind.write(small, 100)
        kind.write(path, size)
        return pool.submit(load, read, small, path).result()
