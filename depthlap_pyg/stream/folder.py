"""A stream's folder: a description, and the table that it names. Each appears whole or not at all."""

import os
import re
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..errors import StorageError, warn
from ..utils.atomic import scratch_beside, sync
from . import description, format_1, generation
from .contents import Contents
from .database import damaged, replaced
from .description import DESCRIPTION, About
from .log import Log

_LEFT_OVER = re.compile(rf"{generation.name_of('[0-9]+')}|\.[0-9a-f]+\.{re.escape(DESCRIPTION)}")
_EARLIER_LOGS = 256  # A reader that has missed more compactions must open the folder again.


def create(folder: Path, contents: Contents, log: Log) -> None:
    scratch = scratch_beside(folder)
    try:
        with _explaining(f"save the stream to {folder}"):
            check_unused(folder)
            table = scratch / generation.name_of(1)
            description.write(scratch, generation.write(table, contents, log, {"table": 1}))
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


def replace_table(
    folder: Path, about: About, contents: Contents, log: Log, check: Callable[[], None]
) -> None:
    """Write the next table beside the one in use, and switch to it. `sweep` must follow, even on an error.

    `check` raises if the folder is another by now. Until it has passed, the table has a name of its own.
    """
    if (end := log.last_checksum()) != log.position.checksum:
        raise replaced(folder)
    number, earlier = about.get("table", 0) + 1, [*about.get("earlier_logs", ()), end]
    scratch, table = (folder / generation.name_of(n) for n in (secrets.randbits(64), number))
    try:
        with _explaining(f"write a new table in {folder}"):
            lineage = {"table": number, "earlier_logs": earlier[-_EARLIER_LOGS:]}
            about = generation.write(scratch, contents, log, lineage)
            check()
            shutil.rmtree(table, ignore_errors=True)  # Left by a call that was interrupted.
            scratch.rename(table)
            sync(folder)
            check()
            description.write(folder, about)
    except StorageError:
        check()  # If it fails, that is the cause.
        raise


def sweep(folder: Path, about: About, check: Callable[[], None]) -> None:
    """Delete every table but the one in use, and whatever a killed writer left. `check` is as above."""
    check()
    in_use, mapped = generation.name_of(about.get("table", "")), list[Path]()
    old = [path for path in folder.iterdir() if _LEFT_OVER.fullmatch(path.name) and path.name != in_use]
    # Without the last of these, a file with such a name is the user's.
    if about["format_version"] > 1 and (folder / format_1.FILES[-1]).exists():
        old += filter(Path.exists, (folder / name for name in format_1.FILES))
    if not old:
        return
    with _explaining(f"delete the earlier files of {folder}, which may still hold removed nodes"):
        sync(folder)  # The description that no longer needs them must last.
        for path in old:
            check()
            try:
                if path.is_dir():
                    shutil.rmtree(path)
                elif not mapped or path.name != format_1.FILES[-1]:
                    path.unlink()
            except PermissionError:  # Windows deletes no file that a reader has mapped.
                mapped.append(path)
        sync(folder)
    if mapped:
        warn(
            f"Could not delete {mapped[0]}, which may still hold removed nodes: a reader has it open, or it "
            "is protected. Let the readers catch up or end; the next compact or writer deletes it."
        )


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
