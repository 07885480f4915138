"""Files that appear whole or not at all."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# How a file system says that it has no such flush. A failing or full disk says otherwise.
_REFUSALS = {
    errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENOTTY, errno.EBADF, errno.EACCES,
    errno.EPERM,
}  # fmt: skip


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write; it replaces `path` once the block has ended without error."""
    target = Path(os.path.realpath(path))
    scratch = scratch_beside(target)
    try:
        yield scratch
        sync(scratch)
        os.replace(scratch, target)
        sync(target.parent)
    finally:
        scratch.unlink(missing_ok=True)


def scratch_beside(target: Path) -> Path:
    """A hidden name with the same extension, in the same folder, so that a rename can put it in place."""
    return target.with_name(f".{secrets.token_hex(6)}.{target.name[-100:]}")


def sync(path: Path) -> None:
    """Flush a file to the disk, or a folder's entries, which Windows and some mounts refuse to do."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _REFUSALS or not path.is_dir():
            raise


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # Its `fsync` leaves the data in the drive's cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
