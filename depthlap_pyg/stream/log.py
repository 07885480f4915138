"""The changes since a table was written, and the receipts of batches, in SQLite."""

import copy
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy import ndarray

from . import receipts
from .change import Change
from .database import ROWS_PER_READ, connect, continued, damaged, explaining, identity, replaced
from .lock import holding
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


class Position(NamedTuple):
    """How much of a log a stream has taken in."""

    rows: int
    checksum: int
    size: int  # In bytes.


class Log:
    """Each row's checksum continues the one before, from that of the folder's description on.

    Without a path it keeps only receipts, in memory.
    """

    def __init__(
        self, path: Path | None = None, checksum: int = 0, writes: bool = False, has_receipts: bool = True
    ) -> None:
        self.path, self._identity = path, None if path is None else identity(path)
        self.position, self._next_version, self._has_receipts = Position(0, checksum, 0), 0, has_receipts
        if path is None:
            self._database = sqlite3.connect(":memory:", check_same_thread=False)
            self._database.executescript(_SCHEMA)
        else:
            self._database = connect(path, writes)
        weakref.finalize(self, self._database.close)  # `save` needs the receipts even of a closed stream.

    def is_in_place(self) -> bool:
        return self.path is None or identity(self.path) == self._identity

    def _select(self, query: str, *values: Any) -> list[Any]:
        # SQLite finds a journal by its path, and would undo here what another stream is writing there.
        if self.path is not None and identity(self.path) not in (self._identity, None):
            raise replaced(self.path)
        return self._database.execute(query, values).fetchall()

    def rows(self) -> Iterator[list[Any]]:
        """The parts of each committed row, from where the last complete reading ended."""
        number, checksum, size = self.position
        with explaining(self.path):
            self._database.execute("PRAGMA shrink_memory")  # Its cache may not notice a restored file.
            latest = self._select("SELECT checksum FROM changes WHERE number = ?", number - 1)
            if number and latest != [(checksum,)]:
                raise replaced(self.path)
            [(count, last)] = self._select("SELECT count, checksum FROM head")
            while number < count:
                query = "SELECT * FROM changes WHERE number >= ? AND number < ? ORDER BY number LIMIT ?"
                rows = self._select(query, number, count, ROWS_PER_READ)
                for _, *parts, expected in rows:
                    if (checksum := continued(checksum, parts)) != expected:
                        raise damaged(self.path, f"change {number:,} does not match its checksum")
                    number, size = number + 1, size + len(parts[1])
                    yield parts
                if not rows:
                    raise damaged(self.path, f"it has {number:,} of its {count:,} changes")
        if last != checksum:
            raise damaged(self.path, "it does not belong to the folder's other files")
        self.position = Position(number, checksum, size)

    def last_checksum(self) -> int:
        """That of the last change, also if a reader has yet to apply it and the file is deleted."""
        rest = copy.copy(self)
        for _ in rest.rows():
            pass
        return rest.position.checksum

    def changes(self, version: int) -> Iterator[bytes]:
        """The committed changes that a stream of this version lacks."""
        pieces = []
        for end, piece in self.rows():
            pieces.append(piece)
            if end:
                if int.from_bytes(end, "little") > version:
                    yield b"".join(pieces)
                pieces = []

    def append(self, version: int, change: Change, receipt: Receipt | None) -> list[Callable[[], None]]:
        """Record a change to a stream of this version. Returns once it is on the disk.

        The change counts as unread until the steps that are returned have been taken with it.
        """
        if self.path is None and receipt is None:
            return []
        self._next_version, data = version + 1, b"" if self.path is None else change.to_bytes()
        with explaining(self.path):
            position = holding(self._database, self._insert, version, memoryview(data), receipt)
        return [partial(setattr, self, "position", position)]

    def _insert(self, version: int, data: memoryview, receipt: Receipt | None) -> Position:
        database, (count, checksum, size), rows = self._database, self.position, []
        for start in range(0, len(data), _PIECE):
            end = (version + 1).to_bytes(8, "little") if start + _PIECE >= len(data) else b""
            parts = end, data[start : start + _PIECE]
            rows.append((count, *parts, checksum := continued(checksum, parts)))
            count += 1
        move = "UPDATE head SET count = ?, checksum = ? WHERE checksum = ?"
        if rows and not database.execute(move, (count, checksum, self.position.checksum)).rowcount:
            raise replaced(self.path)
        database.executemany("INSERT INTO changes VALUES (?, ?, ?, ?)", rows)
        if receipt is not None:
            [(number,)] = database.execute("SELECT coalesce(max(number), 0) + 1 FROM receipts")
            database.execute(_ADD_RECEIPT, _receipt_row(version, number, receipt))
            database.execute("DELETE FROM receipts WHERE number <= ?", (number - receipts.REMEMBERED,))
        return Position(count, checksum, size + len(data))

    def forget_from(self, version: int) -> None:
        """In memory, an interrupted call may leave the receipt of a change that it never made."""
        if version < self._next_version:
            query = "DELETE FROM receipts WHERE version >= ?"
            holding(self._database, self._database.execute, query, (version,))

    def receipt(self, key: bytes) -> Receipt | None:
        with explaining(self.path):
            rows = self._database.execute("SELECT * FROM receipts WHERE key = ?", (key,)).fetchall()
            return self._checked(rows[0]) if rows else None

    def pass_on(self, path: Path, checksum: int, version: int, removed: ndarray) -> None:
        """Start the log of a table of this version: no changes, and the receipts without what was removed."""
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            holding(database, database.execute, "INSERT INTO head VALUES (0, ?)", (checksum,))
            holding(database, database.executemany, _ADD_RECEIPT, self._erased_receipts(version, removed))

    def _erased_receipts(self, version: int, removed: ndarray) -> Iterator[tuple[Any, ...]]:
        query, last = "SELECT * FROM receipts WHERE version > ? AND version < ? ORDER BY version LIMIT ?", -1
        with explaining(self.path):
            while self._has_receipts and (rows := self._select(query, last, version, ROWS_PER_READ)):
                yield from (_receipt_row(row[0], row[1], self._checked(row).erased(removed)) for row in rows)
                last = rows[-1][0]

    def _checked(self, row: tuple[Any, ...]) -> Receipt:
        if continued(0, row[2:-1]) != row[-1]:
            raise damaged(self.path, "the record of a batch_id does not match its checksum")
        return Receipt.from_parts(row[2:-1])


def _receipt_row(version: int, number: int, receipt: Receipt) -> tuple[Any, ...]:
    parts = receipt.to_parts()
    return version, number, *parts, continued(0, parts)
