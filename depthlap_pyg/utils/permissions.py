"""Who may read and write a file, so that its replacement can be given the same."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

# How a file system says that it lacks an operation, or forbids it. A failing or full disk says otherwise.
REFUSALS = {
    errno.EACCES,
    errno.EBADF,
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.ENOTTY,
    errno.EOPNOTSUPP,
    errno.EPERM,
}
_ACCESS_LIST = "system.posix_acl_access"
_UNCHANGED = -1  # For `os.chown`.


@dataclass(frozen=True)
class Permissions:
    """The mode, owner and group of a file or folder, and its access control list if it has one on Linux."""

    mode: int
    owner: int
    group: int
    access_list: bytes | None = None

    @classmethod
    def of(cls, path: Path) -> Self:
        """Read the permissions of a file or folder that exists."""
        status = path.stat()
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, _access_list(path))

    def give_to(self, path: Path) -> None:
        """Set these permissions on `path`, as far as this user and the file system are allowed to."""
        present = Permissions.of(path)
        if present == self:
            return
        if present.group != self.group:
            with unless_refused():
                os.chown(path, _UNCHANGED, self.group)
        if present.access_list != self.access_list:
            with unless_refused():
                _set_access_list(path, self.access_list)
        mode = self.mode
        if path.stat().st_gid != self.group:
            # The members of another group get no more than everybody had.
            everybody = mode & stat.S_IRWXO
            mode &= ~stat.S_IRWXG | everybody << 3
        with unless_refused():
            path.chmod(mode)
        if present.owner != self.owner:  # Otherwise a job that root runs would lock the owner out.
            with unless_refused():
                os.chown(path, self.owner, _UNCHANGED)


@contextmanager
def unless_refused() -> Iterator[None]:
    """Skip the rest of the block if the file system lacks an operation in it, or forbids it."""
    try:
        yield
    except OSError as error:
        if error.errno not in REFUSALS:
            raise


def _access_list(path: Path) -> bytes | None:
    if hasattr(os, "getxattr"):
        with suppress(OSError):  # The file has no list, or the file system keeps none.
            return os.getxattr(path, _ACCESS_LIST)
    return None


def _set_access_list(path: Path, access_list: bytes | None) -> None:
    if access_list is None:
        os.removexattr(path, _ACCESS_LIST)
    else:
        os.setxattr(path, _ACCESS_LIST, access_list)
