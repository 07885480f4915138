"""The changes since a table was written, and the receipts of batches, in SQLite."""

import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from numpy import ndarray

from ..errors import StorageError
from . import receipts
from .change import Change
from .database import ROWS_PER_READ, connect, continued, damaged, explaining, out_of_step
from .receipts import Receipt

LOG = "log.sqlite"
_SCHEMA = """
CREATE TABLE changes (number INTEGER PRIMARY KEY, new_version, piece, checksum);
CREATE TABLE head (count, checksum);
CREATE TABLE receipts (
    version INTEGER PRIMARY KEY, number UNIQUE, key UNIQUE, content, ids, first_id, places, answer, checksum
);
"""
_ADD_RECEIPT = "INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_PIECE = 2**26  # Bytes of a change in a row, as SQLite takes at most 1 GB. Its last has `new_version`.


class Log:
    """Each row's checksum continues the one before, from that of the folder's description on.

    Without a path it keeps only receipts, in memory.
    """

    def __init__(self, path: Path | None = None, checksum: int = 0, writes: bool = False) -> None:
        self.path, self._count, self._checksum, self._process = path, 0, checksum, os.getpid()
        self._next_version = 0
        if path is None:
            self._database = sqlite3.connect(":memory:", check_same_thread=False)
            self._database.executescript(_SCHEMA)
        else:
            self._database = connect(path, writes)
        weakref.finalize(self, self._database.close)  # `save` needs the receipts even of a closed stream.

    @property
    def size(self) -> int:
        """The bytes of the changes that `compact` would fold into the table."""
        query = "SELECT total(length(piece)) FROM changes WHERE number < ?"
        with explaining(self.path):
            return int(self._database.execute(query, (self._count,)).fetchall()[0][0])

    def rows(self) -> Iterator[list[Any]]:
        """The parts of each committed row, from where the last complete reading ended."""
        number, checksum = self._count, self._checksum
        with explaining(self.path):
            [(count, last)] = self._database.execute("SELECT count, checksum FROM head").fetchall()
            while number < count:
                query = "SELECT * FROM changes WHERE number >= ? AND number < ? ORDER BY number LIMIT ?"
                rows = self._database.execute(query, (number, count, ROWS_PER_READ)).fetchall()
                for _, *parts, expected in rows:
                    if (checksum := continued(checksum, parts)) != expected:
                        raise damaged(self.path, f"change {number:,} does not match its checksum")
                    number += 1
                    yield parts
                if not rows:
                    raise damaged(self.path, f"it has {number:,} of its {count:,} changes")
        if last != checksum:
            raise damaged(self.path, "it does not belong to the folder's other files")
        self._count, self._checksum = number, checksum

    def changes(self, version: int) -> Iterator[bytes]:
        """The committed changes that a stream of this version lacks."""
        pieces = []
        for end, piece in self.rows():
            pieces.append(piece)
            if end:
                if int.from_bytes(end, "little") > version:
                    yield b"".join(pieces)
                pieces = []

    def append(self, version: int, change: Change, receipt: Receipt | None) -> None:
        """Record a change to a stream of this version. Returns once it is on the disk."""
        database, count, checksum = self._database, self._count, self._checksum
        if self.path is None and receipt is None:
            return
        with explaining(self.path), database:
            data = b"" if self.path is None else change.to_bytes()
            for start in range(0, len(data), _PIECE):
                end = (version + 1).to_bytes(8, "little") if start + _PIECE >= len(data) else b""
                parts = end, data[start : start + _PIECE]
                checksum = continued(checksum, parts)
                database.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", (count, *parts, checksum))
                count += 1
            database.execute("UPDATE head SET count = ?, checksum = ?", (count, checksum))
            if receipt is not None:
                [(number,)] = database.execute("SELECT coalesce(max(number), 0) + 1 FROM receipts")
                database.execute(_ADD_RECEIPT, _receipt_row(version, number, receipt))
                database.execute("DELETE FROM receipts WHERE number <= ?", (number - receipts.REMEMBERED,))
        self._count, self._checksum, self._next_version = count, checksum, version + 1

    def check_writable(self, version: int) -> None:
        if self.path is not None and os.getpid() != self._process:
            raise StorageError(
                f"{self.path.parents[1]} was opened by another process, from which this one was forked. Only "
                "that one may write; queries work here."
            )
        if version < self._next_version:  # A call was interrupted between this record and its change.
            if self.path is not None:
                raise out_of_step(self.path)
            with self._database:
                self._database.execute("DELETE FROM receipts WHERE version >= ?", (version,))

    def receipt(self, key: bytes) -> Receipt | None:
        with explaining(self.path):
            rows = self._database.execute("SELECT * FROM receipts WHERE key = ?", (key,)).fetchall()
            return self._checked(rows[0]) if rows else None

    def pass_on(self, path: Path, checksum: int, version: int, removed: ndarray) -> None:
        """Start the log of a table of this version: no changes, and the receipts without what was removed."""
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            with database:
                database.execute("INSERT INTO head VALUES (0, ?)", (checksum,))
                database.executemany(_ADD_RECEIPT, self._erased_receipts(version, removed))

    def _erased_receipts(self, version: int, removed: ndarray) -> Iterator[tuple[Any, ...]]:
        query, last = "SELECT * FROM receipts WHERE version > ? AND version < ? ORDER BY version LIMIT ?", -1
        with explaining(self.path):
            while rows := self._database.execute(query, (last, version, ROWS_PER_READ)).fetchall():
                yield from (_receipt_row(row[0], row[1], self._checked(row).erased(removed)) for row in rows)
                last = rows[-1][0]

    def _checked(self, row: tuple[Any, ...]) -> Receipt:
        if continued(0, row[2:-1]) != row[-1]:
            raise damaged(self.path, "the record of a batch_id does not match its checksum")
        return Receipt.from_parts(row[2:-1])


def _receipt_row(version: int, number: int, receipt: Receipt) -> tuple[Any, ...]:
    parts = receipt.to_parts()
    return version, number, *parts, continued(0, parts)
