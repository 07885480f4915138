"""One writer for each folder."""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import filelock

from ..errors import StorageError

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
