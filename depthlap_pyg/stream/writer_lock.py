"""The lock that keeps a second writer out of a stream's folder."""

import os
import weakref
from pathlib import Path

import filelock

from ..errors import StorageError
from ..utils.permissions import Permissions
from . import modes

LOCK = "writer.flock"

_locks: weakref.WeakSet[filelock.BaseFileLock] = weakref.WeakSet()


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """Take the folder's lock at once, or raise `StorageError`. It is held until `release` or the exit."""
    path = folder / LOCK
    try:
        if not path.exists():
            path.touch()
            modes.inherit(folder, path)
        lock = filelock.FileLock(path, timeout=0, mode=Permissions.of(path).mode, thread_local=False)
        _locks.add(lock)
        lock.acquire()
    except filelock.Timeout as error:
        raise StorageError(
            f"{folder} already has a writer, in this process or another. Close that stream, or open this one "
            "with read_only=True."
        ) from error
    except OSError as error:
        raise StorageError(
            f"Could not lock {folder}: {error}. Make the folder writable and delete {LOCK} in it, or open "
            "the stream with read_only=True."
        ) from error
    return lock


def _leave_the_locks_to_the_parent() -> None:
    """Close a forked child's copies of the locked files, without unlocking them.

    A child, such as a data loader's worker, would otherwise keep the folder locked after its parent was
    killed, and unlock it for a parent that still writes. Only recent versions of filelock see to that.
    """
    for lock in _locks:
        descriptor = lock._context.lock_file_fd
        if descriptor is not None:
            lock._context.lock_file_fd = None
            os.close(descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_locks_to_the_parent)
