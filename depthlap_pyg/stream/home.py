"""Where a stream lives. One thread at a time may call its methods."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import StorageError
from . import folder as files
from . import lock, snapshot
from .edits import revising
from .log import Log, Receipt, identity, replaced
from .state import State
from .updates import Change


class Memory:
    path: Path | None = None
    refusal: str | None = None  # Why nothing may change.

    def __init__(self, state: State) -> None:
        self.state, self.log = state, Log()

    def check_writable(self) -> None:
        if self.refusal is not None:
            raise StorageError(self.refusal)
        self.log.forget_from(self.state.version)

    def commit(self, change: Change, receipt: Receipt | None) -> None:
        self.state.apply(change, self.log, receipt)

    def compact(self, retrained: State | None = None) -> None:
        if retrained is None:
            self.state = snapshot.compacted(self.state)
        else:
            self.state, self.log = retrained, self.log.passed_on(retrained.version, revising(retrained, True))

    def catch_up(self) -> None:
        """Nobody else changes it."""

    def close(self) -> None:
        self.refusal = "This stream is closed. Call NodeStream.open on its folder to change it again."


class Folder(Memory):
    """The stream's identity is that of its folder and its log as files: an id in them would be copied too."""

    path: Path

    def __init__(self, given: Path) -> None:
        self._given, self.path, self._process = given, Path(os.path.realpath(given)), os.getpid()
        self._description, self._unlock = given / files.DESCRIPTION, list[Callable[[], None]]()
        files.read_description(self.path)  # So that no lock is left in a folder that is not a stream's.
        self._identity = identity(self.path)

    def open(self, read_only: bool) -> None:
        if read_only:
            self.refusal = f"{self.path} was opened with read_only=True. Open it without that to change it."
        else:
            self._unlock = lock.lock(self.path)
        self._adopt(*files.read(self.path, not read_only))
        if not read_only:
            files.sweep(self.path, self._about, self._check_identity)
            if self._about["format_version"] < files.FORMAT_VERSION:
                self.compact()

    def check_writable(self) -> None:
        if self.refusal is not None:
            self._release()
            raise StorageError(self.refusal)
        if os.getpid() != self._process:
            raise StorageError(
                f"{self.path} was opened by another process, from which this one was forked. Only that one "
                "may write; queries work here."
            )
        self._check_identity()

    def commit(self, change: Change, receipt: Receipt | None) -> None:
        self._writing(self.state.apply, change, self.log, receipt)

    def compact(self, retrained: State | None = None) -> None:
        try:
            self._writing(self._next_table, retrained or self.state)
        finally:
            if self.refusal is None:
                files.sweep(self.path, self._about, self._check_identity)

    def catch_up(self) -> None:
        self._follow(writes=self.refusal is None)

    def close(self) -> None:
        super().close()
        self._release()

    def _release(self) -> None:
        for unlock in self._unlock:
            unlock()

    def _writing(self, write: Callable[..., None], *arguments: Any) -> None:
        """After an exception, only the disk knows how far it came. The stream stays closed unless it asks."""
        try:
            self.refusal = f"A change to {self.path} was cut short, which closed the stream. Open it again."
            write(*arguments)
            self.refusal = None
        except BaseException:
            with suppress(Exception):
                self._follow(writes=True)
                self.refusal = None
            raise

    def _next_table(self, state: State) -> None:
        revise = revising(state, state is not self.state)
        files.next_table(self.path, self._about, state, self.log, revise, self._check_identity)
        self._follow(writes=True)

    def _follow(self, writes: bool) -> None:
        self._check_place()
        about = files.read_description(self.path)
        if about == self._about and about["format_version"] > 1:
            return self.state.follow(self.log)
        end = self.log.last_checksum()
        about, state, log = files.read(self.path, writes)
        if about != self._about and end not in about.get("earlier_logs", ()):
            raise replaced(self._given)
        self._adopt(about, state, log)

    def _adopt(self, about: files.About, state: State, log: Log) -> None:
        written = identity(self._description, timed=True)
        self._check_place()
        self._about, self._written, self.state, self.log = about, written, state, log

    def _check_place(self) -> None:
        if identity(self._given) != self._identity:
            raise replaced(self._given)

    def _check_identity(self) -> None:
        """A writer's folder changes by its own hand alone."""
        if identity(self._description, timed=True) != self._written or not self.log.is_in_place():
            raise replaced(self._given)
