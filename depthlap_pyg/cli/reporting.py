"""What every command prints beside its result, and how it ends."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import FrameType
from typing import Any, NoReturn

import click

from ..errors import DepthLapError, printed_by

_BAD_INPUT = 2
_KILLED_BY_SIGNAL = 128
"""By the shell's convention, the exit status is this plus the number of the signal."""


def say(line: str) -> None:
    """Print a line of the summary, on standard error."""
    click.echo(line, err=True)


def run(module: str, command: str, arguments: dict[str, Any]) -> Any:
    """Return what the function `command` of a module in this folder gives for `say` and the arguments.

    The module is imported only now, so that --help need not wait for torch. Each warning is printed once, as
    a plain line, and an error of ours ends the process with one message and no traceback.
    """
    start = time.perf_counter()
    say_warning_once = cache(lambda message: say(f"warning: {message}"))
    try:
        with _exiting_on_signals(), printed_by(say_warning_once):
            function = getattr(import_module(f".{module}", __package__), command)
            result = function(say, **arguments)
    except DepthLapError as error:
        say(f"Error: {error}")
        sys.exit(_BAD_INPUT)
    except MemoryError:
        say("Error: there is not enough memory.")
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(_KILLED_BY_SIGNAL + signal.SIGINT)
    say(f"done in {time.perf_counter() - start:.1f} s")
    return result


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Within the block, let SIGTERM and SIGHUP raise `SystemExit`, so that scratch files are removed."""
    earlier_handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        for name in ("SIGTERM", "SIGHUP"):
            stop = getattr(signal, name, None)  # Windows has no SIGHUP.
            # A signal that nohup has set aside stays so.
            if stop and signal.getsignal(stop) is not signal.SIG_IGN:
                earlier_handlers[stop] = signal.signal(stop, _exit_for_signal)
    try:
        yield
    finally:
        for stop, handler in earlier_handlers.items():
            signal.signal(stop, handler)


def _exit_for_signal(number: int, frame: FrameType | None) -> NoReturn:
    sys.exit(_KILLED_BY_SIGNAL + number)
