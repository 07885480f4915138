"""Opening a log's SQLite file, and saying what its errors mean.

It keeps a rollback journal, not a write-ahead log. All that is committed then lies in one file, where damage
shows; SQLite would take a damaged write-ahead log for a shorter one.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import StorageError

ROWS_PER_READ = 256  # A writer waits while a reader reads.
_WAIT = 30  # Seconds


def damaged(path: Path | None, cause: object) -> StorageError:
    return StorageError(
        f"{path} is damaged: {cause}. Restore the folder from a copy, or build the stream again."
    )


def replaced(path: Path | None) -> StorageError:
    return StorageError(
        f"{path} no longer holds the stream that was opened: it was moved, replaced, restored from a copy or "
        "changed by another writer. Close this stream and open it again. Export every row from that one, "
        "since its versions need not continue these."
    )


def identity(path: Path, timed: bool = False) -> tuple[int, ...] | None:
    """What tells a file or folder from any other that exists, its copies too. None if there is none.

    If it is `timed`, it also tells the file from itself before a write.
    """
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns if timed else 0


def connect(path: Path, writes: bool) -> sqlite3.Connection:
    if not path.is_file():
        raise damaged(path.parent, f"{path.name} is missing")
    uri = f"{path.as_uri()}?mode=rw"  # Even a reader may have to undo half a transaction.
    with explaining(path):
        database = sqlite3.connect(uri, _WAIT, uri=True, check_same_thread=False)
        if writes:
            database.executescript(
                "PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 1048576;"
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            )
    return database


def continued(checksum: int, parts: Iterable[bytes | memoryview]) -> int:
    for part in parts:
        checksum = zlib.crc32(part, zlib.crc32(len(part).to_bytes(8, "little"), checksum))
    return checksum


@contextmanager
def explaining(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OverflowError) as error:
        raise _explained(path, error) from error
    except (TypeError, ValueError) as error:
        raise damaged(path, "it holds values of the wrong kind") from error


def _explained(path: Path | None, error: Exception) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return StorageError(
            f"Could not write {path}: the disk is full or failing ({error}). The stream is as it was "
            "before this call. Make room, and call again."
        )
    if code == sqlite3.SQLITE_CONSTRAINT:
        return replaced(path)
    if code == sqlite3.SQLITE_TOOBIG or isinstance(error, OverflowError):
        return StorageError("The answer to a batch with a batch_id may take at most 1 GB. Split the batch.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY):
        return StorageError(
            f"Could not use {path}: {error}. Check that the folder is still there and writable, and that "
            "no other program holds the file."
        )
    return damaged(path, error)
