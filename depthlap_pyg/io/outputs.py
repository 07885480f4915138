"""Output files: checked before the work begins, and put in place together after it."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from ..errors import InputError, StorageError
from ..utils.atomic import atomic_path

Writers = dict[Path, Callable[[Path], object]]
"""For each output, a function that writes its content to the path that it is given."""


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that is an input or another output under any name."""
    taken = [(path, "an input, which is never overwritten") for path in inputs if path]
    for path in filter(None, outputs):
        folder = Path(os.path.realpath(path)).parent
        for other, role in taken:
            would_join_its_parts = other.is_dir() and _same_file(folder, other)
            if _same_file(path, other) or would_join_its_parts:
                raise InputError(f"{path}: is also {role}. Choose another name for the output.")
        _check_writable(path, folder)
        taken.append((path, "another output"))


def _check_writable(path: Path, folder: Path) -> None:
    """Refuse a path that a new file cannot replace. `folder` is where it really lies, after any links."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is a folder or a device. Give the name of a file.")
    if path.is_symlink() and path.resolve().suffixes != path.suffixes:
        raise InputError(f"{path}: is a link to a file with another extension. Give that file's name.")
    if not folder.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"{path}: may not be written. Choose another place for the output.")


def write_outputs(writers: Writers) -> None:
    """Run each writer on a scratch file. No output is replaced until all are written."""
    path = None
    try:
        with ExitStack() as stack:
            for path, write in writers.items():
                scratch = stack.enter_context(atomic_path(path))
                write(scratch)
    except OSError as error:
        raise StorageError(f"{path}: could not be written: {error.strerror or error}.") from error


def _same_file(first: Path, second: Path) -> bool:
    """Tell whether two paths lead to one file, or would once it is written."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
