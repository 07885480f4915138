"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .permissions import REFUSALS, Permissions, unless_refused


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty scratch file to write; it replaces `path` once the block has ended without error.

    The result has the permissions of the file that it replaces, or else those that the umask gives a new
    file. Until then no other user can read it, even if the writer deletes the file and makes it again.
    """
    target = Path(os.path.realpath(path))
    private = scratch_beside(target)
    try:
        make_private_folder(private)
        scratch = private / target.name
        scratch.touch()
        of_new_file = Permissions.of(scratch)
        with unless_refused():
            scratch.chmod(stat.S_IRUSR | stat.S_IWUSR)
        yield scratch
        sync(scratch)
        permissions = Permissions.of(target) if target.exists() else of_new_file
        permissions.give_to(scratch)
        os.replace(scratch, target)
        sync(target.parent)
    finally:
        shutil.rmtree(private, ignore_errors=True)


def scratch_beside(target: Path) -> Path:
    """Return an unused, hidden path in the folder of `target`, from which a rename can reach `target`."""
    return target.with_name(f".{secrets.token_hex(6)}.{target.name[-50:]}")


def make_private_folder(path: Path) -> None:
    """Create a folder that no other user can enter."""
    if os.name == "nt":  # There a file would keep a private folder's access list after it is moved out.
        path.mkdir()
        return
    path.mkdir(stat.S_IRWXU)
    if not os.access(path, os.W_OK | os.X_OK):  # A umask that is meant for files, such as 177.
        path.chmod(stat.S_IRWXU)


def sync(path: Path) -> None:
    """Flush a file to the disk, or a folder's entries, which Windows and some mounts refuse to do."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in REFUSALS or not path.is_dir():
            raise


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # Its `fsync` leaves the data in the drive's cache.
        import fcntl

        with unless_refused():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
