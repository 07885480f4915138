"""Progress bars."""

import threading

from tqdm import tqdm


class _Bar(tqdm):
    """A bar that leaves the process as it was."""

    monitor_interval = 0  # tqdm's own would start a thread.
    _lock = threading.RLock()  # tqdm's own would fix the start method of multiprocessing.


def progress_bar(name: str, steps: int | None, shown: bool | None, delay: float = 0) -> tqdm:
    """Return a bar of so many `steps`, which appears after `delay` seconds and is wiped when it closes.

    Without `steps` it only counts. If `shown` is None, it shows on a terminal only.
    """
    hidden = None if shown is None else not shown
    return _Bar(desc=name, total=steps, unit="step", leave=False, disable=hidden, delay=delay)
