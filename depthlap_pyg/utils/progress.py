"""Progress bars."""

import threading

from tqdm import tqdm


class _Bar(tqdm):
    """tqdm's own would start a thread, and fix the process's multiprocessing start method for its lock."""

    monitor_interval, _lock = 0, threading.RLock()


def progress_bar(name: str, steps: int, shown: bool | None, delay: float = 0) -> tqdm:
    """If `shown` is None, it shows on a terminal only."""
    hidden = None if shown is None else not shown
    return _Bar(desc=name, total=steps, unit="step", leave=False, disable=hidden, delay=delay)
