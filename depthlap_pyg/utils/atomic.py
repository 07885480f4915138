"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    """Flush a file, or a folder's entries, to the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
