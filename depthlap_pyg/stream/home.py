"""Where a stream lives: in memory, or in a folder. One thread at a time may call the methods here."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock
import numpy as np

from ..errors import StorageError
from . import erasure, snapshot
from . import folder as files
from .changes import Change
from .description import DESCRIPTION, FORMAT_VERSION, Description, read_description
from .log import Log, identity
from .receipts import Receipt, Revise
from .state import State
from .storage_errors import replaced
from .writer_lock import lock_folder


class Memory:
    """The home of a stream that ends with its process. Its log holds only the receipts of batches."""

    path: Path | None = None
    refusal: str | None = None  # Why the stream may not change, or None if it may.

    def __init__(self, state: State) -> None:
        self.state = state
        self.log = Log()

    def check_writable(self) -> None:
        """Raise `StorageError` unless the stream may be changed now. Every change begins with this."""
        if self.refusal is not None:
            raise StorageError(self.refusal)
        self.log.forget_from(self.state.version)

    def commit(self, change: Change, receipt: Receipt | None) -> None:
        """Make a change and keep its receipt, both or neither."""
        self.state.apply(change, self.log, receipt)

    def compact(self) -> None:
        """Infer again what was made from removed nodes, and then rewrite the table without those nodes."""
        dependants, change = erasure.plan(self.state)
        if change is not None:
            self.commit(change, None)
        self._rewrite(erasure.revising(self.state, dependants))

    def replace(self, retrained: State) -> None:
        """Let the next version of the stream take over. Every receipt gets rows of its table."""
        present = np.flatnonzero(retrained.column("removed") == 0)
        self._rewrite(erasure.revising(retrained, present), retrained)

    def save_copy(self, folder: Path) -> None:
        """Write the stream to a new folder as `compact` would leave it. The stream here does not change."""
        files.check_unused(folder)
        state = self.state
        dependants, change = erasure.plan(state)
        if change is not None:
            state = state.lock.shared(snapshot.compacted, state)
            state.apply(change)
        state.lock.shared(files.create, folder, state, self.log, erasure.revising(state, dependants))

    def catch_up(self) -> None:
        """Take in what another writer has done. In memory there is none."""

    def close(self) -> None:
        self.refusal = "This stream is closed. Call NodeStream.open on its folder to change it again."

    def _rewrite(self, revise: Revise, retrained: State | None = None) -> None:
        """Go on with a fresh copy of the table or the `retrained` one, and with the revised receipts."""
        state = retrained or snapshot.compacted(self.state)
        log = self.log
        if retrained is not None or self.state.has_unerased:
            log = log.successor(state.version, revise)
        self.state, self.log = state, log  # In one statement, so that no interrupt can come between them.


class Folder(Memory):
    """The home of a stream whose changes are on the disk. It has no state until `open` is called.

    It knows its folder and its log by their device and inode, since an id in them would be copied with them.
    """

    path: Path

    def __init__(self, given: Path) -> None:
        self.path = Path(os.path.realpath(given))
        self._given = given  # It may be a link, which someone may point elsewhere.
        self._description_path = given / DESCRIPTION
        self._process = os.getpid()
        self._lock: filelock.BaseFileLock | None = None
        read_description(self.path)  # So that no lock is left in a folder that is not a stream's.
        self._identity = identity(self.path)

    def open(self, read_only: bool) -> None:
        """Read the stream. A writer also locks the folder, clears it of leftovers, and updates its format."""
        if read_only:
            self.refusal = f"{self.path} was opened with read_only=True. Open it without that to change it."
            self._adopt(*files.read(self.path, writes=False))
            return
        self._lock = lock_folder(self.path)
        self._adopt(*files.read(self.path, writes=True))
        files.sweep(self.path, self._description, self._check_identity)
        if self._description["format_version"] < FORMAT_VERSION:
            self.compact()

    def check_writable(self) -> None:
        if self.refusal is not None:
            self._unlock()  # So that a stream which an interrupt has closed can be opened again.
            raise StorageError(self.refusal)
        if os.getpid() != self._process:
            raise StorageError(
                f"{self.path} was opened by another process, from which this one was forked. Only that one "
                "may write; queries work here."
            )
        self._check_identity()

    def commit(self, change: Change, receipt: Receipt | None) -> None:
        self._writing(self.state.apply, change, self.log, receipt)

    def catch_up(self) -> None:
        self._follow(writes=self.refusal is None)

    def close(self) -> None:
        super().close()
        self._unlock()

    def _rewrite(self, revise: Revise, retrained: State | None = None) -> None:
        # No variable here may hold the earlier state, since Windows deletes no file that is still mapped.
        try:
            self._writing(self._switch_table, retrained or self.state, revise)
        finally:
            if self.refusal is None:
                files.sweep(self.path, self._description, self._check_identity)

    def _switch_table(self, state: State, revise: Revise) -> None:
        files.next_table(self.path, self._description, state, self.log, revise, self._check_identity)
        self._follow(writes=True)

    def _unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _writing(self, write: Callable[..., None], *arguments: object) -> None:
        """Call `write(*arguments)`, which changes the folder.

        After an exception only the disk knows how far it came, so the stream is closed until it has looked.
        """
        try:
            self.refusal = f"A change to {self.path} was cut short, which closed the stream. Open it again."
            write(*arguments)
            self.refusal = None
        except BaseException:
            with suppress(Exception):
                self._follow(writes=True)
                self.refusal = None
            raise

    def _follow(self, writes: bool) -> None:
        """Bring the state up to what the folder holds, or raise `StorageError` if that is another stream.

        If a new table has to be read, its log is opened for a stream that `writes`, or else for a reader.
        """
        self._check_place()
        description = read_description(self.path)
        if description == self._description and description["format_version"] > 1:
            self.state.follow(self.log)  # The table is the same, so only the log can have grown.
            return
        # A later table of the same stream lists the checksum with which our log ends.
        last_checksum = self.log.last_checksum()
        description, state, log = files.read(self.path, writes)
        if description != self._description and last_checksum not in description.get("earlier_logs", ()):
            raise replaced(self._given)
        self._adopt(description, state, log)

    def _adopt(self, description: Description, state: State, log: Log) -> None:
        """Go on with what was read from the folder, if that is still in its place."""
        written = identity(self._description_path, timed=True)
        self._check_place()
        # In one statement, so that no interrupt can come between them.
        self._description, self._written, self.state, self.log = description, written, state, log

    def _check_place(self) -> None:
        """Raise `StorageError` if the path that was opened leads to another folder by now."""
        if identity(self._given) != self._identity:
            raise replaced(self._given)

    def _check_identity(self) -> None:
        """Raise `StorageError` if anyone but this writer has replaced the description or the log."""
        if identity(self._description_path, timed=True) != self._written or not self.log.is_in_place():
            raise replaced(self._given)
