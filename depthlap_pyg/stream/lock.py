"""Locks that no interrupt can leave held.

A signal's handler can raise within an `__exit__` that is written in Python, and a debugger between two lines.
So each `with` here has a context that is written in C, and takes one line.
"""
# ruff: noqa: E701

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import call
from typing import Any, TypeVar

from .store import DamageError

_Result = TypeVar("_Result")


def holding(context: AbstractContextManager[Any], work: Callable[..., _Result], *arguments: Any) -> _Result:
    """For a lock or a transaction."""
    with context: return work(*arguments)  # fmt: skip


class SharedLock:
    """Each reader holds a lock of its own. A writer waits for those, and holds new readers back."""

    def __init__(self) -> None:
        self._gate, self._readers, self._is_torn = threading.Lock(), set[Any](), False

    def shared(self, read: Callable[..., _Result], *arguments: Any) -> _Result:
        with (own := threading.Lock()): return self._read(own, read, arguments)  # fmt: skip

    def alone(self, steps: list[Callable[[], Any]]) -> None:
        """Take all steps or none. They must be compiled code, and only the first may fail."""
        holding(self._gate, self._write, steps)

    def _read(self, own: Any, read: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
        with self._gate: self._readers.add(own)  # fmt: skip
        try:
            if self._is_torn:
                raise DamageError
            return read(*arguments)
        finally:
            self._readers.discard(own)

    def _write(self, steps: list[Callable[[], Any]]) -> None:
        for reader in list(self._readers):
            holding(reader, self._readers.discard, reader)
        if self._is_torn:
            raise DamageError
        try:
            list(map(call, steps))  # No Python runs between them, and so no signal's handler.
        except DamageError:  # The kernel stopped halfway.
            self._is_torn = True
            raise
