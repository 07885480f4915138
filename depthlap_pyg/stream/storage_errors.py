"""What users are told when a stream's files fail."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import StorageError

_PRIMARY_CODE = 0xFF  # The rest of SQLite's error code only refines it.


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


def unreadable(folder: Path, error: OSError) -> StorageError:
    return StorageError(f"Could not read the stream {folder}: {error}. Check its permissions.")


@contextmanager
def explaining_writes(task: str) -> Iterator[None]:
    """Turn the block's errors from the disk into a `StorageError` that says "Could not `task`"."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(
            f"Could not {task}: {cause}. Check that the place is writable and that the disk is not full."
        ) from error


@contextmanager
def explaining_sqlite(path: Path | None) -> Iterator[None]:
    """Turn the block's errors from the database at `path` into a `StorageError` with a remedy."""
    try:
        yield
    except (sqlite3.Error, OverflowError) as error:
        raise _explained(path, error) from error
    except (TypeError, ValueError) as error:
        raise damaged(path, "it holds values of the wrong kind") from error


def _explained(path: Path | None, error: Exception) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return StorageError(
            f"Could not write {path}: the disk is full or failing ({error}). The stream is as it was "
            "before this call. Make room, and call again."
        )
    if code == sqlite3.SQLITE_CONSTRAINT:  # Another writer has used the same number for a change.
        return replaced(path)
    if code == sqlite3.SQLITE_TOOBIG or isinstance(error, OverflowError):
        return StorageError("The answer to a batch with a batch_id may take at most 1 GB. Split the batch.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY):
        return StorageError(
            f"Could not use {path}: {error}. Check that the folder is still there and writable, and that "
            "no other program holds the file."
        )
    return damaged(path, error)
