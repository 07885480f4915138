"""Locks that no interrupt can leave held.

A signal's handler can raise within an `__exit__` that is written in Python, and a debugger between two lines.
So each `with` here has a context that is written in C, and takes one line.
"""
# ruff: noqa: E701

import sqlite3
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from operator import call
from pathlib import Path
from typing import Any, TypeVar

import filelock

from ..errors import StorageError
from .store import DamageError

_Result = TypeVar("_Result")


def holding(context: AbstractContextManager[Any], work: Callable[..., _Result], *arguments: Any) -> _Result:
    """For a lock or a transaction."""
    with context: return work(*arguments)  # fmt: skip


class SharedLock:
    """Each reader holds a lock of its own. A writer waits for those, and holds new readers back."""

    def __init__(self) -> None:
        self._gate, self._readers, self._is_torn = threading.Lock(), set[Any](), False

    def shared(self, read: Callable[..., _Result], *arguments: Any) -> _Result:
        with (own := threading.Lock()): return self._read(own, read, arguments)  # fmt: skip

    def alone(self, steps: list[Callable[[], Any]]) -> None:
        """Take all steps or none. They must be compiled code, and only the first may fail."""
        holding(self._gate, self._write, steps)

    def _read(self, own: Any, read: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
        with self._gate: self._readers.add(own)  # fmt: skip
        try:
            if self._is_torn:
                raise DamageError
            return read(*arguments)
        finally:
            self._readers.discard(own)

    def _write(self, steps: list[Callable[[], Any]]) -> None:
        for reader in list(self._readers):
            holding(reader, self._readers.discard, reader)
        if self._is_torn:
            raise DamageError
        try:
            list(map(call, steps))  # No Python runs between them, and so no signal's handler.
        except DamageError:  # The kernel stopped halfway.
            self._is_torn = True
            raise


LOCK, OLD_LOCK = "writer.flock", "writer.lock"


def lock(folder: Path) -> list[Callable[[], None]]:
    """Held until the functions returned are called, which may be done again, or the process ends.

    A writer of format 1 knows only SQLite's lock, which a process loses by as much as reading the file. That
    one is taken too, to keep such a writer out until the folder has a format that it refuses.
    """
    with ExitStack() as held:
        try:
            new = held.enter_context(filelock.FileLock(folder / LOCK, timeout=0, thread_local=False))
            old = held.enter_context(closing(sqlite3.connect(folder / OLD_LOCK, 0, check_same_thread=False)))
            old.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
        except (OSError, sqlite3.Error) as error:
            busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if busy or isinstance(error, filelock.Timeout):
                raise StorageError(
                    f"{folder} already has a writer, in this process or another. Close that stream, or open "
                    "this one with read_only=True."
                ) from error
            raise StorageError(
                f"Could not lock {folder}: {error}. Make the folder writable and delete {LOCK} and "
                f"{OLD_LOCK} in it, or open the stream with read_only=True."
            ) from error
        held.pop_all()
        return [old.close, new.release]
