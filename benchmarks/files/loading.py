"""Loading a generated file, in a process of its own."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.measure import extra_peak_bytes, timed

from .formats import Format, Read

_WARM_UP_SIZE = 100


class Cost(NamedTuple):
    seconds: float
    """The CPU time of the faster of two loads."""
    peak_bytes: int
    """How far memory rose during the first."""


def measure(kind: Format, size: int, read: Read) -> Cost:
    """Write a file of this format and size, and return what `read` takes to load it in a new process."""
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        warm_up = Path(folder, f"small{kind.suffix}")
        path = Path(folder, f"file{kind.suffix}")
        kind.write(warm_up, _WARM_UP_SIZE)
        kind.write(path, size)
        return pool.submit(_load, read, warm_up, path).result()


def _load(read: Read, warm_up: Path, path: Path) -> Cost:
    """Load `path` twice, after the small file `warm_up`, which pays for the imports."""
    read(warm_up)
    times = []

    def load_once() -> None:
        _, seconds = timed(read, path)
        times.append(seconds)

    peak_bytes = extra_peak_bytes(load_once)
    load_once()
    return Cost(min(times), peak_bytes)
