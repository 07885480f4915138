"""A stream's folder: a description, and the table that it names. Each appears whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from ..errors import StorageError, warn
from ..utils.atomic import make_private_folder, scratch_beside, sync
from ..utils.permissions import Permissions
from . import format_1, modes
from .description import DESCRIPTION, Description, read_description, write_description
from .log import Log
from .receipts import Revise
from .state import State
from .storage_errors import damaged, explaining_writes, replaced, unreadable
from .table_files import read_table, write_table

Check = Callable[[], None]  # Raises `StorageError` if the folder is no longer the one that was opened.

_LEFT_OVER = re.compile(rf"table-[0-9]+|\.[0-9a-f]+\.{re.escape(DESCRIPTION)}")
_EARLIER_LOGS = 256  # A reader that has missed more compactions must open the folder again.


def check_unused(folder: Path) -> None:
    """Raise `StorageError` unless there is nothing at this path, or an empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StorageError(
            f"{folder} exists already, and a stream never replaces anything. Name a new folder."
        )


def create(folder: Path, state: State, log: Log, revise: Revise) -> None:
    """Write a stream to a new or empty folder, with the receipts of `log` as `revise` makes them."""
    private = scratch_beside(folder)
    scratch = private / "stream"
    try:
        with explaining_writes(f"save the stream to {folder}"):
            check_unused(folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            make_private_folder(private)
            scratch.mkdir()
            if folder.exists():
                Permissions.of(folder).give_to(scratch)
            table = _table_path(scratch, 1)
            make_private_folder(table)
            description = write_table(table, state, log, revise, {"table": 1})
            _finish_table(scratch, table, predecessor=None)
            write_description(scratch, description)
            if os.name == "nt" and folder.exists():  # Windows renames onto no folder, even an empty one.
                folder.rmdir()
            scratch.rename(folder)
            sync(folder.parent)
    finally:
        shutil.rmtree(private, ignore_errors=True)


def read(folder: Path, writes: bool) -> tuple[Description, State, Log]:
    """Return a folder's description, its stream with all changes applied, and its log."""
    while True:
        description = read_description(folder)
        try:
            return description, *_read_described(folder, description, writes)
        except StorageError:
            if read_description(folder) == description:  # If not, the writer has just compacted it.
                raise


def _read_described(folder: Path, description: Description, writes: bool) -> tuple[State, Log]:
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            if description["format_version"] == 1:
                return format_1.read(folder, description)
            return read_table(_table_in_use(folder, description), description, writes)
    except StorageError:
        raise
    except FileNotFoundError as error:
        raise damaged(folder, f"{Path(error.filename).name} is missing") from error
    except OSError as error:
        raise unreadable(folder, error) from error


def next_table(
    folder: Path, description: Description, state: State, log: Log, revise: Revise, check: Check
) -> None:
    """Write `state` as the next table beside the one that `description` names, and switch the folder to it.

    `log` is the present table's, whose receipts go on as `revise` makes them. Someone may swap the folder
    meanwhile, so the table has a random name until `check` has passed. `sweep` must follow, even on an error.
    """
    last_checksum = log.last_checksum()
    if last_checksum != log.position.checksum:
        raise replaced(folder)
    number = description.get("table", 0) + 1
    # By these a reader tells that the new table continues the one that it has.
    earlier_logs = [*description.get("earlier_logs", ()), last_checksum]
    lineage = {"table": number, "earlier_logs": earlier_logs[-_EARLIER_LOGS:]}
    scratch = _table_path(folder, secrets.randbits(64))
    table = _table_path(folder, number)
    try:
        with explaining_writes(f"write a new table in {folder}"):
            make_private_folder(scratch)
            next_description = write_table(scratch, state, log, revise, lineage)
            _finish_table(folder, scratch, predecessor=_table_in_use(folder, description))
            check()
            shutil.rmtree(table, ignore_errors=True)  # A call that was interrupted may have left it.
            scratch.rename(table)
            sync(folder)
            check()
            write_description(folder, next_description)
    except StorageError:
        check()  # If that fails, it is the cause.
        raise


def _finish_table(folder: Path, table: Path, predecessor: Path | None) -> None:
    """Sync a new table's subfolder and files, and give them the permissions of the table before."""
    for file in table.iterdir():
        sync(file)
        modes.inherit(folder, file, None if predecessor is None else predecessor / file.name)
    modes.inherit(folder, table, predecessor)
    sync(table)


def sweep(folder: Path, description: Description, check: Check) -> None:
    """Delete every table but the one that `description` names, and whatever a killed writer has left."""
    check()
    in_use = _table_in_use(folder, description)
    old = [path for path in folder.iterdir() if _LEFT_OVER.fullmatch(path.name) and path != in_use]
    marker = folder / format_1.MARKER
    if description["format_version"] > 1 and marker.exists():
        old += [folder / name for name in format_1.FILES if (folder / name).exists()]
    if not old:
        return
    undeleted: list[Path] = []
    with explaining_writes(f"delete the earlier files of {folder}, which may still hold removed nodes"):
        sync(folder)  # The description that no longer needs them must last.
        for path in old:
            check()
            if path == marker and undeleted:  # It tells the next sweep that the others are ours.
                continue
            try:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            except PermissionError:  # Windows deletes no file that a reader has mapped.
                undeleted.append(path)
        sync(folder)
    if undeleted:
        warn(
            f"Could not delete {undeleted[0]}, which may still hold removed nodes: a reader has it open, or "
            "it is protected. Let the readers catch up or end; the next compact or writer deletes it."
        )


def _table_path(folder: Path, number: int) -> Path:
    return folder / f"table-{number}"


def _table_in_use(folder: Path, description: Description) -> Path:
    """Return the folder that holds the files of the table that `description` names."""
    return folder if description["format_version"] == 1 else _table_path(folder, description["table"])
