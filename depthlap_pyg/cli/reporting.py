"""What every command prints beside its result, and how it ends."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import click

from ..errors import DepthLapError, printed_by


def say(line: str) -> None:
    click.echo(line, err=True)


@contextmanager
def _reporting() -> Iterator[None]:
    """Print warnings as plain lines, and end on one message without a traceback."""
    start = time.perf_counter()
    in_main = threading.current_thread() is threading.main_thread()
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if in_main and hasattr(signal, name)]
    # Leaving by an exception removes scratch files. A signal that nohup has set aside stays so.
    handlers = {
        stop: signal.signal(stop, lambda number, _: sys.exit(128 + number))
        for stop in stops
        if signal.getsignal(stop) is not signal.SIG_IGN
    }
    try:
        with printed_by(cache(lambda message: say(f"warning: {message}"))):  # Each once.
            yield
    except (DepthLapError, MemoryError) as error:
        say(f"Error: {error}" if isinstance(error, DepthLapError) else "Error: there is not enough memory.")
        sys.exit(2)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    say(f"done in {time.perf_counter() - start:.1f} s")


def run(module: str, command: str, arguments: dict[str, Any]) -> Any:
    """Heavy imports wait until here."""
    with _reporting():
        return getattr(import_module(f".{module}", __package__), command)(say, **arguments)
