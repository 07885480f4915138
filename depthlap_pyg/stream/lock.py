"""Locks between threads, which no interrupt can leave held.

A signal's handler can raise within an `__exit__` that is written in Python, and a debugger between two lines.
So each `with` here has a context that is written in C, and takes one line.
"""
# ruff: noqa: E701

import operator
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from .store import DamageError

_Result = TypeVar("_Result")
Step = Callable[[], object]


def holding(
    context: AbstractContextManager[Any], work: Callable[..., _Result], *arguments: object
) -> _Result:
    """Return `work(*arguments)`, which is called within a lock or an SQLite transaction."""
    with context: return work(*arguments)  # fmt: skip


class SharedLock:
    """Lets in any number of readers, or one writer.

    Each reader holds a lock of its own. A writer closes the gate to new readers, and waits for those locks.
    """

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._readers: set[threading.Lock] = set()
        self._is_torn = False  # Whether damage has stopped a write halfway, so that nothing may be read.

    def shared(self, read: Callable[..., _Result], *arguments: object) -> _Result:
        """Return `read(*arguments)`, which is called while no writer is at work."""
        own = threading.Lock()
        with own: return self._read(own, read, arguments)  # fmt: skip

    def alone(self, steps: list[Step]) -> None:
        """Take all steps or none, while nobody reads. They must be compiled, and only the first may fail."""
        holding(self._gate, self._write, steps)

    def _read(
        self, own: "threading.Lock", read: Callable[..., _Result], arguments: tuple[object, ...]
    ) -> _Result:
        with self._gate: self._readers.add(own)  # fmt: skip
        try:
            if self._is_torn:
                raise DamageError
            return read(*arguments)
        finally:
            self._readers.discard(own)

    def _write(self, steps: list[Step]) -> None:
        for reader in list(self._readers):
            holding(reader, self._readers.discard, reader)
        if self._is_torn:
            raise DamageError
        try:
            list(map(operator.call, steps))  # No Python runs between them, and so no signal's handler.
        except DamageError:
            self._is_torn = True
            raise
