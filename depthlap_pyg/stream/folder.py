"""A stream's folder: a description, and the table that it names. Each appears whole or not at all."""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..errors import StorageError
from ..utils.atomic import scratch_beside, sync
from . import description, format_1, generation
from .contents import Contents
from .database import damaged
from .description import DESCRIPTION, About
from .log import Log

_LEFT_OVER = re.compile(rf"{generation.name_of('[0-9]+')}|\.[0-9a-f]+\.{re.escape(DESCRIPTION)}")


def create(folder: Path, contents: Contents, log: Log) -> None:
    scratch = scratch_beside(folder)
    try:
        with _explaining(f"save the stream to {folder}"):
            check_unused(folder)
            description.write(scratch, generation.write(scratch, 1, contents, log))
            if os.name == "nt" and folder.exists():
                folder.rmdir()
            scratch.rename(folder)
            sync(folder.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StorageError(
            f"{folder} exists already, and a stream never replaces anything. Name a new folder."
        )


def read(folder: Path, writes: bool) -> tuple[About, Contents, Log]:
    while True:
        about = description.read(folder)
        try:
            return about, *_read(folder, about, writes)
        except StorageError:
            if description.read(folder) == about:  # If not, the writer has just compacted it.
                raise


def _read(folder: Path, about: About, writes: bool) -> tuple[Contents, Log]:
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            if about["format_version"] == 1:
                return format_1.read(folder, about)
            return generation.read(folder, about, writes)
    except StorageError:
        raise
    except FileNotFoundError as error:
        raise damaged(folder, f"{Path(error.filename).name} is missing") from error
    except OSError as error:
        raise description.unreadable(folder, error) from error


def replace_table(folder: Path, about: About, contents: Contents, log: Log) -> None:
    """Write the next table beside the one in use, and switch to it. `sweep` must follow, even on an error."""
    with _explaining(f"write a new table in {folder}"):
        description.write(folder, generation.write(folder, about.get("table", 0) + 1, contents, log))


def sweep(folder: Path, about: About) -> None:
    """Delete every table but the one in use, and whatever a killed writer left."""
    old = [path for path in folder.iterdir() if _LEFT_OVER.fullmatch(path.name)]
    if about["format_version"] > 1:
        old.remove(folder / generation.name_of(about["table"]))
        if (folder / format_1.FILES[-1]).exists():  # If not, a file with such a name is the user's.
            old += filter(Path.exists, (folder / name for name in format_1.FILES))
    try:
        if old:
            sync(folder)  # The description that no longer needs them must last.
            for path in old:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            sync(folder)
    except OSError as error:
        raise StorageError(
            f"Could not delete the earlier files of {folder}, which may still hold removed nodes: {error}. "
            "Close the programs that read them, and try again."
        ) from error


@contextmanager
def _explaining(task: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Could not {task}: {getattr(error, 'strerror', None) or error}. Check that the place is "
            "writable and that the disk is not full."
        ) from error
