"""The changes since a table was written, and the receipts of batches, in SQLite."""

import copy
import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .changes import Change
from .lock import Step, holding
from .receipts import Receipt, Revise
from .storage_errors import damaged, explaining_sqlite, replaced

LOG = "log.sqlite"
REMEMBERED = 1_000_000  # How many of the latest batch ids keep their receipts.

_ROWS_PER_READ = 256  # A writer waits while a reader reads.
_WAIT_SECONDS = 30
_PIECE_BYTES = 2**26  # Of a change in one row, since SQLite takes at most 1 GB.

# `new_version` is empty in all rows of a change but its last. `head` says how many rows are committed.
_SCHEMA = """
CREATE TABLE changes (number INTEGER PRIMARY KEY, new_version, piece, checksum);
CREATE TABLE head (count, checksum);
CREATE TABLE receipts (
    version INTEGER PRIMARY KEY, number UNIQUE, key UNIQUE, content, ids, first_id, places, answer, checksum
);
"""
_FOR_A_WRITER = """
PRAGMA journal_mode = PERSIST;
PRAGMA journal_size_limit = 1048576;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
"""
_ADD_RECEIPT = "INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"

_Row = tuple[Any, ...]


class Identity(NamedTuple):
    """What tells a file or folder from any other that exists, its copies too."""

    device: int
    inode: int
    modified: int  # In nanoseconds, or 0 if a write is not to count.


def identity(path: Path, timed: bool = False) -> Identity | None:
    """Return the identity of what is at `path`, or None. If `timed`, each write gives a file another one."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Identity(status.st_dev, status.st_ino, status.st_mtime_ns if timed else 0)


class Position(NamedTuple):
    """How much of a log a stream has taken in."""

    rows: int
    checksum: int  # Of the last of those rows.
    size: int  # In bytes.


class Log:
    """A folder's log, or without a `path` one in memory, which keeps only receipts.

    Each row's checksum continues the one before. The first continues `checksum`, which is that of the
    folder's description, so that a log cannot be mistaken for another table's.
    """

    def __init__(
        self, path: Path | None = None, checksum: int = 0, writes: bool = False, has_receipts: bool = True
    ) -> None:
        self.path = path
        self.position = Position(0, checksum, 0)
        self._identity = None if path is None else identity(path)
        self._has_receipts = has_receipts  # A log of format 1 has no table for them.
        self._index_is_checked = path is None or not has_receipts
        self._next_version = 0  # That which the last change to be appended was to give the stream.
        self._database = _in_memory() if path is None else _connect(path, writes)
        weakref.finalize(self, self._database.close)  # `save` needs the receipts even of a closed stream.

    def is_in_place(self) -> bool:
        """Return whether the file at the log's path is still the one that was opened."""
        return self.path is None or identity(self.path) == self._identity

    def rows(self) -> Iterator[list[bytes]]:
        """Yield the columns between the number and the checksum of each committed row after `position`.

        `position` moves on once all of them have been read.
        """
        number, checksum, size = self.position
        with explaining_sqlite(self.path):
            self._database.execute("PRAGMA shrink_memory")  # Its cache may not notice a restored file.
            last_read = self._select("SELECT checksum FROM changes WHERE number = ?", number - 1)
            if number and last_read != [(checksum,)]:
                raise replaced(self.path)
            [(count, last_checksum)] = self._select("SELECT count, checksum FROM head")
            while number < count:
                query = "SELECT * FROM changes WHERE number >= ? AND number < ? ORDER BY number LIMIT ?"
                rows = self._select(query, number, count, _ROWS_PER_READ)
                if not rows:
                    raise damaged(self.path, f"it has {number:,} of its {count:,} changes")
                for _, *columns, expected in rows:
                    checksum = _continued(checksum, columns)
                    if checksum != expected:
                        raise damaged(self.path, f"change {number:,} does not match its checksum")
                    _, piece, *_ = columns  # A row of format 1 has more.
                    number += 1
                    size += len(piece)
                    yield columns
        if last_checksum != checksum:
            raise damaged(self.path, "it does not belong to the folder's other files")
        self.position = Position(number, checksum, size)

    def last_checksum(self) -> int:
        """Return the checksum of the last row, even of a deleted file, and leave `position` where it is."""
        reader = copy.copy(self)
        for _ in reader.rows():
            pass
        return reader.position.checksum

    def changes(self, version: int) -> Iterator[bytes]:
        """Yield the bytes of each committed change that a stream of this version lacks."""
        pieces = []
        for new_version, piece in self.rows():
            pieces.append(piece)
            if new_version:
                if int.from_bytes(new_version, "little") > version:
                    yield b"".join(pieces)
                pieces = []

    def append(self, version: int, change: Change, receipt: Receipt | None) -> list[Step]:
        """Record a change to a stream of this version, with any receipt. Both are on the disk on return.

        Return the steps that mark the change as read. They are to be taken together with the change itself.
        """
        if self.path is None and receipt is None:
            return []
        self._next_version = version + 1
        data = b"" if self.path is None else change.to_bytes()
        with explaining_sqlite(self.path):
            position = holding(self._database, self._insert, version, memoryview(data), receipt)
        return [partial(setattr, self, "position", position)]

    def forget_from(self, version: int) -> None:
        """Delete the receipt that an interrupted call left in memory, if the stream is still at `version`."""
        if version < self._next_version:
            query = "DELETE FROM receipts WHERE version >= ?"
            holding(self._database, self._database.execute, query, (version,))

    def receipt(self, key: bytes) -> Receipt | None:
        """Return the receipt of the call whose batch id has this hash, or None if none is remembered."""
        with explaining_sqlite(self.path):
            self._check_index()
            rows = self._database.execute("SELECT * FROM receipts WHERE key = ?", (key,)).fetchall()
            return self._checked(rows[0]) if rows else None

    def write_successor(self, path: Path, checksum: int, version: int, revise: Revise) -> None:
        """Write the log of a new table to `path`: no changes, and the revised receipts up to `version`.

        `checksum` is that of the new table's description.
        """
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            holding(database, database.execute, "INSERT INTO head VALUES (0, ?)", (checksum,))
            holding(database, database.executemany, _ADD_RECEIPT, self._revised_rows(version, revise))

    def successor(self, version: int, revise: Revise) -> "Log":
        """Return a new log in memory, with the revised receipts of the changes up to `version`."""
        log = Log()
        holding(log._database, log._database.executemany, _ADD_RECEIPT, self._revised_rows(version, revise))
        return log

    def _select(self, query: str, *values: int) -> list[_Row]:
        # SQLite finds a journal by its path, and would undo here what another stream is writing there.
        if self.path is not None and identity(self.path) not in (self._identity, None):
            raise replaced(self.path)
        return self._database.execute(query, values).fetchall()

    def _insert(self, version: int, data: memoryview, receipt: Receipt | None) -> Position:
        """Within a transaction, add the rows of a change and of its receipt, and return the new end."""
        database = self._database
        count, checksum, size = self.position
        rows = []
        for start in range(0, len(data), _PIECE_BYTES):
            is_last = start + _PIECE_BYTES >= len(data)
            new_version = (version + 1).to_bytes(8, "little") if is_last else b""
            piece = data[start : start + _PIECE_BYTES]
            checksum = _continued(checksum, (new_version, piece))
            rows.append((count, new_version, piece, checksum))
            count += 1
        if rows:
            query = "UPDATE head SET count = ?, checksum = ? WHERE checksum = ?"
            moved = database.execute(query, (count, checksum, self.position.checksum))
            if not moved.rowcount:  # The log no longer ends where this stream left it.
                raise replaced(self.path)
            database.executemany("INSERT INTO changes VALUES (?, ?, ?, ?)", rows)
        if receipt is not None:
            [(number,)] = database.execute("SELECT coalesce(max(number), 0) + 1 FROM receipts")
            database.execute(_ADD_RECEIPT, _receipt_row(version, number, receipt))
            database.execute("DELETE FROM receipts WHERE number <= ?", (number - REMEMBERED,))
        return Position(count, checksum, size + len(data))

    def _check_index(self) -> None:
        """Check the index of the receipts, once. A receipt that a search misses has no checksum to fail."""
        if not self._index_is_checked and self._select("PRAGMA integrity_check(receipts)") != [("ok",)]:
            raise damaged(self.path, "its records of batch ids do not match their index")
        self._index_is_checked = True

    def _revised_rows(self, version: int, revise: Revise) -> Iterator[_Row]:
        """Yield a row with the revised receipt of each change that led up to `version`."""
        if not self._has_receipts:
            return
        query = "SELECT * FROM receipts WHERE version > ? AND version < ? ORDER BY version LIMIT ?"
        last_version = -1
        with explaining_sqlite(self.path):
            self._check_index()
            while rows := self._select(query, last_version, version, _ROWS_PER_READ):
                for row in rows:
                    last_version, number, *_ = row
                    yield _receipt_row(last_version, number, revise(self._checked(row)))

    def _checked(self, row: _Row) -> Receipt:
        """Return the receipt in a row of their table, or raise `StorageError` if its checksum fails."""
        _version, _number, *parts, checksum = row
        if _continued(0, parts) != checksum:
            raise damaged(self.path, "the record of a batch_id does not match its checksum")
        return Receipt.from_parts(parts)


def _receipt_row(version: int, number: int, receipt: Receipt) -> _Row:
    """Return the row for the `number`th receipt, whose call changed a stream of this version."""
    parts = receipt.to_parts()
    return version, number, *parts, _continued(0, parts)


def _continued(checksum: int, parts: Iterable[bytes | memoryview]) -> int:
    """Continue a CRC-32 over the length and the bytes of each part."""
    for part in parts:
        checksum = zlib.crc32(len(part).to_bytes(8, "little"), checksum)
        checksum = zlib.crc32(part, checksum)
    return checksum


def _in_memory() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript(_SCHEMA)
    return database


def _connect(path: Path, writes: bool) -> sqlite3.Connection:
    if not path.is_file():
        raise damaged(path.parent, f"{path.name} is missing")
    uri = f"{path.as_uri()}?mode=rw"  # Even a reader may have to undo half a transaction.
    with explaining_sqlite(path):
        database = sqlite3.connect(uri, timeout=_WAIT_SECONDS, uri=True, check_same_thread=False)
        if writes:
            database.executescript(_FOR_A_WRITER)
    return database
