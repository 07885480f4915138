"""The changes since a table was written, and the receipts of batches, in SQLite."""

import copy
import hashlib
import json
import os
import sqlite3
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import torch
from numpy import ndarray

from ..data.features import Features
from ..errors import InputError, StorageError
from ..named.records import shown
from ..utils import checks
from .arrivals import CPU, NO_IDS, Arrivals
from .lock import holding
from .updates import Action, Change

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


REMEMBERED = 1_000_000  # The latest ids.


class Receipt(NamedTuple):
    key: bytes
    content: bytes
    ids: ndarray = NO_IDS  # Of the nodes that came or went.
    first_id: int = 0
    places: ndarray = NO_IDS  # Where the names of those that came stand among the batch's, when sorted.
    answer: ndarray = np.empty(0, np.uint8)  # For each: its row, its variance and whether it was reached.

    def to_parts(self) -> list[bytes]:
        arrays = self.ids, np.int64(self.first_id), self.places, self.answer
        return [self.key, self.content, *(array.tobytes() for array in arrays)]

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Receipt":
        ids, first_id, places = (np.frombuffer(part, np.int64).copy() for part in parts[2:5])
        return cls(parts[0], parts[1], ids, int(first_id[0]), places, np.frombuffer(parts[5], np.uint8))

    def revised(self, removed: ndarray, answers: ndarray | None) -> "Receipt":
        """With zeros for the nodes in a mask. `answers` has another answer for every node."""
        if not len(self.answer):
            return self
        answer = self.answer.reshape(len(self.ids), -1) if answers is None else answers[self.ids]
        return self._replace(answer=np.where(removed[self.ids, None], 0, answer))


Revise = Callable[[Receipt], Receipt]


def key_of(batch_id: Any) -> bytes:
    if isinstance(batch_id, bool) or not isinstance(batch_id, str | bytes | Integral | UUID):
        raise InputError(
            f"batch_id must be text, bytes, an integer or a UUID, but is {checks.describe(batch_id)}."
        )
    text = batch_id if isinstance(batch_id, bytes) else str(batch_id).encode(errors="surrogatepass")
    if not text:
        raise InputError("batch_id is empty. Give each batch an id of its own, or pass None.")
    return hashlib.sha256(text).digest()[:16]


def check_repeat(batch_id: Any, earlier: Receipt, content: Callable[[], bytes]) -> None:
    with suppress(InputError):  # What cannot be read as the first call was is not that call.
        if content() == earlier.content:
            return
    raise InputError(
        f"The batch_id {shown(batch_id)} was used before, for other content. A retry must repeat the first "
        "call; give a new batch an id of its own."
    )


def fingerprint(action: Action, arrays: Sequence[ndarray], names: Any = ()) -> bytes:
    digest = hashlib.sha256(json.dumps([action, [array.shape for array in arrays], names]).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()[:16]


def arrays_of(batch: Arrivals) -> list[ndarray]:
    """All that a batch says, whatever the order of its edges and the form that they came in."""
    weight = batch.weight if len(batch.weight) else np.ones(batch.edges.shape[1])
    columns = [*batch.edges, weight, *([batch.relations] if len(batch.relations) else [])]
    order = np.lexsort(columns)
    arrays = [np.array([batch.num_new]), batch.types, *(column[order] for column in columns)]
    if batch.features is not None:
        rows = Features(batch.features, CPU).sparse(torch.arange(batch.num_new, device=CPU))
        arrays += [part.numpy() for part in (rows.rowptr, rows.col, rows.weights(torch.float64))]
    return arrays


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
        self._is_checked = path is None or not has_receipts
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
            database.execute("DELETE FROM receipts WHERE number <= ?", (number - REMEMBERED,))
        return Position(count, checksum, size + len(data))

    def forget_from(self, version: int) -> None:
        """In memory, an interrupted call may leave the receipt of a change that it never made."""
        if version < self._next_version:
            query = "DELETE FROM receipts WHERE version >= ?"
            holding(self._database, self._database.execute, query, (version,))

    def receipt(self, key: bytes) -> Receipt | None:
        with explaining(self.path):
            self._check_index()
            rows = self._database.execute("SELECT * FROM receipts WHERE key = ?", (key,)).fetchall()
            return self._checked(rows[0]) if rows else None

    def _check_index(self) -> None:
        """A receipt that a search misses has no checksum to fail, so all are looked at once."""
        if not self._is_checked and self._select("PRAGMA integrity_check(receipts)") != [("ok",)]:
            raise damaged(self.path, "its records of batch ids do not match their index")
        self._is_checked = True

    def pass_on(self, path: Path, checksum: int, version: int, revise: Revise) -> None:
        """Start the log of a table of this version: no changes, and the receipts."""
        with closing(sqlite3.connect(path)) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            holding(database, database.execute, "INSERT INTO head VALUES (0, ?)", (checksum,))
            holding(database, database.executemany, _ADD_RECEIPT, self._receipts(version, revise))

    def passed_on(self, version: int, revise: Revise) -> "Log":
        """The same in memory."""
        database = (log := Log())._database
        holding(database, database.executemany, _ADD_RECEIPT, self._receipts(version, revise))
        return log

    def _receipts(self, version: int, revise: Revise) -> Iterator[tuple[Any, ...]]:
        query, last = "SELECT * FROM receipts WHERE version > ? AND version < ? ORDER BY version LIMIT ?", -1
        with explaining(self.path):
            self._check_index()
            while self._has_receipts and (rows := self._select(query, last, version, ROWS_PER_READ)):
                yield from (_receipt_row(row[0], row[1], revise(self._checked(row))) for row in rows)
                last = rows[-1][0]

    def _checked(self, row: tuple[Any, ...]) -> Receipt:
        if continued(0, row[2:-1]) != row[-1]:
            raise damaged(self.path, "the record of a batch_id does not match its checksum")
        return Receipt.from_parts(row[2:-1])


def _receipt_row(version: int, number: int, receipt: Receipt) -> tuple[Any, ...]:
    parts = receipt.to_parts()
    return version, number, *parts, continued(0, parts)
